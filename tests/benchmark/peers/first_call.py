"""The least that a Python function does before its first AWS call."""

import os
from http.client import HTTPConnection

import boto3

ledger = boto3.client("dynamodb")
runtime = HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
runtime.request("GET", "/2018-06-01/runtime/invocation/next")
runtime.getresponse().read()
ledger.get_item(TableName="ledger", Key={"id": {"S": "lease"}})

"""One keep-alive connection to Zuora's Usage API, for the peers."""

import json
import os
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

RECORDS_PER_REQUEST = 50


class Zuora:
    def __init__(self, url: str) -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc)
        login = json.loads(os.environ["METERPOST_SECRET_ZUORA"]) | {"grant_type": "client_credentials"}
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        self.connection.request("POST", "/oauth/token", urlencode(login), form)
        self.headers = {
            "Authorization": f"Bearer {json.load(self.connection.getresponse())['access_token']}",
            "Content-Type": "application/json",
            "X-Zuora-WSDL-Version": "137",
        }

    def create(self, objects: str) -> int:
        """Posts comma-separated JSON objects, and returns how many were accepted."""
        body = f'{{"type":"Usage","objects":[{objects}]}}'.encode()
        self.connection.request("POST", "/v1/action/create", body, self.headers)
        return sum([result["Success"] for result in json.loads(self.connection.getresponse().read())])

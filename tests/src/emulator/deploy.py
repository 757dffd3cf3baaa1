"""Deploys template.yaml to the emulator, with binaries that are already built.

It does what `sam build` and `sam deploy` do, less the compiling: each local path in the templates
becomes an upload. It prints the stack's outputs and an operator's keys as JSON, or fails with
CloudFormation's reasons.
"""

import argparse
import hashlib
import io
import json
import shlex
import sys
import time
import uuid
import zipfile
from pathlib import Path
from typing import Any

from call import client
from samtranslator.yaml_helper import yaml_parse

ROOT = Path(__file__).parents[3]
ARTIFACTS = "artifacts"


class Deployer:
    def __init__(self, endpoint: str, binaries: Path, layer: Path) -> None:
        self.s3, self.cloudformation = client(endpoint, "s3"), client(endpoint, "cloudformation")
        self.endpoint, self.binaries, self.layer = endpoint, binaries, layer
        self.s3.create_bucket(Bucket=ARTIFACTS)

    def upload(self, content: bytes) -> str:
        key = hashlib.sha256(content).hexdigest()
        self.s3.put_object(Bucket=ARTIFACTS, Key=key, Body=content)
        return key

    def upload_zip(self, files: dict[str, bytes]) -> str:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writer:
            for name, content in sorted(files.items()):
                writer.writestr(zipfile.ZipInfo(name), content)
        return self.upload(archive.getvalue())

    def package(self, path: Path, parameters: dict[str, Any]) -> str:
        """Uploads a template with all that it refers to, and returns its address."""
        template = yaml_parse(path.read_text())
        for resource in template["Resources"].values():
            properties = resource["Properties"]
            match resource["Type"]:
                case "AWS::CloudFormation::Stack":
                    nested = path.parent / properties["TemplateURL"]
                    properties["TemplateURL"] = self.package(nested, properties["Parameters"])
                case "AWS::Lambda::Function":
                    # A debug binary is too large to zip for every test, so it runs where it lies.
                    binary = self.binaries / f"meterpost-{parameters['Vendor']}"
                    script = f"#!/bin/sh\nexec {shlex.quote(str(binary))}\n"
                    key = self.upload_zip({"bootstrap": script.encode()})
                    properties["Code"] = {"S3Bucket": ARTIFACTS, "S3Key": key}
                case "AWS::Serverless::LayerVersion":
                    files = (file for file in self.layer.rglob("*") if file.is_file())
                    key = self.upload_zip({str(file.relative_to(self.layer)): file.read_bytes() for file in files})
                    properties["ContentUri"] = f"s3://{ARTIFACTS}/{key}"
        return f"{self.endpoint}/{ARTIFACTS}/{self.upload(json.dumps(template).encode())}"

    def deploy(self, stack: str, parameters: dict[str, str]) -> dict[str, str]:
        exists = any(found["StackName"] == stack for found in self.cloudformation.describe_stacks()["Stacks"])
        (self.cloudformation.update_stack if exists else self.cloudformation.create_stack)(
            StackName=stack,
            TemplateURL=self.package(ROOT / "template.yaml", {}),
            Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
        )
        while True:
            [found] = self.cloudformation.describe_stacks(StackName=stack)["Stacks"]
            if found["StackStatus"] in ["CREATE_COMPLETE", "UPDATE_COMPLETE"]:
                return {output["OutputKey"]: output["OutputValue"] for output in found["Outputs"]}
            if not found["StackStatus"].endswith("IN_PROGRESS"):
                events = self.cloudformation.describe_stack_events(StackName=stack)["StackEvents"]
                reasons = [
                    event.get("ResourceStatusReason", "") for event in events if "FAILED" in event["ResourceStatus"]
                ]
                sys.exit("\n".join([found["StackStatus"], *reasons]))
            time.sleep(0.1)


def create_operator(endpoint: str, policy: str) -> list[str]:
    """A user with what docs/deploying.md grants to people, and no more."""
    iam, name = client(endpoint, "iam"), f"operator-{uuid.uuid4()}"
    iam.create_user(UserName=name)
    iam.attach_user_policy(UserName=name, PolicyArn=policy)
    secrets = {"Effect": "Allow", "Action": "secretsmanager:GetSecretValue", "Resource": "*"}
    iam.put_user_policy(UserName=name, PolicyName="secrets", PolicyDocument=json.dumps({"Statement": [secrets]}))
    keys = iam.create_access_key(UserName=name)["AccessKey"]
    return [keys["AccessKeyId"], keys["SecretAccessKey"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("stack")
    parser.add_argument("binaries", type=Path)
    parser.add_argument("layer", type=Path)
    parser.add_argument("parameters", type=json.loads)
    options = parser.parse_args()
    deployer = Deployer(options.endpoint, options.binaries, options.layer)
    outputs = deployer.deploy(options.stack, options.parameters)
    print(json.dumps([outputs, create_operator(options.endpoint, outputs["OperatorPolicyArn"])]))


if __name__ == "__main__":
    main()

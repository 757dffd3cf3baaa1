"""MiniStack on loopback with IAM enforced, and with its gaps filled.

`fill_gaps` lists where it differs from AWS in what meterpost uses.
"""

import argparse
import io
import json
import os
import signal
import sys
import tempfile
import threading
import zipfile
from typing import Any

from harness import Harness, Message

ROOT_KEY = "test"


def fill_gaps() -> None:
    from ministack.core import iam_actions
    from ministack.services import cloudformation, lambda_svc
    from ministack.services.cloudformation import provisioners

    environment, iam_action = lambda_svc._provided_worker_env, iam_actions.extract_iam_action
    update, delete = provisioners._update_resource, provisioners._delete_resource
    table_arns = iam_actions.dynamodb_resource_arns

    def environment_with_layers(config: Message, code: str, port: int) -> dict[str, str]:
        """A custom runtime gets no layers."""
        folder = tempfile.mkdtemp()
        for layer in config["Layers"]:
            zipfile.ZipFile(io.BytesIO(lambda_svc._resolve_layer_zip(layer))).extractall(folder)
        return {**environment(config, code, port), "METERPOST_LAYER": folder}

    def iam_action_of_batch(service: str, *request: Any) -> Any:
        """SQS has no permissions for batches: each takes that of the single action."""
        action = iam_action(service, *request)
        return action.removesuffix("Batch") if action and service == "sqs" else action

    def table_arns_with_tags(body: bytes, *place: str) -> Any:
        """A call about a table's tags is not checked against that table."""
        arn = json.loads(body).get("ResourceArn")
        return [arn] if arn else table_arns(body, *place)

    def delete_unless_retained(kind: str, physical: str, properties: Message, stack: str, name: str) -> None:
        """Deleting a nested stack ignores its resources' DeletionPolicy."""
        found = cloudformation._stacks[stack]
        policy = found["_template"]["Resources"].get(name, {}).get("DeletionPolicy")
        if "ParentId" not in found or policy not in provisioners._RETAINING_POLICIES:
            delete(kind, physical, properties, stack, name)

    def update_keeping_attributes(kind: str, physical: str, old: Message, new: Message, stack: str, name: str) -> Any:
        """An unchanged resource of a nested stack loses its attributes."""
        attributes = cloudformation._stacks[stack]["_resources"][name]["Attributes"]
        return update(kind, physical, old, new, stack, name, attributes)

    lambda_svc._provided_worker_env = environment_with_layers
    iam_actions.extract_iam_action = iam_action_of_batch
    iam_actions.dynamodb_resource_arns = table_arns_with_tags
    provisioners._update_resource = update_keeping_attributes
    provisioners._delete_resource = delete_unless_retained
    # A number from a template's parameter stays text.
    lambda_svc._sqs_esm_concurrency = lambda mapping, *_: int(mapping["ScalingConfig"]["MaximumConcurrency"])
    provisioners._RESOURCE_HANDLERS["AWS::Athena::NamedQuery"] = {
        "create": lambda name, *_: (name, {}),
        "delete": lambda *_: None,
    }


def stop_when_input_ends() -> None:
    sys.stdin.read()
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="4566")
    parser.add_argument("--tethered", action="store_true", help="stop when standard input ends")
    options = parser.parse_args()
    # The functions inherit this environment, so nothing in it may lead to a real account.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AUTH="true",
        BIND_HOST="127.0.0.1",
        MINISTACK_HOST="127.0.0.1",
        GATEWAY_PORT=options.port,
        # These two would listen on every interface.
        IOT_MTLS_ENABLED="0",
        SFTP_ENABLED="0",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{options.port}",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID=ROOT_KEY,
        AWS_SECRET_ACCESS_KEY=ROOT_KEY,
    )
    if options.tethered:
        threading.Thread(target=stop_when_input_ends, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="meterpost-emulator-") as scratch:
        tempfile.tempdir = scratch
        # MiniStack reads its settings on import.
        from ministack import app

        fill_gaps()
        app.app = Harness(app.app)
        del sys.argv[1:]
        app.main()


if __name__ == "__main__":
    main()

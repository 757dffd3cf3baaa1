"""MiniStack on loopback with IAM enforced, and with its gaps filled.

MiniStack gives a custom runtime no layers, knows no saved Athena queries, and leaves a queue
mapping's concurrency as the text that a template parameter gave it.
"""

import argparse
import io
import os
import signal
import sys
import tempfile
import threading
import zipfile
from typing import Any

from harness import ROOT_KEY, Harness, Message

ROLE_VARIABLES = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]


def extend_ministack(scratch: str) -> None:
    # MiniStack reads its settings on import.
    from ministack import app
    from ministack.core.lambda_runtime import ProvidedWorker
    from ministack.services import lambda_svc
    from ministack.services.cloudformation import provisioners

    harness = app.app = Harness(app.app)
    environment, spawn = lambda_svc._provided_worker_env, ProvidedWorker._spawn
    emit_logs, execute = lambda_svc._emit_lambda_logs, lambda_svc._execute_function

    def environment_with_layers(config: Message, code: str, port: int) -> dict[str, str]:
        folder = tempfile.mkdtemp(dir=scratch)
        for layer in config["Layers"]:
            zipfile.ZipFile(io.BytesIO(lambda_svc._resolve_layer_zip(layer))).extractall(folder)
        variables = {**environment(config, code, port), "METERPOST_LAYER": folder}
        harness.roles[config["FunctionName"]] = [variables[name] for name in ROLE_VARIABLES]
        return variables

    def spawn_known(worker: Any, *arguments: Any, **options: Any) -> None:
        harness.workers.add(worker)
        spawn(worker, *arguments, **options)

    def keep_logs(function: Message, request: str, log: str, failed: bool, ms: int, **more: Any) -> None:
        name = function.get("config", function)["FunctionName"]
        harness.invocations.append({"function": name, "log": log, "failed": failed, "duration_ms": ms})
        emit_logs(function, request, log, failed, ms, **more)

    def execute_counted(function: Message, event: Message) -> Any:
        harness.running.append(event)
        try:
            return execute(function, event)
        finally:
            harness.running.remove(event)

    lambda_svc._execute_function = execute_counted
    lambda_svc._sqs_esm_concurrency = lambda mapping, *_: int(mapping["ScalingConfig"]["MaximumConcurrency"])
    lambda_svc._provided_worker_env = environment_with_layers
    lambda_svc._emit_lambda_logs = keep_logs
    ProvidedWorker._spawn = spawn_known
    provisioners._RESOURCE_HANDLERS["AWS::Athena::NamedQuery"] = {
        "create": lambda logical_id, *_: (logical_id, {}),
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
        extend_ministack(scratch)
        from ministack import app

        del sys.argv[1:]
        app.main()


if __name__ == "__main__":
    main()

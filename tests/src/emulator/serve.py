"""MiniStack on loopback with IAM enforced, and what meterpost needs beyond it.

It fills two gaps: MiniStack gives a custom runtime no layers, and knows no saved Athena queries.
Under /_harness/ it lists the functions' AWS calls and log lines, lends their emulated roles, and
kills their processes.
"""

import argparse
import io
import json
import os
import re
import signal
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qs

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

ROOT_KEY = "test"
ROLE_VARIABLES = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
SIGNER = re.compile(r"Credential=(?P<key>[^/]+)/[^/]+/[^/]+/(?P<service>[^/]+)/")


class Harness:
    """Stands in front of MiniStack's application."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.calls: list[Message] = []
        self.invocations: list[Message] = []
        self.workers: set[Any] = set()
        self.roles: dict[str, list[str]] = {}

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
        elif scope["path"].startswith("/_harness/"):
            body = json.dumps(self.answer(scope["path"].removeprefix("/_harness/")))
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": body.encode()})
        else:
            await self.pass_on(scope, receive, send)

    def answer(self, name: str) -> object:
        if name == "kill":
            return self.kill()
        if name.startswith("roles/"):
            return self.roles[name.removeprefix("roles/")]
        return {"calls": self.calls, "invocations": self.invocations}[name]

    def kill(self) -> int:
        """Kills every function's process, and counts those that were in an invocation."""
        running = [(worker._proc, worker._current_request_id) for worker in list(self.workers)]
        running = [(process, busy) for process, busy in running if process and process.poll() is None]
        for process, _ in running:
            process.kill()
        for process, _ in running:
            process.wait()
        return sum(busy is not None for _, busy in running)

    async def pass_on(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        signer = SIGNER.search(headers.get("authorization", ""))
        if signer is None or signer["key"] == ROOT_KEY:
            await self.app(scope, receive, send)
            return
        call = {
            "time_us": time.time_ns() // 1000,
            "service": signer["service"],
            "action": action(signer["service"], scope, headers),
            "path": scope["path"],
            "request_bytes": int(headers.get("content-length", 0)),
            "reply_bytes": 0,
            "status": 0,
        }
        self.calls.append(call)

        async def note(message: Message) -> None:
            call["status"] = message.get("status", call["status"])
            call["reply_bytes"] += len(message.get("body", b""))
            await send(message)

        await self.app(scope, receive, note)


def action(service: str, scope: Message, headers: dict[str, str]) -> str:
    if "x-amz-target" in headers:
        return headers["x-amz-target"].rpartition(".")[2]
    if service != "s3":
        return {"lambda": "Invoke", "sts": "AssumeRole"}[service]
    query = parse_qs(scope["query_string"].decode(), keep_blank_values=True)
    if "list-type" in query:
        return "ListObjectsV2"
    return "DeleteObjects" if "delete" in query else f"{scope['method'].title()}Object"


def extend_ministack(scratch: str) -> None:
    # MiniStack reads its settings on import.
    from ministack import app
    from ministack.core.lambda_runtime import ProvidedWorker
    from ministack.services import lambda_svc
    from ministack.services.cloudformation import provisioners

    harness = app.app = Harness(app.app)
    environment, spawn = lambda_svc._provided_worker_env, ProvidedWorker._spawn
    emit_logs = lambda_svc._emit_lambda_logs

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

"""Under /_harness/, lists the functions' AWS calls and logs, lends their roles, and kills their processes."""

import json
import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qs

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

ROLE_VARIABLES = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
SIGNER = re.compile(r"Credential=[^/]+/[^/]+/[^/]+/(?P<service>[^/]+)/")


class Harness:
    """Stands in front of MiniStack's application."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.calls: list[Message] = []
        self.invocations: list[Message] = []
        self.running: list[Message] = []
        self.workers: set[Any] = set()
        self.roles: dict[str, list[str]] = {}
        self.watch_functions()

    def watch_functions(self) -> None:
        from ministack.core.lambda_runtime import ProvidedWorker
        from ministack.services import lambda_svc

        environment, spawn = lambda_svc._provided_worker_env, ProvidedWorker._spawn
        emit_logs, execute = lambda_svc._emit_lambda_logs, lambda_svc._execute_function

        def note_role(config: Message, code: str, port: int) -> Any:
            variables = environment(config, code, port)
            self.roles[config["FunctionName"]] = [variables[name] for name in ROLE_VARIABLES]
            return variables

        def note_worker(worker: Any, *arguments: Any, **options: Any) -> None:
            self.workers.add(worker)
            spawn(worker, *arguments, **options)

        def note_logs(function: Message, request: str, log: str, failed: bool, ms: int, **more: Any) -> None:
            name = function.get("config", function)["FunctionName"]
            self.invocations.append({"function": name, "log": log, "failed": failed, "duration_ms": ms})
            emit_logs(function, request, log, failed, ms, **more)

        def note_running(function: Message, event: Message) -> Any:
            self.running.append(event)
            try:
                return execute(function, event)
            finally:
                self.running.remove(event)

        lambda_svc._provided_worker_env, ProvidedWorker._spawn = note_role, note_worker
        lambda_svc._emit_lambda_logs, lambda_svc._execute_function = note_logs, note_running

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
        if name == "gather":
            gather_batches()
            return None
        if name == "resources":
            return resources()
        if name.startswith("roles/"):
            return self.roles[name.removeprefix("roles/")]
        return {"calls": self.calls, "invocations": self.invocations, "running": len(self.running)}[name]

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
        # Functions have roles, and so a token; people here have none.
        if signer is None or "x-amz-security-token" not in headers:
            await self.app(scope, receive, send)
            return
        call = {
            "time_us": time.time_ns() // 1000,
            "service": signer["service"],
            "action": action(signer["service"], scope, headers),
            "path": scope["path"],
            "request_bytes": int(headers.get("content-length", 0)),
            "reply_bytes": 0,
            "write_units": 0,
            "status": 0,
        }
        self.calls.append(call)

        body = bytearray()

        async def note_request() -> Message:
            message = await receive()
            if call["action"] == "TransactWriteItems" and message["type"] == "http.request":
                body.extend(message["body"])
                if not message.get("more_body"):
                    call["write_units"] = write_units(bytes(body))
            return message

        async def note_reply(message: Message) -> None:
            call["status"] = message.get("status", call["status"])
            call["reply_bytes"] += len(message.get("body", b""))
            await send(message)

        await self.app(scope, note_request, note_reply)


def gather_batches() -> None:
    """From now on a batch waits until it is full or its window has passed. MiniStack takes ten at once."""
    from ministack.services import lambda_svc, sqs

    window = max(int(mapping["MaximumBatchingWindowInSeconds"]) for *_, mapping in lambda_svc._iter_all_esms())
    receive_ten = sqs._receive_messages_for_esm

    def receive(url: str, size: int | str) -> list[Message]:
        now, wanted = time.time(), int(size)
        waiting = [message["visible_at"] for message in sqs._get_q(url)["messages"] if message["visible_at"] <= now]
        batch: list[Message] = []
        if len(waiting) >= wanted or min(waiting, default=now) + window <= now:
            while len(batch) < wanted and (more := receive_ten(url, wanted - len(batch))):
                batch += more
        return batch

    sqs._receive_messages_for_esm = receive


def resources() -> list[Message]:
    from ministack.services.cloudformation import _stacks

    return [resource for stack in _stacks.values() for resource in stack["_resources"].values()]


def action(service: str, scope: Message, headers: dict[str, str]) -> str:
    if "x-amz-target" in headers:
        return headers["x-amz-target"].rpartition(".")[2]
    if service != "s3":
        return {"lambda": "Invoke", "sts": "AssumeRole"}[service]
    query = parse_qs(scope["query_string"].decode(), keep_blank_values=True)
    if "list-type" in query:
        return "ListObjectsV2"
    return "DeleteObjects" if "delete" in query else f"{scope['method'].title()}Object"


def write_units(transaction: bytes) -> int:
    """Two for each KB of each item. A delete counts as one KB, as the request does not hold the item."""
    items = (write.get("Put", {}).get("Item", {}) for write in json.loads(transaction)["TransactItems"])
    sizes = (
        sum(len(name) + len(text.encode()) for name, value in item.items() for text in value.values()) for item in items
    )
    return sum(2 * max(1, math.ceil(size / 1024)) for size in sizes)

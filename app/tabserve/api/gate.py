"""The ASGI handler in front of FastAPI.

Every request passes through it for the key check, the metrics and the access log. It answers the
routes that take a body itself, because FastAPI's router costs more than a prediction does.
"""

import asyncio
import hmac
import logging
import re
import sys
import uuid
from datetime import UTC, datetime
from time import perf_counter_ns
from typing import Any

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabserve.api.bodies import too_many_bytes
from tabserve.api.exchange import Call, HttpError, MovedError, error_reply, parse_query
from tabserve.api.offload import LOOP_BYTES, Offload
from tabserve.api.routes import answer, match
from tabserve.api.service import LOOP_SECONDS, Service
from tabserve.errors import TabserveError

log = logging.getLogger("tabserve")

# Probes, and the parts of the pages that say nothing about any model.
OPEN_PATHS = {"/", "/docs", "/health", "/ready", "/ping", "/v2/health/live", "/v2/health/ready"}
OPEN_FOLDERS = ("/static/", "/swagger/")
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
CLOSE = (b"connection", b"close")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, offload: Offload) -> None:
        self.app, self.service, self.offload = app, service, offload
        self.settings = settings = service.settings
        self._key = settings.api_key and settings.api_key.get_secret_value().encode()
        self._access_log = settings.access_log
        self._max_body_bytes = settings.max_body_bytes
        self._uploads: dict[asyncio.Task[Any] | None, int] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = perf_counter_ns()
        path, headers = scope["path"], dict(scope["headers"])
        if root := scope.get("root_path"):
            path = path.removeprefix(root) or "/"
        matched, call = match(path), None
        try:
            if self._key and path not in OPEN_PATHS and not path.startswith(OPEN_FOLDERS):
                self._check_key(self._key, headers)
            if matched is None:
                return await self._pass_on(scope, receive, send, headers, started)
            if scope["method"] != "POST":
                raise HttpError(405, "This route takes POST.", ((b"allow", b"POST"),))
            route, name, version = matched
            query = parse_query(scope["query_string"])
            body = await self._read(receive, headers, started)
            call = Call(route, name, version or query.version, query, headers, body, LOOP_SECONDS)
            try:
                if len(body) > LOOP_BYTES or b"content-encoding" in headers:
                    raise MovedError(0)
                status, extra, content = answer(self.service, call)
            except MovedError as moved:
                status, extra, content = await self.offload.run(call, moved.seconds)
        except TabserveError as error:
            status, extra, content = error_reply(error, path)
        except Exception as error:
            if matched is None:
                raise  # FastAPI has answered it.
            log.error("%s failed with %s", matched[0], _without_values(error))
            status, extra, content = error_reply(HttpError(500, "Internal error."), path)
        model = call.counted_model if call else self._named_model(matched)
        reply = [*extra, (b"content-length", b"%d" % len(content))]
        self._record(
            scope, headers, matched[0] if matched else "other", model, status, started, reply
        )
        await send({"type": "http.response.start", "status": status, "headers": reply})
        await send({"type": "http.response.body", "body": content})

    def _named_model(self, matched: tuple[str, str | None, str | None] | None) -> str:
        """The model of a prediction request that was refused before its body was read."""
        name = matched[1] if matched and not matched[0].endswith(("explain", "evaluate")) else None
        return name if name and name in self.service.registry.models else ""

    def _check_key(self, key: bytes, headers: dict[bytes, bytes]) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), key):
            message = "This server needs its API key, as `Authorization: Bearer <key>`."
            raise HttpError(401, message, ((b"www-authenticate", b"Bearer"),))

    async def _pass_on(
        self, scope: Scope, receive: Receive, send: Send, headers: dict[bytes, bytes], started: int
    ) -> None:
        async def recording(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                reply = message["headers"] = list(message["headers"])
                self._record(scope, headers, route, "", message["status"], started, reply)
            await send(message)

        await self.app(scope, receive, recording)

    async def _read(self, receive: Receive, headers: dict[bytes, bytes], started: int) -> bytes:
        declared = int(headers.get(b"content-length", 0))
        if declared > self._max_body_bytes:
            raise too_many_bytes(self.settings)
        if declared > LOOP_BYTES:
            self.offload.check_room(declared)
        task, held, parts = asyncio.current_task(), 0, []
        self._uploads[task] = started
        try:
            while True:
                message = await receive()
                part: bytes | None = message.get("body")
                if message["type"] != "http.request":
                    raise HttpError(499, "The client left before its body was complete.")
                if part:
                    if held + len(part) > self._max_body_bytes:
                        raise too_many_bytes(self.settings)
                    parts.append(part)
                if not message.get("more_body"):
                    return b"".join(parts)
                size = len(part or b"")
                if held + size > LOOP_BYTES:
                    self.offload.check_room(size, own=held)
                held += size
                self.offload.held += size
        except asyncio.CancelledError:
            if task is None or task in self._uploads:
                raise
            task.uncancel()
            seconds = self.settings.upload_seconds
            message_text = f"The body took over {seconds:g} s to arrive (TABSERVE_UPLOAD_SECONDS)."
            raise HttpError(408, message_text, (CLOSE,)) from None
        finally:
            self._uploads.pop(task, None)
            self.offload.held -= held

    async def time_out_uploads(self) -> None:
        """Cancel slow uploads from one task, since a timer per request costs a tenth of its time."""
        while True:
            await asyncio.sleep(min(0.5, self.settings.upload_seconds / 4))
            limit = perf_counter_ns() - self.settings.upload_seconds * 1e9
            for task, started in list(self._uploads.items()):
                if task and started < limit:
                    del self._uploads[task]
                    task.cancel()

    def _record(
        self,
        scope: Scope,
        headers: dict[bytes, bytes],
        route: str,
        model: str,
        status: int,
        started: int,
        reply_headers: list[tuple[bytes, bytes]],
    ) -> None:
        """Count a request before its reply leaves, so that a scrape that follows includes it."""
        elapsed = perf_counter_ns() - started
        self.service.traffic.count_request(route, model, status, elapsed)
        if self._access_log:
            request_id = headers.get(b"x-request-id", b"")
            if not REQUEST_ID.fullmatch(request_id):
                request_id = uuid.uuid4().hex.encode()
            reply_headers.append((b"x-request-id", request_id))
            entry = {
                "time": datetime.now(UTC),
                "request_id": request_id.decode(),
                "method": scope["method"],
                "route": route,
                "model": model or None,
                "status": status,
                "duration_ms": round(elapsed / 1e6, 3),
            }
            sys.stdout.write(orjson.dumps(entry).decode() + "\n")
            sys.stdout.flush()


def _without_values(error: Exception) -> str:
    """An error's type and traceback. Its message is left out, since it may quote a feature."""
    import traceback

    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"

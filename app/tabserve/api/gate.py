"""The ASGI handler in front of FastAPI.

Every request passes through it for the key check, the metrics and the access log. It answers the
routes that take a body itself, because FastAPI's router costs more than a prediction does.
"""

import hmac
import re
import sys
import uuid
from datetime import UTC, datetime
from time import perf_counter_ns

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabserve.api.exchange import (
    Call,
    Headers,
    HttpError,
    MovedError,
    Reply,
    error_reply,
    parse_query,
)
from tabserve.api.offload import Offload
from tabserve.api.routes import answer, match, match_url
from tabserve.api.service import LOOP_BYTES, LOOP_SECONDS, Service
from tabserve.api.uploads import Uploads
from tabserve.errors import TabserveError

# Probes, and the parts of the pages that say nothing about any model.
OPEN_PATHS = {"/", "/docs", "/health", "/ready", "/ping", "/v2/health/live", "/v2/health/ready"}
OPEN_FOLDERS = ("/static/", "/swagger/")
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, offload: Offload) -> None:
        settings = service.settings
        self.app, self.service, self.offload = app, service, offload
        self.uploads = Uploads(settings, offload)
        self._key = (
            settings.api_key.get_secret_value().strip().encode() if settings.api_key else None
        )
        self._access_log = settings.access_log
        self._loop_bytes = min(LOOP_BYTES, settings.max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, path, headers = perf_counter_ns(), scope["path"], dict(scope["headers"])
        if root := scope.get("root_path"):
            path = path.removeprefix(root) or "/"
        route, name, version = match(path) or ("other", None, None)
        model = ""
        try:
            if (
                self._lacks_key(headers)
                and path not in OPEN_PATHS
                and not path.startswith(OPEN_FOLDERS)
            ):
                message = "This server needs its API key, as `Authorization: Bearer <key>`."
                raise HttpError(401, message, ((b"www-authenticate", b"Bearer"),))
            if route == "other":
                await self.app(scope, receive, self._recording(scope, send, headers, started))
                return
            if scope["method"] != "POST":
                raise HttpError(405, "This route takes POST.", ((b"allow", b"POST"),))
            query = parse_query(scope["query_string"])
            body = await self.uploads.read(receive, headers)
            call = Call(route, name, version or query.version, query, headers, body, LOOP_SECONDS)
            try:
                status, extra, content = self._on_loop(call)
            except MovedError as moved:
                status, extra, content = await self.offload.run(call, moved.seconds)
            model = call.counted_model
        except TabserveError as error:
            status, extra, content = error_reply(error, path)
        extra += self._record(scope["method"], route, model, status, headers, started)
        extra += ((b"content-length", b"%d" % len(content)),)
        await send({"type": "http.response.start", "status": status, "headers": extra})
        await send({"type": "http.response.body", "body": content})

    def answer_at_once(self, url: bytes, headers: dict[bytes, bytes], body: bytes) -> Reply | None:
        """The reply to a whole POST that needs no waiting. Anything else must come through ASGI."""
        started, target = perf_counter_ns(), match_url(url)
        if target is None or self._lacks_key(headers):
            return None
        call = Call(*target, headers, body, LOOP_SECONDS)
        try:
            status, extra, content = self._on_loop(call)
        except MovedError:
            return None
        extra += self._record("POST", call.route, call.counted_model, status, headers, started)
        return status, (*extra, (b"content-length", b"%d" % len(content))), content

    def _on_loop(self, call: Call) -> Reply:
        if len(call.body) > self._loop_bytes or b"content-encoding" in call.headers:
            raise MovedError(0)
        return answer(self.service, call)

    def _lacks_key(self, headers: dict[bytes, bytes]) -> bool:
        if self._key is None:
            return False
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = scheme.lower() == b"bearer" and token.strip()
        return not (given and hmac.compare_digest(given, self._key))

    def _recording(
        self, scope: Scope, send: Send, headers: dict[bytes, bytes], started: int
    ) -> Send:
        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                added = self._record(
                    scope["method"], route, "", message["status"], headers, started
                )
                message["headers"] = [*message["headers"], *added]
            await send(message)

        return record_and_send

    def _record(
        self,
        method: str,
        route: str,
        model: str,
        status: int,
        headers: dict[bytes, bytes],
        started: int,
    ) -> Headers:
        """Count and log a request, and give the headers that this adds to its reply.

        It comes before the reply leaves, so that a scrape that follows includes the request.
        """
        elapsed = perf_counter_ns() - started
        self.service.traffic.count_request(route, model, status, elapsed)
        if not self._access_log:
            return ()
        request_id = headers.get(b"x-request-id", b"")
        if not REQUEST_ID.fullmatch(request_id):
            request_id = uuid.uuid4().hex.encode()
        entry = {
            "time": datetime.now(UTC),
            "request_id": request_id.decode(),
            "method": method,
            "route": route,
            "model": model or None,
            "status": status,
            "duration_ms": round(elapsed / 1e6, 3),
        }
        sys.stdout.write(orjson.dumps(entry).decode() + "\n")
        sys.stdout.flush()
        return ((b"x-request-id", request_id),)

"""The ASGI handler that every request passes through.

The sequence is `open`, `Placement.start`, `Placement.finish` if there is no answer yet, and
`close`. A connection runs it without ASGI for as long as nothing has to wait. FastAPI serves only
the routes without a body, because its router costs more than a prediction does.
"""

import asyncio
import hmac
from collections.abc import Callable
from functools import lru_cache
from time import perf_counter_ns
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabserve.api.monitoring.journalling import BACKLOG_ROWS
from tabserve.api.pages.site import asking_for_key
from tabserve.api.protocols.exchange import (
    Call,
    Get,
    Headers,
    HttpError,
    Post,
    Query,
    Reply,
    Route,
    parse_query,
)
from tabserve.api.protocols.native.catalogue import REPORT_PATH
from tabserve.api.routes import match
from tabserve.api.server.budget import Claim
from tabserve.api.server.cors import Cors
from tabserve.api.server.placement import Placement
from tabserve.api.server.recorder import Recorder
from tabserve.api.server.stages import Answer, Work
from tabserve.api.server.uploads import Uploads
from tabserve.errors import TabserveError

# The key of the ASGI scope under which a connection passes on work that it has begun.
BEGUN = "tabserve.begun"
# A reply is sent in pieces of this size, each once the client has taken the last.
REPLY_PIECE_BYTES = 256 * 1024
# Longer URLs are parsed afresh, so that clients cannot fill the cache with their own text.
MAX_CACHED_URL = 512


class Target(NamedTuple):
    """What a URL asks for."""

    route: Route
    name: str | None
    version: str | None
    query: Query | None
    """None if it is invalid, or if the route takes no body."""
    raw_query: bytes


def find_target(path: str, raw_query: bytes) -> Target:
    if len(path) + len(raw_query) <= MAX_CACHED_URL:
        return _remembered_target(path, raw_query)
    return _target(path, raw_query)


def _target(path: str, raw_query: bytes) -> Target:
    route, name, version = match(path)
    try:
        query = parse_query(raw_query) if isinstance(route, Post) else None
    except TabserveError:
        query = None
    return Target(route, name, version, query, raw_query)


_remembered_target = lru_cache(maxsize=1024)(_target)


class Gate:
    def __init__(self, app: ASGIApp, placement: Placement, recorder: Recorder) -> None:
        settings = placement.service.settings
        self.app, self.placement, self.recorder = app, placement, recorder
        self.uploads = Uploads(settings)
        self._arrived: dict[Work, Callable[[Work, Answer | None], None]] = {}
        self._last_sender = 0
        self._key = None
        if settings.api_key is not None:
            self._key = settings.api_key.get_secret_value().strip().encode()
        self._cors = Cors(app, settings.cors_origins) if settings.cors_origins else None

    def open(self, method: str, target: Target, headers: dict[bytes, bytes]) -> Work | None:
        """Check a request's head. Gives its work, still without a body, unless it is FastAPI's."""
        route, name, version, query, raw_query = target
        if self._key is not None and route.needs_key and not _has_key(headers, self._key):
            message = "This server needs its API key, as `Authorization: Bearer <key>`."
            if b"authorization" in headers:
                message = f"That key is wrong. {message}"
            raise HttpError(401, message, ((b"www-authenticate", b"Bearer"),))
        if not isinstance(route, Post):
            if isinstance(route, Get) and route.parameters is not None:
                parse_query(raw_query, route.parameters)
            return None
        if method != "POST":
            raise HttpError(405, "This route takes POST.", ((b"allow", b"POST"),))
        query = query or parse_query(raw_query)
        call = Call(route, name, version or query.version, query, headers, b"")
        return Work(self.placement.service, call)

    def start_soon(
        self, work: Work, sender: int, then: Callable[[Work, Answer | None], None]
    ) -> None:
        """Start the work with all the other work that arrives in this turn of the event loop.

        A connection that also sent the last request seems to be the only busy one, so its work
        does not wait for company.
        """
        is_alone = sender == self._last_sender and not self._arrived
        self._last_sender = sender
        if is_alone:
            then(work, self.placement.start_alone(work))
            return
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self.start_now)
        self._arrived[work] = then

    def start_now(self) -> None:
        arrived, self._arrived = self._arrived, {}
        for work, answer in self.placement.start(arrived):
            arrived[work](work, answer)

    def close(
        self, method: str, route: Route, headers: dict[bytes, bytes], started: int, answer: Answer
    ) -> Headers:
        """Record a request, once, and give all of its reply's headers but the length."""
        added = self.recorder.record(method, route.path, headers, started, answer)
        if self._cors:
            added += self._cors.reply_headers(headers)
        return answer.reply[1] + added

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        method, headers = scope["method"], dict(scope["headers"])
        if self._cors and (preflight := self._cors.preflight(scope, headers)):
            await preflight(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        target = find_target(path, scope["query_string"])
        work, started = scope.pop(BEGUN, None) or (None, perf_counter_ns())
        with Claim(self.placement.budget) as claim:
            answer = None
            try:
                if work is None:
                    work = self.open(method, target, headers)
                    if work is None:
                        await self._pass_on(scope, receive, send, target.route, headers, started)
                        return
                    work.call.body = await self.uploads.read(receive, headers, claim)
                    answer = self.placement.start_alone(work)
            except TabserveError as error:
                answer = Answer(_refusal(target.route, headers, error))
            if answer is None:
                assert work is not None
                left = asyncio.create_task(_disconnection(receive))
                try:
                    answer = await self.placement.finish(work, claim, left)
                finally:
                    left.cancel()
            status, _, content = answer.reply
            reply_headers = self.close(method, target.route, headers, started, answer)
            if answer.entry and len(answer.entry.ids) > 1 and self.recorder.journal:
                await self.recorder.journal.written(but_for=BACKLOG_ROWS)
            # A slow reader may keep this waiting, and then only the reply should stay in memory.
            del work, answer
            claim.hold(len(content))
            await _send(send, status, reply_headers, content)

    async def _pass_on(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        route: Route,
        headers: dict[bytes, bytes],
        started: int,
    ) -> None:
        async def close_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer = Answer((message["status"], tuple(message["headers"]), b""))
                message["headers"] = self.close(scope["method"], route, headers, started, answer)
            await send(message)

        await self.app(scope, receive, close_and_send)


def _refusal(route: Route, headers: dict[bytes, bytes], error: TabserveError) -> Reply:
    reply = route.errors.reply(error)
    is_browser = b"text/html" in headers.get(b"accept", b"")
    if reply[0] == 401 and route.path == REPORT_PATH and is_browser:
        return asking_for_key(reply)
    return reply


def _has_key(headers: dict[bytes, bytes], key: bytes) -> bool:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), key)


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _send(send: Send, status: int, headers: Headers, content: bytes) -> None:
    headers += ((b"content-length", b"%d" % len(content)),)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    for start in range(0, len(content) or 1, REPLY_PIECE_BYTES):
        stop = start + REPLY_PIECE_BYTES
        more = stop < len(content)
        await send({"type": "http.response.body", "body": content[start:stop], "more_body": more})

"""The fast path: small POSTs go through the gate straight from the HTTP parser.

Making an ASGI task and its timer costs uvicorn more than a prediction costs the engine. So uvicorn
hears of a small POST only if it cannot be answered the moment that its body is complete.
"""

from functools import lru_cache
from time import monotonic, perf_counter_ns
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from tabserve.api.server.bounded import BoundedConnection
from tabserve.api.server.gate import BEGUN, MAX_CACHED_URL, Target, find_target
from tabserve.api.server.stages import Answer, Work
from tabserve.errors import TabserveError

# A body that takes longer goes to uvicorn, where the limits on slow uploads apply.
HOLD_NS = 250_000_000


class Connection(BoundedConnection):
    _held: Work | None = None
    """A request that uvicorn has not been told of, while its body arrives."""
    _is_with_gate = False
    """Whether the gate has a whole request, which it will start in this turn of the event loop."""
    _started = 0

    def on_message_begin(self) -> None:
        if self._is_with_gate:
            self.gate.start_now()
        self.url, self.headers = b"", []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes, self._started = 0, perf_counter_ns()
        self._held = self._open()
        if self._held is None:
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._head_bytes = 0
            self._held.call.body += body

    def on_message_complete(self) -> None:
        if self._held is None:
            super().on_message_complete()
        else:
            work, self._held, self._is_with_gate = self._held, None, True
            self.gate.start_soon(work, id(self), self._reply)

    def tick(self) -> None:
        if perf_counter_ns() - self._started > HOLD_NS:
            self._leave_fast_path()
        super().tick()

    def eof_received(self) -> bool:  # type: ignore[override]
        self._leave_fast_path()
        return super().eof_received()

    def retire(self, within: float) -> None:
        self._leave_fast_path()
        super().retire(within)

    def shutdown(self) -> None:
        self._leave_fast_path()
        super().shutdown()

    def _leave_fast_path(self) -> None:
        if self._is_with_gate:
            self.gate.start_now()
        elif self._held:
            self._hand_over()

    def _reply(self, work: Work, answer: Answer | None) -> None:
        self._is_with_gate, is_open = False, not self.transport.is_closing()
        if answer is not None:
            call, (status, _, content) = work.call, answer.reply
            headers = self.gate.close("POST", call.route, call.headers, self._started, answer)
            head = _head(status, *self.server_state.default_headers, *headers)
            if is_open:
                self.transport.write(b"%b%d\r\n\r\n%b" % (head, len(content), content))
            self.server_state.total_requests += 1
            self.last_progress = monotonic()
        elif is_open:
            self._hand_over()
            self.scope[BEGUN] = work, self._started  # type: ignore[literal-required]
            super().on_message_complete()

    def _open(self) -> Work | None:
        """The request's work, if it is small and none of uvicorn's own rules applies to it."""
        parser, url = self.parser, self.url
        is_plain = (
            parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not parser.should_upgrade()
            and len(url) <= MAX_CACHED_URL
            and [name for name, _ in self.headers].count(b"host") == 1
        )
        if not is_plain or not self._is_free() or (target := _target(url)) is None:
            return None
        headers = dict(self.headers)
        length = headers.get(b"content-length")
        if length is None or int(length) > self.gate.placement.loop_bytes or b"expect" in headers:
            return None
        try:
            return self.gate.open("POST", target, headers)
        except TabserveError:
            return None

    def _is_free(self) -> bool:
        limit = self.limit_concurrency
        if limit is not None and max(len(self.connections), len(self.tasks)) >= limit:
            return False
        return self.is_idle() and not self.flow.write_paused and monotonic() < self.deadline

    def _hand_over(self) -> None:
        """Tell uvicorn all that has been parsed of the current request."""
        held, self._held = self._held, None
        url, headers = self.url, self.headers
        super().on_message_begin()
        super().on_url(url)
        for name, value in headers:
            super().on_header(name, value)
        super().on_headers_complete()
        if held and held.call.body:
            super().on_body(held.call.body)


@lru_cache(maxsize=1024)
def _target(url: bytes) -> Target | None:
    if not url.isascii() or not url.startswith(b"/") or b"#" in url:
        return None
    path, _, raw_query = url.partition(b"?")
    return find_target(unquote(path), raw_query)


@lru_cache(maxsize=64)
def _head(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    """A reply's head, up to the value of its last header."""
    lines = b"".join([b"%b: %b\r\n" % header for header in headers])
    return b"%b%bcontent-length: " % (STATUS_LINE[status], lines)

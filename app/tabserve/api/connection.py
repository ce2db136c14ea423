"""uvicorn's HTTP connection, with a short cut for small predictions.

Making an ASGI task and its timer costs uvicorn more than a prediction costs the engine. So a
POST that arrives whole, in one read, is first offered to the gate directly. Whatever the gate
does not answer at once goes on to uvicorn untouched.
"""

import asyncio
from time import monotonic

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tabserve.api.gate import Gate


class Connection(HttpToolsProtocol):
    _gate: Gate | None
    _held: bytes | None = None
    """The body so far of a request that uvicorn has not been told of."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._gate = self.app_state.get("gate")
        self._idle_since = monotonic()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._held is not None and not self.transport.is_closing():
            self._hand_over()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if (
            self._gate is not None
            and parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.flow.write_paused or parser.should_upgrade())
        ):
            self._held = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held == b"":
            self._held = body
            return
        if self._held is not None:
            self._hand_over()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._held is not None and self._gate is not None:
            reply = self._gate.answer_at_once(self.url, dict(self.headers), self._held)
            if reply is not None:
                status, headers, content = reply
                head = b"".join([b"%b: %b\r\n" % header for header in headers])
                self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[status], head, content))
                self._held, self._idle_since = None, monotonic()
                return
            self._hand_over()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = monotonic()
        super().on_response_complete()

    def _hand_over(self) -> None:
        body, self._held = self._held, None
        super().on_headers_complete()
        if body:
            super().on_body(body)

    def _close_if_idle(self) -> None:
        """One timer a connection. Unlike uvicorn's, it also ends headers that never finish."""
        left = self._idle_since + self.timeout_keep_alive - monotonic()
        if left <= 0 and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()
        self._timer = self.loop.call_later(max(left, 1), self._close_if_idle)

"""uvicorn's HTTP connection, with a short cut for small predictions.

Making an ASGI task and its timer costs uvicorn more than a prediction costs the engine. So a
POST that arrives whole, in one read, is first offered to the gate directly. Whatever the gate
does not answer at once goes on to uvicorn untouched.
"""

import asyncio
from time import monotonic

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tabserve.api.gate import Gate

MAX_HEAD_BYTES = 65536
# The gate remembers the URLs that it has parsed.
MAX_SHORT_CUT_URL = 512


class Connection(HttpToolsProtocol):
    _head_bytes = 0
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
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        else:
            if self._held is not None:
                self._hand_over()
            elif self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are over {MAX_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        parser, self._head_bytes = self.parser, 0
        if parser.should_upgrade():
            return
        if (
            self._gate is not None
            and parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and (self.cycle is None or self.cycle.response_complete)
            and len(self.url) <= MAX_SHORT_CUT_URL
            and not self.flow.write_paused
        ):
            self._held = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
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
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = monotonic()
        super().on_response_complete()

    def _hand_over(self) -> None:
        body, self._held = self._held, None
        super().on_headers_complete()
        if body:
            super().on_body(body)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer of HTTP/2, at which the parser drops the body.

        Java's standard client makes that offer by default.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self.send_400_response("CONNECT is not supported.")
            return
        kept = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self.data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, b"".join(kept), rest))

    def _close_if_idle(self) -> None:
        """One timer a connection. Unlike uvicorn's, it ends slow headers and unread replies."""
        left = self._idle_since + self.timeout_keep_alive - monotonic()
        if left <= 0 and (self.cycle is None or self.cycle.response_complete):
            self.transport.abort()
        self._timer = self.loop.call_later(max(left, 1), self._close_if_idle)

"""uvicorn's HTTP connection, with bounds on what one client can make it hold.

uvicorn parses and queues all the requests that a client pipelines, keeps a connection whose
replies are never read, and takes a client that has only finished sending for one that has left.
"""

import asyncio
import socket
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from tabserve.api.server.budget import Claim
from tabserve.api.server.gate import Gate

MAX_HEAD_BYTES = 65536
# Input is parsed up to the first end of a head after this many bytes: a few requests at most.
PIECE_BYTES = 256
# One connection's pipelined requests may have the event loop for this long at a time.
TURN_SECONDS = 0.005
TICK_SECONDS = 1.0


class _Flow(FlowControl):
    """Reads no more from the socket while what was read is not yet parsed."""

    has_backlog = False

    def resume_reading(self) -> None:
        if not self.has_backlog:
            super().resume_reading()


class _AfterFirstByte:
    """A transport for a reply whose first byte has been sent already."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._skip = transport, 1
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        self._transport.write(data[self._skip :])
        self._skip = 0


class BoundedConnection(HttpToolsProtocol):
    flow: _Flow
    gate: Gate
    _head_bytes = 0
    _backlog, _backlog_start = b"", 0
    _running: RequestResponseCycle | None = None
    _has_ended = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self.gate = _Flow(transport), self.app_state["gate"]
        self._unread_replies = Claim(self.gate.placement.budget)
        self.last_progress = monotonic()
        self._timer = self.loop.call_later(TICK_SECONDS, self.tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._unread_replies.hold(0)
        self.pipeline.clear()
        # uvicorn tells only the last request that it has parsed, which may not be the running one.
        self.cycle = self._running or self.cycle
        super().connection_lost(exc)

    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def data_received(self, data: bytes, start: int = 0) -> None:  # type: ignore[override]
        if len(data) <= PIECE_BYTES and not (start or self.pipeline or self.flow.write_paused):
            self._parse(data)
            return
        began = monotonic()
        while start < len(data):
            # Having answered is what moves `last_progress` on.
            if self._must_wait() or self.last_progress > began + TURN_SECONDS:
                self._keep_for_later(data, start)
                return
            found = data.find(b"\r\n\r\n", start + PIECE_BYTES)
            stop = len(data) if found < 0 else found + 4
            self._parse(data[start:stop])
            start = stop

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self.last_progress, self._running = monotonic(), None
        super().on_response_complete()
        self._go_on_soon()

    def pause_writing(self) -> None:
        self.last_progress = monotonic()
        self._unread_replies.hold(self.transport.get_write_buffer_size())
        super().pause_writing()

    def resume_writing(self) -> None:
        self.last_progress = monotonic()
        self._unread_replies.hold(0)
        super().resume_writing()
        self._go_on_soon()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stay open if the client, which will send no more, is still owed a reply."""
        running = self._running
        if running is None or running.more_body:
            return False
        if not self._has_ended:
            self._has_ended = True
            self.cycle.keep_alive = False
            # A client that has left looks the same, until its system resets the connection at the
            # first byte sent to it. Every reply starts with this one.
            if not running.response_started:
                self.transport.write(b"H")
                running.transport = _AfterFirstByte(self.transport)  # type: ignore[assignment]
            self._close_if_reset(0.005)
        return True

    def tick(self) -> None:
        """Unlike uvicorn's timer, this also ends slow headers and replies that are not read."""
        self._timer = self.loop.call_later(TICK_SECONDS, self.tick)
        waits_for_client = self.is_idle() or self.flow.write_paused
        if waits_for_client and monotonic() - self.last_progress >= self.timeout_keep_alive:
            self.transport.abort()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _must_wait(self) -> bool:
        if self.pipeline:
            return True
        # A request's own body is always taken, since its client may not read until it is sent.
        return self.flow.write_paused and (self.cycle is None or not self.cycle.more_body)

    def _keep_for_later(self, data: bytes, start: int) -> None:
        self._backlog, self._backlog_start, self.flow.has_backlog = data, start, True
        self.flow.pause_reading()
        self._go_on_soon()

    def _go_on_soon(self) -> None:
        if self._backlog and not self._must_wait():
            self.loop.call_soon(self._parse_backlog)

    def _parse_backlog(self) -> None:
        data, self._backlog, self.flow.has_backlog = self._backlog, b"", False
        if data and not self.transport.is_closing():
            self.flow.resume_reading()
            self.data_received(data, self._backlog_start)

    def _parse(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        else:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are over {MAX_HEAD_BYTES:,} bytes.")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer of HTTP/2, at which the parser drops the body.

        Java's standard client makes that offer by default.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("CONNECT is not supported.")
            return
        kept = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self._parse(
            b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, b"".join(kept), rest)
        )

    def _close_if_reset(self, delay: float) -> None:
        """Nothing reads the socket after its end, so its state has to be asked for."""
        if self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
        else:
            self.loop.call_later(delay, self._close_if_reset, min(2 * delay, TICK_SECONDS))

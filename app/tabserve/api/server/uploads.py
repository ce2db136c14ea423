"""Receives request bodies, within the limits on their size, their time and the room for them."""

import asyncio
import io
from time import monotonic
from typing import Any

from starlette.types import Receive

from tabserve.api.protocols.bodies import too_many_bytes
from tabserve.api.protocols.exchange import HttpError
from tabserve.api.server.budget import Claim
from tabserve.api.settings import Settings


def client_left() -> HttpError:
    return HttpError(499, "The client left before it could be answered.")


class Uploads:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._started: dict[asyncio.Task[Any] | None, float] = {}

    async def read(self, receive: Receive, headers: dict[bytes, bytes], claim: Claim) -> bytes:
        declared, limit = int(headers.get(b"content-length", 0)), self.settings.max_body_bytes
        if declared > limit:
            raise too_many_bytes(self.settings)
        claim.check(declared)
        task, body = asyncio.current_task(), io.BytesIO()
        self._started[task] = monotonic()
        try:
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise client_left()
                body.write(message.get("body", b""))
                if body.tell() > limit:
                    raise too_many_bytes(self.settings)
                claim.ask(body.tell())
                if not message.get("more_body"):
                    return body.getvalue()
        except asyncio.CancelledError:
            if task is None or task in self._started:
                raise
            task.uncancel()
            seconds = self.settings.upload_seconds
            reason = f"The body took over {seconds:g} s to arrive (TABSERVE_UPLOAD_SECONDS)."
            raise HttpError(408, reason, ((b"connection", b"close"),)) from None
        finally:
            self._started.pop(task, None)

    def cancel_slow_ones(self) -> None:
        """Called on a timer, since a timer for each upload would cost a tenth of a request."""
        for task, started in list(self._started.items()):
            if task and monotonic() - started > self.settings.upload_seconds:
                del self._started[task]
                task.cancel()

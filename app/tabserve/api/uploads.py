"""Receives request bodies, within the limits on their size, their time and the room for them."""

import asyncio
from time import monotonic
from typing import Any

from starlette.types import Receive

from tabserve.api.bodies import too_many_bytes
from tabserve.api.exchange import HttpError
from tabserve.api.offload import Offload
from tabserve.api.service import LOOP_BYTES
from tabserve.api.settings import Settings


class Uploads:
    def __init__(self, settings: Settings, offload: Offload) -> None:
        self.settings, self.offload = settings, offload
        self._started: dict[asyncio.Task[Any] | None, float] = {}

    async def read(self, receive: Receive, headers: dict[bytes, bytes]) -> bytes:
        declared, limit = int(headers.get(b"content-length", 0)), self.settings.max_body_bytes
        if declared > limit:
            raise too_many_bytes(self.settings)
        if declared > LOOP_BYTES:
            self.offload.check_room(declared)
        task, held, parts = asyncio.current_task(), 0, []
        self._started[task] = monotonic()
        try:
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise HttpError(499, "The client left before its body was complete.")
                parts.append(part := message.get("body", b""))
                if held + len(part) > limit:
                    raise too_many_bytes(self.settings)
                if not message.get("more_body"):
                    return b"".join(parts)
                if held + len(part) > LOOP_BYTES:
                    self.offload.check_room(len(part), own=held)
                held += len(part)
                self.offload.held += len(part)
        except asyncio.CancelledError:
            if task is None or task in self._started:
                raise
            task.uncancel()
            seconds = self.settings.upload_seconds
            reason = f"The body took over {seconds:g} s to arrive (TABSERVE_UPLOAD_SECONDS)."
            raise HttpError(408, reason, ((b"connection", b"close"),)) from None
        finally:
            self._started.pop(task, None)
            self.offload.held -= held

    async def cancel_slow_ones(self) -> None:
        """One task watches every upload, since a timer for each would cost a tenth of a request."""
        while True:
            await asyncio.sleep(min(0.5, self.settings.upload_seconds / 4))
            for task, started in list(self._started.items()):
                if task and monotonic() - started > self.settings.upload_seconds:
                    del self._started[task]
                    task.cancel()

"""A second process for work that would hold the GIL too long. It starts when first needed."""

import asyncio
import io
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from multiprocessing.process import BaseProcess
from typing import Any

from tabserve.api.protocols.exchange import Call, unavailable
from tabserve.api.protocols.tables import is_binary_table
from tabserve.api.server.stages import Answer, Work
from tabserve.api.server.tuning import memory_limited, tune_process, when_parent_ends
from tabserve.api.service import Service
from tabserve.api.settings import MB, Settings
from tabserve.runtime.mirror import Listing, Mirror
from tabserve.runtime.registry import Registry

log = logging.getLogger("tabserve")

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
# The memory that a binary table may take. A few kilobytes of one can unpack to any size.
MIN_TABLE_BYTES, TABLE_BYTES_PER_CELL = 1024 * MB, 128
PIECE_BYTES = 2**20


_arriving = io.BytesIO()


class Helper:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self.turn = asyncio.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._processes: set[BaseProcess] = set()

    async def run[T](self, task: Callable[..., T], *arguments: Any) -> T | None:
        """`task(service, *arguments)`, or None if the helper cannot start or lacks the model."""
        return await self._call(_run, self.settings, Listing.of(self.registry), task, arguments)

    async def answer(self, call: Call, room: float) -> Answer | None:
        """The body goes ahead in pieces. As one message, it would be copied whole four times."""
        sent = max(0, len(call.body) - 1) // PIECE_BYTES * PIECE_BYTES
        for at in range(0, sent, PIECE_BYTES):
            if await self._call(_receive, at, call.body[at : at + PIECE_BYTES]) is None:
                return None
        return await self.run(_answer, replace(call, body=call.body[sent:]), sent, room)

    async def _call[T](self, task: Callable[..., T], *arguments: Any) -> T | None:
        try:
            if self._pool is None:
                self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
            others = set(multiprocessing.active_children())
            with _stop_signals_blocked():
                work = self._pool.submit(task, *arguments)
            self._processes = set(multiprocessing.active_children()) - others or self._processes
            return await asyncio.wrap_future(work)
        except BrokenProcessPool:
            self._pool = None
            raise unavailable("The process for large requests died. Try again.") from None
        except OSError as error:
            log.error("The helper process cannot start: %s", error)
            self._pool = None
            return None

    def close(self) -> None:
        """End the process without waiting for its work, which by now nobody wants."""
        if self._pool is not None:
            for process in self._processes:
                process.kill()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _receive(at: int, piece: bytes) -> int:
    _arriving.seek(at)
    return _arriving.write(piece)


def _answer(service: Service, call: Call, sent: int, room: float) -> Answer:
    """The call has only the end of its body, after the bytes that were `sent` ahead."""
    _arriving.truncate(sent + _receive(sent, call.body))
    call.body = _arriving.getvalue()
    _arriving.truncate(0)
    allowed = max(MIN_TABLE_BYTES, TABLE_BYTES_PER_CELL * service.settings.max_cells)
    with memory_limited(allowed) if is_binary_table(call) else nullcontext():
        answer = Work(service, call).finish(room)
    call.body = b""  # The worker still has it, so an echo need not carry it back.
    return answer


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A process that is started here inherits the block, so it is safe from its first moment.

    A signal to the whole group must not cut short the requests that the worker is finishing.
    """
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    when_parent_ends(lambda: os._exit(0))
    tune_process()
    if os.name == "posix":
        os.nice(10)


@cache
def _service(settings: Settings) -> tuple[Service, Mirror]:
    mirror = Mirror(allow_pickle=settings.allow_pickle)
    return Service(settings, mirror), mirror


def _run[T](
    settings: Settings, listing: Listing, task: Callable[..., T], arguments: tuple[Any, ...]
) -> T | None:
    service, mirror = _service(settings)
    mirror.follow(listing)
    result = task(service, *arguments)
    return None if mirror.is_behind else result

"""Puts one worker together."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import numpy as np
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from tabserve.api.monitoring.counters import Counters, claim_folder
from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.monitoring.traffic import Traffic
from tabserve.api.protocols.bodies import measure_json
from tabserve.api.server.gate import Gate
from tabserve.api.server.placement import Placement
from tabserve.api.server.recorder import Recorder
from tabserve.api.server.shadow import Shadow
from tabserve.api.server.stages import answer_unrecorded
from tabserve.api.service import Service
from tabserve.api.settings import Settings
from tabserve.bundles import store
from tabserve.runtime.registry import Registry

log = logging.getLogger("tabserve")

CHORE_SECONDS = 0.5


class Worker:
    """The ASGI app."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(
            store.search_path(settings.models), allow_pickle=settings.allow_pickle
        )
        self._counters_folder, self._owns_folder = claim_folder()
        self.traffic = Traffic(Counters(self._counters_folder), settings.drift_window_seconds)
        self.journal = None
        if settings.journal is not None:
            self.journal = Journalling(settings.journal.get_secret_value(), settings, self.traffic)
        self.placement = Placement(Service(settings, self.registry), self.registry, self.journal)
        self.shadow = Shadow(settings, self.registry, self.traffic, self.journal)
        recorder = Recorder(self.traffic, self.journal, self.shadow, settings.access_log)
        self.gate = Gate(self._beyond_gate, self.placement, recorder)
        self._bodiless: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.gate(scope, receive, send)

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        self.placement.close()
        self.traffic.counters.close()
        if self._owns_folder:
            shutil.rmtree(self._counters_folder, ignore_errors=True)

    async def _beyond_gate(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Setting up FastAPI would be a fifth of a start, so it waits until a request needs it."""
        if scope["type"] != "http":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        self._bodiless = self._bodiless or await asyncio.to_thread(self._make_bodiless)
        await self._bodiless(scope, receive, send)

    def _make_bodiless(self) -> ASGIApp:
        from tabserve.api.server.bodiless import bodiless_app

        return bodiless_app(
            settings=self.settings,
            registry=self.registry,
            traffic=self.traffic,
            journal=self.journal,
            answer=answer_unrecorded,
        )

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[dict[str, Gate]]:
        chores = [asyncio.create_task(_repeat(each)) for each in (self._follow_models, self._tidy)]
        yield {"gate": self.gate}  # This is how a connection finds the gate.
        for chore in chores:
            chore.cancel()
        await self.shadow.close()
        self.close()

    async def _follow_models(self) -> None:
        try:
            await asyncio.to_thread(self.registry.refresh)
        except OSError as error:
            log.error("The models folder cannot be read, so the models stay as they are: %s", error)

    async def _tidy(self) -> None:
        self.gate.uploads.cancel_slow_ones()
        self.traffic.repair()
        self.shadow.stop_if_unused()
        if self.journal:
            self.journal.count()


def create_app(settings: Settings) -> Worker:
    worker = Worker(settings)
    measure_json(np.frombuffer(b"{}", np.uint8))  # Compiled now, so that no request waits.
    worker.registry.refresh()
    if not worker.registry.models:
        folders = " or ".join(map(str, worker.registry.folders))
        log.error("Not ready: no model could be loaded from %s. Run `tabserve train`.", folders)
    return worker


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(CHORE_SECONDS)
        try:
            await chore()
        except Exception:  # One failure must not end the chore for good.
            log.exception("A background task failed, and will be tried again.")

"""Puts one worker together."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from tabserve.api.monitoring.counters import Counters, claim_folder
from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.monitoring.traffic import Traffic
from tabserve.api.protocols.bodies import measure_json
from tabserve.api.protocols.exchange import Folder, Get
from tabserve.api.routes import ROUTES, match
from tabserve.api.server.gate import Gate
from tabserve.api.server.placement import Placement
from tabserve.api.server.recorder import Recorder
from tabserve.api.server.shadow import Shadow
from tabserve.api.server.stages import answer_unrecorded
from tabserve.api.service import Service
from tabserve.api.settings import Settings
from tabserve.bundles import store
from tabserve.errors import TabserveError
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
        self.gate = Gate(self._fastapi(), self.placement, recorder)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.gate(scope, receive, send)

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        self.placement.close()
        self.traffic.counters.close()
        if self._owns_folder:
            shutil.rmtree(self._counters_folder, ignore_errors=True)

    def _fastapi(self) -> FastAPI:
        app = FastAPI(lifespan=self._lifespan, openapi_url=None, redirect_slashes=False)
        app.state.settings, app.state.routes = self.settings, ROUTES
        app.state.registry, app.state.traffic = self.registry, self.traffic
        app.state.journal, app.state.answer = self.journal, answer_unrecorded
        app.add_exception_handler(TabserveError, _refuse)
        app.add_exception_handler(404, _not_found)
        for route in ROUTES:
            if isinstance(route, Folder):
                app.mount(route.path.removesuffix("/{file:path}"), route.files())
            elif isinstance(route, Get):
                app.add_api_route(
                    route.path,
                    route.endpoint,
                    tags=[route.tag],
                    summary=route.summary,
                    include_in_schema=route.summary is not None,
                    **route.options,
                )
        return app

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[dict[str, Gate]]:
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


async def _not_found(request: Request, _: Exception) -> Response:
    """With the key of each protocol's errors, so that any client can show it."""
    return JSONResponse({"detail": "Not Found", "error": "Not Found"}, 404)


async def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, TabserveError)
    status, headers, content = match(request.scope["route"].path).route.errors.reply(error)
    return Response(content, status, {name.decode(): value.decode() for name, value in headers})

"""Runs the app on uvicorn, in processes that are set up for serving."""

import logging
import multiprocessing
import os
import signal
from functools import cache
from typing import TYPE_CHECKING

from tabserve.api.server.tuning import lasting_objects, tune_process, when_parent_ends
from tabserve.api.settings import Settings
from tabserve.errors import TabserveError
from tabserve.inputs.schema import validated

if TYPE_CHECKING:
    from starlette.types import ASGIApp


@cache
def _set_up() -> Settings:
    """Read and check the settings. The supervisor does so too, to fail before any worker starts."""
    settings = validated(Settings, {}, "server option")
    tune_process()
    logging.basicConfig(format="%(levelname)-9s %(message)s")
    logging.getLogger("tabserve").setLevel(logging.INFO)
    if settings.journal is not None and multiprocessing.parent_process() is None:
        from tabserve.api.monitoring.journalling import check_journal

        check_journal(settings.journal.get_secret_value())
    return settings


def application() -> ASGIApp:
    """The app for this process, configured from the environment."""
    settings = _set_up()
    # A worker whose supervisor was killed finishes its requests and gives up the port.
    when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    with lasting_objects():
        from tabserve.api.server.app import create_app
        from tabserve.api.server.warmup import fill_kernel_cache

    fill_kernel_cache()
    return create_app(settings)


def serve(overrides: dict[str, object]) -> None:
    # Workers are new processes, and the environment is how options reach them.
    os.environ.update({f"TABSERVE_{name.upper()}": str(value) for name, value in overrides.items()})
    settings = _set_up()
    if settings.models is not None and not settings.models.is_dir():
        raise TabserveError(f"There is no models folder at {settings.models}.")
    import uvicorn

    from tabserve.api.monitoring.counters import remove_family_folder

    try:
        uvicorn.run(
            f"{__name__}:application",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.worker_count(),
            lifespan="on",
            http="tabserve.api.server.connection:Connection",
            ws="none",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=30,
            # A worker that is compiling kernels or loading a huge bundle is slow, not dead.
            timeout_worker_healthcheck=120,
        )
    finally:
        remove_family_folder()

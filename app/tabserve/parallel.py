"""Where joblib runs its tasks: on this machine's cores, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import joblib

from tabserve.errors import TabserveError


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[int]:
    """Configure joblib for the block, and give the number of tasks that run at once."""
    if scheduler is None:
        # Each task keeps to one thread, so the cores are shared out once.
        with joblib.parallel_config("loky", n_jobs=jobs or -1, inner_max_num_threads=1):
            yield joblib.effective_n_jobs(jobs or -1)
        return
    try:
        from distributed import Client
    except ImportError:
        raise TabserveError("--dask needs Dask. Install tabserve's `dask` extra.") from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise TabserveError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client, joblib.parallel_config("dask", n_jobs=-1):
        yield max(1, joblib.effective_n_jobs(-1))

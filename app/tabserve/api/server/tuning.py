"""How every process of the server sets itself up."""

import gc
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def tune_process() -> None:
    """Call this before NumPy is imported, since BLAS reads its thread count then."""
    # A worker is one core's worth. BLAS would otherwise start a thread per core of the host.
    for variable in (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "POLARS_MAX_THREADS",
    ):
        os.environ.setdefault(variable, "1")
    # Arrow's own allocator reserves a gigabyte at once, which would count in `memory_limited`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Requests make many short-lived containers and no cycles.
    gc.set_threshold(50_000)
    # The event loop waits this long for the GIL whenever a thread is validating a large body.
    sys.setswitchinterval(0.001)


@contextmanager
def memory_limited(more_bytes: int) -> Iterator[None]:
    """On Linux, make allocation fail once the whole process has grown by this much."""
    if sys.platform != "linux":
        yield
        return
    import resource

    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = data_pages * resource.getpagesize() + more_bytes
    before, most = resource.getrlimit(resource.RLIMIT_DATA)
    if before != resource.RLIM_INFINITY:
        limit = min(limit, before)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, most))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (before, most))


@contextmanager
def lasting_objects() -> Iterator[None]:
    """What is made inside, such as modules, is never garbage, so the collector need not read it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def when_parent_ends(act: Callable[[], object]) -> None:
    """In a process that `multiprocessing` started, act once its parent is gone, however it went."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            act()

    threading.Thread(target=watch, name="tabserve-parent", daemon=True).start()

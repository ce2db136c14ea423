"""Where work runs: on this machine's cores, or on a Dask cluster."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any

from tabserve.errors import TabserveError

# Starting a worker takes about as long as working through this many items.
ITEMS_WORTH_WORKERS = 32
QUEUED_PER_WORKER = 3
# How far the results may run ahead of the slowest item. This bounds the memory.
RESULTS_AHEAD = 48


def leave_with(parent: int) -> None:
    """End this worker once its parent has gone. A parent that is killed cannot tell it to."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise TabserveError("--dask needs Dask. Install tabserve's `dask` extra.") from None
    try:
        return Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise TabserveError(f"No Dask scheduler answers at {scheduler}: {error}") from None


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[int]:
    """Configure joblib for the block, and give the number of tasks that run at once."""
    import joblib

    if scheduler is None:
        # Each task keeps to one thread, so the cores are shared out once.
        watching = {"initializer": leave_with, "initargs": (os.getpid(),)}
        with joblib.parallel_config("loky", n_jobs=jobs or -1, inner_max_num_threads=1, **watching):
            yield joblib.effective_n_jobs(jobs or -1)
    else:
        with _connect(scheduler), joblib.parallel_config("dask", n_jobs=-1):
            yield max(1, joblib.effective_n_jobs(-1))


def in_order[Shared, Item, Result](
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterator[Item],
    jobs: int | None,
    scheduler: str | None,
) -> Generator[Result]:
    """Map over a stream in bounded memory. Results and errors come in the stream's order.

    `joblib.Parallel` would read ahead of a slow consumer without limit. Here this process is also
    one of the workers, which saves a process and starts the work at once.
    """
    first = list(islice(items, ITEMS_WORTH_WORKERS))
    pending: deque[Any] = deque()
    with ExitStack() as stack:
        others, pool, sent = 0, None, shared
        if scheduler:
            pool = stack.enter_context(_connect(scheduler))
            others, sent = sum(pool.nthreads().values()), pool.scatter(shared, hash=False)
        elif len(first) == ITEMS_WORTH_WORKERS and (others := _cores(jobs) - 1):
            from joblib.externals.loky import ProcessPoolExecutor

            pool = ProcessPoolExecutor(
                others,
                initializer=leave_with,
                initargs=(os.getpid(),),
                env={"OMP_NUM_THREADS": "1"},
            )
            stack.callback(pool.shutdown, kill_workers=True)
        room = others * QUEUED_PER_WORKER
        for item in chain(first, items):
            if pool and (scheduler or sum(not each.done() for each in pending) < room):
                pending.append(pool.submit(work, sent, item))
            else:
                pending.append(_run_here(work, shared, item))
            while pending and (pending[0].done() or len(pending) > room + RESULTS_AHEAD):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_threads[Shared, Item, Result](
    work: Callable[[Shared, Item], Result], shared: Shared, items: Iterator[Item], count: int
) -> Generator[Result]:
    """As `in_order`, for work that is mostly in kernels. Threads start at once."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(count)
    try:
        for item in items:
            pending.append(pool.submit(work, shared, item))
            if len(pending) > count * QUEUED_PER_WORKER:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _cores(jobs: int | None) -> int:
    import joblib  # This takes as long as scoring a small table does.

    return jobs or int(joblib.cpu_count())


def _run_here[Shared, Item, Result](
    work: Callable[[Shared, Item], Result], shared: Shared, item: Item
) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(work(shared, item))
    except TabserveError as error:
        future.set_exception(error)
    return future

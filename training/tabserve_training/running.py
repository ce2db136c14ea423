"""How work is carried out: where it runs, and who hears of its progress."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

Notify = Callable[[str], None]
"""Takes one line of news for the person who is waiting."""


@dataclass(frozen=True)
class Run:
    """The result does not depend on these, except that more workers fit more into a budget."""

    notify: Notify = lambda text: None
    progress: Callable[[int, int], None] = lambda done, total: None
    jobs: int | None = None
    dask: str | None = None
    keep_best: Callable[[int], bool] = lambda finished: False
    """Asked on Ctrl-C, with the number of finished candidates: whether to go on with those."""


@contextmanager
def quietly(*, with_workers: bool = False) -> Iterator[None]:
    """One thread, so that results are the same everywhere, and no warnings: scores tell more.

    Unless it is worth their start-up, an estimator's own inner folds get no workers either.
    """
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadpoolController().limit(limits=1),
        nullcontext() if with_workers else parallel_config(n_jobs=1),
    ):
        yield

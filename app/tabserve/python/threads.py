"""Keeps NumPy to one thread while a model scores many rows in a user's process."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

# For fewer rows than this, setting the limit costs more than it can save.
MANY_ROWS = 16


def one_blas_thread() -> AbstractContextManager[Any]:
    """The engine's matrices are small. On a busy machine, threads make it ten times slower."""
    # The limit is the whole process's, so two threads could restore each other's.
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    limit: AbstractContextManager[Any] = _controller().limit(limits=1)
    return limit


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")

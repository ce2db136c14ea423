"""Compiles loops to machine code, and keeps that code between runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def kernel[F: Callable[..., Any]](
    *, nogil: bool = True, reorder_sums: bool = False, inline: bool = False, allocates: bool = True
) -> Callable[[F], F]:
    """Compile a loop on first use, and keep the machine code if a cache folder is writable.

    Keep NumPy's reductions and searches out of a kernel: loading them imports SciPy. One that
    `allocates` no array is spared counting its references, which is slow in a short call.
    """

    def decorate(function: F) -> F:
        options: dict[str, Any] = {"nogil": nogil, "error_model": "numpy", "_nrt": allocates}
        if inline:
            options["inline"] = "always"
        if reorder_sums:
            options["fastmath"] = {"reassoc", "contract"}
        compiled: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):
            compiled._cache = _LightCache(function)
        return cast(F, compiled)

    return decorate


class _LightCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache first sets up its whole compiler, which imports SciPy and takes 0.4 s and
    60 MB. Machine code that is already made needs only numba's runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

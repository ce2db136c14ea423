"""Opens the pickles of splines that SciPy wrote before 1.18, as in a fitted `SplineTransformer`."""

import sys
from functools import cache
from typing import Any

import numpy as np
from scipy.interpolate import BSpline


@cache
def accept_former_splines() -> None:
    """They name a module that has moved, and their state is a dict where it is now a tuple."""
    # All that they take from it is `asarray`, which is then dropped.
    sys.modules["scipy._lib.array_api_compat.numpy._aliases"] = np
    restore = BSpline.__setstate__

    def restore_either(spline: Any, state: Any) -> None:
        if isinstance(state, dict):
            parts = {name.removeprefix("_"): value for name, value in state.items()}
            given = [parts[name] for name in ("t", "c", "k", "extrapolate", "axis")]
            state = BSpline.construct_fast(*given).__getstate__()
        restore(spline, state)

    BSpline.__setstate__ = restore_either

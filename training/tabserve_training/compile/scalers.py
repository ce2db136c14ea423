"""The transformers that rescale or reshape numbers."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tabserve.engine.algebra import Linear, Power, Ratios
from tabserve.engine.compose import chain
from tabserve.engine.curves import Quantiles
from tabserve.engine.links import Apply, Clip
from tabserve.engine.splines import BSplines
from tabserve.engine.terms import NORMS
from tabserve.inputs.cells import LARGEST
from tabserve_training.compile import text
from tabserve_training.compile.columns import (
    UNSCALED,
    Column,
    Number,
    Term,
    UnsupportedError,
    binned,
    derived,
    filled,
    is_float32,
    refuse_states,
    require_finite,
    roughly,
    rounded,
    scaled,
)


def _rescaled(columns: list[Column], *scaling: Any) -> list[Column]:
    """Like `scaled`, but float32 is rounded after each operation: bins and trees can tell."""
    if not is_float32(columns):
        return scaled(columns, *scaling)
    for at, operand in enumerate(scaling):
        if np.any(operand != UNSCALED[at]):
            columns = rounded(scaled(columns, *UNSCALED[:at], operand, *UNSCALED[at + 1 :]))
    return columns


def standard(scaler: Any, columns: list[Column]) -> list[Column]:
    dtype = np.float32 if is_float32(columns) else np.float64
    shift = scaler.mean_.astype(dtype) if scaler.with_mean else 0
    divisor = scaler.scale_.astype(dtype) if scaler.with_std else 1
    return _rescaled(columns, shift, divisor, 1, 0)


def robust(scaler: Any, columns: list[Column]) -> list[Column]:
    shift = scaler.center_ if scaler.with_centering else 0
    return _rescaled(columns, shift, scaler.scale_ if scaler.with_scaling else 1, 1, 0)


def _clipped(columns: list[Column], low: float, high: float) -> list[Column]:
    result = derived(Clip(float(low), float(high)), columns)
    return rounded(result) if is_float32(columns) else result


def min_max(scaler: Any, columns: list[Column]) -> list[Column]:
    result = _rescaled(columns, 0, 1, scaler.scale_, scaler.min_)
    return _clipped(result, *scaler.feature_range) if scaler.clip else result


def max_abs(scaler: Any, columns: list[Column]) -> list[Column]:
    result = _rescaled(columns, 0, scaler.scale_, 1, 0)
    return _clipped(result, -1, 1) if scaler.clip else result


def normalizer(scaler: Any, columns: list[Column]) -> list[Column]:
    if scaler.norm in NORMS and all(isinstance(column, Term) for column in columns):
        return text.normalised(columns, scaler.norm)
    return shares(columns, scaler.norm)


def shares(columns: list[Column], norm: str) -> list[Column]:
    """Each row divided by its norm. A row of zeros stays as it is."""
    total = Linear(np.ones((1, len(columns))), np.zeros(1))
    norms = {
        "l1": chain(Apply("absolute"), total),
        "l2": chain(Apply("square"), total, Apply("sqrt")),
    }
    if norm not in norms:
        raise UnsupportedError(f"the step Normalizer(norm={norm!r})")
    pairs = np.array([(at, len(columns)) for at in range(len(columns))])
    ratios = derived(Ratios(pairs, LARGEST), columns + derived(norms[norm], columns))
    # Whole numbers have one sum, in whichever order they are added.
    is_whole = all(isinstance(each, Number) and each.is_whole for each in columns)
    return filled(ratios if is_whole else roughly(ratios), [0.0] * len(columns))


def power(scaler: Any, columns: list[Column]) -> list[Column]:
    box_cox = scaler.method == "box-cox"
    if box_cox:  # It takes NaN, but nothing at or below 0.
        require_finite(derived(Apply("log"), filled(columns, [1.0] * len(columns)), partial=True))
    result = derived(Power(np.asarray(scaler.lambdas_, float), box_cox), columns)
    return standard(scaler._scaler, result) if scaler.standardize else result


def quantile(scaler: Any, columns: list[Column]) -> list[Column]:
    quantiles = np.array(scaler.quantiles_.T, float, order="C")
    step = Quantiles(
        quantiles, scaler.references_, scaler.output_distribution == "normal", is_float32(columns)
    )
    results = derived(step, columns)
    return _in_own_precision(roughly(results) if step.normal else results, columns)


def spline(expansion: Any, columns: list[Column]) -> list[Column]:
    degree, count = expansion.degree, expansion.bsplines_[0].c.shape[1]
    knots = np.array([each.t[degree : len(each.t) - degree] for each in expansion.bsplines_], float)
    # scikit-learn raises the degree by one for each column here, which only it can repeat.
    if expansion.extrapolation == "linear" and degree < 2 and len(columns) > 1:
        raise UnsupportedError(f"the step SplineTransformer({degree=}, extrapolation='linear')")
    if expansion.extrapolation == "error":
        ends = [[own[0], np.nextafter(own[-1], np.inf)] for own in knots]
        for lookup, (low, beyond) in zip(binned(columns, ends), ends, strict=True):
            values = lookup.values.astype(float)
            refuse_states(lookup, (values < low) | (values >= beyond))
    outputs = count if expansion.include_bias else count - 1
    has_lines = expansion.extrapolation in ("constant", "linear")
    lines = [_lines(expansion, at, own) for at, own in enumerate(knots) if has_lines]
    step = BSplines(
        np.array([each.t for each in expansion.bsplines_], float),
        int(degree),
        outputs,
        expansion.extrapolation == "periodic",
        np.array(lines, float).reshape(-1, 4, outputs),
    )
    return _in_own_precision(derived(step, columns), columns)


def _lines(expansion: Any, column: int, knots: Any) -> list[Any]:
    """The values and slopes below one column's knots, and those above them."""
    curve, span, lines = expansion.bsplines_[column], knots[-1] - knots[0] or 1.0, []
    for knot, step in (knots[0], -span), (knots[-1], span):
        # The transformer continues only some of the splines, so it is asked which.
        near, far = (_spline_at(expansion, column, knot + n * step) for n in (1, 2))
        if expansion.extrapolation == "constant":
            lines += [near, 0 * near]
        else:
            goes_on = (near != 0) | (far != 0)
            lines += [goes_on * curve(knot, nu=order)[: len(near)] for order in (0, 1)]
    return lines


def _spline_at(expansion: Any, column: int, value: float) -> Any:
    row = np.array([[each.t[each.k] for each in expansion.bsplines_]], float)
    row[0, column] = value
    with warnings.catch_warnings(action="ignore"):
        answer = expansion.transform(row)
    return np.split((answer.toarray() if issparse(answer) else answer)[0], row.shape[1])[column]


def _in_own_precision(results: list[Column], columns: list[Column]) -> list[Column]:
    return rounded(results) if is_float32(columns) else results

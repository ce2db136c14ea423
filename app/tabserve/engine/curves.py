"""A step that sends each number along a fitted curve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Floats2, Step
from tabserve.inputs.rows import Matrix

# scikit-learn keeps this far from 0 and 1, where a normal quantile is infinite.
MARGIN = 1e-7
LEAST_SHARE = MARGIN - float(np.spacing(1))


@dataclass(frozen=True, eq=False)
class Quantiles(Step):
    """Each value's rank among its column's quantiles, from 0 to 1 or as a normal score."""

    quantiles: Floats2
    """A row for each column."""
    shares: Floats1
    normal: bool
    float32: bool
    """Whether to round as scikit-learn does in single precision."""

    def check(self, width: int) -> int:
        shape = width, len(self.shares)
        self.require(self.quantiles.shape == shape and shape[1], "arrays that do not match")
        return width

    def run(self, x: Matrix) -> Matrix:
        out = np.empty(x.shape)
        _ranks(x, out, self.quantiles, self.shares, self.normal, self.float32)
        return out


@kernel()
def _ranks(
    x: Matrix, out: Matrix, quantiles: Matrix, shares: Matrix, normal: bool, float32: bool
) -> None:
    for column in range(x.shape[1]):
        knots = quantiles[column]
        for row in range(len(x)):
            value = x[row, column]
            if value != value:
                out[row, column] = np.nan
                continue
            below, above = value - MARGIN, value + MARGIN
            share: Any = _share(value, knots, shares)
            if float32:
                below, above, share = np.float32(below), np.float32(above), np.float32(share)
            is_lowest = below < knots[0] if normal else value == knots[0]
            is_highest = above > knots[-1] if normal else value == knots[-1]
            if is_lowest:
                share = 0.0
            elif is_highest:
                share = 1.0
            out[row, column] = _normal_score(share) if normal else share


@kernel(inline=True)
def _share(value: float, knots: Matrix, shares: Matrix) -> float:
    """The mean of interpolating from either side, which differ where a quantile is repeated."""
    last = len(knots) - 1
    if value < knots[0] or value > knots[last]:
        return float(shares[0] if value < knots[0] else shares[last])
    low, high = 0, last
    while low < high:
        middle = (low + high) // 2
        if knots[middle] < value:
            low = middle + 1
        else:
            high = middle
    if knots[low] == value:
        while high < last and knots[high + 1] == value:
            high += 1
        return float(0.5 * (shares[high] + shares[low]))
    low = max(high - 1, 0)
    slope = (shares[high] - shares[low]) / (knots[high] - knots[low])
    rising = slope * (value - knots[low]) + shares[low]
    return float(0.5 * (rising - (slope * (knots[high] - value) - shares[high])))


@kernel()
def _normal_score(share: float) -> float:
    """Abramowitz and Stegun's estimate 26.2.23, made exact by two steps of Halley's method."""
    if share == 0.5:
        return 0.0
    bounded = min(max(share, LEAST_SHARE), 1 - LEAST_SHARE)
    tail = min(bounded, 1 - bounded)
    t = math.sqrt(-2 * math.log(tail))
    top = 2.515517 + t * (0.802853 + t * 0.010328)
    score = top / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(2):
        error = 0.5 * math.erfc(-score / math.sqrt(2)) - tail
        step = error * math.sqrt(2 * math.pi) * math.exp(score * score / 2)
        score -= step / (1 + score * step / 2)
    return score if share < 0.5 else -score

"""Explanations of a linear model of two classes, whose margin is a sum of a term for each feature.

A Shapley value is a feature's mean gain when each other feature has joined with a chance t,
averaged over t from 0 to 1 (Owen, 1972). The link is written as a sum of waves, and the mean of a
wave over all coalitions is a product with one factor for each feature. So nothing is sampled.
"""

import numpy as np
from numpy.typing import NDArray

from tabserve.analysis.layers import Encoded
from tabserve.engine.algebra import Linear
from tabserve.engine.kernels import kernel
from tabserve.engine.step import Step
from tabserve.inputs.rows import Matrix

# Gauss's points between 0 and 1, and their weights. Eight are exact for 16 features.
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
CHANCES = np.column_stack([(_POINTS + 1) / 2, _WEIGHTS / 2])
# The link is read at so many points, from a little below the least margin to above the greatest.
POINTS, ROOM = 2048, 10
# Weaker waves are left out. A row that needs more of them is too far out for the formula.
WEAKEST, MOST_WAVES = 1e-5, 512

Complex = NDArray[np.complex128]


class Additive:
    def __init__(self, linear: Linear, link: Step, given: Encoded) -> None:
        self._backgrounds, self._rows = (
            np.array([np.bincount(given.owners, row, given.features) for row in weighed])
            for weighed in (given.background * linear.weights, given.rows * linear.weights)
        )
        self._bias, self._link = linear.bias, link

    def shares(self, row: int, label: int) -> Matrix | None:
        """None if the margin is too far out."""

        def probability(margins: Matrix) -> Matrix:
            return self._link.run(margins.reshape(-1, 1))[:, label]

        own, backgrounds = self._rows[row], self._backgrounds
        starts, changes = backgrounds.sum(axis=1) + self._bias, own - backgrounds
        low = -_greatest_margin(-starts, -changes) - ROOM
        span = _greatest_margin(starts, changes) + ROOM - low
        shares = np.arange(POINTS + 1) / POINTS
        curve = probability(low + span * shares)
        # Less a straight line, the curve ends as it starts, and so is a sum of waves.
        rise = curve[-1] - curve[0]
        waves = np.asarray(np.fft.rfft((curve - rise * shares)[:-1])[1:] * (2 / POINTS), complex)
        count = int(np.flatnonzero(~(np.abs(waves) < WEAKEST)).max(initial=-1)) + 1
        if count > MOST_WAVES:
            return None
        gains = rise / span * changes.mean(axis=0)
        turn = 2j * np.pi / span
        _add_waves(waves[:count], np.exp(turn * (starts - low)), np.exp(turn * changes), gains)
        whole = np.mean(probability(starts + changes.sum(axis=1)) - probability(starts))
        return spread(gains, float(whole), np.abs(gains))


def _greatest_margin(starts: Matrix, changes: Matrix) -> float:
    """By Hoeffding's inequality, under one coalition in ten million lies further out than this."""
    likely = np.maximum(changes.sum(axis=1), 0) + 3 * np.linalg.norm(changes, axis=1)
    return float(np.max(starts + np.minimum(np.maximum(changes, 0).sum(axis=1), likely)))


@kernel(reorder_sums=True)
def _add_waves(waves: Complex, starts: Complex, changes: Complex, gains: Matrix) -> None:
    """`starts` and `changes` are turns of the longest wave. The others' turns are their powers.

    The inner loops are over the waves, with real and imaginary parts apart, and so are vector code.
    """
    features, count = len(gains), len(waves)
    steps, before = np.empty((features, 2, count)), np.empty((features + 1, 2, count))
    after = np.empty((2, count))
    for background in range(len(starts)):
        for at in range(features):
            turn = 1 + 0j
            for wave in range(count):
                turn *= changes[background, at]
                steps[at, 0, wave], steps[at, 1, wave] = turn.real - 1, turn.imag
        start = 1 / len(starts) + 0j
        for wave in range(count):
            start *= starts[background]
            before[0, 0, wave] = (waves[wave] * start).real
            before[0, 1, wave] = (waves[wave] * start).imag
        for point in range(len(CHANCES)):
            chance = CHANCES[point, 0]
            for at in range(features):
                for wave in range(count):
                    step = complex(steps[at, 0, wave], steps[at, 1, wave])
                    found = complex(before[at, 0, wave], before[at, 1, wave])
                    found *= complex(1 + chance * step.real, chance * step.imag)
                    before[at + 1, 0, wave], before[at + 1, 1, wave] = found.real, found.imag
            after[0], after[1] = CHANCES[point, 1], 0.0
            for at in range(features - 1, -1, -1):
                gain = 0.0
                for wave in range(count):
                    rest = complex(after[0, wave], after[1, wave])
                    moved = rest * complex(steps[at, 0, wave], steps[at, 1, wave])
                    gain += before[at, 0, wave] * moved.real - before[at, 1, wave] * moved.imag
                    after[0, wave] = rest.real + chance * moved.real
                    after[1, wave] = rest.imag + chance * moved.imag
                gains[at] += gain


def spread(shares: Matrix, total: float, sizes: Matrix) -> Matrix:
    """Make shares add up to a total, by giving out what is left over in proportion to `sizes`."""
    weights = sizes if sizes.any() else np.ones(len(sizes))
    return np.asarray(shares + (total - shares.sum()) * weights / weights.sum())

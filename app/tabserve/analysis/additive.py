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
NEGLIGIBLE = 1e-10

Complex = NDArray[np.complex128]


class Additive:
    def __init__(self, linear: Linear, link: Step, given: Encoded) -> None:
        inputs = np.concatenate([given.background, given.rows])
        terms = np.zeros((len(inputs), given.features))
        for feature in np.unique(given.owners):
            own = given.owners == feature
            terms[:, feature] = inputs[:, own] @ linear.weights[0, own]
        self._backgrounds, self._rows = np.split(terms, [len(given.background)])
        self._bias, self._link = linear.bias, link

    def shares(self, row: int, label: int) -> Matrix | None:
        """None if the margin is too far out."""

        def probability(margins: Matrix) -> Matrix:
            return self._link.run(margins.reshape(-1, 1))[:, label]

        own, backgrounds = self._rows[row], self._backgrounds
        starts, changes = backgrounds.sum(axis=1) + self._bias, own - backgrounds
        low = np.min(starts + np.minimum(changes, 0).sum(axis=1)) - ROOM
        span = np.max(starts + np.maximum(changes, 0).sum(axis=1)) + ROOM - low
        shares = np.arange(POINTS + 1) / POINTS
        curve = probability(low + span * shares)
        # Less a straight line, the curve ends as it starts, and so is a sum of waves.
        rise = curve[-1] - curve[0]
        waves = np.fft.rfft((curve - rise * shares)[:-1])[1:] * (2 / POINTS)
        count = int(np.flatnonzero(~(np.abs(waves) < WEAKEST)).max(initial=-1)) + 1
        if count > MOST_WAVES:
            return None
        gains = rise / span * changes.mean(axis=0)
        turn = 2j * np.pi / span
        _add_waves(waves[:count], np.exp(turn * (starts - low)), np.exp(turn * changes), gains)
        whole = np.mean(probability(starts + changes.sum(axis=1)) - probability(starts))
        return spread(gains, float(whole), np.abs(gains))


@kernel()
def _add_waves(waves: Complex, starts: Complex, changes: Complex, gains: Matrix) -> None:
    """`starts` and `changes` are turns of the longest wave. The others' turns are their powers."""
    features = len(gains)
    turns, before = np.empty(features, np.complex128), np.empty(features, np.complex128)
    for background in range(len(starts)):
        start = 1 / len(starts) + 0j
        turns[:] = 1
        for wave in waves:
            start *= starts[background]
            for at in range(features):
                turns[at] *= changes[background, at]
            for point in range(len(CHANCES)):
                chance, product = CHANCES[point, 0], CHANCES[point, 1] * wave * start
                for at in range(features):
                    before[at] = product
                    product *= 1 + chance * (turns[at] - 1)
                if abs(product.real) + abs(product.imag) < NEGLIGIBLE:
                    continue
                product = 1 + 0j
                for at in range(features - 1, -1, -1):
                    gains[at] += (before[at] * product * (turns[at] - 1)).real
                    product *= 1 + chance * (turns[at] - 1)


def spread(shares: Matrix, total: float, sizes: Matrix) -> Matrix:
    """Make shares add up to a total, by giving out what is left over in proportion to `sizes`."""
    weights = sizes if sizes.any() else np.ones(len(sizes))
    return np.asarray(shares + (total - shares.sum()) * weights / weights.sum())

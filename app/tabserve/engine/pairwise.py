"""Steps that combine one-vs-one results. Pairs come in the order (0, 1), (0, 2), ... (1, 2), ..."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Step
from tabserve.inputs.rows import Matrix


@dataclass(frozen=True, eq=False)
class _Pairwise(Step):
    classes: int

    def check(self, width: int) -> int:
        pairs = self.classes * (self.classes - 1) // 2
        self.require(self.classes > 1 and width == pairs, "the wrong number of pairs")
        return self.classes


@dataclass(frozen=True, eq=False)
class Votes(_Pairwise):
    """Each class's wins, where a positive margin favours the pair's second class."""

    break_ties: bool
    """Whether to add the class's summed margins, squeezed to less than a third of a vote."""

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros((len(x), self.classes))
        _votes(x, out, self.break_ties)
        return out


@kernel()
def _votes(x: Matrix, out: Matrix, break_ties: bool) -> None:
    classes = out.shape[1]
    for row in range(len(x)):
        for own in range(classes):
            margin = 0.0
            for other in range(classes):
                if other != own:
                    first, second = min(own, other), max(own, other)
                    value = x[row, first * (2 * classes - first - 3) // 2 + second - 1]
                    out[row, own] += (value > 0) == (own == second)
                    margin += value if own == second else -value
            if break_ties:
                out[row, own] += margin / (3 * (abs(margin) + 1))


@dataclass(frozen=True, eq=False)
class Couple(_Pairwise):
    """Class probabilities from each pair's probability of its first class.

    This is the second method of Wu, Lin and Weng (2004). It stops where libsvm stops, well short
    of convergence, since the aim is libsvm's answer.
    """

    def run(self, x: Matrix) -> Matrix:
        out = np.full((len(x), self.classes), 1 / self.classes)
        _couple(x, out)
        return out


@kernel()
def _couple(x: Matrix, out: Matrix) -> None:
    classes = out.shape[1]
    for row in range(len(x)):
        p, q, pair = out[row], np.zeros((classes, classes)), 0
        for first in range(classes):
            for second in range(first + 1, classes):
                wins = min(max(x[row, pair], 1e-7), 1 - 1e-7)
                q[first, first] += (1 - wins) ** 2
                q[second, second] += wins**2
                q[first, second] = q[second, first] = -wins * (1 - wins)
                pair += 1
        for _ in range(max(100, classes)):
            slope = _slopes(q, p)
            if max(np.abs(slope - sum(slope * p))) < 0.005 / classes:
                break
            for at in range(classes):
                slope = _slopes(q, p)
                change = (sum(slope * p) - slope[at]) / q[at, at]
                p[at] += change
                p /= 1 + change


@kernel()
def _slopes(q: Matrix, p: Matrix) -> Matrix:
    slopes = np.zeros(len(p))
    for first in range(len(p)):
        for second in range(len(p)):
            slopes[first] += q[first, second] * p[second]
    return slopes

"""Formulas of two numbers each, with no pole, so that every valid row has an answer."""

import math
from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Ints2, Step, within
from tabserve.inputs.rows import Indices, Matrix

# A share is `a / (|a| + |b|)`, or 0 for two zeros. It rises with `a / b`, but has no pole.
# A geometric mean takes the sign of `a * b`.
SUM, DIFFERENCE, SHARE, GEOMETRIC_MEAN = OPERATIONS = range(4)
# Trees store some training values as thresholds, and an exact share would give away both of a
# row's numbers. So results keep only this many significant bits.
BITS = 12
SPLITTER = 2.0 ** (53 - BITS) + 1


@dataclass(frozen=True, eq=False)
class Arithmetic(Step):
    """A column for each formula, rounded to `BITS`. It is NaN where either of its operands is."""

    formulas: Ints2
    """Rows of (operation, operand, operand). Earlier formulas are numbered on from the inputs."""

    def check(self, width: int) -> int:
        self.require(self.formulas.shape[1] == 3, "arrays that do not match")
        known = width + np.arange(len(self.formulas))[:, None]
        self.require(within(self.formulas[:, 0], len(OPERATIONS)), "an unknown operation")
        self.require(within(self.formulas[:, 1:], known), "an index out of range")
        return len(self.formulas)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.formulas)))
        _arithmetic(x, out, self.formulas)
        return out


@kernel(allocates=False)
def _arithmetic(x: Matrix, out: Matrix, formulas: Indices) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        for at in range(len(formulas)):
            operation, first, second = formulas[at, 0], formulas[at, 1], formulas[at, 2]
            a = x[row, first] if first < width else out[row, first - width]
            b = x[row, second] if second < width else out[row, second - width]
            if operation == SUM:
                out[row, at] = a + b
            elif operation == DIFFERENCE:
                out[row, at] = a - b
            elif operation == SHARE:
                out[row, at] = 0.0 if a == 0 and b == 0 else a / (abs(a) + abs(b))
            else:
                out[row, at] = math.copysign(math.sqrt(abs(a * b)), a * b)
        for at in range(len(formulas)):
            large = out[row, at] * SPLITTER
            out[row, at] = large - (large - out[row, at])

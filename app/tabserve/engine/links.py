"""Steps that turn scores into probabilities, and probabilities into decisions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Step
from tabserve.inputs.rows import Matrix


@kernel()
def _sigmoid(x: Matrix) -> Matrix:
    out = np.empty(x.shape)
    for row in range(len(x)):
        for column in range(x.shape[1]):
            out[row, column] = 1.0 / (1.0 + math.exp(-x[row, column]))
    return out


FUNCTIONS: dict[str, Callable[[Matrix], Matrix]] = {
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0.0),
    "unit": lambda x: np.clip(x, 0.0, 1.0),
    "log": np.errstate(all="ignore")(np.log),
    "log1p": np.errstate(all="ignore")(np.log1p),
    "sqrt": np.errstate(all="ignore")(np.sqrt),
    "square": np.square,
    "absolute": np.absolute,
    "identity": np.asarray,
}


@dataclass(frozen=True, eq=False)
class Apply(Step):
    """One of `FUNCTIONS`, on every value."""

    function: str

    def check(self, width: int) -> int:
        self.require(self.function in FUNCTIONS, f"an unknown function, {self.function!r}")
        return width

    def run(self, x: Matrix) -> Matrix:
        return FUNCTIONS[self.function](x)


@dataclass(frozen=True, eq=False)
class Apply32(Apply):
    """The same in single precision, as for a pipeline that was fitted on float32."""

    @np.errstate(over="ignore")
    def run(self, x: Matrix) -> Matrix:
        single: Any = x.astype(np.float32)
        return FUNCTIONS[self.function](single).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Clip(Step):
    low: float
    high: float

    def check(self, width: int) -> int:
        return width

    def run(self, x: Matrix) -> Matrix:
        return np.clip(x, self.low, self.high)


class _Link(Step):
    """Gives a probability per class. A single input column stands for the second of two."""

    def check(self, width: int) -> int:
        self.require(width, "no inputs")
        return max(width, 2)

    @property
    def is_lean(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Softmax(_Link):
    """The softmax of `x * sharpness`. A single column is the log-odds of the second class."""

    sharpness: float = 1.0

    def run(self, x: Matrix) -> Matrix:
        rows, width = x.shape
        out = np.empty((rows, width if width > 1 else 2))
        _softmax(x, out, self.sharpness)
        return out


@kernel()
def _softmax(x: Matrix, out: Matrix, sharpness: float) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        if width == 1:
            out[row, 1] = 1.0 / (1.0 + math.exp(-x[row, 0] * sharpness))
            out[row, 0] = 1.0 - out[row, 1]
            continue
        top, total = -np.inf, 0.0
        for column in range(width):
            top = max(top, x[row, column] * sharpness)
        for column in range(width):
            out[row, column] = math.exp(x[row, column] * sharpness - top)
            total += out[row, column]
        for column in range(width):
            out[row, column] /= total


@dataclass(frozen=True, eq=False)
class Normalise(_Link):
    """`(x + floor) ** power`, scaled to sum to 1: temperature scaling, or a plain rescaling.

    A single column is the probability of the second class. A row of zeros becomes uniform.
    """

    floor: float = 0.0
    power: float = 1.0

    def run(self, x: Matrix) -> Matrix:
        rows, width = x.shape
        out = np.empty((rows, width if width > 1 else 2))
        _normalise(x, out, self.floor, self.power)
        return out


@kernel()
def _normalise(x: Matrix, out: Matrix, floor: float, power: float) -> None:
    width = out.shape[1]
    for row in range(len(x)):
        total = 0.0
        for column in range(width):
            if x.shape[1] > 1:
                value = x[row, column] + floor
            else:
                value = (x[row, 0] if column else 1.0 - x[row, 0]) + floor
            out[row, column] = value if power == 1.0 else math.exp(math.log(value) * power)
            total += out[row, column]
        for column in range(width):
            out[row, column] = out[row, column] / total if total else 1.0 / width


@dataclass(frozen=True, eq=False)
class Curve(Step):
    """One column through a piecewise-linear function that is flat beyond its knots."""

    column: int
    knots: Floats1
    values: Floats1

    def check(self, width: int) -> int:
        self.require(0 <= self.column < width, "an index out of range")
        self.require(0 < len(self.knots) == len(self.values), "arrays that do not match")
        return 1

    def run(self, x: Matrix) -> Matrix:
        return np.interp(x[:, self.column], self.knots, self.values).reshape(-1, 1)


@dataclass(frozen=True, eq=False)
class Winner(Step):
    """1 for the first of the largest columns, and 0 for the others."""

    def check(self, width: int) -> int:
        self.require(width, "no inputs")
        return width

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros(x.shape)
        out[np.arange(len(x)), x.argmax(axis=1)] = 1.0
        return out


@dataclass(frozen=True, eq=False)
class Threshold(Step):
    """Makes one column the largest where it reaches `cut`, and the smallest elsewhere."""

    column: int
    cut: float

    def check(self, width: int) -> int:
        self.require(0 <= self.column < width, "an index out of range")
        return width

    def run(self, x: Matrix) -> Matrix:
        out = x.copy()
        out[:, self.column] = np.where(x[:, self.column] >= self.cut, np.inf, -np.inf)
        return out

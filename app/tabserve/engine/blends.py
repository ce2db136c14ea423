"""The parts of a blend that would otherwise take several steps each, and so several calls a row."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabserve.engine.algebra import Linear
from tabserve.engine.compose import Weighted
from tabserve.engine.kernels import kernel
from tabserve.engine.links import FUNCTIONS
from tabserve.engine.step import Floats1, Floats2, Ints1, Step, within
from tabserve.inputs.rows import Indices, Matrix

# From this many rows on, BLAS beats a loop of dot products.
BLAS_ROWS = 8


@dataclass(frozen=True, eq=False)
class Ramps(Step):
    """For each column, its offset plus a weighted sum of ramps that each rise from 0 to 1.

    With `appended`, the ramps themselves follow the sums.
    """

    columns: Ints1
    shapes: Floats2
    """Rows of (start, width, weight)."""
    offsets: Floats1
    appended: bool

    def check(self, width: int) -> int:
        matches = self.shapes.shape == (len(self.columns), 3) and len(self.offsets) == width
        self.require(matches, "arrays that do not match")
        self.require(within(self.columns, width), "an index out of range")
        return self._width

    @cached_property
    def _width(self) -> int:
        return len(self.offsets) + (len(self.columns) if self.appended else 0)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), self._width))
        _ramps(x, out, self.columns, self.shapes, self.offsets)
        return out


@kernel()
def _ramps(x: Matrix, out: Matrix, columns: Indices, shapes: Matrix, offsets: Matrix) -> None:
    sums = len(offsets)
    for row in range(len(x)):
        for column in range(sums):
            out[row, column] = offsets[column]
        for at in range(len(columns)):
            ramp = (x[row, columns[at]] - shapes[at, 0]) / shapes[at, 1]
            if ramp < 0.0:
                ramp = 0.0
            elif ramp > 1.0:
                ramp = 1.0
            out[row, columns[at]] += ramp * shapes[at, 2]
            if out.shape[1] > sums:
                out[row, sums + at] = ramp


@dataclass(frozen=True, eq=False)
class Network(Step):
    """Linear layers, with SiLU between them."""

    layers: tuple[Step, ...]

    def check(self, width: int) -> int:
        is_linear = all(type(layer) is Linear for layer in self.layers)
        self.require(self.layers and is_linear, "a layer that is not linear")
        for layer in self.layers:
            width = layer.check(width)
        return width

    @cached_property
    def _packed(self) -> tuple[Matrix, Indices]:
        """Each unit's weights and then its bias, end to end, and the size of each layer."""
        layers = [layer for layer in self.layers if isinstance(layer, Linear)]
        units = [np.column_stack([layer.weights, layer.bias]).ravel() for layer in layers]
        return np.concatenate(units), np.array([len(layer.bias) for layer in layers])

    def run(self, x: Matrix) -> Matrix:
        if len(x) < BLAS_ROWS:
            numbers, sizes = self._packed
            out = np.empty((len(x), sizes[-1]))
            _network(x, out, numbers, sizes)
            return out
        for layer in self.layers[:-1]:
            x = FUNCTIONS["silu"](layer.run(x))
        return self.layers[-1].run(x)


@kernel(reorder_sums=True)
def _network(x: Matrix, out: Matrix, numbers: Matrix, sizes: Indices) -> None:
    for row in range(len(x)):
        values, start = x[row].copy(), 0
        for layer in range(len(sizes)):
            sums = np.empty(sizes[layer])
            for unit in range(len(sums)):
                total = numbers[start + len(values)]
                for at in range(len(values)):
                    total += values[at] * numbers[np.uint64(start + at)]
                sums[unit] = total / (1.0 + math.exp(-total)) if layer < len(sizes) - 1 else total
                start += len(values) + 1
            values = sums
        for unit in range(len(values)):
            out[row, unit] = values[unit]


@dataclass(frozen=True, eq=False)
class Pool(Weighted):
    """The sum, over several steps' probabilities, of `weight * log(probability + floor)`."""

    floor: float

    def run(self, x: Matrix) -> Matrix:
        members = np.concatenate([step.run(x) for step in self.steps], axis=1)
        out = np.zeros((len(x), members.shape[1] // len(self.steps)))
        _pool(members, out, self.weights, self.floor)
        return out


@kernel()
def _pool(members: Matrix, out: Matrix, weights: Matrix, floor: float) -> None:
    classes = out.shape[1]
    for row in range(len(out)):
        for member in range(len(weights)):
            for at in range(classes):
                out[row, at] += weights[member] * math.log(
                    members[row, member * classes + at] + floor
                )

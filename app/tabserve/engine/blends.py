"""The parts of a blend that would otherwise take several steps each, and so several calls a row."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.algebra import Linear
from tabserve.engine.compose import Weighted
from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Floats2, Ints1, Step, within
from tabserve.inputs.rows import Indices, Matrix

# From this many rows on, BLAS beats a loop of dot products.
BLAS_ROWS = 8
# So many rows go through a network together, which keeps its layers in the processor's cache.
NETWORK_ROWS = 256

Weights = NDArray[np.floating]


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

    @cached_property
    def _by_part(self) -> Matrix:
        return np.ascontiguousarray(self.shapes.T)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), self._width))
        _ramps(x, out, self.columns, self._by_part, self.offsets)
        return out


@kernel()
def _ramps(x: Matrix, out: Matrix, columns: Indices, shapes: Matrix, offsets: Matrix) -> None:
    """Three passes over a row, so that the one that divides and clips is vector code."""
    index, sums, ramps = np.uint64, len(offsets), np.empty(len(columns))
    for row in range(len(x)):
        for column in range(sums):
            out[row, column] = offsets[column]
        for at in range(len(ramps)):
            ramps[at] = x[row, index(columns[at])]
        for at in range(len(ramps)):
            ramp = (ramps[at] - shapes[0, at]) / shapes[1, at]
            ramps[at] = 0.0 if ramp < 0.0 else 1.0 if ramp > 1.0 else ramp
        for at in range(len(ramps)):
            out[row, index(columns[at])] += ramps[at] * shapes[2, at]
        for at in range(out.shape[1] - sums):
            out[row, index(sums + at)] = ramps[at]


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
    def _linear(self) -> list[Linear]:
        return [layer for layer in self.layers if isinstance(layer, Linear)]

    @cached_property
    def _packed(self) -> tuple[Weights, Matrix, Indices]:
        """Every input's weights, end to end, with the biases and the size of each layer.

        One row's time goes on fetching weights, so they are in single precision if that is exact.
        """
        weights = np.concatenate([layer.weights.T.ravel() for layer in self._linear])
        with np.errstate(over="ignore"):
            singles = weights.astype(np.float32)
        return (
            singles if np.array_equal(singles, weights) else weights,
            np.concatenate([layer.bias for layer in self._linear]),
            np.array([len(layer.bias) for layer in self._linear]),
        )

    def run(self, x: Matrix) -> Matrix:
        *hidden, last = self._linear
        out = np.empty((len(x), len(last.bias)))
        if len(x) < BLAS_ROWS:
            _network(x, out, *self._packed)
            return out
        for start in range(0, len(x), NETWORK_ROWS):
            values = x[start : start + NETWORK_ROWS]
            for layer in hidden:
                values = values @ layer.weights.T
                _activate(values, layer.bias)
            out[start : start + NETWORK_ROWS] = last.run(values)
        return out


@kernel(reorder_sums=True)
def _activate(sums: Matrix, bias: Matrix) -> None:
    """SiLU of `sums + bias`, in place, to 1e-13. The library's `exp` would not be vector code, so
    this takes the series of `exp(x / 64)` and squares it six times."""
    for row in range(len(sums)):
        for unit in range(len(bias)):
            value = sums[row, unit] + bias[unit]
            value = -40.0 if value < -40.0 else value
            small, power = -min(value, 40.0) / 64, 1.0
            for term in range(8, 0, -1):
                power = 1.0 + power * small * (1 / term)
            for _ in range(6):
                power *= power
            sums[row, unit] = value / (1.0 + power)


@kernel(reorder_sums=True)
def _network(x: Matrix, out: Matrix, weights: Weights, biases: Matrix, sizes: Indices) -> None:
    for row in range(len(x)):
        values, weight, bias = x[row : row + 1].copy(), 0, 0
        for layer in range(len(sizes)):
            units, inputs = sizes[layer], values.shape[1]
            sums = _weighted_sums(values, weights[weight : weight + inputs * units], units)
            if layer < len(sizes) - 1:
                _activate(sums, biases[bias : bias + units])
                bias += units
            values, weight = sums, weight + inputs * units
        for unit in range(out.shape[1]):
            out[row, unit] = values[0, unit] + biases[bias + unit]


@kernel(reorder_sums=True)
def _weighted_sums(values: Matrix, weights: Weights, units: int) -> Matrix:
    """Most one-hot inputs are zero, and are skipped. The others are added four at a time."""
    index, count, sums = np.uint64, 0, np.zeros((1, units))
    factors, starts = np.zeros(values.shape[1] + 4), np.zeros(values.shape[1] + 4, np.uint64)
    for at in range(values.shape[1]):
        factors[count], starts[count] = values[0, at], at * units
        count += values[0, at] != 0
    for at in range(0, count, 4):
        a, b, c, d = factors[at], factors[at + 1], factors[at + 2], factors[at + 3]
        i, j, k, m = starts[at], starts[at + 1], starts[at + 2], starts[at + 3]
        for unit in range(index(units)):
            pair = a * weights[i + unit] + b * weights[j + unit]
            sums[0, unit] += pair + c * weights[k + unit] + d * weights[m + unit]
    return sums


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

"""The decision values of a support vector machine."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Floats2, Step
from tabserve.inputs.rows import Matrix

# Kernel values are made this many at a time, so that they stay in the processor's cache.
BLOCK = 32768


@dataclass(frozen=True, eq=False)
class Kernel(Step):
    """`kernel(x, vectors) @ weights + bias`, for the `rbf`, `poly` and `sigmoid` kernels."""

    function: str
    gamma: float
    offset: float
    degree: int
    vectors: Floats2
    """One support vector per column."""
    weights: Floats2
    bias: Floats1

    def check(self, width: int) -> int:
        self.require(self.function in ("rbf", "poly", "sigmoid"), "an unknown kernel")
        self.require(0 <= self.degree <= 100, "a degree out of range")
        self.require(
            self.vectors.shape == (width, len(self.weights))
            and len(self.weights)
            and self.weights.shape[1] == len(self.bias),
            "arrays that do not match",
        )
        return len(self.bias)

    def run(self, x: Matrix) -> Matrix:
        rows = max(4, BLOCK // len(self.weights))
        if len(x) > rows:
            return np.concatenate([self.run(x[at : at + rows]) for at in range(0, len(x), rows)])
        if self.function == "rbf":
            values = np.zeros((len(x), len(self.weights)))
            _scaled_distances(x, values, self.vectors, -self.gamma)
            np.exp(values, out=values)
        else:
            values = np.dot(x, self.vectors)
            _shifted_power(values, self.gamma, self.offset, self.degree)
            if self.function == "sigmoid":
                np.tanh(values, out=values)
        out: Matrix = np.dot(values, self.weights)
        out += self.bias
        return out


@kernel()
def _scaled_distances(x: Matrix, out: Matrix, vectors: Matrix, factor: float) -> None:
    # Differences, unlike the expanded square that BLAS would need, stay exact on unscaled inputs.
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            for vector in range(vectors.shape[1]):
                out[row, vector] += (value - vectors[column, vector]) ** 2
        for vector in range(vectors.shape[1]):
            out[row, vector] *= factor


@kernel()
def _shifted_power(values: Matrix, gamma: float, offset: float, degree: int) -> None:
    base = np.empty(values.shape[1])
    for row in range(len(values)):
        for at in range(len(base)):
            base[at] = values[row, at] * gamma + offset
            values[row, at] = 1.0
        for _ in range(degree):
            for at in range(len(base)):
                values[row, at] *= base[at]

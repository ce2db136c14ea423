"""Steps that are closed formulas of their inputs."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Floats2, Ints1, Ints2, Step, within
from tabserve.inputs.rows import Indices, Matrix

# From this many outputs on, BLAS beats a loop of dot products.
BLAS_OUTPUTS = 16
# The first of that month, in days since 1970. The calendar's cycles all start there.
MARCH_2000 = 11_017
# A time further than this from 1970, nearly three million years, has no parts.
FURTHEST_DAY = 1e9
DAYS_IN_4_YEARS, DAYS_IN_100_YEARS, DAYS_IN_400_YEARS = 1461, 36_524, 146_097


@dataclass(frozen=True, eq=False)
class Linear(Step):
    """`x @ weights.T + bias`."""

    weights: Floats2
    bias: Floats1

    def check(self, width: int) -> int:
        self.require(self.weights.shape == (len(self.bias), width), "weights of the wrong shape")
        return len(self.bias)

    def run(self, x: Matrix) -> Matrix:
        if len(self.bias) >= BLAS_OUTPUTS:
            out = x @ self.weights.T
            out += self.bias
            return out
        out = np.empty((len(x), len(self.bias)))
        _linear(x, out, self.weights, self.bias)
        return out


@kernel(reorder_sums=True)
def _linear(x: Matrix, out: Matrix, weights: Matrix, bias: Matrix) -> None:
    for row in range(len(x)):
        for output in range(len(bias)):
            total = 0.0
            for column in range(x.shape[1]):
                total += x[row, column] * weights[output, column]
            out[row, output] = total + bias[output]


@dataclass(frozen=True, eq=False)
class Quadratic(Step):
    """For each output, `bias + sum(weights * (x - centres) ** 2)`."""

    centres: Floats2
    weights: Floats2
    bias: Floats1

    def check(self, width: int) -> int:
        shape = (len(self.bias), width)
        self.require(self.centres.shape == self.weights.shape == shape, "arrays that do not match")
        return len(self.bias)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.bias)))
        _quadratic(x, out, self.centres, self.weights, self.bias)
        return out


@kernel(reorder_sums=True)
def _quadratic(x: Matrix, out: Matrix, centres: Matrix, weights: Matrix, bias: Matrix) -> None:
    for row in range(len(x)):
        for output in range(len(bias)):
            total = 0.0
            for column in range(x.shape[1]):
                total += (x[row, column] - centres[output, column]) ** 2 * weights[output, column]
            out[row, output] = total + bias[output]


@dataclass(frozen=True, eq=False)
class Products(Step):
    """Polynomial terms. Each row of `factors` lists input columns, padded with -1."""

    factors: Ints2

    def check(self, width: int) -> int:
        self.require(within(self.factors, width, start=-1), "an index out of range")
        return len(self.factors)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.factors)))
        _products(x, out, self.factors)
        return out


@kernel()
def _products(x: Matrix, out: Matrix, factors: Indices) -> None:
    for row in range(len(x)):
        for term in range(len(factors)):
            product = 1.0
            for at in range(factors.shape[1]):
                if factors[term, at] >= 0:
                    product *= x[row, factors[term, at]]
            out[row, term] = product


@dataclass(frozen=True, eq=False)
class Ratios(Step):
    """Quotients of (numerator, denominator) columns. One beyond `limit` is NaN."""

    pairs: Ints2
    limit: float

    def check(self, width: int) -> int:
        self.require(self.pairs.shape[1] == 2 and within(self.pairs, width), "a bad pair")
        return len(self.pairs)

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.pairs)))
        _ratios(x, out, self.pairs, self.limit)
        return out


@kernel()
def _ratios(x: Matrix, out: Matrix, pairs: Indices, limit: float) -> None:
    for row in range(len(x)):
        for at in range(len(pairs)):
            ratio = x[row, pairs[at, 0]] / x[row, pairs[at, 1]]
            out[row, at] = ratio if abs(ratio) <= limit else np.nan


@dataclass(frozen=True, eq=False)
class Power(Step):
    """Each column's Yeo-Johnson transform or, for positive values only, its Box-Cox transform."""

    exponents: Floats1
    box_cox: bool

    def check(self, width: int) -> int:
        self.require(len(self.exponents) == width, "the wrong number of exponents")
        return width

    @np.errstate(all="ignore")
    def run(self, x: Matrix) -> Matrix:
        if self.box_cox:
            logs, exponents, signs = np.log(x), self.exponents, np.ones(1)
        else:
            logs, signs = np.log1p(np.abs(x)), np.where(x < 0, -1.0, 1.0)
            exponents = np.where(x < 0, 2 - self.exponents, self.exponents)
        return signs * np.where(
            np.abs(exponents) < 1e-15, logs, np.expm1(exponents * logs) / exponents
        )


@dataclass(frozen=True, eq=False)
class Calendar(Step):
    """The month (1 to 12), weekday (Monday is 0) and hour of a column of days since 1970."""

    column: int

    def check(self, width: int) -> int:
        self.require(0 <= self.column < width, "an index out of range")
        return 3

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), 3))
        _calendar(x, out, self.column)
        return out


@kernel(allocates=False)
def _calendar(x: Matrix, out: Matrix, column: int) -> None:
    """Years are counted from March, so that a leap day is the last day of its year."""
    for row in range(len(x)):
        if not abs(x[row, column]) < FURTHEST_DAY:
            out[row, 0] = out[row, 1] = out[row, 2] = np.nan
            continue
        days, seconds = divmod(int(np.rint(x[row, column] * 86400)), 86400)
        day = (days - MARCH_2000) % DAYS_IN_400_YEARS
        day -= min(day // DAYS_IN_100_YEARS, 3) * DAYS_IN_100_YEARS
        day %= DAYS_IN_4_YEARS
        day -= min(day // 365, 3) * 365
        # From March on, each run of five months has 153 days.
        out[row, 0] = ((5 * day + 2) // 153 + 2) % 12 + 1
        out[row, 1] = (days + 3) % 7
        out[row, 2] = seconds // 3600


@dataclass(frozen=True, eq=False)
class Table(Step):
    """The sum of one row of `values` per factor, as in a Bayesian network.

    The inputs are states. A factor's row is its start plus the states weighted by its strides.
    """

    starts: Ints1
    columns: Ints2
    strides: Ints2
    values: Floats2

    def check(self, width: int) -> int:
        self.require(
            self.columns.shape == self.strides.shape
            and len(self.starts) == len(self.columns)
            and len(self.values),
            "arrays that do not match",
        )
        self.require(within(self.columns, width), "an index out of range")
        return int(self.values.shape[1])

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros((len(x), self.values.shape[1]))
        _table(x, out, self.starts, self.columns, self.strides, self.values)
        return out


@kernel()
def _table(
    x: Matrix, out: Matrix, starts: Indices, columns: Indices, strides: Indices, values: Matrix
) -> None:
    for row in range(len(x)):
        for factor in range(len(starts)):
            at = starts[factor]
            for parent in range(columns.shape[1]):
                at += int(x[row, columns[factor, parent]]) * strides[factor, parent]
            # The row depends on the input, so no check at load time could bound it.
            at = min(max(at, 0), len(values) - 1)
            for output in range(values.shape[1]):
                out[row, output] += values[at, output]

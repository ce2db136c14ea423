"""Steps that expand each number into splines."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats2, Floats3, Step
from tabserve.inputs.rows import Matrix


@dataclass(frozen=True, eq=False)
class BSplines(Step):
    """Each column's B-splines, side by side. NaN gives zeros.

    Trees can split between values that differ only in their last bit, so this takes de Boor's
    steps in the order that SciPy does.
    """

    knots: Floats2
    """A row for each column, with `degree` further knots beyond each end of its range."""
    degree: int
    outputs: int
    """How many of a column's splines are kept."""
    periodic: bool
    lines: Floats3
    """Each column's values and slopes below its range, and then those above it. With none, the
    splines themselves go on."""

    def check(self, width: int) -> int:
        columns, count = self.knots.shape
        self.require(
            columns == width
            and 0 <= self.degree < count // 2
            and 0 < self.outputs <= count
            and self.lines.shape[1:] == (4, self.outputs)
            and len(self.lines) in (0, width),
            "arrays that do not match",
        )
        return width * self.outputs

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros((len(x), x.shape[1], self.outputs))
        _b_splines(x, out, self.knots, self.degree, self.periodic, self.lines)
        return out.reshape(len(x), x.shape[1] * self.outputs)


@kernel()
def _b_splines(
    x: Matrix, out: Matrix, knots: Matrix, degree: int, periodic: bool, lines: Matrix
) -> None:
    end, heights = knots.shape[1] - degree - 1, np.empty(degree + 1)
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value, low, high = x[row, column], knots[column, degree], knots[column, end]
            if value != value:
                continue
            if len(lines) and (value < low or value > high):
                line, distance = (0, value - low) if value < low else (2, value - high)
                for at in range(out.shape[2]):
                    slope = lines[column, line + 1, at]
                    out[row, column, at] = lines[column, line, at] + distance * slope
                continue
            if periodic:
                value = low + (value - low) % (high - low) if high > low else 0.0
            piece = degree
            for knot in range(degree + 1, end):
                piece += knots[column, knot] <= value
            _de_boor(knots[column], piece, value, heights)
            for at in range(degree + 1):
                spline = (piece - degree + at) % (end - degree if periodic else end)
                if spline < out.shape[2]:
                    out[row, column, spline] += heights[at]


@kernel(inline=True)
def _de_boor(knots: Matrix, piece: int, value: float, heights: Matrix) -> None:
    """The heights of the splines that are not zero on a piece, raised one degree at a time."""
    heights[0] = 1.0
    for degree in range(1, len(heights)):
        carried = 0.0
        for at in range(degree):
            start, stop = knots[piece + at + 1 - degree], knots[piece + at + 1]
            weight = heights[at] / (stop - start) if stop != start else 0.0
            heights[at] = carried + weight * (stop - value)
            carried = weight * (value - start)
        heights[degree] = carried


@dataclass(frozen=True, eq=False)
class Splines(Step):
    """Piecewise polynomials of each column, side by side. NaN gives zeros.

    A piece starts at each knot, and another lies below the first. Its variable is the distance
    from its knot. Stored bundles may have this step, where new ones get `BSplines`.
    """

    knots: Floats2
    """A row for each column."""
    coefficients: Floats3
    """By piece, through all the columns, then by output, then from the highest power down."""
    periodic: bool

    def check(self, width: int) -> int:
        columns, count = self.knots.shape
        self.require(
            columns == width and count and len(self.coefficients) == width * (count + 1),
            "arrays that do not match",
        )
        return width * int(self.coefficients.shape[1])

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros((len(x), x.shape[1] * self.coefficients.shape[1]))
        _splines(x, out, self.knots, self.coefficients, self.periodic)
        return out


@kernel()
def _splines(x: Matrix, out: Matrix, knots: Matrix, coefficients: Matrix, periodic: bool) -> None:
    count, outputs = knots.shape[1], coefficients.shape[1]
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value, low, high = x[row, column], knots[column, 0], knots[column, count - 1]
            if value != value:
                continue
            if periodic:
                value = low + (value - low) % (high - low) if high > low else 0.0
            piece = 0
            for knot in range(count - 1):
                piece += knots[column, knot] <= value
            piece = count if value >= high else piece
            distance = value - knots[column, max(piece - 1, 0)]
            for output in range(outputs):
                total = 0.0
                for power in range(coefficients.shape[2]):
                    total *= distance
                    total += coefficients[column * (count + 1) + piece, output, power]
                out[row, column * outputs + output] = total

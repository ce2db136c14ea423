"""Column-wise preprocessing in one pass: selecting, imputing, scaling, binning and encoding."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Floats2, Ints1, Ints2, Step, is_partition, within
from tabserve.inputs.rows import Indices, Matrix


@dataclass(frozen=True, eq=False)
class Encode(Step):
    """Each output column is a scaled input, or is looked up from an input's state.

    A scaled column is `(value - shift) / divisor * factor + offset`, with `fill` for NaN. That
    order repeats scikit-learn's roundings, which matters to the trees downstream.

    A lookup's state is the number of its edges at or below the value. With no edges, the value
    is a category's index and is the state itself. NaN takes the last state. Each state then
    overwrites a few of the `defaults`, so a one-hot column costs one write.
    """

    defaults: Floats1
    scaled: Ints2
    """Rows of (input column, output column)."""
    scaling: Floats2
    """Rows of (fill, shift, divisor, factor, offset)."""
    lookups: Ints2
    """Rows of (input column, first edge, end of edges, first state, end of states)."""
    edges: Floats1
    state_starts: Ints1
    """Where each state's entries start, in `entry_columns` and `entry_values`."""
    entry_columns: Ints1
    entry_values: Floats1

    def check(self, width: int) -> int:
        outputs, entries = len(self.defaults), len(self.entry_values)
        states = len(self.state_starts) - 1
        self.require(
            self.scaled.shape[1] == 2
            and self.scaling.shape == (len(self.scaled), 5)
            and self.lookups.shape[1] == 5
            and len(self.entry_columns) == entries
            and states >= 0
            and is_partition(self.state_starts, states, entries),
            "arrays that do not match",
        )
        source, first_edge, end_edge, first_state, end_state = self.lookups.T
        self.require(
            within(self.scaled[:, 0], width)
            and within(self.scaled[:, 1], outputs)
            and within(self.entry_columns, outputs)
            and within(source, width)
            and within(end_edge, len(self.edges) + 1)
            and within(first_edge, end_edge + 1)
            and within(end_state, states + 1)
            and within(first_state, end_state - 1 - (end_edge - first_edge)),
            "an index out of range",
        )
        return outputs

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), len(self.defaults)))
        if len(self.lookups):
            _look_up(
                x,
                out,
                self.defaults,
                self.lookups,
                self.edges,
                self.state_starts,
                self.entry_columns,
                self.entry_values,
            )
        elif len(self.scaled) < len(self.defaults):
            out[:] = self.defaults
        if len(self.scaled):
            _scale(x, out, self.scaled, self.scaling)
        return out


@kernel()
def _scale(x: Matrix, out: Matrix, scaled: Indices, scaling: Matrix) -> None:
    for row in range(len(x)):
        for at in range(len(scaled)):
            value = x[row, np.uint64(scaled[at, 0])]
            if value != value:
                value = scaling[at, 0]
            value = (value - scaling[at, 1]) / scaling[at, 2] * scaling[at, 3] + scaling[at, 4]
            out[row, np.uint64(scaled[at, 1])] = value


@kernel()
def _look_up(
    x: Matrix,
    out: Matrix,
    defaults: Matrix,
    lookups: Indices,
    edges: Matrix,
    state_starts: Indices,
    entry_columns: Indices,
    entry_values: Matrix,
) -> None:
    for row in range(len(x)):
        for column in range(len(defaults)):
            out[row, column] = defaults[column]
        for at in range(len(lookups)):
            value = x[row, lookups[at, 0]]
            edge, count = lookups[at, 1], lookups[at, 2] - lookups[at, 1]
            state, missing = lookups[at, 3], lookups[at, 4] - 1
            if value != value:
                state = missing
            elif count == 0:
                state += int(min(max(value, 0.0), missing - 1 - state))
            else:
                while count > 1:  # A binary search with no branch to mispredict.
                    half = count >> 1
                    edge += half * (edges[np.uint64(edge + half - 1)] <= value)
                    count -= half
                state += edge - lookups[at, 1] + (edges[edge] <= value)
            for entry in range(state_starts[state], state_starts[state + 1]):
                out[row, entry_columns[entry]] = entry_values[entry]


@dataclass(frozen=True, eq=False)
class Replace(Step):
    """Each column, with its own fill wherever it equals `marker`."""

    marker: float
    fills: Floats1

    def check(self, width: int) -> int:
        self.require(len(self.fills) == width, "the wrong number of fills")
        return width

    def run(self, x: Matrix) -> Matrix:
        return np.where(x == self.marker, self.fills, x)

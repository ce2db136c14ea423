"""Scores rows that take some features from one row and the rest from another."""

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.engine.program import BLOCK, Program
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.runtime.model import Engine

CELLS_PER_CALL = 2**19


class Mixer:
    """Mixes each of some rows with a background. A text is turned into numbers only once."""

    def __init__(self, engine: Engine, background: Rows, rows: Rows) -> None:
        self._engine, self.offset = engine, len(background.values)
        texts = {at: background.texts[at] + column for at, column in rows.texts.items()}
        self._both = Rows(np.concatenate([background.values, rows.values]), texts, {})
        self.inputs, self.owners = self._both.values, np.arange(rows.values.shape[1])
        if isinstance(engine, Program):
            self.inputs, self.owners = engine.owned_inputs(self._both)
        self._size = max(8, CELLS_PER_CALL // len(self.owners))
        if isinstance(engine, Program):
            self._size = min(self._size, BLOCK)

    def along(self, row: int, label: int, starts: Indices, turns: Indices, steps: int) -> Matrix:
        """A label's probability after each step of several walks from the background to a row.

        Each walk has a background row in `starts`, and a row of `turns` that says at which step,
        from 0, each feature takes the row's value. NaN marks what the model is undefined for.
        """
        found = np.empty(len(starts) * steps)
        for first in range(0, len(found), self._size):
            mixed = np.empty((min(self._size, len(found) - first), len(self.owners)))
            _mix(self.inputs, self.offset + row, starts, turns, self.owners, steps, first, mixed)
            if isinstance(self._engine, Program):
                probabilities = self._engine.probabilities_of(mixed)
            else:
                walks, step = np.divmod(np.arange(first, first + len(mixed)), steps)
                texts = self._texts(row, starts[walks], turns[walks] <= step[:, None])
                probabilities = self._engine.run(Rows(mixed, texts, {}))[0]
            found[first : first + len(mixed)] = probabilities[:, label]
        return found.reshape(len(starts), steps)

    def _texts(self, row: int, starts: Indices, given: NDArray[np.bool_]) -> dict[int, list[str]]:
        return {
            at: [column[source] for source in np.where(given[:, at], self.offset + row, starts)]
            for at, column in self._both.texts.items()
        }


@kernel()
def _mix(
    inputs: Matrix,
    row: int,
    starts: Indices,
    turns: Indices,
    owners: Indices,
    steps: int,
    first: int,
    out: Matrix,
) -> None:
    own_turns = np.empty(len(owners), np.int64)
    for mixture in range(len(out)):
        walk, step = divmod(first + mixture, steps)
        if step == 0 or mixture == 0:
            for column in range(len(owners)):
                own_turns[column] = turns[walk, owners[column]]
        for column in range(len(owners)):
            own, other = inputs[row, column], inputs[starts[walk], column]
            out[mixture, column] = own if own_turns[column] <= step else other


def defined(found: Matrix, instead: Matrix) -> Matrix:
    """An imported pipeline may be undefined for a mixture, which then counts as no change."""
    return np.where(np.isnan(found), instead, found)

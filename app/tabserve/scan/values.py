"""What scanned cells mean. Plain numbers are read by a kernel, and each other value is parsed once.

Like the paths in `inputs/shortcuts.py`, this gives what the parser gives, or else gives up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.errors import CellError
from tabserve.inputs.cells import CellParser
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.shortcuts import bounds
from tabserve.scan.numbers import Bytes, read_numbers
from tabserve.scan.spans import Spans


@dataclass(frozen=True)
class Values:
    numbers: Matrix
    """NaN for each of the other cells."""
    others: Indices
    codes: Indices
    """For each of the other cells, its place in `distinct` and in `columns`."""
    distinct: list[Any]
    columns: Indices

    @classmethod
    def of(
        cls,
        spans: Spans,
        marks: Bytes,
        decode: Callable[[Indices], list[Any]],
        ignored: Sequence[int] = (),
    ) -> Self:
        """`decode` gives the values of some cells. The `ignored` columns need none."""
        numbers = np.empty(spans.starts.shape)
        read_numbers(spans.text, spans.starts, spans.ends, marks, numbers)
        numbers[:, ignored] = 0
        others = np.flatnonzero(np.isnan(numbers))
        codes, firsts = spans.distinct(others)
        return cls(numbers, others, codes, decode(firsts), firsts % len(marks))

    def parsed(self, parsers: Sequence[CellParser], places: Sequence[int | None]) -> Rows | None:
        """Only a column whose parser takes any number may have been read as numbers."""
        present = [at for at, place in enumerate(places) if place is not None]
        absent = [at for at, place in enumerate(places) if place is None]
        taken = np.array([places[at] for at in present], np.int64)
        values = self.numbers.take([place or 0 for place in places], axis=1)
        values[:, absent] = np.nan
        if _is_any_outside(values, np.array([bounds(parse.feature) for parse in parsers])):
            return None
        parser_at = dict(zip(places, parsers, strict=True))
        try:
            meanings = [
                parser_at[column](value) if column in parser_at else 0.0
                for column, value in zip(self.columns.tolist(), self.distinct, strict=True)
            ]
            blanks = [parsers[at](None) for at in absent]
        except CellError:
            return None
        values[:, absent] = _floats(blanks)
        feature_at = np.full(self.numbers.shape[1], -1)
        feature_at[taken] = present
        features = feature_at[self.columns][self.codes]
        used = features >= 0
        rows = self.others[used] // len(feature_at)
        values[rows, features[used]] = _floats(meanings)[self.codes[used]]
        texts = {}
        for at, parse in enumerate(parsers):
            if parse.feature.kind == "text":
                own = map(meanings.__getitem__, self.codes[features == at].tolist())
                texts[at] = [each if isinstance(each, str) else "" for each in own]
                texts[at] = texts[at] or [""] * len(values)
        return Rows(values, texts, {})


@kernel()
def _is_any_outside(values: Matrix, limits: Matrix) -> bool:
    count = 0
    for row in range(len(values)):
        for at in range(len(limits)):
            count += (values[row, at] < limits[at, 0]) | (values[row, at] > limits[at, 1])
    return count > 0


def _floats(meanings: list[float | str]) -> Matrix:
    """A text is kept apart, and leaves 0 in its place."""
    return np.array([0.0 if isinstance(each, str) else each for each in meanings], np.float64)

"""Tests each distinct condition in a model once, on a block of rows, to give a bit for each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.bits import ROWS, Bytes, as_bytes, bit_table, transpose
from tabserve.engine.forest.ranks import (
    HEIGHT,
    MOST_THRESHOLDS,
    PIVOTS,
    Flags,
    Inputs,
    compare_numbers,
)
from tabserve.engine.forest.vectors import TILE, BitTable
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

_SHIFTS = np.arange(8, dtype=np.uint8)[:, None]


@dataclass(frozen=True, eq=False)
class Questions:
    """What each of a model's splits asks of a row."""

    columns: NDArray[np.integer[Any]]
    thresholds: Inputs
    missing_right: Flags
    sets: NDArray[np.integer[Any]]
    """The split's row of the model's sets, or -1 if it has a threshold."""


class Conditions:
    """A model's distinct questions. Those on categories come first, in eights."""

    def __init__(self, questions: Questions, sets: Bytes, categories: int) -> None:
        """Each row of `sets` has a bit for each of the categories."""
        self.columns = questions.columns
        self.of_split = np.empty(len(questions.sets), np.uint32)
        self._find_sets(questions, sets, categories)
        self._find_thresholds(questions)

    def _find_sets(self, questions: Questions, sets: Bytes, categories: int) -> None:
        members: list[Bytes] = []
        coded, by_set = [], questions.sets >= 0
        for column in np.unique(questions.columns[by_set]):
            chosen, first = by_set & (questions.columns == column), len(members)
            distinct, places = np.unique(questions.sets[chosen], return_inverse=True)
            self.of_split[chosen] = 8 * first + places
            for at in range(0, len(distinct), 8):
                eight = sets[distinct[at : at + 8]]
                flags = np.unpackbits(eight, axis=1, count=categories, bitorder="little")
                members.append(np.bitwise_or.reduce(flags << _SHIFTS[: len(eight)]))
            coded.append((column, first, len(members)))
        self._coded = np.array(coded, np.int64).reshape(-1, 3)
        # Each row has a byte for each category, with a bit for each of eight conditions.
        self._members = np.array(members, np.uint8).reshape(-1, categories)

    def _find_thresholds(self, questions: Questions) -> None:
        plain, self._on_sets = questions.sets < 0, 8 * len(self._members)
        sources, thresholds = questions.columns[plain], questions.thresholds[plain]
        kept, numbers = _distinct(sources, thresholds, questions.missing_right[plain])
        thresholds, self._missing_meets = thresholds[kept], questions.missing_right[plain][kept]
        used, starts, counts = np.unique(sources[kept], return_index=True, return_counts=True)
        columns, padded, size = [], [thresholds[:0]], 0
        for source, start, total in np.column_stack([used, starts, counts]).tolist():
            for first in range(start, start + total, MOST_THRESHOLDS):
                count = min(start + total - first, MOST_THRESHOLDS)
                steps = (count // (PIVOTS + 1)).bit_length()
                columns.append((source, size, count, steps, first))
                # The search can read up to one stride past a column's last threshold.
                padding = np.full(1 << steps, np.inf, thresholds.dtype)
                padded += [thresholds[first : first + count], padding]
                size += count + len(padding)
        self._columns = np.array(columns, np.int64).reshape(-1, 5)
        self._thresholds = np.concatenate(padded)
        spares = np.repeat(2 * np.arange(len(columns)) + 1, self._columns[:, 2])
        self.of_split[plain] = self._on_sets + numbers + spares[numbers]
        self._count = self._on_sets + len(kept) + 2 * len(columns)

    def tested(self, x: Matrix) -> Iterator[tuple[slice, BitTable]]:
        """Each block of the rows, with a table that has its bits for each condition."""
        met, digits = bit_table(self._count), bit_table(16)
        inputs = np.empty(TILE * HEIGHT, self._thresholds.dtype)
        ranks = np.empty(ROWS, np.uint32)
        on_sets, on_numbers = met[: self._on_sets], met[self._on_sets :]
        numbers = self._columns, self._thresholds, self._missing_meets
        arrays: Any = *numbers, inputs, ranks, digits, as_bytes(digits), on_numbers
        if not x.flags.carray:
            x = np.array(x, order="C")
        # Even no rows make a block, which compiles the kernels.
        for start in range(0, max(len(x), 1), ROWS):
            block = x[start : start + ROWS]
            compare_numbers(block.ravel(), len(block), x.shape[1], *arrays)
            if self._on_sets:
                sets = self._coded, self._members
                _test_categories(block, *sets, inputs, ranks, on_sets, as_bytes(on_sets))
            yield slice(start, start + ROWS), met


def _distinct(*keys: NDArray[Any]) -> tuple[Indices, NDArray[np.int32]]:
    """A place for each distinct combination of keys, in order, and each place's combination."""
    order = np.lexsort(keys[::-1])
    is_new = np.zeros(len(order), bool)
    is_new[:1] = True
    for key in keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return order[is_new], numbers


@kernel(allocates=False)
def _test_categories(
    x: Matrix,
    coded: Indices,
    members: Bytes,
    inputs: Inputs,
    codes: NDArray[np.uint32],
    met: BitTable,
    met_bytes: Bytes,
) -> None:
    categories = members.shape[1]
    for column in range(len(coded)):
        for row in range(len(x)):
            inputs[row] = x[row, coded[column, 0]]
            codes[row] = int(inputs[row]) if 0 <= inputs[row] < categories else categories - 1
        for at in range(coded[column, 1], coded[column, 2]):
            for row in range(len(x)):
                met_bytes[np.uint64(at * ROWS + row)] = members[np.uint64(at), codes[row]]
            transpose(met, 8 * at)

"""Tables that are looked up by a combination of columns, as CatBoost's category statistics are."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats1, Ints1, Ints2, Step, is_partition, within
from tabserve.inputs.rows import Indices, Matrix

# What a part of a key is: a column's hash itself, or 1 or 0 for a test of it against a limit.
HASH, EQUAL, ABOVE, ABOVE_OR_MISSING = range(4)
MULTIPLIER = np.uint64(0x4906BA494954CB65)
# So many rows go through the tables together.
ROWS = 128


@dataclass(frozen=True, eq=False)
class Combinations(Step):
    """The input, followed by a few columns from each table.

    A row's key into a table starts at 0, and each part makes it
    `MULTIPLIER * (key + MULTIPLIER * part)`, in 64 bits. An unknown key gets the table's first
    entry. `HASH` and `EQUAL` read whole numbers of 32 bits, and the others round to float32.
    """

    parts: Ints2
    """Rows of (input column, kind of part)."""
    limits: Floats1
    starts: Ints2
    """Rows of where each table's (parts, keys, values, output columns) start, then their ends."""
    keys: Ints1
    """Each table's, in order."""
    entries: Ints1
    """For each key, which of its table's entries it gets."""
    values: Floats1
    """Each table's entries, one after another."""

    def check(self, width: int) -> int:
        tables = len(self.starts) - 1
        self.require(
            tables > 0
            and self.starts.shape[1] == 4
            and self.parts.shape == (len(self.limits), 2)
            and len(self.entries) == len(self.keys) < 2**30,
            "arrays that do not match",
        )
        outputs = int(self.starts[-1, 3])
        totals = len(self.parts), len(self.keys), len(self.values), outputs
        self.require(
            all(is_partition(self.starts[:, at], tables, totals[at]) for at in range(4)),
            "arrays that do not match",
        )
        _, keys, values, widths = np.diff(self.starts, axis=0).T
        self.require(
            within(widths, values + 1, start=1)
            and within(self.entries, np.repeat(values // widths, keys))
            and within(self.parts[:, 0], width)
            and within(self.parts[:, 1], ABOVE_OR_MISSING + 1),
            "an index out of range",
        )
        return width + outputs

    @cached_property
    def _prepared(self) -> tuple[NDArray[Any], ...]:
        """Keys are hashes, so their first digits sort them into buckets of rarely more than two."""
        buckets, firsts, count = [], [], 0
        for table, (start, end) in enumerate(pairwise(self.starts[:, 1].tolist())):
            digits = 1 + (end - start).bit_length()
            found = (self.keys[start:end] >> (64 - digits)) + 2 ** (digits - 1)
            firsts.append(start + 2 * table + np.searchsorted(found, np.arange(2**digits)))
            buckets.append((count + 2 ** (digits - 1), 64 - digits))
            count += 2**digits
        # Two of the largest key follow each table's own, and so end any search.
        ends, stop = np.repeat(self.starts[1:, 1], 2), (np.iinfo(np.int64).max, 0)
        entries = np.insert(np.column_stack([self.keys, self.entries]), ends, stop, axis=0)
        # Multiplied out, a key is the sum of its parts, each times a power of the multiplier.
        remaining = np.repeat(self.starts[1:, 0], np.diff(self.starts[:, 0]))
        powers = remaining - np.arange(len(self.parts)) + 1
        factors = (MULTIPLIER ** powers.astype(np.uint64)).view(np.int64)
        parts = np.column_stack([self.parts, factors])
        tables = np.column_stack([self.starts, [*buckets, (0, 0)]])
        return parts, self.limits, tables, np.concatenate(firsts).astype(np.uint32), entries

    def run(self, x: Matrix) -> Matrix:
        out = np.empty((len(x), x.shape[1] + self.starts[-1, 3]))
        _look_up(x, out, self.values, *self._prepared)
        return out


@kernel()
def _look_up(
    x: Matrix,
    out: Matrix,
    values: Matrix,
    parts: Indices,
    limits: Matrix,
    tables: Indices,
    firsts: NDArray[np.uint32],
    entries: Indices,
) -> None:
    """`tables` is `starts`, with each table's middle bucket and the shift from a key to a bucket.
    `firsts` has each bucket's first row of `entries`, which are rows of (key, entry)."""
    shape = x.shape[1], min(ROWS, len(x))
    room = np.empty(shape), np.empty(shape, np.int64), np.empty(shape[1], np.uint64)
    model = values, parts, limits, tables, firsts, entries
    if len(x) == 1:  # With a constant here, the compiler drops every loop over the rows.
        _look_up_rows(x, out, 0, 1, model, room)
        return
    for start in range(0, len(x), ROWS):
        _look_up_rows(x, out, start, min(ROWS, len(x) - start), model, room)


@kernel(inline=True)
def _look_up_rows(x: Matrix, out: Matrix, start: int, rows: int, model: Any, room: Any) -> None:
    index = np.uint64  # Unsigned indices spare numba its check for negative ones.
    (values, parts, limits, tables, firsts, entries), (singles, wholes, keys) = model, room
    for row in range(rows):
        for column in range(x.shape[1]):
            value = out[start + row, column] = x[start + row, column]
            singles[column, row] = np.float32(value)
            wholes[column, row] = np.int64(value if abs(value) <= 2**31 else 0.0)
    for table in range(len(tables) - 1):
        for row in range(rows):
            keys[row] = 0
        for at in range(index(tables[table, 0]), index(tables[table + 1, 0])):
            source, kind, factor = index(parts[at, 0]), parts[at, 1], index(parts[at, 2])
            limit = limits[at]
            if kind == HASH:
                for row in range(rows):
                    keys[row] += factor * index(wholes[source, row])
            elif kind == EQUAL:
                for row in range(rows):
                    keys[row] += factor * index(wholes[source, row] == limit)
            elif kind == ABOVE:
                for row in range(rows):
                    keys[row] += factor * index(singles[source, row] > limit)
            else:
                for row in range(rows):
                    keys[row] += factor * index(not singles[source, row] <= limit)
        first_value, middle, shift = tables[table, 2], tables[table, 4], tables[table, 5]
        width, output = tables[table + 1, 3] - tables[table, 3], x.shape[1] + tables[table, 3]
        for row in range(rows):
            key = np.int64(keys[row])
            place = index(firsts[index(middle + (key >> shift))])
            place += index(entries[place, 0] < key) + index(entries[place + index(1), 0] < key)
            while entries[place, 0] < key:
                place += index(1)
            keys[row] = first_value + entries[place, 1] * (entries[place, 0] == key) * width
        for column in range(width):
            for row in range(rows):
                value = values[keys[row] + index(column)]
                out[index(start + row), index(output + column)] = value

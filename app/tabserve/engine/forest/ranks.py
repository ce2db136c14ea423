"""Tests columns of numbers against all their thresholds, for a block of rows.

Each value is replaced by its rank: the number of its column's thresholds that it exceeds. The
binary digits of the ranks then give each threshold's bits, in two operations for the whole block.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.bits import ROWS, Bytes, transpose
from tabserve.engine.forest.vectors import (
    COUNTED,
    TILE,
    WORDS,
    BitTable,
    count_below,
    load,
    prefetch,
    repeat,
    store,
    turn_tile,
)
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

# A value is compared with up to this many thresholds in vector code, before a binary search.
PIVOTS = 63
# A rank has up to two bytes, whose last bit marks NaN.
MOST_THRESHOLDS = 2**15 - 1
# The space for a column of a block. The excess keeps columns from competing for one cache line.
HEIGHT = ROWS + 16

Flags = NDArray[np.bool_]
Inputs = NDArray[Any]
"""In float32 if the model rounds its inputs to that, or else in float64."""


def at_most(thresholds: Matrix, dtype: type) -> Inputs:
    """Thresholds in the inputs' own type. Rounding down keeps every comparison's result."""
    with np.errstate(over="ignore"):
        rounded: Inputs = thresholds.astype(dtype)
        return np.where(rounded > thresholds, np.nextafter(rounded, dtype(-np.inf)), rounded)


@kernel(allocates=False)
def compare_numbers(
    x: Matrix,
    rows: int,
    width: int,
    columns: Indices,
    thresholds: Inputs,
    missing_meets: Flags,
    inputs: Inputs,
    ranks: NDArray[np.uint32],
    digits: BitTable,
    digit_bytes: Bytes,
    met: BitTable,
) -> None:
    """`x` is flattened. `columns` has rows of (input column, first threshold, thresholds, steps of
    binary search, first condition), in the inputs' order. `met` has a spare row before and after
    each column's conditions."""
    copied = -TILE
    for column in range(len(columns)):
        source, start, count = columns[column, 0], columns[column, 1], columns[column, 2]
        steps, condition = columns[column, 3], columns[column, 4]
        place = condition + 2 * column + 1
        if source >= copied + TILE:
            copied = source
            _copy_columns(x, rows, width, source, inputs)
        first, stride = (source - copied) * HEIGHT, 1 << steps
        pivot, pivots = start + stride - 1, count >> steps
        for row in range(0, rows, COUNTED):
            # Each column of a tile fetches its share of the next tile.
            for ahead in range(0, COUNTED, TILE):
                prefetch(x, (row + ahead + source - copied) * width + copied + 2 * TILE - 1)
            count_below(digit_bytes, row, inputs, first + row, thresholds, pivot, stride, pivots)
        if steps:
            _search(inputs, first, rows, thresholds, start, steps, ranks, digit_bytes)
            transpose(digits, 8)
        transpose(digits, 0)
        _reach(digits, count, met, place - 1)
        gaps, any_gap = 15 if steps else 7, np.uint64(0)
        for word in range(WORDS):
            any_gap |= digits[gaps, word]
        for at in range(count if any_gap else 0):
            meeting = load(digits, gaps) & repeat(-np.int64(missing_meets[condition + at]))
            store(met, place + at, load(met, place + at) | meeting)


@kernel(allocates=False)
def _copy_columns(x: Matrix, rows: int, width: int, source: int, inputs: Inputs) -> None:
    """A tile may run on into the next row, but not past the last one."""
    done = 0
    while done + TILE <= rows and (done + TILE - 1) * width + source + TILE <= len(x):
        turn_tile(inputs, done, HEIGHT, x, done * width + source, width)
        done += TILE
    for row in range(done, rows):
        for column in range(min(TILE, width - source)):
            inputs[column * HEIGHT + row] = x[row * width + source + column]


@kernel(allocates=False)
def _search(
    inputs: Inputs,
    first: int,
    rows: int,
    thresholds: Inputs,
    start: int,
    steps: int,
    ranks: NDArray[np.uint32],
    digit_bytes: Bytes,
) -> None:
    """Turn counts of every `2 ** steps`-th threshold into whole ranks, a binary digit at a time."""
    index = np.uint64  # Unsigned indices spare numba its check for negative ones.
    for row in range(rows):
        ranks[row] = index(digit_bytes[row] & 127) << index(steps)
    for step in range(steps):
        half = index(1 << steps - step - 1)
        before = index(start) + half - index(1)
        for row in range(rows):
            is_above = inputs[index(first + row)] > thresholds[before + ranks[row]]
            ranks[row] += half * index(is_above)
    for row in range(rows):
        digit_bytes[ROWS + row] = (ranks[row] >> 8) | (digit_bytes[row] & 128)
        digit_bytes[row] = ranks[row] & 255


@kernel(allocates=False)
def _reach(digits: BitTable, count: int, met: BitTable, zero: int) -> None:
    """From the digits of each row's rank, find the rows that reach each rank up to `count`. They go
    to `met`, from its row `zero` on."""
    digit, beyond = 0, zero + count + 1
    while 2 << digit <= count:
        digit += 1
    store(met, zero, repeat(-1))
    store(met, beyond, repeat(0))
    while digit >= 0:
        half, bits = 1 << digit, load(digits, digit)
        at = zero + half
        while at < beyond:
            higher = load(met, min(at + half, beyond))
            store(met, at, higher | (load(met, at - half) & bits))
            at += 2 * half
        digit -= 1

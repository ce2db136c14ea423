"""Scores a block of 512 rows at once, with one bit for each row.

1. Each distinct condition in the model is tested once, which gives its bit for every row.
2. A tree's leaves are numbered from the left, and each split lies between two of them. A row ends
   beyond a split if it ends beyond the split's whole subtree, or ends within it and meets its
   condition. That is two bitwise operations a split for the whole block.
3. Those bits give the binary digits of each row's leaf number, which are turned into bytes. In a
   symmetric tree the conditions themselves are the digits.
4. Each row adds its leaves' values in the trees' order, so its sums equal those of a walk.
"""

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.bits import ROWS, Bytes, as_bytes, bit_table, transpose
from tabserve.engine.forest.conditions import Conditions
from tabserve.engine.forest.vectors import BitTable, load, repeat, store
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

# So many trees add their leaves in one pass over the rows.
GROUP = 4
# A leaf's number has up to two bytes.
DIGITS = 16

Splits = NDArray[np.uint32]


class Blocks:
    def __init__(
        self,
        conditions: Conditions,
        spans: Indices | None,
        sizes: Indices,
        outputs: Indices,
        values: Matrix,
        bias: Matrix,
    ) -> None:
        """`spans` is as in `Shape`, or None for symmetric trees. Each tree has a number of leaves
        in `sizes`, a first output column in `outputs`, and a run of rows in `values`."""
        self.conditions, self.bias, self.symmetric = conditions, bias, spans is None
        splits = np.frexp(sizes)[1] - 1 if spans is None else sizes - 1
        ends = np.cumsum(splits)
        trees = np.column_stack([ends - splits, ends, np.cumsum(sizes) - sizes, outputs])
        self.trees, self.most_leaves = _grouped(trees, len(values)), int(sizes.max(initial=1))
        self.splits = np.empty((len(conditions.of_split), 4), np.uint32)
        self.splits[:, 0], self.splits[:, 1:] = conditions.of_split, 0 if spans is None else spans
        self.values = np.zeros((values.shape[1], len(values) + 1))
        self.values[:, :-1] = values.T
        self.sums(np.empty((0, 1)))  # Compiles the kernels, so that no request waits for them.

    def sums(self, x: Matrix) -> Matrix:
        out, sums = np.empty((len(x), len(self.bias))), np.empty((len(self.bias), ROWS))
        beyond, digits = bit_table(self.most_leaves + 1), bit_table(GROUP * DIGITS)
        leaves = as_bytes(digits)
        high = leaves[GROUP * ROWS :] if self.most_leaves > 256 else None
        trees = self.trees, self.splits, self.symmetric, self.values, self.bias
        for block, met in self.conditions.tested(x):
            _add_trees(out[block], *trees, met, beyond, digits, leaves, high, sums)
        return out


def _grouped(trees: Indices, empty_leaf: int) -> Indices:
    """Sort rows of (first split, end of splits, first leaf, first output column) by output, and
    complete each output's last group with trees that add nothing."""
    outputs, counts = np.unique(trees[:, 3], return_counts=True)
    filling = np.zeros((np.sum(-counts % GROUP), 4), np.int64)
    filling[:, 2], filling[:, 3] = empty_leaf, np.repeat(outputs, -counts % GROUP)
    every = np.concatenate([trees, filling])
    return every[np.argsort(every[:, 3], kind="stable")]


@kernel(allocates=False)
def _add_trees(
    out: Matrix,
    trees: Indices,
    splits: Splits,
    symmetric: bool,
    values: Matrix,
    bias: Matrix,
    met: BitTable,
    beyond: BitTable,
    digits: BitTable,
    leaves: Bytes,
    high: Bytes | None,
    sums: Matrix,
) -> None:
    """`leaves` and `high` are views of `digits`: the low and the high bytes of leaf numbers."""
    index = np.uint64  # Unsigned indices spare numba its check for negative ones.
    for column in range(len(bias)):
        for row in range(len(out)):
            sums[column, row] = bias[column]
    for first in range(0, len(trees), GROUP):
        for tree in range(GROUP):
            start, end = index(trees[first + tree, 0]), index(trees[first + tree, 1])
            for digit in range(8 if high is None else DIGITS):
                store(digits, _digit_row(tree, digit), repeat(0))
            if symmetric:
                for digit in range(np.int64(end - start)):
                    bits = load(met, splits[start + index(digit), 0])
                    store(digits, _digit_row(tree, digit), bits)
            else:
                _find_digits(splits, start, end, met, beyond, digits, tree)
            transpose(digits, _digit_row(tree, 0))
            if high is not None:
                transpose(digits, _digit_row(tree, 8))
        starts = trees[first, 2], trees[first + 1, 2], trees[first + 2, 2], trees[first + 3, 2]
        for column in range(len(values)):
            output = index(trees[first, 3] + column)
            for row in range(len(out)):
                total = sums[output, row]
                for tree in range(GROUP):
                    leaf = index(starts[tree]) + index(leaves[index(tree * ROWS + row)])
                    if high is not None:
                        leaf += index(high[index(tree * ROWS + row)]) << index(8)
                    total += values[column, leaf]
                sums[output, row] = total
    for column in range(len(bias)):
        for row in range(len(out)):
            out[row, column] = sums[column, row]


@kernel()
def _digit_row(tree: int, digit: int) -> int:
    """The low bytes of a group's trees come before their high bytes."""
    return 8 * tree + (digit if digit < 8 else digit - 8 + 8 * GROUP)


@kernel(allocates=False)
def _find_digits(
    splits: Splits,
    start: np.uint64,
    end: np.uint64,
    met: BitTable,
    beyond: BitTable,
    digits: BitTable,
    tree: int,
) -> None:
    """`beyond[leaf]` gets the rows that end at that leaf or to its right."""
    leaves = np.int64(end - start) + 1
    store(beyond, 0, repeat(-1))
    store(beyond, leaves, repeat(0))
    for at in range(start, end):
        within = load(beyond, splits[at, 1]) & load(met, splits[at, 0])
        store(beyond, splits[at, 2], within | load(beyond, splits[at, 3]))
    # Digit d of a number is the parity of how many multiples of 2 ** d it has reached.
    digit, parity = 0, repeat(0)
    while 2 << digit < leaves:
        digit += 1
    while digit >= 0:
        leaf = 1 << digit
        while leaf < leaves:
            parity = parity ^ load(beyond, leaf)
            leaf += 2 << digit
        store(digits, _digit_row(tree, digit), parity)
        digit -= 1

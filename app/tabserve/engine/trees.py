"""Sums of decision trees: single trees, forests and boosting.

A few rows walk down the trees, and many are scored a block at a time where the trees' shape makes
that faster. Both ways add the same numbers in the same order, so a row's result never depends on
the rows beside it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabserve.engine.forest import costs
from tabserve.engine.forest.bits import Bytes
from tabserve.engine.forest.blocks import DIGITS, Blocks
from tabserve.engine.forest.conditions import Conditions, Questions
from tabserve.engine.forest.ranks import Flags, at_most
from tabserve.engine.forest.shape import shape_of
from tabserve.engine.forest.walk import NODE, symmetric_order, walk, walk_symmetric, walking_order
from tabserve.engine.step import Floats1, Floats2, Ints1, Ints2, Step, is_partition, within
from tabserve.inputs.rows import Indices, Matrix


@dataclass(frozen=True, eq=False)
class Trees(Step):
    """`(bias + the sum of each tree's leaf) / divisor`.

    A node's right child follows its left one, and a leaf is its own child with an infinite
    threshold, so a walk is a fixed number of steps with no branch. Nodes read slots: copies of an
    input with NaN replaced by the infinity that sends it the right way.
    """

    slots: Ints2
    """Rows of (input column, whether NaN goes right)."""
    trees: Ints2
    """Rows of (root node, depth, first output column)."""
    nodes: Ints2
    """Rows of (slot, left child)."""
    thresholds: Floats1
    values: Floats2
    bias: Floats1
    divisor: float
    float32: bool
    """Whether inputs are rounded to float32 first, as scikit-learn's classic trees do."""
    node_sets: Ints1
    """Each node's row of `sets`, or nothing if no node splits on categories."""
    sets: Ints2
    """For each set, a bit for each category, lowest first, which is 1 if it goes right. The last
    category stands for NaN, and for any number that is not a category."""
    categories: int = 0
    """Format 1 does not say, and has a whole entry of `sets` for each."""

    def check(self, width: int) -> int:
        count = len(self.nodes)
        self.require(
            (self.slots.shape[1], self.trees.shape[1], self.nodes.shape[1]) == (2, 3, 2)
            and len(self.thresholds) == len(self.values) == count < 2**31
            and len(self.node_sets) in (0, count)
            and self.sets.shape[1] > 0
            and 0 <= self.categories <= min(64 * self.sets.shape[1], 2**24),
            "arrays that do not match",
        )
        self.require(not np.isnan(self.thresholds).any(), "a threshold that is not a number")
        self.require(within(self.node_sets, len(self.sets)), "an unknown set")
        self.require(self.categories or within(self.sets, 2), "a set that is not made of 0 and 1")
        self.require(
            within(self.slots[:, 0], width)
            and within(self.nodes[:, 0], len(self.slots))
            and within(self.nodes[:, 1], count - self._is_split.astype(np.int64))
            and within(self.trees[:, 0], count)
            and within(self.trees[:, 1], count + 1)
            and within(self.trees[:, 2], len(self.bias) - self.values.shape[1] + 1),
            "an index out of range",
        )
        return len(self.bias)

    @property
    def is_lean(self) -> bool:
        return True

    def run(self, x: Matrix) -> Matrix:
        blocks, least_rows = self._blocks
        if blocks is not None and len(x) >= least_rows:
            return blocks.sums(x) / self.divisor
        out = np.empty((len(x), len(self.bias)))
        walk(x, out, *self._walked)
        return out

    @property
    def blocks(self) -> Blocks | None:
        """The trees as they are arranged for many rows, unless walking is always faster."""
        return self._blocks[0]

    @property
    def _has_set(self) -> Flags:
        if not len(self.node_sets):
            return np.zeros(len(self.nodes), bool)
        return np.asarray(self.sets.any(axis=1))[self.node_sets]

    @property
    def _is_split(self) -> Flags:
        return np.asarray((self.thresholds != np.inf) | self._has_set)

    @cached_property
    def _set_bits(self) -> tuple[Bytes, int]:
        if self.categories:
            return self.sets.view(np.uint8), self.categories
        return np.packbits(self.sets != 0, axis=1, bitorder="little"), self.sets.shape[1]

    @cached_property
    def _walked(self) -> tuple[Any, ...]:
        nodes = np.empty(len(self.nodes), NODE)
        nodes["threshold"] = self.thresholds
        nodes["slot"], nodes["child"] = self.nodes.T
        trees = self.slots, walking_order(self.trees), nodes, self.values, self.bias
        bits, categories = self._set_bits
        sets = (self.node_sets.astype(np.uint32), bits) if len(self.node_sets) else (None, None)
        return *trees, self.divisor, self.float32, categories, *sets

    @cached_property
    def _blocks(self) -> tuple[Blocks | None, float]:
        """The faster way for many rows, if there is one, and how many rows it takes to gain.

        The first call compiles every way, so that no later call waits.
        """
        walk(np.empty((0, 1)), np.empty((0, 1)), *self._walked)
        is_split, has_set = self._is_split, self._has_set
        if len(self.nodes) > costs.MOST_NODES or np.any(self.thresholds[has_set] != np.inf):
            return None, math.inf
        if (least_rows := self._work().least_rows()) == math.inf:
            return None, math.inf
        shape = shape_of(self.trees[:, 0], self.trees[:, 1], self.nodes[:, 1], is_split)
        if shape is None:
            return None, math.inf
        conditions = Conditions(self._questions(shape.splits), *self._set_bits)
        values = self.values[shape.leaves]
        blocks = Blocks(conditions, shape.spans, shape.sizes, self.trees[:, 2], values, self.bias)
        return blocks, least_rows

    def _questions(self, splits: Indices) -> Questions:
        slots, has_set = self.nodes[splits, 0], self._has_set[splits]
        sets = np.full(len(splits), -1, np.int32)
        sets[has_set] = self.node_sets[splits[has_set]]
        limits = at_most(self.thresholds[splits], np.float32 if self.float32 else np.float64)
        columns, missing_right = self.slots[:, 0].astype(np.int32), self.slots[:, 1] != 0
        return Questions(columns[slots], limits, missing_right[slots], sets)

    def _work(self) -> costs.Work:
        on_sets = np.flatnonzero(self._has_set)
        pairs = self.slots[self.nodes[on_sets, 0], 0] * len(self.sets) + self.node_sets[on_sets]
        return costs.Work(
            trees=len(self.trees),
            levels=int(self.trees[:, 1].sum()),
            splits=int(self._is_split.sum()),
            thresholds=len(np.unique(self.thresholds)),
            sets=len(np.unique(pairs)),
            categories=self._set_bits[1],
            columns=len(np.unique(self.slots[:, 0])),
        )


@dataclass(frozen=True, eq=False)
class SymmetricTrees(Step):
    """`bias + the sum of each tree's leaf`, for trees that test one condition at each level.

    A condition is met by an input that exceeds its threshold once rounded to float32. A tree's
    conditions give the binary digits of its leaf's number, lowest first.
    """

    conditions: Ints2
    """Rows of (input column, whether NaN meets it)."""
    thresholds: Floats1
    splits: Ints1
    """Each level's condition, tree by tree."""
    starts: Ints1
    """Where each tree's levels start in `splits`."""
    values: Floats2
    """A row for each leaf, tree by tree."""
    bias: Floats1

    def check(self, width: int) -> int:
        depths = np.diff(self.starts)
        self.require(
            len(depths)
            and is_partition(self.starts, len(depths), len(self.splits))
            and within(depths, DIGITS + 1)
            and self.values.shape == (np.sum(2**depths), len(self.bias))
            and self.conditions.shape == (len(self.thresholds), 2),
            "arrays that do not match",
        )
        self.require(not np.isnan(self.thresholds).any(), "a threshold that is not a number")
        self.require(
            within(self.conditions[:, 0], width) and within(self.splits, len(self.thresholds)),
            "an index out of range",
        )
        return len(self.bias)

    @property
    def is_lean(self) -> bool:
        return True

    def run(self, x: Matrix) -> Matrix:
        blocks = self._blocks
        if len(x) >= costs.LEAST_SYMMETRIC_ROWS:
            return blocks.sums(x)
        out = np.empty((len(x), len(self.bias)))
        walk_symmetric(x, out, *self._walked)
        return out

    @cached_property
    def _walked(self) -> tuple[Any, ...]:
        """The conditions on one column come together, so that vector code tests them."""
        asked, numbers, counts = np.unique(
            self.conditions, return_inverse=True, return_counts=True, axis=0
        )
        runs = np.column_stack([asked, np.cumsum(counts) - counts, np.cumsum(counts)])
        order, sizes = np.argsort(numbers), 2 ** np.diff(self.starts)
        thresholds = at_most(self.thresholds[order], np.float32)
        splits = symmetric_order(np.argsort(order)[self.splits], self.starts, len(order))
        first_leaves = (np.cumsum(sizes) - sizes).astype(np.uint32)
        return runs, thresholds, splits, first_leaves, self.values, self.bias

    @cached_property
    def _blocks(self) -> Blocks:
        """The first call compiles both ways, so that no later call waits."""
        walk_symmetric(np.empty((0, 1)), np.empty((0, 1)), *self._walked)
        asked, limits = self.conditions[self.splits], at_most(self.thresholds, np.float32)
        no_sets = np.full(len(self.splits), -1)
        questions = Questions(asked[:, 0], limits[self.splits], asked[:, 1] != 0, no_sets)
        conditions = Conditions(questions, np.zeros((0, 1), np.uint8), 1)
        sizes = 2 ** np.diff(self.starts)
        return Blocks(conditions, None, sizes, np.zeros_like(sizes), self.values, self.bias)

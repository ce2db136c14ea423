"""Follows a model's sums along walks that replace one row's features by another's, one by one.

Scoring every step of every walk would mostly repeat work, since a tree changes its leaf only a few
times on a walk. A walk reaches each node for one unbroken run of its steps, and a split cuts that
run in two at the step that replaces its feature. So one pass over a tree's splits finds each
leaf's run, for `LANES` walks at once.
"""

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.bits import ROWS, Bytes, as_bytes
from tabserve.engine.forest.blocks import Blocks, Splits
from tabserve.engine.forest.vectors import LANES, bits_at, cut_runs, less_than, lowest_bit
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

MOST_WALKS = ROWS
MOST_STEPS = 2**15 - 2

Steps = NDArray[np.int16]


class Changes:
    def __init__(
        self, blocks: Blocks, starts: Matrix, ends: Matrix, owners: Indices, turns: Indices
    ) -> None:
        """Each walk leaves from its row of `starts`, for any one of up to `ROWS` `ends`. Its row of
        `turns` says at which step, from 0, each feature is replaced. `owners` has each column's
        feature."""
        self._blocks, self._order = blocks, np.argsort(turns, axis=1)
        self._features = owners[blocks.conditions.columns].astype(np.uint32)
        self._met = _tested(blocks, starts), _tested(blocks, ends)
        padded = np.pad(turns + 1, ((0, -len(turns) % LANES), (0, 0))).astype(np.int16)
        self._cuts = np.ascontiguousarray(padded.reshape(-1, LANES, turns.shape[1]).swapaxes(1, 2))
        self._changes = np.empty((len(blocks.bias), LANES * (turns.shape[1] + 2)))
        self._runs = np.empty(2 * LANES * blocks.most_leaves, np.int16)

    def on_the_way_to(self, end: int) -> tuple[Matrix, Indices]:
        """Walk by walk, the sums at the start and after each step that changes them. With each
        comes the feature that was replaced, which for a start is the number of features."""
        blocks, (walks, steps) = self._blocks, self._order.shape
        sums = np.empty((walks * (steps + 1), len(blocks.bias)))
        causes, count = np.empty(len(sums), np.int64), 0
        model = blocks.trees, blocks.splits, self._features, blocks.values
        for group, cuts in enumerate(self._cuts):
            self._changes.fill(0)
            _find_changes(self._changes, *model, *self._met, group, end, cuts.ravel(), self._runs)
            order = self._order[group * LANES : (group + 1) * LANES]
            count += _add_up(self._changes, blocks.bias, order, sums[count:], causes[count:])
        return sums[:count], causes[:count]


def _tested(blocks: Blocks, x: Matrix) -> Bytes:
    return as_bytes(next(blocks.conditions.tested(x))[1])


@kernel(allocates=False)
def _find_changes(
    changes: Matrix,
    trees: Indices,
    splits: Splits,
    features: NDArray[np.uint32],
    values: Matrix,
    starts_meet: Bytes,
    ends_meet: Bytes,
    group: int,
    end: int,
    cuts: Steps,
    runs: Steps,
) -> None:
    """A condition has `LANES` bytes, with a bit for each group of rows. A node keeps its runs in
    the place of its first leaf: every walk's first step there, and then every walk's stop."""
    index, lanes = np.uint64, np.uint64(LANES)
    points = index(changes.shape[1] // LANES)
    for tree in range(len(trees)):
        for lane in range(LANES):
            runs[lane], runs[LANES + lane] = 0, points - index(1)
        for at in range(index(trees[tree, 0]), index(trees[tree, 1])):
            met = lanes * splits[at, 0]
            goes_right = index(ends_meet[met + index(end % LANES)] >> end // LANES) & index(1)
            node = index(2) * lanes * splits[at, 1]
            taken = index(2) * lanes * splits[at, index(1) + goes_right]
            other = index(2) * lanes * splits[at, index(2) - goes_right]
            differing = bits_at(starts_meet, met, group) ^ ~index(0) * goes_right
            cut_runs(runs, node, runs, taken, runs, other, cuts, lanes * features[at], differing)
        for leaf in range(trees[tree, 1] - trees[tree, 0] + 1):
            firsts = index(2 * LANES * leaf)
            reaching = less_than(runs, firsts, runs, firsts + lanes)
            for column in range(len(values)):
                value = values[column, index(trees[tree, 2] + leaf)]
                output, left = index(trees[tree, 3] + column), reaching
                while left:
                    walk = lowest_bit(left)
                    left &= left - index(1)
                    changes[output, walk * points + index(runs[firsts + walk])] += value
                    changes[output, walk * points + index(runs[firsts + lanes + walk])] -= value


@kernel(allocates=False)
def _add_up(changes: Matrix, bias: Matrix, order: Indices, sums: Matrix, causes: Indices) -> int:
    index, steps, count = np.uint64, order.shape[1], np.uint64(0)
    for walk in range(len(order)):
        first = index(walk * (steps + 2))
        for output in range(len(bias)):
            sums[count, output] = bias[output] + changes[output, first]
        causes[count] = steps
        for step in range(steps):
            has_changed, following = False, count + index(1)
            for output in range(len(bias)):
                change = changes[output, first + index(step + 1)]
                sums[following, output] = sums[count, output] + change
                has_changed |= change != 0
            causes[following] = order[walk, step]
            count += index(has_changed)
        count += index(1)
    return int(np.int64(count))

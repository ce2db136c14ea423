"""Walks rows down trees. Many walks advance together, a level at a time and with no branch, which
hides each one's wait for memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabserve.engine.forest.bits import Bytes
from tabserve.engine.forest.ranks import Inputs
from tabserve.engine.kernels import kernel
from tabserve.inputs.rows import Indices, Matrix

# So many rows go down a tree together.
LANES = 64
# With fewer rows than this, one row goes down all the trees together.
FEW_ROWS = 12
# So many levels of a symmetric tree are taken in one pass.
LEVELS = 6

NODE = np.dtype([("threshold", np.float64), ("slot", np.uint32), ("child", np.uint32)])
Nodes = NDArray[Any]
Unsigned = NDArray[np.uint32]


def walking_order(trees: Indices) -> Indices:
    """Two lists side by side. The trees' (root, depth), deepest first, are for walking. Their
    (output, place in the first list), in their own order for each output, are for adding."""
    by_depth = np.argsort(-trees[:, 1], kind="stable")
    by_output = np.argsort(trees[:, 2], kind="stable")
    places = np.argsort(by_depth)[by_output]
    return np.column_stack([trees[by_depth, :2], trees[by_output, 2], places])


@kernel()
def walk(
    x: Matrix,
    out: Matrix,
    slots: Indices,
    trees: Indices,
    nodes: Nodes,
    values: Matrix,
    bias: Matrix,
    divisor: float,
    float32: bool,
    categories: int,
    node_sets: Unsigned | None,
    sets: Bytes | None,
) -> None:
    # Unsigned indices spare numba its check for negative ones.
    index, width = np.uint64, len(slots)
    together = LANES if len(x) >= FEW_ROWS else 1
    inputs, at = np.empty(together * width), np.empty(max(LANES, len(trees)), np.uint32)
    for start in range(0, len(x), together):
        rows = min(together, len(x) - start)
        for row in range(rows):
            for slot in range(width):
                value = x[index(start + row), index(slots[slot, 0])]
                if value != value:
                    value = np.inf if slots[slot, 1] else -np.inf
                inputs[index(row * width + slot)] = np.float32(value) if float32 else value
            for output in range(len(bias)):
                out[index(start + row), output] = bias[output]
        if rows == 1:
            _walk_row(inputs, at, out, start, trees, nodes, values, categories, node_sets, sets)
        else:
            sums = out[start : start + rows]
            _walk_rows(inputs, width, at, sums, trees, nodes, values, categories, node_sets, sets)
    for row in range(len(x)):
        for output in range(len(bias)):
            out[row, output] /= divisor


@kernel(allocates=False)
def _child(
    nodes: Nodes,
    at: np.uint32,
    inputs: Inputs,
    first: np.uint64,
    categories: int,
    node_sets: Unsigned | None,
    sets: Bytes | None,
) -> Any:
    node = nodes[at]
    value = inputs[first + np.uint64(node["slot"])]
    goes_right = value > node["threshold"]
    if node_sets is not None and sets is not None:
        code = np.uint64(value if (value >= 0) & (value < categories) else categories - 1)
        members = sets[node_sets[at], code >> np.uint64(3)]
        goes_right |= (members >> (code & np.uint64(7))) & np.uint64(1) > 0
    return node["child"] + goes_right


@kernel(allocates=False)
def _walk_row(
    inputs: Inputs,
    at: Unsigned,
    out: Matrix,
    row: int,
    trees: Indices,
    nodes: Nodes,
    values: Matrix,
    categories: int,
    node_sets: Unsigned | None,
    sets: Bytes | None,
) -> None:
    index, walking, level = np.uint64, len(trees), 0
    for tree in range(len(trees)):
        at[tree] = trees[tree, 0]
    while walking:
        if trees[walking - 1, 1] <= level:
            walking -= 1
            continue
        for tree in range(walking):
            at[tree] = _child(nodes, at[tree], inputs, index(0), categories, node_sets, sets)
        level += 1
    for column in range(values.shape[1]):
        tree = 0
        while tree < len(trees):
            output = trees[tree, 2]
            total = out[row, output + column]
            while tree < len(trees) and trees[index(tree), 2] == output:
                total += values[at[index(trees[index(tree), 3])], column]
                tree += 1
            out[row, output + column] = total


@kernel(allocates=False)
def _walk_rows(
    inputs: Inputs,
    width: int,
    at: Unsigned,
    out: Matrix,
    trees: Indices,
    nodes: Nodes,
    values: Matrix,
    categories: int,
    node_sets: Unsigned | None,
    sets: Bytes | None,
) -> None:
    index = np.uint64
    for tree in range(len(trees)):
        place = trees[tree, 3]
        for row in range(len(out)):
            at[row] = trees[place, 0]
        for _ in range(trees[place, 1]):
            for row in range(len(out)):
                first = index(row * width)
                at[row] = _child(nodes, at[row], inputs, first, categories, node_sets, sets)
        for column in range(values.shape[1]):
            output = index(trees[tree, 2] + column)
            for row in range(len(out)):
                out[row, output] += values[at[row], column]


def symmetric_order(splits: Indices, starts: Indices, never: int) -> Unsigned:
    """For each run of `LEVELS` levels, each tree's conditions. A shallow tree is filled out with a
    condition that is `never` met."""
    depths = np.diff(starts)
    padded = np.full((len(depths), depths.max() + -depths.max() % LEVELS), never, np.uint32)
    padded[np.arange(padded.shape[1]) < depths[:, None]] = splits
    return np.ascontiguousarray(padded.reshape(len(depths), -1, LEVELS).swapaxes(0, 1))


@kernel()
def walk_symmetric(
    x: Matrix,
    out: Matrix,
    runs: Indices,
    thresholds: Inputs,
    splits: Unsigned,
    first_leaves: Unsigned,
    values: Matrix,
    bias: Matrix,
) -> None:
    """`runs` has rows of (input column, whether NaN meets them, first threshold, end)."""
    index = np.uint64
    met, leaves = np.zeros(len(thresholds) + 1, np.uint8), np.empty(len(first_leaves), np.uint32)
    for row in range(len(x)):
        for run in range(len(runs)):
            value = np.float32(x[row, index(runs[run, 0])])
            is_met = value != value and runs[run, 1] != 0
            for at in range(index(runs[run, 2]), index(runs[run, 3])):
                met[at] = (value > thresholds[at]) | is_met
        for tree in range(len(leaves)):
            leaves[tree] = first_leaves[tree]
        for part in range(len(splits)):
            for tree in range(len(leaves)):
                digits = index(0)
                for level in range(LEVELS):
                    digits += index(met[splits[part, tree, level]]) << index(level)
                leaves[tree] += digits << index(part * LEVELS)
        # Two sums at a time hide half of each addition's delay.
        for column in range(0, len(bias), 2):
            other = min(column + 1, len(bias) - 1)
            total, other_total = bias[column], bias[other]
            for tree in range(len(leaves)):
                total += values[leaves[tree], index(column)]
                other_total += values[leaves[tree], index(other)]
            out[row, column], out[row, other] = total, other_total

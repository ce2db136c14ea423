"""Votes of the nearest stored rows."""

import math
from dataclasses import dataclass

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Floats2, Floats3, Ints1, Ints2, Step, within
from tabserve.inputs.rows import Indices, Matrix


@dataclass(frozen=True, eq=False)
class Neighbours(Step):
    """Each class's share of the `k` nearest points, found in a k-d tree.

    Which of several equally near points is kept depends on the order of the search. So this walks
    scikit-learn's own tree, nearer child first, and keeps the best in a max-heap as it does.
    """

    k: int
    classes: int
    manhattan: bool
    by_distance: bool
    points: Floats2
    """One point per column, in the tree's order."""
    labels: Ints1
    spans: Ints2
    """Each node's (first point, end of points). Node i has the children 2i + 1 and 2i + 2."""
    boxes: Floats3
    """The lower corner of each node's box, then the upper corner."""

    def check(self, width: int) -> int:
        count = len(self.labels)
        self.require(
            self.points.shape == (width, count)
            and self.spans.shape[1] == 2
            and len(self.spans) % 2 == 1
            and self.boxes.shape == (2, len(self.spans), width),
            "arrays that do not match",
        )
        self.require(
            0 < self.k <= count
            and 0 < self.classes <= 100_000
            and within(self.labels, self.classes)
            and within(self.spans[:, 1], count + 1)
            and within(self.spans[:, 0], self.spans[:, 1] + 1),
            "an index out of range",
        )
        return self.classes

    def run(self, x: Matrix) -> Matrix:
        out = np.zeros((len(x), self.classes))
        options = self.k, self.manhattan, self.by_distance
        _vote(x, out, self.points, self.labels, self.spans, self.boxes, *options)
        return out


@kernel()
def _vote(
    x: Matrix,
    out: Matrix,
    points: Matrix,
    labels: Indices,
    spans: Indices,
    boxes: Matrix,
    k: int,
    manhattan: bool,
    by_distance: bool,
) -> None:
    heap, members = np.empty(k), np.zeros(k, np.int64)
    stack, gaps = np.empty(128, np.int64), np.empty(128)
    distances = np.empty(len(labels))
    for row in range(len(x)):
        heap[:] = np.inf
        stack[0], gaps[0], height = 0, 0.0, 1
        while height:
            height -= 1
            node = stack[height]
            if gaps[height] > heap[0]:
                continue
            left = 2 * node + 1
            if left < len(spans):
                to_left = _gap(x, row, boxes, left, manhattan)
                to_right = _gap(x, row, boxes, left + 1, manhattan)
                left_first = to_left <= to_right
                stack[height], gaps[height] = left + left_first, max(to_left, to_right)
                stack[height + 1], gaps[height + 1] = left + 1 - left_first, min(to_left, to_right)
                height += 2
                continue
            first, count = np.uint64(spans[node, 0]), np.uint64(spans[node, 1] - spans[node, 0])
            for at in range(count):
                distances[at] = 0.0
            for column in range(x.shape[1]):
                value = x[row, column]
                for at in range(count):
                    step = value - points[column, first + at]
                    distances[at] += abs(step) if manhattan else step * step
            for at in range(count):
                if distances[at] < heap[0]:
                    _replace_farthest(heap, members, distances[at], labels[first + at])
        if heap[0] == np.inf:  # No distance was finite, so `members` is still the last row's.
            out[row] = np.nan
            continue
        exact, total = by_distance and min(heap) == 0, 0.0
        for place in range(k):
            weight = 1.0
            if exact:
                weight = 1.0 if heap[place] == 0 else 0.0
            elif by_distance:
                weight = 1 / (heap[place] if manhattan else math.sqrt(heap[place]))
            out[row, members[place]] += weight
            total += weight
        for label in range(out.shape[1]):
            out[row, label] /= total


@kernel()
def _gap(x: Matrix, row: int, boxes: Matrix, node: int, manhattan: bool) -> float:
    """The distance from a row to a node's box, squared unless it is Manhattan."""
    total = 0.0
    for column in range(x.shape[1]):
        value = x[row, column]
        step = max(boxes[0, node, column] - value, value - boxes[1, node, column], 0.0)
        total += step if manhattan else step * step
    return total


@kernel()
def _replace_farthest(heap: Matrix, members: Indices, distance: float, label: int) -> None:
    at, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] > heap[child]
        if heap[child] <= distance:
            break
        heap[at], members[at] = heap[child], members[child]
        at, child = child, 2 * child + 1
    heap[at], members[at] = distance, label

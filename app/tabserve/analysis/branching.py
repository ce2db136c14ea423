"""Explanations of a sum of trees, which sample walks but score only the steps that change it."""

import numpy as np

from tabserve.analysis.coalitions import Sampled, walk_starts
from tabserve.analysis.layers import Encoded
from tabserve.engine.forest.changes import MOST_STEPS, MOST_WALKS, Changes
from tabserve.engine.step import Step
from tabserve.engine.trees import Trees
from tabserve.inputs.rows import Matrix

# With fewer features, scoring every step of every walk is faster.
LEAST_FEATURES = 13


class Branching:
    def __init__(self, trees: Trees, link: Step, given: Encoded) -> None:
        assert trees.blocks is not None
        plan = Sampled(given.features, walk_starts(given.features, len(given.background)))
        starts = given.background[plan.starts]
        self._changes = Changes(trees.blocks, starts, given.rows, given.owners, plan.turns)
        self._divisor, self._link, self._shape = trees.divisor, link, plan.turns.shape

    @staticmethod
    def suits(trees: Trees, features: int, backgrounds: int) -> bool:
        if trees.blocks is None or not LEAST_FEATURES <= features <= MOST_STEPS:
            return False
        return len(walk_starts(features, backgrounds)) <= MOST_WALKS

    def shares(self, row: int, label: int) -> Matrix | None:
        """None if the link is undefined somewhere on the way."""
        sums, causes = self._changes.on_the_way_to(row)
        path = self._link.run(sums / self._divisor)[:, label]
        count, features = self._shape
        gains = np.bincount(causes[1:], np.diff(path), features + 1)[:features] / count
        return gains if np.isfinite(gains).all() else None

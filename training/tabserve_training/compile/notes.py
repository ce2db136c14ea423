"""What a program needs besides its steps: the work on its texts, and its checks."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabserve.engine.step import TextStep
from tabserve.engine.storage import are_equal
from tabserve.engine.terms import Terms
from tabserve.inputs.rows import Matrix


@dataclass(eq=False)
class Notes:
    """All the columns of one program add to the same notes."""

    width: int = 0
    """The input's columns so far: the features, then those that are made of text."""
    bags: list[Bag] = field(default_factory=list)
    texts: list[TextStep] = field(default_factory=list)
    """Any other steps on text."""
    checks: dict[Hashable, Any] = field(default_factory=dict)
    """Columns that must be finite, or the pipeline would raise."""

    def new_columns(self, count: int) -> list[int]:
        self.width += count
        return list(range(self.width - count, self.width))

    def bag(self, step: Terms) -> Bag:
        """A text is counted once, however many members of a model read it alike."""
        for bag in self.bags:
            if are_equal(bag.step, step):
                return bag
        self.bags.append(Bag(self, step))
        return self.bags[-1]

    def text_steps(self) -> tuple[TextStep, ...]:
        steps = (bag.finished() for bag in self.bags)
        return (*self.texts, *(step for step in steps if step.width))


class Bag:
    """One text's terms, and the columns that have been asked of them."""

    def __init__(self, notes: Notes, step: Terms) -> None:
        self.step = step
        self._notes = notes
        self._sums: list[tuple[Matrix, list[int]]] = []
        self._terms: dict[int, int] = {}

    def sums(self, weights: Matrix) -> list[int]:
        """The input columns that will hold these weighted sums of the terms."""
        for known, places in self._sums:
            if np.array_equal(known, weights):
                return places
        self._sums.append((weights, self._notes.new_columns(weights.shape[1])))
        return self._sums[-1][1]

    def column(self, term: int) -> int:
        if term not in self._terms:
            [self._terms[term]] = self._notes.new_columns(1)
        return self._terms[term]

    def finished(self) -> Terms:
        term_columns = self.step.term_columns.copy()
        term_columns[list(self._terms)] = list(self._terms.values())
        return replace(
            self.step,
            weights=np.hstack([self.step.weights, *(weights for weights, _ in self._sums)]),
            sum_columns=np.array([at for _, places in self._sums for at in places], np.int64),
            term_columns=term_columns,
        )

"""A recipe's table, understood: a schema, valid rows, their labels, and what was decided."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Label, Schema
from tabserve.runtime.feed import to_frame
from tabserve_training.data.kinds import Decision, set_aside
from tabserve_training.data.privacy import scrubbed
from tabserve_training.data.raw import RawTable
from tabserve_training.recipe import Recipe

ORDERS = "it orders the folds"


@dataclass(frozen=True, eq=False)
class Dataset:
    recipe: Recipe
    """The recipe, with columns under their exact names and each decision written down."""
    schema: Schema
    rows: Rows
    labels: tuple[Label, ...]
    label_codes: dict[str, Label]
    actual: Indices
    related: Indices | None
    """Each row's value of the group column."""
    times: Matrix | None
    """Each row's value of the time column."""
    weights: Matrix | None
    """Each row's weight, with a mean of 1."""
    table: RawTable
    """The same rows as they were written."""
    decisions: list[Decision]
    group: str | None = None
    time: str | None = None
    """The columns that the folds go by, whether the recipe named them or they were found."""

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows as they are fitted on, so with no address or phone number in their text."""
        texts = {at: list(map(scrubbed, column)) for at, column in self.rows.texts.items()}
        return to_frame(self.schema, Rows(self.rows.values, texts, {}))

    @property
    def y(self) -> NDArray[Any]:
        return np.array(self.labels)[self.actual]

    def take(self, rows: Indices) -> Dataset:
        related = None if self.related is None else self.related[rows]
        times = None if self.times is None else self.times[rows]
        return replace(
            self,
            rows=self.rows.take(rows),
            actual=self.actual[rows],
            related=related,
            times=times,
            weights=None if self.weights is None else self.weights[rows],
            table=self.table.take(rows),
        )

    def ordered_by(self, name: str, times: Matrix, *, keep: bool) -> Dataset:
        """The dataset with a time column, which stays a feature only if it is to be kept."""
        ordered = replace(self, time=name, times=times)
        if keep or name not in self.schema.names:
            return ordered
        kept = [at for at, each in enumerate(self.schema.names) if each != name]
        content = {key: getattr(self.schema, key) for key in Schema.model_fields}
        content["features"] = tuple(self.schema.features[at] for at in kept)
        texts = {kept.index(at): column for at, column in self.rows.texts.items()}
        return replace(
            ordered,
            schema=Schema(**content),
            rows=Rows(np.ascontiguousarray(self.rows.values[:, kept]), texts, {}),
            decisions=[
                set_aside(name, ORDERS) if each.column == name else each for each in self.decisions
            ],
        )

"""Finds out which of a fitted pipeline's columns it uses, and which encoders they reach."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from tabserve_training.compile.classifiers import inner
from tabserve_training.compile.transformers import branches
from tabserve_training.estimators.prepare import Prepare

Origins = list[int | None]
"""For each column at some stage, the input column that it still is, if any."""


@dataclass
class Trace:
    levels: dict[int, list[Any]] = field(default_factory=dict)
    """The categories that encoders know for an input column."""
    closed: set[int] = field(default_factory=set)
    """The columns whose encoder refuses any other value."""
    texts: set[int] = field(default_factory=set)

    def follow(self, step: Any, origins: Origins) -> Origins | None:
        """The origins of a step's output, or None where columns lose their identity."""
        if step in (None, "passthrough") or (
            isinstance(step, FunctionTransformer) and not step.func
        ):
            return origins
        if hasattr(step, "steps"):
            found: Origins | None = origins
            for _, part in step.steps:
                found = found and self.follow(part, found)
            return found
        if hasattr(step, "fit_resample"):
            return origins
        if isinstance(step, ColumnTransformer):
            return self._branch(step, origins)
        if isinstance(step, SimpleImputer):
            kept = np.flatnonzero(~pd.isna(step.statistics_))
            return [origins[at] for at in kept] + [None] * len(
                getattr(step.indicator_, "features_", ())
            )
        if isinstance(step, CountVectorizer):
            self.texts.update(origin for origin in origins if origin is not None)
        elif isinstance(step, Prepare):
            names = list(step.feature_names_in_)
            self._note(
                [origins[names.index(n)] for n in step.levels_], step.levels_.values(), False
            )
        elif getattr(getattr(step, "booster_", None), "pandas_categorical", None):  # LightGBM.
            places, known = (
                step.booster_.params.get("categorical_column", ()),
                step.booster_.pandas_categorical,
            )
            if len(places) == len(known):
                self._note([origins[at] for at in places], map(np.array, known), True)
        elif hasattr(step, "categories_"):
            self._note(origins, step.categories_, getattr(step, "handle_unknown", None) == "error")
        for member in _members(step):
            self.follow(member, origins)
        return None

    def _branch(self, step: Any, origins: Origins) -> Origins:
        result: Origins = []
        for name, branch, places in branches(step):
            span = step.output_indices_[name]
            found = self.follow(branch, [origins[at] for at in places])
            result += found or [None] * (span.stop - span.start)
        return result

    def _note(self, origins: Origins, categories: Any, closed: bool) -> None:
        for origin, known in zip(origins, categories, strict=True):
            if origin is not None:
                values = [value for value in known.tolist() if not pd.isna(value)]
                self.levels[origin] = list(dict.fromkeys([*self.levels.get(origin, []), *values]))
                self.closed |= {origin} if closed else set()


def _members(model: Any) -> list[Any]:
    """The fitted parts that take the same columns as the whole."""
    if (held := inner(model)) is not None:
        return [held]
    if isinstance(model, FeatureUnion):
        return [branch for _, branch in model.transformer_list]
    if hasattr(model, "calibrated_classifiers_"):
        return [each.estimator for each in model.calibrated_classifiers_]
    if getattr(model, "_preprocessor", None) is not None:  # Histogram boosting's own encoder.
        return [model._preprocessor]
    if hasattr(model, "named_estimators_") or type(model).__name__.startswith("OneVs"):
        return list(model.estimators_)
    if type(model).__name__.endswith(("ThresholdClassifier", "ThresholdClassifierCV", "Tempered")):
        return [getattr(model, "estimator_", model.estimator)]
    return []


def used_columns(model: Any, count: int) -> list[int]:
    """The input columns that matter: all, unless a leading ColumnTransformer drops some."""
    if (held := inner(model)) is not None:
        return used_columns(held, count)
    if hasattr(model, "steps"):
        return used_columns(model.steps[0][1], count)
    if isinstance(model, ColumnTransformer) and hasattr(model, "feature_names_in_"):
        return sorted({at for _, _, places in branches(model) for at in places})
    return list(range(count))

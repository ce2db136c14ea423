"""Builds the scikit-learn pipeline for one candidate, so that all of it is fitted in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices
from tabserve_training.balance import balanced_pipeline
from tabserve_training.data.dataset import Dataset
from tabserve_training.estimators.choice import attribute_columns
from tabserve_training.estimators.methods import Boosting, Context, Method, TabularNet, View
from tabserve_training.estimators.monotone import Monotone
from tabserve_training.estimators.prepare import (
    DATE_PARTS,
    MAX_LEVELS,
    AndOthers,
    Prepare,
    part_name,
    ratio_name,
)
from tabserve_training.estimators.ranks import RAMPS, Ranks
from tabserve_training.estimators.weighting import weight_parameter
from tabserve_training.recipe import ColumnSettings
from tabserve_training.search.constraints import directions
from tabserve_training.search.learning import signals_for

MAX_WORDS = 100_000
# `auto` fits a candidate on a sample if its encoded inputs would have more cells than this.
MAX_CELLS = 25_000_000


class Variant(Enum):
    """Another way to show the table to a method, named as the leaderboard names it."""

    LEVELS = "numbers also as categories"
    RANKS = "numbers by rank"
    CURVES = "a curve for each number"
    ONE_HOT = "categories one-hot"


@dataclass(frozen=True)
class Candidate:
    kind: str
    method: Method
    variant: Variant | None = None

    @property
    def view(self) -> View:
        return "plain" if self.variant is Variant.ONE_HOT else self.method.view

    @property
    def length(self) -> int:
        """Its rounds or epochs, if every shorter length comes from the same fit, and else 0."""
        return self.method.iterations if isinstance(self.method, Boosting | TabularNet) else 0

    def of_length(self, length: int) -> Candidate:
        return replace(self, method=self.method.model_copy(update={"iterations": length}))

    def __str__(self) -> str:
        options = self.method.model_dump(exclude_unset=True, exclude={"edges", "traits"})
        parts = [f"{key}={value}" for key, value in options.items()]
        parts += [self.variant.value] if self.variant else []
        return f"{self.kind} ({', '.join(parts)})" if parts else self.kind


class PipelineFactory:
    def __init__(self, dataset: Dataset, *, counts_words: bool = False) -> None:
        """With `counts_words`, the method takes a text's word counts, and needs no score for it."""
        self.dataset, self.recipe = dataset, dataset.recipe
        self.signals = signals_for(dataset, counts_words=counts_words)
        self.features = dataset.schema.features

    def on(self, rows: Indices) -> PipelineFactory:
        return PipelineFactory(self.dataset.take(rows), counts_words=self.signals is None)

    def _of_kind(self, *kinds: str) -> list[str]:
        return [feature.name for feature in self.features if feature.kind in kinds]

    def _encoded(self, *ways: str) -> list[str]:
        given, default = self.recipe.columns, ColumnSettings()
        return [name for name in self._of_kind("number") if given.get(name, default).encode in ways]

    @property
    def _counted_texts(self) -> list[str]:
        """The texts that reach the method as counts of words, and not as learned scores."""
        return [] if self.signals else self._of_kind("text")

    @cached_property
    def text_seconds(self) -> float:
        """A rough time to learn from the texts, once."""
        texts = self.dataset.rows.texts.values() if self.signals else ()
        return 1e-6 * sum(sum(map(len, column)) for column in texts)

    @cached_property
    def few_valued(self) -> dict[str, int]:
        """The numbers whose values recur enough to be learned one by one, and how many each has."""
        frame, most = self.dataset.frame, min(MAX_LEVELS, len(self.dataset.actual) // 4)
        free = [
            name
            for name in self._of_kind("number")
            if name not in self._encoded("number", "one-hot", "dummies", "both")
        ]
        counts = {name: count for name in free if 2 < (count := frame[name].nunique()) <= most}
        names = sorted(counts, key=counts.__getitem__)
        # The fewest-valued come first, until they would make the table too wide.
        return {
            name: counts[name]
            for name, total in zip(names, np.cumsum([counts[n] for n in names]), strict=True)
            if total <= 3 * MAX_LEVELS
        }

    @cached_property
    def context(self) -> Context:
        dataset = self.dataset
        widths = [min(len(feature.categories), MAX_LEVELS) or 1 for feature in self.features]
        if self.signals and len(dataset.labels) > 2:
            widths += [1] * ((len(dataset.labels) - 1) * len(self.signals.texts))
        return Context(
            seed=self.recipe.seed,
            rows=len(dataset.actual),
            columns=len(widths),
            width=sum(widths),
            classes=len(dataset.labels),
            smallest_class=int(np.bincount(dataset.actual).min()),
            target=str(self.recipe.target),
            categorical=tuple(self._of_kind("category")),
            attributes=attribute_columns(self.features, dataset.labels),
        )

    @cached_property
    def ranked(self) -> list[str]:
        """The features that have an order to be ranked by."""
        return self._of_kind("number", "date", "text")

    def _context_of(self, candidate: Candidate) -> Context:
        context, width = self.context, self.context.width
        match candidate.variant:
            case Variant.ONE_HOT:
                return replace(context, columns=width, categorical=())
            case Variant.LEVELS:
                return replace(context, width=width + sum(self.few_valued.values()))
            case Variant.CURVES:
                return replace(context, width=width + RAMPS * len(self.ranked))
        return context

    def seconds(self, candidate: Candidate, rows: int | None = None) -> float:
        """A rough time for one fit, on so many rows or else on all."""
        context = self._context_of(candidate)
        rows = min(rows or context.rows, self.most_rows(candidate))
        return candidate.method.seconds(replace(context, rows=rows))

    def likely_seconds(self, lengths: Sequence[Candidate], rows: int | None = None) -> float:
        """The same for lengths that share a fit, which in `auto` seldom runs to the longest."""
        stops_early = len(lengths) > 1 and self.recipe.estimator == "auto"
        share = min(1, max(0.25, self.context.rows / 100_000)) if stops_early else 1
        return share * self.seconds(lengths[-1], rows)

    def most_rows(self, candidate: Candidate) -> int:
        if self.recipe.estimator != "auto" or candidate.view == "codes":
            return self.context.rows
        return max(10_000, MAX_CELLS // self._context_of(candidate).width)

    def build(self, candidate: Candidate) -> Any:
        recipe = self.recipe
        categories, dates = self._of_kind("category"), self._of_kind("date")
        steps: list[tuple[str, Any]] = []
        unfilled = candidate.view == "codes" and any(feature.optional for feature in self.features)
        if categories or dates or recipe.ratios or unfilled:
            min_rows = recipe.min_category_rows
            steps.append(("prepare", Prepare(categories, dates, recipe.ratios, min_rows)))
        encode = [] if candidate.view == "codes" else [("encode", self._encoder(candidate))]
        if reason := self.unsuitable(candidate):
            raise TabserveError(f"{candidate} {reason}.")
        estimator = self._estimator(candidate)
        if not recipe.resamples:
            return Pipeline([*steps, *encode, ("classify", estimator)])
        discrete = self._of_kind("category", "boolean") + self._encoded("one-hot", "dummies")
        return balanced_pipeline(steps, encode, estimator, recipe, discrete)

    @cached_property
    def directions(self) -> dict[str, list[int]]:
        return directions(self.dataset)

    def unsuitable(self, candidate: Candidate) -> str | None:
        """Why the candidate cannot honour the recipe's weights or monotone columns, if so."""
        context = self._context_of(candidate)
        if self.directions and (
            candidate.variant in (Variant.LEVELS, Variant.CURVES)
            or candidate.method.constrainable(context) is None
            or self._counted_texts
        ):
            return (
                "cannot keep a column monotone. Use auto, logistic or boosting, without free text"
            )
        if self.recipe.weight and weight_parameter(self._estimator(candidate)) is None:
            return "takes no weights. Use auto, or a method such as logistic, forest or boosting"
        return None

    def _estimator(self, candidate: Candidate) -> Any:
        context = self._context_of(candidate)
        if not self.directions:
            return candidate.method.build(context)
        # An encoder drops the names, and puts the numbers first.
        by_column: dict[str | int, list[int]] = {
            name if candidate.view == "codes" else self._numbers(()).index(name): signs
            for name, signs in self.directions.items()
        }
        return Monotone(candidate.method.constrainable(context), by_column)

    def _numbers(self, attributes: Sequence[str]) -> list[str]:
        """The columns that go to an estimator as plain numbers."""
        others = [*self._encoded("dummies", "one-hot"), *attributes]
        plain = [name for name in self._of_kind("number", "boolean", "date") if name not in others]
        return [*plain, *map(ratio_name, self.recipe.ratios)]

    def _encoder(self, candidate: Candidate) -> Any:
        recipe, frame = self.recipe, self.dataset.frame
        view, variant = candidate.view, candidate.variant
        dummies, one_hot = self._encoded("dummies"), self._encoded("one-hot")
        grouped = self.context.attributes.values() if view == "choice" else ()
        attributes = [name for columns in grouped for name in columns.values()]
        dates = self._of_kind("date")
        numbers = self._numbers(attributes)
        parts = [part_name(date, part) for date in dates for part in DATE_PARTS]
        one_hot += self._of_kind("category") + self._encoded("both")
        one_hot += self.few_valued if variant is Variant.LEVELS else []
        # A tree can cut the months anywhere, but a weight needs each month apart.
        (numbers if view == "plain" else one_hot).extend(parts)
        signed = [
            n
            for n in numbers
            if view == "counts" and (n not in frame or n in dates or frame[n].min() < 0)
        ]
        scaler = [StandardScaler()] if view == "scaled" and recipe.scale else []
        if variant in (Variant.RANKS, Variant.CURVES):
            scaler = [Ranks(ramps=variant is Variant.CURVES)]
        groups: list[tuple[str, Any, Any]] = [
            ("attributes", "passthrough", attributes),
            ("numbers", self._filled(*scaler), [name for name in numbers if name not in signed]),
            ("signed", self._filled(MinMaxScaler()), signed),
            ("categories", _one_hot("auto"), one_hot),
            (
                "dummies",
                _one_hot([np.unique(frame[name].dropna())[:-1] for name in dummies]),
                dummies,
            ),
            *(
                (f"text{at}", _word_counts(recipe.min_category_rows), name)
                for at, name in enumerate(self._counted_texts)
            ),
        ]
        if self.signals:
            known = [*self.dataset.schema.names, *parts, *numbers]
            groups[1] = ("numbers", self._filled(*scaler), AndOthers(numbers, known))
        used = [group for group in groups if callable(group[2]) or len(group[2])]
        encoder = ColumnTransformer(used, sparse_threshold=1.0, verbose_feature_names_out=False)
        return encoder.set_output(transform="pandas") if view == "choice" else encoder

    def _filled(self, *after: Any) -> Any:
        """Imputing, where a value can be missing, and then the given steps."""
        gaps = self.recipe.ratios or any(f.optional and f.kind != "category" for f in self.features)
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        steps = [imputer, *after] if gaps else list(after)
        return make_pipeline(*steps) if steps else "passthrough"


def _word_counts(min_rows: int) -> Any:
    """A word that few rows have could give one of them away, so it is not stored."""
    return CountVectorizer(max_features=MAX_WORDS, min_df=min_rows)


def _one_hot(categories: Any) -> Any:
    return OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)

"""Serves a pipeline that cannot be compiled, by running the pickled original."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import InconsistentVersionWarning

from tabserve.bundles.fed import FedColumn, Feed
from tabserve.bundles.manifest import PIPELINE, Manifest, read_file
from tabserve.errors import BundleError, InvalidInputError, Problem, invalid
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Schema
from tabserve.runtime.feed import alike, to_fitted_frame, to_frame
from tabserve.runtime.former_scipy import accept_former_splines

# Finding a refused row takes calls of its own, so the search ends when it has found this many.
MAX_REFUSED = 500


class Answers:
    """What a pipeline says of some rows. A row that it refuses has NaN probabilities."""

    def __init__(self, pipeline: Any, count: int) -> None:
        self._pipeline = pipeline
        self.probabilities = np.full((count, len(pipeline.classes_)), np.nan)
        self.choices = np.zeros(count, np.int64)
        self.errors: dict[int, str] = {}

    @property
    def refused(self) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(self.probabilities[:, 0]))

    def take(self, chosen: NDArray[np.bool_]) -> Answers:
        rows = np.flatnonzero(chosen).tolist()
        part = Answers(self._pipeline, len(rows))
        part.probabilities, part.choices = self.probabilities[rows], self.choices[rows]
        part.errors = {at: self.errors[row] for at, row in enumerate(rows) if row in self.errors}
        return part

    def ask(self, inputs: Callable[[Indices], Any], rows: Indices, limit: float = np.inf) -> None:
        """Score the rows together or, if the pipeline raises, each half of them."""
        if len(self.errors) >= limit or not len(rows):
            return
        try:
            self._score(inputs(rows), rows)
        except Exception as error:  # This may be the user's own code, which can raise anything.
            if len(rows) == 1:
                self.errors[int(rows[0])] = str(error).partition("\n")[0] or repr(error)
            else:
                for half in np.array_split(rows, 2):
                    self.ask(inputs, half, limit)

    def _score(self, inputs: Any, rows: Indices) -> None:
        pipeline, classes = self._pipeline, np.asarray(self._pipeline.classes_)
        # A custom step may change what it is given, so the first call gets a copy.
        labels = np.reshape(pipeline.predict(inputs.copy()), (-1, 1))
        choices = (labels == classes).argmax(axis=1)
        if hasattr(pipeline, "predict_proba"):
            found = np.array(pipeline.predict_proba(inputs), np.float64)
            found[~np.isfinite(found).all(axis=1)] = np.nan
        else:
            found = np.eye(len(classes))[choices]
        self.probabilities[rows], self.choices[rows] = found, choices


def in_form(frame: pd.DataFrame, feed: Feed) -> Any:
    if feed == "text":
        return frame.iloc[:, 0]
    return frame.to_numpy() if feed == "array" else frame


@dataclass(frozen=True, eq=False)
class Pickled:
    """A fitted pipeline as an engine. Compiled programs are also checked against it."""

    pipeline: Any
    schema: Schema
    feed: Feed
    columns: dict[str, FedColumn] = field(default_factory=dict)
    """An imported pipeline's types. A trained one has none, nor has a bundle of format 1."""

    def inputs(self, rows: Rows) -> Any:
        if self.columns:
            frame = to_fitted_frame(self.schema, self.columns, rows)
        else:
            frame = to_frame(self.schema, rows, categorical=self.feed == "categorical")
        return in_form(frame, self.feed)

    def answers(self, rows: Rows, limit: float = np.inf) -> Answers:
        answers = Answers(self.pipeline, len(rows.values))
        for group in alike(self.schema, self.columns, rows):
            answers.ask(lambda chosen: self.inputs(rows.take(chosen)), group, limit)
        return answers

    def probabilities(self, rows: Rows) -> Matrix:
        """The probabilities of rows that must all have some."""
        answers = self.answers(rows, limit=1)
        if answers.refused.any():
            reason = next(iter(answers.errors.values()), "it gave NaN")
            raise invalid((), f"The pipeline refused the rows: {reason}", "pipeline_error")
        return answers.probabilities

    def run(self, rows: Rows) -> tuple[Matrix, Matrix]:
        answers = self.answers(rows, MAX_REFUSED)
        if len(answers.errors) >= MAX_REFUSED:
            raise InvalidInputError(
                [
                    Problem((row,), f"The pipeline refused this row: {reason}", "pipeline_error")
                    for row, reason in sorted(answers.errors.items())
                ]
            )
        return answers.probabilities, np.eye(len(self.pipeline.classes_))[answers.choices]


def _unpickle(source: IO[bytes]) -> Any:
    """Load a pipeline, unless another scikit-learn saved it: its answers could differ silently."""
    accept_former_splines()
    with warnings.catch_warnings():
        warnings.simplefilter("error", InconsistentVersionWarning)
        try:
            return joblib.load(source)
        except InconsistentVersionWarning as mismatch:
            raise BundleError(
                f"it was saved with scikit-learn {mismatch.original_sklearn_version}, but "
                f"{mismatch.current_sklearn_version} is installed. Import or train it again"
            ) from None


def load_pickled(bundle: Path, manifest: Manifest, allow_pickle: bool) -> Pickled:
    if not allow_pickle:
        raise BundleError("it is a pickle, which runs code. If you trust it, pass --allow-pickle")
    pipeline = _unpickle(io.BytesIO(read_file(bundle, manifest, PIPELINE)))
    return Pickled(pipeline, manifest.schema_, manifest.feed, manifest.fed_columns)

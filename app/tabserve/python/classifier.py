"""The Python interface to a model."""

# Some of the types are imported late, and `inspect.signature` would evaluate their names.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tabserve.bundles import store
from tabserve.bundles.manifest import MANIFEST
from tabserve.bundles.rules import label_index
from tabserve.errors import NotFoundError, TabserveError, listed
from tabserve.inputs.python import plain_records
from tabserve.inputs.rows import Indices, Notice, Rows, Scores
from tabserve.inputs.schema import Label
from tabserve.inputs.validation import Reading
from tabserve.python.threads import MANY_ROWS, one_blas_thread
from tabserve.python.wording import in_python, python_wording
from tabserve.runtime.live import load_live
from tabserve.runtime.model import Model, load_model

if TYPE_CHECKING:
    import pandas as pd

    from tabserve.python.display import Measures
    from tabserve.python.frames import Frames

type Record = Mapping[str, Any] | pd.Series[Any]
type Data = Record | Sequence[Record] | pd.DataFrame


class Classifier:
    """Scores one record, a list of records or a DataFrame, and answers in the same shape.

    Input is validated as the server validates it, raising `tabserve.errors.InvalidInputError`.
    Records are strict and a DataFrame, or a row of one, is lenient, unless `strict` says otherwise.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.version = model.name, model.version
        self.labels, self.schema = model.labels, model.schema
        self.evaluation = model.manifest.evaluation

    def __repr__(self) -> str:
        return f"<tabserve model {self.name} version {self.version}>"

    @overload
    def predict(self, data: Record, *, strict: bool | None = None) -> Label: ...
    @overload
    def predict(self, data: Sequence[Record], *, strict: bool | None = None) -> list[Label]: ...
    @overload
    def predict(self, data: pd.DataFrame, *, strict: bool | None = None) -> pd.Series[Any]: ...
    def predict(self, data: Any, *, strict: bool | None = None) -> Any:
        choices = self._score(data, strict).choices
        if _is_one(data):
            return self.labels[choices[0]]
        if isinstance(data, Sequence):
            return [self.labels[choice] for choice in choices.tolist()]
        return self._frames.labels(data, choices)

    @overload
    def predict_proba(self, data: Record, *, strict: bool | None = None) -> dict[Label, float]: ...
    @overload
    def predict_proba(
        self, data: Sequence[Record], *, strict: bool | None = None
    ) -> list[dict[Label, float]]: ...
    @overload
    def predict_proba(self, data: pd.DataFrame, *, strict: bool | None = None) -> pd.DataFrame: ...
    def predict_proba(self, data: Any, *, strict: bool | None = None) -> Any:
        probabilities = self._score(data, strict).probabilities
        if _is_one(data) or isinstance(data, Sequence):
            named = [dict(zip(self.labels, row, strict=True)) for row in probabilities.tolist()]
            return named[0] if _is_one(data) else named
        return self._frames.by_label(data, probabilities)

    def warnings(self, data: Data, *, strict: bool | None = None) -> dict[int, list[Notice]]:
        """The warnings that the server would give, by row number."""
        return self._score(data, strict).warnings

    def evaluate(self, frame: Any, *, by: str | None = None, strict: bool = False) -> Measures:
        """Every measure on a DataFrame that has the target. `by` adds a column's segments."""
        from tabserve.batch.comparing import evaluate_table
        from tabserve.python.display import Measures
        from tabserve.python.tables import frame_table

        with python_wording(), one_blas_thread():
            if not isinstance(by, str | None):
                raise TypeError(f"`by` names one column, got {by!r}.")
            found = evaluate_table(self._model, frame_table(frame), strict=strict, by=by)
        return Measures(**dict(found.evaluation), by=found.segments)

    def explain(self, data: Any, *, label: Label | None = None, strict: bool | None = None) -> Any:
        """A DataFrame of each feature's contribution to each row's probability of `label`.

        Without a label, each row's own is explained. With `base(label)`, a row adds up to that
        probability.
        """
        from tabserve.analysis.explain import explain

        with python_wording(), one_blas_thread():
            rows = self._rows(data, strict)
            contributions = explain(self._model, rows, self._explained(rows, label)).contributions
        return self._frames.by_feature(data, contributions)

    def base(self, label: Label) -> float:
        """A label's mean probability over typical rows, from which contributions are measured."""
        from tabserve.analysis.explain import background_rows

        probabilities = self._model.engine.run(background_rows(self._model))[0]
        return float(probabilities[:, label_index(label, self.labels)].mean())

    def words(self, data: Any, *, label: Label | None = None) -> list[dict[str, dict[str, float]]]:
        """For each row and text feature, the words that moved the label's probability most."""
        from tabserve.analysis.words import words_that_counted

        with python_wording():
            rows = self._rows(data, None)
            labels = self._explained(rows, label)
        return [
            words_that_counted(self._model, rows.take(np.array([row])), own)
            for row, own in enumerate(labels)
        ]

    def _repr_html_(self) -> str:
        from tabserve.python.display import evaluation_html, paragraph

        manifest = self._model.manifest
        target = f"It predicts {self.schema.target}" if self.schema.target else "It predicts"
        lines = [
            f"{self.name}, version {self.version}: {manifest.provenance.estimator}.",
            f"{target} from {listed(self.schema.names)}.",
            *map(in_python, manifest.limits),
            *([manifest.rule.description] if manifest.rule else []),
        ]
        scores = evaluation_html(manifest.evaluation) if manifest.evaluation else ""
        return "".join(map(paragraph, lines)) + scores

    def _explained(self, rows: Rows, label: Label | None) -> Indices:
        choices = self._model.score(rows).choices
        return choices if label is None else np.full(len(choices), label_index(label, self.labels))

    def _score(self, data: Any, strict: bool | None) -> Scores:
        try:
            rows = self._rows(data, strict)
            if len(rows.values) < MANY_ROWS:
                return self._model.score(rows)
            with one_blas_thread():
                return self._model.score(rows)
        except TabserveError:
            with python_wording():  # Entering this costs as much as scoring a row does.
                raise

    def _rows(self, data: Any, strict: bool | None) -> Rows:
        model = self._model
        if isinstance(data, (Mapping, Sequence)):
            validator = model.validator_for(Reading(False)) if strict is False else model.validator
            return validator.records(plain_records([data] if isinstance(data, Mapping) else data))
        return self._frames.rows(data, bool(strict))

    @cached_property
    def _frames(self) -> Frames:
        from tabserve.python.frames import Frames  # Records need no pandas.

        return Frames(self._model)


def _is_one(data: Any) -> bool:
    return isinstance(data, Mapping) or getattr(data, "ndim", None) == 1


def open_classifier(path: Path, allow_pickle: bool) -> Classifier:
    if (path / MANIFEST).is_file():
        return Classifier(load_model(path.absolute(), allow_pickle=allow_pickle))
    if not store.versions(path):
        if len(path.parts) != 1:
            raise NotFoundError(f"There is no model at {path}.")
        path = store.find_model(store.search_path(None), path.name)
    return Classifier(load_live(path.absolute(), allow_pickle=allow_pickle))

"""What a report shows beyond the manifest: the search's results, and a linear model's weights."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tabserve.analysis.importance import Importance
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.spellings import as_text
from tabserve_training.data.kinds import Decision
from tabserve_training.estimators.choice import ConditionalLogit
from tabserve_training.estimators.prepare import Prepare
from tabserve_training.estimators.wrappers import Wrapper
from tabserve_training.recipe import Measure
from tabserve_training.search.blending import Blend, loss, score
from tabserve_training.search.predictions import Results

MAX_COEFFICIENTS = 60


@dataclass(frozen=True)
class Standing:
    """One line of the leaderboard. These scores are not corrected for the choice among them."""

    name: str
    log_loss: float
    accuracy: float
    measured: float
    weight: float = 0.0


@dataclass(frozen=True)
class Findings:
    decisions: list[Decision]
    leaderboard: list[Standing] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    measure: Measure = "log_loss"
    importance: list[Importance] = field(default_factory=list)

    def as_bytes(self) -> bytes:
        """A bundle keeps these, so that its report can be made again for another rule."""
        return TypeAdapter(Findings).dump_json(
            self, exclude={"decisions": {"__all__": {"feature"}}}
        )


def leaderboard(
    results: Results, blend: Blend, actual: Indices, measure: Measure, weights: Matrix | None
) -> list[Standing]:
    shares = np.bincount(actual, weights, results.predictions.shape[2])
    shares = shares / shares.sum()
    entries = list(
        zip(map(str, results.candidates), results.predictions, blend.weights, strict=True)
    )
    entries.append(("majority baseline", np.tile(shares, (len(actual), 1)), 0.0))
    if len(blend.members) > 1 or blend.power != 1:
        name = "the blend, calibrated" if len(blend.members) > 1 else "the winner, calibrated"
        entries.append((name, blend.apply(results.predictions), 0.0))
    entries.sort(key=lambda entry: loss(measure, actual, entry[1], weights))
    measures: tuple[Measure, ...] = ("log_loss", "accuracy", measure)
    return [
        Standing(
            name, *(score(each, actual, found, weights) for each in measures), weight=float(weight)
        )  # type: ignore[misc]
        for name, found, weight in entries
    ]


def coefficients(model: Any) -> list[dict[str, Any]] | None:
    """A linear model's largest weights, on its inputs as they are after preprocessing."""
    stages: list[Any] = []
    while isinstance(model, Wrapper) or hasattr(model, "steps"):
        steps = [step for _, step in model.steps] if hasattr(model, "steps") else [model.estimator_]
        stages, model = stages + steps[:-1], steps[-1]
    if isinstance(model, ConditionalLogit):
        return [
            {
                "term": _readable(term, stages),
                "coefficient": float(weight),
                "standard_error": float(error),
            }
            for term, weight, error in zip(
                model.terms_, model.weights_, model.standard_errors_, strict=True
            )
        ]
    members = model.estimators_ if type(model).__name__ == "OneVsRestClassifier" else [model]
    try:
        weights = np.vstack([np.asarray(member.coef_, float) for member in members])
        names = getattr(model, "feature_names_in_", None)
        for stage in stages:
            if hasattr(stage, "transform") and not isinstance(stage, Prepare):
                names = stage.get_feature_names_out(names)
    except AttributeError, ValueError, TypeError:
        return None  # It is not linear, or a step cannot name its outputs.
    classes = np.asarray(model.classes_).tolist()
    if len(weights) not in (1, len(classes)) or (hasattr(model, "support_") and len(classes) > 2):
        return None
    names = [f"input {at + 1}" for at in range(weights.shape[1])] if names is None else names
    largest = np.argsort(-np.abs(weights), axis=None, kind="stable")[:MAX_COEFFICIENTS]
    return [
        {
            "term": _readable(names[column], stages),
            "class": as_text(classes[row - len(weights)]),
            "coefficient": float(weights[row, column]),
        }
        for row, column in zip(*np.unravel_index(largest, weights.shape), strict=True)
    ]


def _readable(term: str, stages: list[Any]) -> str:
    """Put words where the one-hot encoder wrote a code, or the imputer a prefix."""
    for prepare in (stage for stage in stages if isinstance(stage, Prepare)):
        for name in prepare.levels_:
            for code in re.findall(rf"(?:^| ){re.escape(name)}_(\d+)\.0\b", term):
                if int(code) < len(prepare.levels_[name]) + 2:
                    term = term.replace(
                        f"{name}_{code}.0", f"{name} = {prepare.level_name(name, int(code))}"
                    )
    inputs = [name for stage in stages for name in getattr(stage, "feature_names_in_", ())]
    for name in sorted(inputs, key=len, reverse=True):
        term = term.replace(f"missingindicator_{name}", f"{name} is missing")
    return re.sub(r"^missingindicator_(.*)", r"\1 is missing", term)

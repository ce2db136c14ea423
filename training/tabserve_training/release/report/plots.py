"""The report's figures, as lines within a unit square. The template draws them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabserve.analysis.decisions import Labelled
from tabserve.analysis.explain import background_rows
from tabserve.analysis.importance import Importance, partial_dependence
from tabserve.analysis.measures import ranked_counts
from tabserve.inputs.dates import format_date
from tabserve.inputs.rows import Matrix
from tabserve.inputs.schema import Feature
from tabserve.runtime.model import Model

MAX_CURVES = 8
MAX_EFFECTS = 6
MAX_CATEGORIES = 8
CALIBRATION_BINS, MIN_BIN_ROWS = 8, 5


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: dict[int, str]
    """By class, the points of an SVG polyline in a box of 100 by 100."""
    diagonal: bool = False
    x_ends: tuple[str, str] = ("0", "1")
    top: float = 1.0


@dataclass(frozen=True)
class Bars:
    """A feature that has no order: each of its values, with each class's probability."""

    title: str
    values: dict[str, dict[int, float]]
    more: int


def _points(x: Sequence[float] | Matrix, y: Sequence[float] | Matrix) -> str:
    return " ".join(f"{a * 100:.1f},{100 - b * 100:.1f}" for a, b in zip(x, y, strict=True))


def drawn_classes(support: Sequence[int]) -> list[int]:
    """The largest classes, in their usual order."""
    return sorted(np.argsort(-np.array(support), kind="stable")[:MAX_CURVES].tolist())


def curves(rows: Labelled, classes: list[int]) -> list[Plot]:
    roc, precision, gains, calibration = {}, {}, {}, {}
    for at in classes:
        positive, scores = rows.actual == at, rows.probabilities[:, at]
        false, true = ranked_counts(positive, scores, rows.weights)
        if not false[-1] or not true[-1]:
            continue
        progress = false / false[-1] + true / true[-1]
        kept = np.unique(np.searchsorted(progress, np.linspace(0, 2, 100)))
        found, selected = true[kept] / true[-1], (true + false)[kept]
        roc[at] = _points([0, *false[kept] / false[-1]], [0, *found])
        precision[at] = _points(found, true[kept] / selected)
        gains[at] = _points([0, *selected / selected[-1]], [0, *found])
        bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        weights = np.ones(len(bins)) if rows.weights is None else rows.weights
        full = np.bincount(bins) >= MIN_BIN_ROWS
        said, seen = (np.bincount(bins, weights * each)[full] for each in (scores, positive))
        sizes = np.bincount(bins, weights)[full]
        calibration[at] = _points(said / sizes, seen / sizes)
    return [
        Plot("ROC", "False positive rate", "True positive rate", roc, diagonal=True),
        Plot("Precision and recall", "Recall", "Precision", precision),
        Plot("Gains", "Share of rows selected", "Share of the class found", gains, diagonal=True),
        Plot("Calibration", "Predicted probability", "Observed share", calibration, diagonal=True),
    ]


def effects(model: Model, importance: list[Importance], classes: list[int]) -> list[Plot | Bars]:
    """How the probabilities move with each of the main features."""
    main = [model.schema.names.index(each.feature) for each in importance if each.rise > 0]
    drawable = [at for at in main if model.schema.features[at].kind != "text"]
    return [_effect(model, at, classes) for at in drawable[:MAX_EFFECTS]]


def _effect(model: Model, at: int, classes: list[int]) -> Plot | Bars:
    feature, background = model.schema.features[at], background_rows(model)
    column = background.values[:, at][~np.isnan(background.values[:, at])]

    def probabilities(values: Matrix) -> Matrix:
        return partial_dependence(lambda rows: model.engine.run(rows)[0], background, at, values)

    if feature.kind in ("number", "date") and not feature.allowed and len(np.unique(column)) > 1:
        low, high = np.quantile(column, [0.02, 0.98])
        low, high = (low, high) if low < high else (column.min(), column.max())
        steps = np.linspace(0, 1, 20)
        found = probabilities(low + steps * (high - low))
        top = min(1.0, max(0.02, np.ceil(found[:, classes].max() * 10) / 10))
        lines = {label: _points(steps, found[:, label] / top) for label in classes}
        ends = _named(feature, low), _named(feature, high)
        return Plot(feature.name, feature.unit or "", "Probability", lines, x_ends=ends, top=top)
    values, counts = np.unique(column, return_counts=True)
    values = values[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
    found = probabilities(values) if len(values) else np.zeros((0, 0))
    named = {
        _named(feature, value): {label: float(row[label]) for label in classes}
        for value, row in zip(values, found, strict=True)
    }
    return Bars(feature.name, named, max(len(feature.categories), len(counts)) - len(values))


def _named(feature: Feature, value: float) -> str:
    if feature.kind == "category":
        return [*feature.categories, "(rare)"][int(value)]
    if feature.kind == "boolean":
        return "true" if value else "false"
    return format_date(round(value)) if feature.kind == "date" else f"{value:.4g}"

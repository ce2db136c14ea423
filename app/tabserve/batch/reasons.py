"""The columns that say why each row got its probability."""

import numpy as np

from tabserve.analysis.explain import explain
from tabserve.analysis.words import words_that_counted
from tabserve.inputs.rows import Indices, Rows
from tabserve.runtime.model import Model

ROUNDING = 1e-12


def reason_names(model: Model, count: int) -> list[str]:
    places = range(1, min(count, len(model.schema.features)) + 1)
    names = [f"{kind}_{place}" for place in places for kind in ("reason", "contribution")]
    has_text = any(feature.kind == "text" for feature in model.schema.features)
    return [*names, "words"] if count and has_text else names


def reason_columns(
    model: Model, rows: Rows, labels: Indices, count: int
) -> list[list[str | float]]:
    """The features that raise each row's probability of its label most, with how much.

    One that made no difference is no reason, so its place stays blank.
    """
    contributions = explain(model, rows, labels).contributions
    contributions[np.abs(contributions) < ROUNDING] = np.nan
    order = np.argsort(-contributions, axis=1, kind="stable")[:, :count]
    names, columns = np.array(model.schema.names, object), []
    for features in order.T:
        found = contributions[np.arange(len(labels)), features]
        columns.append(np.where(np.isnan(found), "", names[features]).tolist())
        columns.append(np.where(np.isnan(found), "", found.astype(object)).tolist())
    if rows.texts:
        columns.append(
            [_words(model, rows.take(np.array([at])), label) for at, label in enumerate(labels)]
        )
    return columns


def _words(model: Model, row: Rows, label: int) -> str:
    found = words_that_counted(model, row, label).values()
    return " ".join(word for words in found for word, effect in words.items() if effect > 0)

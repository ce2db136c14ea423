"""How well predictions match the truth. Training, `evaluate` and the API all measure here."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabserve.bundles.manifest import ClassMeasures, ConfusionMatrix, Evaluation, Rates, RocCurve
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.schema import Label
from tabserve.inputs.spellings import as_text

Z_95 = 1.959964
CURVE_POINTS = 40
SMALLEST = float(np.finfo(np.float64).eps)


def row_losses(actual: Indices, probabilities: Matrix) -> Matrix:
    return -np.log(np.maximum(probabilities[np.arange(len(actual)), actual], SMALLEST))


def confusion(
    actual: Indices, choices: Indices, classes: int, weights: Matrix | None = None
) -> Any:
    """Counts, or summed weights, with a row per actual class and a column per predicted one."""
    return np.bincount(actual * classes + choices, weights, classes**2).reshape(classes, classes)


def class_rates(counts: Indices) -> Matrix:
    """Each class's (precision, recall, F1). A rate with nothing to divide by is 0."""
    hits, predicted, actual = counts.diagonal(), counts.sum(axis=0), counts.sum(axis=1)
    totals = np.column_stack([predicted, actual, (predicted + actual) / 2])
    return np.asarray(hits[:, None] / np.where(totals > 0, totals, 1))


def ranked_counts(
    positive: NDArray[np.bool_], scores: Matrix, weights: Matrix | None = None
) -> tuple[Matrix, Matrix]:
    """The false and the true positives at each distinct threshold, from the highest down."""
    order = np.argsort(-scores)
    weights = np.ones(len(order)) if weights is None else weights
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    false, true = (np.cumsum((weights * kind)[order])[ends] for kind in (~positive, positive))
    return false, true


def roc(
    positive: NDArray[np.bool_], scores: Matrix, weights: Matrix | None = None
) -> tuple[float | None, RocCurve | None]:
    """The exact area under the ROC curve, and the curve thinned to a few points."""
    false, true = ranked_counts(positive, scores, weights)
    if not false[-1] or not true[-1]:
        return None, None
    false, true = np.append(0, false / false[-1]), np.append(0, true / true[-1])
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, CURVE_POINTS)))
    curve = RocCurve(
        false_positive_rate=false[kept].round(4).tolist(),
        true_positive_rate=true[kept].round(4).tolist(),
    )
    return float(np.trapezoid(true, false)), curve


def average_precision(
    positive: NDArray[np.bool_], scores: Matrix, weights: Matrix | None = None
) -> float | None:
    """The precision at each positive row's score, averaged over those rows."""
    false, true = ranked_counts(positive, scores, weights)
    if not true[-1]:
        return None
    precisions = true / np.maximum(true + false, SMALLEST)
    return float(np.diff(true, prepend=0) @ precisions / true[-1])


def classes_of_interest(actual: Indices, classes: int) -> list[int]:
    """Of two classes the rarer one, which is the one to find. Otherwise all of them."""
    if classes > 2:
        return list(range(classes))
    return [0 if np.sum(actual == 0) < np.sum(actual == 1) else 1]


def variance_of_mean(values: Matrix, groups: Indices, weights: Matrix | None = None) -> float:
    """Rows of one group are not independent evidence, so their errors are summed first."""
    weights = np.ones(len(values)) if weights is None else weights
    sums = np.bincount(groups, weights * (values - np.average(values, weights=weights)))
    count = int(np.count_nonzero(np.bincount(groups)))
    return float((sums**2).sum() / weights.sum() ** 2 * count / max(count - 1, 1))


def ranking_evidence(positive: NDArray[np.bool_], scores: Matrix, groups: Indices) -> float:
    """By how many standard errors the positive rows score higher than the rest: Wilcoxon's test."""
    _, places, ties = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[places] / len(scores) - 0.5
    terms = ranks * (positive - positive.mean())
    variance = ranks.var() * positive.var() / len(scores)
    if variance == 0:
        return 0.0
    from_groups = variance_of_mean(terms, groups) / max(terms.var() / len(terms), SMALLEST**2)
    return float(terms.mean() / np.sqrt(variance * max(from_groups, 1)))


def beats_guessing(actual: Indices, probabilities: Matrix, groups: Indices | None) -> bool:
    """Whether any class is ranked better than chance would, at about the 1% level."""
    groups = np.arange(len(actual)) if groups is None else groups
    classes = classes_of_interest(actual, probabilities.shape[1])
    needed = NormalDist().inv_cdf(1 - 0.01 / len(classes))
    return any(
        ranking_evidence(actual == at, probabilities[:, at], groups) > needed for at in classes
    )


def entropy(counts: Indices | Matrix) -> float:
    """The log-loss of guessing by the classes' shares."""
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def share_interval(
    flags: Matrix, groups: Indices, weights: Matrix | None = None
) -> tuple[float, float]:
    """Wilson's interval, for as many independent rows as the groups and weights are worth."""
    share = float(np.average(flags, weights=weights))
    variance = variance_of_mean(flags, groups, weights)
    worth = share * (1 - share) / variance if variance > 1e-18 else len(np.unique(groups))
    return wilson_interval(share, min(worth, len(flags)))


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    spread = Z_95**2 / rows
    centre, half = share + spread / 2, (spread * (share * (1 - share) + spread / 4)) ** 0.5
    return max((centre - half) / (1 + spread), 0), min((centre + half) / (1 + spread), 1)


def _rates(values: Matrix) -> Rates:
    return Rates(precision=values[0], recall=values[1], f1=values[2])


def measure(
    labels: Sequence[Label],
    actual: Indices,
    probabilities: Matrix,
    choices: Indices,
    method: str,
    groups: Indices | None = None,
    weights: Matrix | None = None,
) -> Evaluation:
    """Every measure at once. `method` says where the rows and predictions came from.

    Weights bear on the rates and the losses. Counts stay numbers of rows.
    """
    rows, classes = len(actual), len(labels)
    groups = np.arange(rows) if groups is None else groups
    counts, weighed = (
        confusion(actual, choices, classes),
        confusion(actual, choices, classes, weights),
    )
    rates, shares = class_rates(weighed), weighed.sum(axis=1) / weighed.sum()
    hits, support, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    per_class = []
    for at in range(classes):
        area, curve = roc(actual == at, probabilities[:, at], weights)
        per_class.append(
            ClassMeasures(
                **_rates(rates[at]).model_dump(),
                support=int(support[at]),
                true_positives=int(hits[at]),
                false_positives=int(predicted[at] - hits[at]),
                false_negatives=int(support[at] - hits[at]),
                true_negatives=int(rows - support[at] - predicted[at] + hits[at]),
                roc_auc=area,
                roc_curve=curve,
                average_precision=average_precision(actual == at, probabilities[:, at], weights),
            )
        )
    losses = row_losses(actual, probabilities)
    loss = float(np.average(losses, weights=weights))
    margin = Z_95 * variance_of_mean(losses, groups, weights) ** 0.5
    accuracy = weighed.trace() / weighed.sum()
    sought = [per_class[at] for at in classes_of_interest(actual, classes)]
    return Evaluation(
        method=method,
        rows=rows,
        accuracy=accuracy,
        accuracy_interval=share_interval((actual == choices).astype(np.float64), groups, weights),
        baseline_accuracy=shares.max(),
        # An error counts against two classes: the true one and the predicted one.
        average_accuracy=1 - 2 * (1 - accuracy) / classes,
        log_loss=loss,
        log_loss_interval=(max(loss - margin, 0), loss + margin),
        roc_auc=_mean([each.roc_auc for each in per_class]),
        average_precision=_mean([each.average_precision for each in sought]),
        micro=_rates(np.full(3, accuracy)),
        macro=_rates(rates[support + predicted > 0].mean(axis=0)),
        weighted=_rates(shares @ rates),
        per_class=dict(zip(map(as_text, labels), per_class, strict=True)),
        confusion_matrix=ConfusionMatrix(labels=tuple(labels), counts=counts.tolist()),
    )


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None

"""What a report says in plain words: its verdict, the weak classes and the commonest mistakes."""

from typing import NamedTuple

import numpy as np

from tabserve.bundles.manifest import ClassMeasures, Evaluation, Manifest

# Training words each shortcoming that makes a model of little use as a limit that starts so.
SHORTCOMING = "This model "
MAX_MISTAKES = 10
ROWS_TO_JUDGE_BY = 20


class Mistake(NamedTuple):
    actual: int
    predicted: int
    rows: int
    share: float
    """Of the actual class's rows."""


def verdict(manifest: Manifest) -> list[str]:
    """A few sentences on whether the model is of use, the most important first."""
    evaluation = manifest.evaluation
    shortcomings = [limit for limit in manifest.limits if limit.startswith(SHORTCOMING)]
    if evaluation is None:
        return ["This model has not been measured, so nothing is known of its accuracy."]
    if any("no better than guessing" in each for each in shortcomings):
        return shortcomings
    if evaluation.accuracy_interval[0] > evaluation.baseline_accuracy:
        avoided = 1 - (1 - evaluation.accuracy) / (1 - evaluation.baseline_accuracy)
        found = (
            "This model is clearly better than always giving the commonest answer: "
            f"it makes {avoided:.0%} fewer mistakes."
        )
    elif manifest.rule and manifest.rule.is_chosen:
        found = (
            "This model labels by a rule that does not aim at accuracy, so judge it by the "
            "precision and recall of each class."
        )
    else:
        found = (
            "This model's labels are not clearly better than always giving the commonest answer. "
            "Its probabilities may still be of use for ranking rows."
        )
    return [found, *shortcomings]


def weak_classes(evaluation: Evaluation) -> list[tuple[str, ClassMeasures]]:
    """The classes that are mostly missed, or too small to judge by, the most missed first."""
    weak = [
        (label, each)
        for label, each in evaluation.per_class.items()
        if each.support and (each.recall < 0.5 or each.support < ROWS_TO_JUDGE_BY)
    ]
    return sorted(weak, key=lambda pair: pair[1].recall)


def commonest_mistakes(evaluation: Evaluation) -> list[Mistake]:
    counts = np.array(evaluation.confusion_matrix.counts)
    totals = counts.sum(axis=1)
    np.fill_diagonal(counts, 0)
    order = np.argsort(-counts, axis=None, kind="stable")[:MAX_MISTAKES]
    found = []
    for actual, predicted in zip(*np.unravel_index(order, counts.shape), strict=True):
        if rows := int(counts[actual, predicted]):
            found.append(Mistake(int(actual), int(predicted), rows, rows / totals[actual]))
    return found

"""The tasks that a worker runs. They are apart from the search so that workers import little."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier

from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.estimators.net import Net
from tabserve_training.estimators.weighting import fit_weighted
from tabserve_training.estimators.wrappers import sample
from tabserve_training.running import quietly

if TYPE_CHECKING:
    from tabserve_training.estimators.signals import Signals

OUT_OF_TIME = "it would not fit in the budget"
# A booster stops once its learning rate, summed over the rounds since its best, reaches this.
BOOSTING_PATIENCE = 2.0
# A net stops once it has run this much longer than its best, plus a few epochs.
NET_PATIENCE, NET_EPOCHS = 1.4, 3


@dataclass(frozen=True, eq=False)
class Fold:
    """A whole table, with the rows that one fold trains on and those that it tests."""

    frame: pd.DataFrame
    y: NDArray[Any]
    weights: Matrix | None
    train: Indices
    test: Indices
    learned: pd.DataFrame | None = None
    """Further columns, which were learned from the training rows alone."""

    def inputs(self, rows: Indices) -> pd.DataFrame:
        own = self.frame.iloc[rows]
        return own if self.learned is None else own.join(self.learned)

    def weights_of(self, rows: Indices) -> Matrix | None:
        return None if self.weights is None else self.weights[rows]


@dataclass(frozen=True)
class Plan:
    """How one candidate is fitted in each fold."""

    lengths: Sequence[int]
    """The rounds or epochs after which it predicts, if one fit serves for several."""
    stops_early: bool
    most_rows: int
    latest_start: float


def learn_signals(signals: Signals, fold: Fold, groups: Indices) -> pd.DataFrame:
    train, frame = fold.train, fold.frame
    with quietly():
        own = signals.fit_transform(
            frame.iloc[train], fold.y[train], fold.weights_of(train), groups[train]
        )
        return pd.concat([own, signals.transform(frame.iloc[fold.test])])


def predict_fold(pipeline: Any, fold: Fold, plan: Plan) -> list[Matrix] | str:
    """The test rows' probabilities at each length that was reached, or else why there are none."""
    if time.time() > plan.latest_start:
        return OUT_OF_TIME
    if len(fold.train) > plan.most_rows:
        fold = replace(fold, train=fold.train[sample(fold.y[fold.train], plan.most_rows)])
    with quietly():
        try:
            if plan.lengths:
                found = list(_by_length(pipeline, fold, plan))
            else:
                weights = fold.weights_of(fold.train)
                fit_weighted(pipeline, fold.inputs(fold.train), fold.y[fold.train], weights)
                found = [pipeline.predict_proba(fold.inputs(fold.test))]
        except (ValueError, ArithmeticError, IndexError, MemoryError) as error:
            return " ".join(str(error).split())[:300]
    if not np.isfinite(found).all():
        return "it gave NaN"
    # A tiny class can be absent from the rows that the fold trains on.
    classes = np.unique(fold.y)
    full = np.zeros((len(found), len(fold.test), len(classes)))
    full[:, :, np.searchsorted(classes, pipeline.classes_)] = found
    return list(full)


def _by_length(pipeline: Any, fold: Fold, plan: Plan) -> Iterator[Matrix]:
    """The test rows only say when to give up. The length is chosen later, for all folds alike."""
    inputs, y, tested = fold.inputs(fold.train), fold.y[fold.train], fold.inputs(fold.test)
    for _, step in pipeline.steps[:-1]:
        if hasattr(step, "fit_resample"):
            inputs, y = step.fit_resample(inputs, y)
        else:
            inputs, tested = step.fit_transform(inputs, y), step.transform(tested)
    model, weights = pipeline.steps[-1][1], fold.weights_of(fold.train)
    is_known = np.isin(fold.y[fold.test], y)
    actual, test_weights = fold.y[fold.test][is_known], fold.weights_of(fold.test[is_known])
    stops_early = plan.stops_early and is_known.any()
    if isinstance(model, Net):
        best, least = 0, np.inf
        for epoch in model.epochs(inputs, y, weights):
            if epoch in plan.lengths:
                yield (found := model.predict_proba(tested))
                if stops_early:
                    chances = found[is_known, np.searchsorted(model.classes_, actual)]
                    loss = np.average(-np.log(chances + 1e-9), weights=test_weights)
                    if loss < least:
                        best, least = epoch, loss
                    elif epoch >= best * NET_PATIENCE + NET_EPOCHS:
                        return
        return
    watched = {}
    if stops_early and isinstance(model, HistGradientBoostingClassifier):
        rounds = round(BOOSTING_PATIENCE / model.learning_rate)
        model.set_params(early_stopping=True, n_iter_no_change=rounds)
        watched = {"X_val": tested[is_known], "y_val": actual, "sample_weight_val": test_weights}
    model.fit(inputs, y, sample_weight=weights, **watched)
    for length, found in enumerate(model.staged_predict_proba(tested), 1):
        if length in plan.lengths:
            yield found

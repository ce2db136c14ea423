"""Row weights and monotone columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from tabserve.errors import TabserveError
from tabserve.inputs.frames import from_frame
from tests.samples import customers, draft_for, model_for


def weighted(rows=400):
    frame = customers(rows)
    frame.insert(0, "w", np.where(frame.outcome == "left", 4.0, 0.5))
    return frame


def test_weights_reach_the_fit_and_the_scores(tmp_path):
    frame = weighted()[["w", "age", "visits", "outcome"]]
    model = model_for(frame, tmp_path, estimator="logistic", weight="w")
    inputs = StandardScaler().fit_transform(frame[["age", "visits"]])
    expected = LogisticRegression().fit(inputs, frame.outcome, frame.w / frame.w.mean())
    found = model.score(from_frame(model.validator, frame)).probabilities
    np.testing.assert_allclose(found, expected.predict_proba(inputs), atol=1e-6)
    held = draft_for(frame, tmp_path, estimator="logistic", weight="w").held_out
    scores, weights = model.manifest.evaluation, frame.w.to_numpy()[held.rows]
    assert (scores.accuracy, scores.log_loss, scores.roc_auc) == pytest.approx(
        (
            metrics.accuracy_score(held.actual, held.choices, sample_weight=weights),
            metrics.log_loss(held.actual, held.probabilities, sample_weight=weights),
            metrics.roc_auc_score(held.actual, held.probabilities[:, 1], sample_weight=weights),
        )
    )


@pytest.mark.slow
def test_auto_is_calibrated_to_the_weighted_rows(tmp_path):
    frame = weighted()
    model = model_for(frame, tmp_path, weight="w", folds=2)
    left = model.score(from_frame(model.validator, frame)).probabilities[:, 0]
    share = np.average(frame.outcome == "left", weights=frame.w)
    assert np.average(left, weights=frame.w) == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("weight", [-1, None, "heavy"])
def test_a_bad_weight_is_refused_by_line(tmp_path, weight):
    frame = weighted().astype({"w": object})
    frame.loc[5, "w"] = weight
    with pytest.raises(TabserveError, match=r"'w' is missing, negative .* line 7"):
        draft_for(frame, tmp_path, weight="w")


def test_a_method_that_would_ignore_a_control_refuses_it(tmp_path):
    with pytest.raises(TabserveError, match="takes no weights"):
        draft_for(weighted(), tmp_path, estimator="knn", weight="w")
    with pytest.raises(TabserveError, match="cannot keep a column monotone"):
        draft_for(
            customers(), tmp_path, estimator="mlp", columns={"age": {"monotone": {"left": "up"}}}
        )


@pytest.fixture(scope="module", params=[2, 3])
def monotone(request, tmp_path_factory):
    """The truth is U-shaped in age, and against the constraint in visits."""
    frame = customers(400, request.param)
    frame.loc[(frame.age > 70) | (frame.visits == 4), "outcome"] = "left"
    columns = {
        "age": {"monotone": {"left": "down"}},
        "spend": {"monotone": {"left": "up"}},
        "visits": {"monotone": {"left": "down"}},
    }
    return model_for(frame, tmp_path_factory.mktemp("monotone"), columns=columns, folds=2)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from([("age", -1), ("spend", 1), ("visits", -1)]))
@pytest.mark.slow
def test_the_served_probability_goes_one_way(monotone, seed, constraint):
    name, sign = constraint
    frame = pd.concat([customers(1, seed=seed)] * 200)
    frame[name] = np.sort(np.random.default_rng(seed).normal(30, 40, 200))
    left = monotone.score(from_frame(monotone.validator, frame)).probabilities[:, 0]
    assert (sign * np.diff(left) >= -1e-12).all()

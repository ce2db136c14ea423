import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tabserve
from tabserve.analysis.conformal import prediction_sets
from tabserve.errors import InvalidInputError, NotFoundError
from tabserve.inputs.frames import from_frame
from tests.conftest import awkward_table
from tests.samples import FLOWER, customers, model_for, records


def test_python_answers_in_the_shape_that_it_was_asked(models):
    model, frame = tabserve.load(models / "customers"), customers(20, seed=2).set_axis(range(5, 25))
    table = model.predict_proba(frame)
    assert table.index.equals(frame.index)
    assert table.to_dict("records") == model.predict_proba(records(frame))
    assert (
        model.predict(frame).tolist()
        == model.predict(records(frame))
        == table.idxmax(axis=1).tolist()
    )
    assert model.predict(records(frame)[0]) == model.predict(frame).iloc[0]


def test_scoring_leaves_numpys_threads_as_they_were(models):
    model = tabserve.load(models / "customers")
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        model.predict(customers(50))
        assert threadpool_info() == before


def test_a_frame_may_hold_timestamps_and_categoricals(models):
    model, frame = tabserve.load(models / "awkward/1"), awkward_table()
    assert model.predict(frame.astype({"zip": "category"})).tolist() == model.predict(
        records(frame.astype({"joined": str}))
    )


def test_python_validates_as_the_server_does():
    with pytest.raises(InvalidInputError, match="Row 1, petal_width: Expected at least 0"):
        tabserve.load("iris").predict(pd.DataFrame([FLOWER, FLOWER | {"petal_width": -1}]))
    with pytest.raises(NotFoundError):
        tabserve.load("no/such/model")


def test_a_record_with_no_values_is_refused(tmp_path):
    model = model_for(
        customers()[["spend", "region", "outcome"]].dropna(thresh=2), tmp_path, estimator="lda"
    )
    for record in {}, {"spend": None, "region": "NA"}:
        with pytest.raises(InvalidInputError, match="Expected a value for one or more"):
            model.validator.records([record])


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_sets_cover_the_truth_as_often_as_asked(tmp_path, coverage):
    model, fresh = (
        model_for(customers(1500, 3), tmp_path, estimator="logistic"),
        customers(4000, 3, seed=1),
    )
    sets = prediction_sets(model, model.score(from_frame(model.validator, fresh)), coverage)
    covered = np.mean([truth in each for truth, each in zip(fresh.outcome, sets, strict=True)])
    assert covered == pytest.approx(coverage, abs=0.03)

"""The contract that every method keeps."""

import joblib
import numpy as np
import pandas as pd
import pytest

from tabserve.analysis.explain import explain
from tabserve.errors import TabserveError
from tabserve.inputs.frames import from_frame
from tabserve_training.estimators.methods import METHODS
from tabserve_training.search.pipelines import Candidate, Variant
from tests.samples import customers, draft_for, model_for

SMALL = {
    "forest": {"trees": 20},
    "extra-trees": {"trees": 20},
    "boosting": {"iterations": 40},
    "mlp": {"iterations": 60},
}
VARIANTS = [
    *((kind, SMALL.get(kind, {})) for kind in METHODS),
    *(("logistic", {"multiclass": scheme}) for scheme in ("ovr", "ovo")),
    ("logistic", {"degree": 2}),
    ("sgd", {"loss": "hinge"}),
    *(("svm", {"kernel": kernel}) for kernel in ("linear", "poly", "sigmoid")),
    ("svm", {"multiclass": "ovr"}),
    ("knn", {"metric": "manhattan"}),
    (
        "bayes-net",
        {
            "edges": [
                ["age", "outcome"],
                ["plan", "outcome"],
                ["outcome", "spend"],
                ["member", "spend"],
            ]
        },
    ),
]


def keeps_the_contract(model, fresh):
    pipeline, rows = joblib.load(model.path / "pipeline.joblib"), from_frame(model.validator, fresh)
    scores = model.score(rows)
    np.testing.assert_allclose(
        scores.probabilities, pipeline.predict_proba(fresh), rtol=0, atol=1e-9
    )
    np.testing.assert_allclose(scores.probabilities.sum(axis=1), 1)
    if model.manifest.rule is None:
        assert (scores.confidence == scores.probabilities.max(axis=1)).all()
    alone = [model.score(rows.take(np.array([at]))).probabilities[0] for at in range(30)]
    np.testing.assert_allclose(alone, scores.probabilities[:30], rtol=0, atol=1e-13)
    huge = rows.take(np.arange(2))
    huge.values[:, 0] = 1e30, -1e30
    np.testing.assert_allclose(model.score(huge).probabilities.sum(axis=1), 1)
    assert model.score(rows.take(np.arange(0))).probabilities.shape == (0, len(model.labels))
    return np.mean(model.label_array[scores.choices] == fresh.iloc[:, -1])


@pytest.mark.parametrize("classes", [pytest.param(2, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize(("kind", "options"), VARIANTS, ids=str)
def test_each_method_is_compiled_stored_and_loaded(tmp_path, kind, options, classes):
    model = model_for(
        customers(classes=classes), tmp_path, estimator=kind, options=options, folds=2
    )
    fresh = customers(200, classes, seed=1)
    one_guess = fresh.outcome.value_counts(normalize=True).max()
    assert keeps_the_contract(model, fresh) > one_guess + 0.03
    assert model.manifest.provenance.contains_training_rows == (kind in ("svm", "knn"))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("variant", Variant)
def test_each_of_autos_variants_is_compiled(tmp_path, monkeypatch, variant, classes):
    kind = "boosting" if variant is Variant.ONE_HOT else "logistic"
    only = Candidate(kind, METHODS[kind](iterations=40), variant)
    monkeypatch.setattr("tabserve_training.search.selection.candidates", lambda *_: [only])
    model = model_for(customers(classes=classes), tmp_path, folds=2)
    assert keeps_the_contract(model, customers(200, classes, seed=1)) > 0.6
    assert variant.value in model.manifest.provenance.estimator
    terms = [each["term"] for each in model.manifest.provenance.coefficients or ()]
    assert bool(terms) == (kind == "logistic")
    assert not any("missingindicator" in term for term in terms)


@pytest.mark.slow
def test_auto_blends_calibrates_and_compiles(tmp_path):
    frame = customers(classes=3)
    model = model_for(frame, tmp_path, folds=2)
    assert keeps_the_contract(model, customers(300, 3, seed=1)) > 0.65
    assert " + " in model.manifest.provenance.estimator
    assert not model.manifest.provenance.contains_training_rows
    assert "bootstrap bias correction" in model.manifest.evaluation.method


@pytest.mark.parametrize("kind", ["logistic", "knn", "boosting"])
@pytest.mark.parametrize("balance", ["weights", "undersample", "oversample", "smote"])
@pytest.mark.slow
def test_balancing_finds_more_of_the_rare_class(tmp_path, kind, balance):
    frame = customers(900)
    frame = frame[(frame.outcome == "stayed") | (frame.index % 7 == 0)]
    options = {"knn": {"k": 15}, "boosting": {"iterations": 15}}.get(kind, {})
    settings = {"estimator": kind, "options": options, "folds": 2}
    plain = draft_for(frame, tmp_path, **settings).held_out
    model = model_for(frame, tmp_path, balance=balance, **settings)
    keeps_the_contract(model, customers(100, seed=1))
    rare = model.manifest.evaluation.per_class["left"]
    assert rare.support == sum(frame.outcome == "left")
    assert rare.recall > np.mean(plain.choices[plain.actual == 0] == 0)
    fresh = customers(7000, seed=2)
    fresh = fresh[(fresh.outcome == "stayed") | (fresh.index % 7 == 0)]
    probabilities = model.score(from_frame(model.validator, fresh)).probabilities
    assert probabilities[:, 0].mean() == pytest.approx(np.mean(fresh.outcome == "left"), abs=0.03)


def messages(rows, seed):
    rng = np.random.default_rng(seed)
    spam = rng.random(rows) < 0.4
    plain, loud = (
        ["see", "you", "at", "lunch", "today", "ok", "café", "会议", "the", "a", "I"],
        ["WIN", "free", "Prize", "now", "the", "£100", "call"],
    )
    texts = [" ".join(rng.choice(plain + loud * 3 * int(each), 7)) + "!" for each in spam]
    return pd.DataFrame(
        {"hour": rng.integers(24, size=rows), "text": texts, "kind": np.where(spam, "spam", "ham")}
    )


@pytest.mark.parametrize(
    ("kind", "options"), [("multinomial-nb", {}), ("logistic", {}), ("svm", {"kernel": "linear"})]
)
def test_word_counts_from_a_text_column(tmp_path, kind, options):
    model = model_for(messages(200, 0), tmp_path, estimator=kind, options=options, keep=["text"])
    assert keeps_the_contract(model, messages(100, 1)) > 0.9
    row = model.validator.records([{"hour": 12, "text": "WIN a free prize now"}])
    hour, text = explain(model, row, np.array([1])).contributions[0]
    assert text > abs(hour)


def test_dates_are_compiled(tmp_path):
    rng = np.random.default_rng(0)
    moments = pd.Timestamp("1969-06-01") + pd.to_timedelta(rng.integers(0, 10**8, 500), "s")
    frame = pd.DataFrame(
        {
            "n": rng.normal(size=500),
            "at": moments,
            "y": (moments.day_of_week > 4) ^ (rng.random(500) < 0.1),
        }
    )
    frame.loc[::17, "at"] = pd.NaT
    for kind in "logistic", "tree":
        assert (
            keeps_the_contract(model_for(frame[:400], tmp_path, kind, estimator=kind), frame[400:])
            > 0.75
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "svm", "options": {"kernal": "rbf"}}, "Did you mean 'kernel'.*C, gamma"),
        (
            {"estimator": "svm", "options": {"kernel": "cubic"}},
            "'linear', 'poly', 'sigmoid' or 'rbf'",
        ),
        ({"estimator": "knn", "grid": {"k": [0]}}, "greater than 0"),
        (
            {"estimator": "bayes-net", "options": {"edges": [["age", "plan"], ["plan", "age"]]}},
            "cycle",
        ),
        ({"options": {"C": 1}}, "--estimator"),
    ],
)
def test_a_wrong_option_lists_the_valid_ones(tmp_path, settings, message):
    with pytest.raises(TabserveError, match=message):
        draft_for(customers(), tmp_path, **settings)


def test_a_grid_is_searched(tmp_path):
    draft = draft_for(
        customers(), tmp_path, estimator="logistic", grid={"C": [1e-6, 1.0], "degree": [1]}
    )
    assert draft.origin.estimator == "logistic (C=1.0, degree=1)"


@pytest.mark.slow
def test_a_method_that_would_take_too_long_says_so_first(tmp_path):
    wide = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(300, 400)))
        .add_prefix("x")
        .assign(y=np.arange(300) % 2)
    )
    with pytest.raises(TabserveError, match="may take about"):
        draft_for(wide, tmp_path, estimator="logistic", options={"degree": 5})

"""The shipped recipes reach their reference figures."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score, train_test_split

from tabserve.analysis.measures import measure
from tabserve.errors import InvalidInputError
from tabserve.inputs.rows import Rows
from tabserve_training.data.loading import load_dataset
from tabserve_training.release.report.content import coefficients
from tabserve_training.running import quietly
from tests.samples import DATA, draft_for, model_for, recipe_for


def confusion(draft):
    return pd.crosstab(draft.held_out.actual, draft.held_out.choices).to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "target"), [("auto-origin", 0.87), ("iris", 0.97), ("tumor", 0.96)]
)
@pytest.mark.slow
def test_built_in_accuracy_on_independent_folds(name, target):
    pipeline, dataset = (
        draft_for(name, repeats=1).original.pipeline,
        load_dataset(recipe_for(name), print),
    )
    groups = dataset.frame.groupby(list(dataset.frame), dropna=False).ngroup()
    with quietly():
        scores = [
            cross_val_score(
                pipeline,
                dataset.frame,
                dataset.y,
                groups=groups,
                cv=StratifiedGroupKFold(5, shuffle=True, random_state=seed),
            )
            for seed in range(3)
        ]
    assert np.mean(scores) >= target


@pytest.mark.parametrize("name", ["auto-origin", "iris", "tumor"])
def test_no_built_in_model_is_ever_certain(name):
    draft = draft_for(name, repeats=1, unseen=None)
    features, rng = draft.original.schema.features, np.random.default_rng(0)
    corners = np.column_stack([rng.choice([f.minimum, f.maximum], 500) for f in features])
    rows = Rows(np.vstack([draft.rows.values, corners]), {}, {})
    assert draft.program.run(rows)[0].max() < 1


def test_the_textbook_iris():
    draft = draft_for("iris-textbook")
    assert confusion(draft) == [[10, 0, 0], [0, 7, 2], [0, 1, 10]]
    expected = [
        (0, 0.564775, 0.435225),
        (1, 0, 0),
        (0, 0.089862, 0.910138),
        (0, 0.597660, 0.402340),
        (0, 0.290652, 0.709348),
    ]
    np.testing.assert_allclose(draft.held_out.probabilities[:5], expected, atol=5e-4)


def test_the_textbook_tumor():
    assert confusion(draft_for("tumor-textbook")) == [[99, 1], [1, 70]]


def test_the_textbook_tumor_by_sgd():
    draft = draft_for("tumor-sgd", options={"loss": "hinge", "alpha": 1e-4})
    assert np.mean(draft.held_out.actual == draft.held_out.choices) > 0.97
    dataset = load_dataset(recipe_for("tumor-sgd"), print)
    x, x_test, y, y_test = train_test_split(
        dataset.frame, dataset.y, test_size=0.25, random_state=33
    )
    encode, calibrated = draft.original.pipeline
    sgd = calibrated.estimator
    x, x_test = encode.transform(x), encode.transform(x_test)
    scores = [
        sgd.set_params(random_state=seed).fit(x, y).score(x_test, y_test) for seed in range(100)
    ]
    assert (np.mean(scores), min(scores), max(scores)) == pytest.approx(
        (0.979, 0.895, 0.994), abs=1e-3
    )


@pytest.mark.slow
def test_the_textbook_auto_is_far_from_its_often_quoted_figure():
    results = [draft_for("auto-textbook", seed=seed, folds=2).held_out for seed in range(12)]
    found = [
        measure(range(3), each.actual, each.probabilities, each.choices, "") for each in results
    ]
    assert np.mean([each.accuracy for each in found]) == pytest.approx(0.75, abs=0.025)
    assert np.mean([each.average_accuracy for each in found]) == pytest.approx(0.835, abs=0.02)


def test_travel_mode(tmp_path):
    draft = draft_for("travel-mode")
    terms = {
        each["term"]: (each["coefficient"], each["standard_error"])
        for each in coefficients(draft.original.pipeline)
    }
    expected = {
        "gc": (-0.0155015, 0.004408),
        "ttme": (-0.0961248, 0.010440),
        "hinc x air": (0.0132870, 0.010262),
        "constant x air": (5.20744, 0.779055),
        "constant x train": (3.86904, 0.443127),
        "constant x bus": (3.16319, 0.450266),
    }
    assert terms == {term: pytest.approx(pair, rel=1e-4) for term, pair in expected.items()}
    assert draft.original.pipeline[-1].log_likelihood_ == pytest.approx(-199.12837, abs=1e-5)


def test_an_unavailable_mode_gets_zero_and_leaves_the_other_odds(tmp_path):
    model = model_for("travel-mode", tmp_path)
    record = model.schema.example()
    full, grounded = model.score(
        model.validator.records([record, record | {"gc_air": None, "ttme_air": None}])
    ).probabilities
    assert (model.labels[0], grounded[0]) == ("air", 0)
    np.testing.assert_allclose(grounded[1:], full[1:] / full[1:].sum())
    with pytest.raises(InvalidInputError):
        model.validator.records([{"hinc": 30}])


def test_the_screening_rule_finds_99_percent_of_malignant_tumors(tmp_path):
    model = model_for("tumor-screening", tmp_path)
    assert model.manifest.evaluation.per_class["malignant"].recall >= 0.99
    assert model.manifest.evaluation.per_class["benign"].recall > 0.85
    table = pd.read_csv(DATA / "tumor.csv").iloc[:, 1:-1]
    scores = model.score(model.validator.matrix(table.to_numpy()))
    assert (scores.choices == (scores.probabilities[:, 1] >= model.manifest.rule.threshold)).all()


def test_error_costs_pick_the_cheapest_label(tmp_path):
    model = model_for("tumor", tmp_path, rule={"costs": {"malignant": {"benign": 9}}})
    scores = model.score(
        model.validator.matrix(pd.read_csv(DATA / "tumor.csv").iloc[:, 1:-1].to_numpy())
    )
    assert (scores.choices == (scores.probabilities[:, 1] > 0.1)).all()

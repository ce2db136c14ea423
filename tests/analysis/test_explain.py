"""Contributions are Shapley values, against a background that stands for the table."""

import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import tabserve
from tabserve.analysis import coalitions, explain
from tabserve.analysis.importance import loss_rises
from tabserve.analysis.mixing import Mixer
from tabserve.batch.reasons import reason_columns
from tabserve.inputs.frames import from_frame
from tabserve.inputs.rows import Rows
from tabserve.runtime.model import load_model
from tests.samples import DATA, command, model_for

SECOND = np.array([1])


def probability_of(model, label):
    return lambda values: model.engine.run(Rows(np.ascontiguousarray(values), {}, {}))[0][:, label]


@pytest.mark.parametrize(("name", "file"), [("iris", "iris"), ("auto-origin", "auto")])
@pytest.mark.slow
def test_contributions_are_shaps_exact_values(models, name, file):
    model = load_model(models / name / "1")
    row = from_frame(model.validator, pd.read_csv(DATA / f"{file}.csv")[70:71])
    labels, background = model.score(row).choices, model.sections.background
    masker = shap.maskers.Independent(background, max_samples=len(background))
    expected = shap.explainers.Exact(probability_of(model, labels[0]), masker)(row.values)
    found = explain.explain(model, row, labels)
    assert found.exact
    assert found.base == pytest.approx(expected.base_values, abs=1e-9)
    np.testing.assert_allclose(found.contributions, expected.values, atol=1e-9)


def test_sampled_contributions_are_close_seeded_and_add_up(models, monkeypatch):
    model = load_model(models / "auto-origin/1")
    rows = from_frame(model.validator, pd.read_csv(DATA / "auto.csv")[5:8])
    exact = explain.explain(model, rows, SECOND.repeat(3)).contributions
    monkeypatch.setattr(coalitions, "EXACT_ROWS", 100)
    sampled = explain.explain(model, rows, SECOND.repeat(3))
    alone = explain.explain(model, rows.take(np.array([2])), SECOND)
    assert not sampled.exact
    assert sampled.contributions[2].tolist() == alone.contributions[0].tolist()
    np.testing.assert_allclose(sampled.contributions.sum(axis=1), exact.sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(sampled.contributions, exact, atol=0.02)


def applicants(rows=1200, classes=2):
    """Correlated numbers, and categories whose rare values carry the signal."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1))).round(2))
    frame, risk = frame.add_prefix("n"), frame.to_numpy() @ [0.6, -0.5, 0.4, 0.3, -0.2, 0]
    for at, effect in enumerate([2.5, -2, 1.5, 1]):
        frame[f"c{at}"] = rng.choice(["usual", "other", "rare"], rows, p=[0.7, 0.22, 0.08])
        risk += effect * (frame[f"c{at}"] == "rare") + effect / 3 * (frame[f"c{at}"] == "other")
    cuts = [1] if classes == 2 else [0, 1.5]
    return frame.assign(y=np.searchsorted(cuts, risk + rng.logistic(size=rows) / 2))


def overlap(first, second):
    tops = (np.argsort(-each, axis=1)[:, :4] for each in (first, second))
    return np.mean([len(set(a) & set(b)) / 4 for a, b in zip(*tops, strict=True)])


@pytest.mark.parametrize(("kind", "classes"), [("logistic", 2), ("logistic", 3), ("boosting", 2)])
@pytest.mark.slow
def test_the_top_reasons_are_those_over_the_training_rows(tmp_path, kind, classes):
    frame, label = applicants(classes=classes), classes - 1
    options = {"iterations": 60} if kind == "boosting" else {}
    model = model_for(frame, tmp_path, estimator=kind, options=options, folds=2)
    every, predict = from_frame(model.validator, frame), probability_of(model, label)
    declined = every.take(np.argsort(-predict(every.values))[100:130])

    def reference(seed):
        rows = np.random.default_rng(seed).permutation(every.values)[:200]
        masker = shap.maskers.Independent(rows, max_samples=200)
        explainer = shap.explainers.Permutation(predict, masker, seed=seed)
        return explainer(declined.values, max_evals=100, silent=True).values

    found, first = explain.explain(model, declined, np.full(30, label)), reference(0)
    assert overlap(found.contributions, first) > overlap(reference(1), first) - 0.05
    assert found.base[0] == pytest.approx(predict(every.values).mean(), abs=0.02)
    totals = found.base + found.contributions.sum(axis=1)
    np.testing.assert_allclose(totals, predict(declined.values), atol=1e-6)
    background = model.sections.background
    assert not (background[:, None] == every.values).all(axis=2).any()


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("tickets")
    urgent, words = rng.random(400) < 0.3, [f"word{at}" for at in range(30)]
    frame = pd.DataFrame(
        {
            "title": [" ".join(rng.choice(words, 5)) for _ in urgent],
            "body": [
                " ".join([*rng.choice(words, 6), "outage" if u else "invoice"]) for u in urgent
            ],
            "y": np.where(urgent, "urgent", "routine"),
        }
    )
    frame.to_csv(folder / "new.csv", index=False)
    return model_for(frame, folder, estimator="logistic"), frame


def test_a_text_has_its_share_and_names_its_words(tickets):
    stored, frame = tickets
    model = tabserve.load(stored.path)
    record = {"title": "word1 word2", "body": "word3 OUTAGE, word4"}
    shares = model.explain(record, label="urgent").iloc[0]
    assert shares.body > 10 * abs(shares.title)
    assert model.base("urgent") == pytest.approx(model.predict_proba(frame).urgent.mean(), abs=0.02)
    assert next(iter(model.words(record, label="urgent")[0]["body"])) == "outage"
    assert not set(stored.manifest.background_texts["body"]) & set(frame.body)


def test_predict_adds_the_strongest_reasons_for_a_label(tickets, tmp_path):
    folder, output = tickets[0].path.parents[1], tmp_path / "out.parquet"
    options = "--reasons", 5, "--for", "urgent", "--keep-going", "--output", output
    assert (
        command("predict", "model", folder / "new.csv", "--models", folder, *options).returncode
        == 0
    )
    found = pd.read_parquet(output).query("y == 'urgent'")
    assert set(found.reason_1) == {"body"}
    assert (found.contribution_1 > found.contribution_2).all()
    assert found.words.str.contains("outage").all()
    assert "reason_3" not in found


def test_noise_has_no_importance_even_for_a_model_that_memorises_it(tmp_path):
    frame = applicants(600)[["n0", "c0", "y"]]
    frame.insert(0, "noise", np.random.default_rng(1).normal(size=600))
    model = model_for(frame, tmp_path, estimator="forest", options={"trees": 40, "leaf_size": 3})
    findings = pd.read_json(model.path / "findings.json", typ="series").importance
    noise, real = ({each["feature"]: each for each in findings}[name] for name in ("noise", "c0"))
    assert noise["rise"] < noise["margin"]
    assert real["rise"] > real["margin"]
    rows = from_frame(model.validator, frame)
    seen = loss_rises(lambda some: model.engine.run(some)[0], rows, frame.y.to_numpy())
    assert seen[0].mean() > noise["margin"]


@pytest.mark.parametrize("opposed", [0, 5, 40])
@pytest.mark.slow
def test_a_linear_models_formula_gives_shaps_exact_values(opposed):
    """Twin columns with large weights of opposite signs are the hard case."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 9)), columns=[*"abcdefghi"])
    frame["b"] = frame.a + rng.normal(size=300) / 40
    fitted = LogisticRegression().fit(frame, frame.sum(axis=1) + rng.logistic(size=300) > 0)
    fitted.coef_[0, :2] += opposed, -opposed
    model = tabserve.import_model(fitted, frame)._model
    rows, background = from_frame(model.validator, frame[:3]), model.sections.background
    masker = shap.maskers.Independent(background, max_samples=len(background))
    expected = shap.explainers.Exact(probability_of(model, 1), masker)(rows.values, silent=True)
    found = explain.explain(model, rows, SECOND.repeat(3))
    np.testing.assert_allclose(found.contributions, expected.values, atol=1e-3)
    far_out = from_frame(model.validator, frame[:1].assign(c=1e12))
    found = explain.explain(model, far_out, SECOND)
    assert found.contributions[0, 2] == pytest.approx(1 - found.base[0], abs=0.25)
    assert found.base + found.contributions.sum() == pytest.approx(1)


def test_the_background_follows_the_weights(tmp_path):
    frame = applicants(500)[["n0", "n1", "c0", "y"]]
    frame.insert(0, "w", np.where(frame.n0 > 0, 1, 8))
    model = model_for(frame, tmp_path, estimator="logistic", weight="w", folds=2)
    rows = from_frame(model.validator, frame[["n0", "n1", "c0"]])
    expected = np.average(model.score(rows).probabilities[:, 1], weights=frame.w)
    base = explain.explain(model, rows.take(SECOND), SECOND).base
    assert base == pytest.approx(expected, abs=0.02)


def test_a_name_that_many_rows_share_stays_whole_in_the_background(tmp_path):
    frame = applicants(300)[["n0", "y"]]
    frame.insert(0, "land", np.resize(["United-States", "New Zealand", "South Africa"], 300))
    model = model_for(
        frame, tmp_path, estimator="logistic", columns={"land": {"kind": "text"}}, folds=2
    )
    assert set(model.manifest.background_texts["land"]) == set(frame.land)


@pytest.mark.parametrize("has_shortcut", [True, False])
@pytest.mark.slow
def test_a_wide_models_reasons_are_shaps_and_add_up(tmp_path, monkeypatch, has_shortcut):
    if not has_shortcut:
        monkeypatch.setattr(explain, "layers_of", lambda _: None)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 40)).round(2)).add_prefix("n")
    frame["y"] = frame.n3 * 2 - frame.n20 + frame.n39 * frame.n3 + rng.logistic(size=400) > 0
    model = model_for(frame, tmp_path, estimator="boosting", options={"iterations": 30}, folds=2)
    rows, background = from_frame(model.validator, frame[:3]), model.sections.background
    masker, predict = shap.maskers.Independent(background), probability_of(model, 1)
    expected = shap.explainers.Permutation(predict, masker, seed=0)(rows.values, max_evals=2000)
    found = explain.explain(model, rows, SECOND.repeat(3))
    np.testing.assert_allclose(found.contributions, expected.values, atol=0.03)
    totals = found.base + found.contributions.sum(axis=1)
    np.testing.assert_allclose(totals, predict(rows.values), atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_following_the_trees_gives_what_scoring_each_mixture_gives(monkeypatch, classes):
    frame = applicants(400, classes)
    frame = frame.assign(**{f"{name}b": frame[name].array[::-1] for name in ("n0", "n1", "c0")})
    frame = frame.astype(dict.fromkeys(frame.filter(like="c"), "category"))
    given = frame.drop(columns="y").assign(n0=frame.n0.mask(frame.n3 > 1))
    fitted = HistGradientBoostingClassifier(max_iter=30).fit(given, frame.y)
    model = tabserve.import_model(fitted, given)._model
    rows, labels = from_frame(model.validator, given[:130]), frame.y[:130].to_numpy()
    with monkeypatch.context() as patch:
        patch.delattr(Mixer, "along")
        followed = explain.explain(model, rows, labels).contributions
        alone = explain.explain(model, rows.take(np.array([70])), labels[70:71]).contributions
    monkeypatch.setattr(explain, "layers_of", lambda _: None)
    scored = explain.explain(model, rows, labels).contributions
    np.testing.assert_allclose(followed, scored, atol=1e-12)
    assert alone[0].tolist() == followed[70].tolist()


def test_a_feature_that_made_no_difference_is_never_a_reason():
    frame = applicants(300)[["n5", "n0", "n1"]]
    stump = DecisionTreeClassifier(max_depth=1).fit(frame, frame.n0 > 0)
    model = tabserve.import_model(stump, frame)._model
    rows = from_frame(model.validator, frame[:20])
    first, shares, second, blanks = reason_columns(model, rows, SECOND.repeat(20), 2)
    assert set(first) == {"n0"}
    assert min(shares) < 0 < max(shares)
    assert set(second) == set(blanks) == {""}

"""Rules do on new rows what they promise, and segments are measured apart."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import tabserve
from tabserve.bundles import store
from tabserve.bundles.manifest import RuleSettings
from tabserve.errors import TabserveError
from tabserve.runtime.model import load_model
from tabserve_training.release.ruling import set_rule
from tests.samples import command, customers, draft_for, model_for, published
from tests.training.traps import honest

FRESH = honest(1, 20_000, 0.15)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return model_for(honest(0, 6000, 0.15), tmp_path_factory.mktemp("rules"), estimator="logistic")


def ruled(model, folder, **settings):
    ruling = set_rule(model, RuleSettings(**settings), None, folder / "model", promote=True)
    return ruling, tabserve.load(folder / "model")


@pytest.mark.parametrize(
    ("settings", "measure", "promised"),
    [
        ({"threshold": 0.3}, "cut_off", 0.3),
        ({"min_recall": 0.9}, "recall", 0.9),
        ({"min_precision": 0.6}, "precision", 0.6),
        ({"top": 0.1}, "volume", 0.1),
        (
            {"costs": {"no": {"yes": 5}, "yes": {"no": 0}}, "benefits": {"yes": {"yes": 20}}},
            "cut_off",
            0.2,
        ),
    ],
)
def test_a_rule_keeps_its_promise_on_new_rows(trained, tmp_path, settings, measure, promised):
    ruling, model = ruled(trained, tmp_path, label="yes", **settings)
    chosen, probabilities = model.predict(FRESH) == "yes", model.predict_proba(FRESH)
    assert getattr(ruling.expected, measure) == pytest.approx(promised, abs=0.005)
    assert chosen.equals(probabilities.yes >= ruling.expected.cut_off)
    assert probabilities.equals(tabserve.load(trained.path).predict_proba(FRESH))
    truth = FRESH.y == "yes"
    found = (
        chosen.mean(),
        metrics.precision_score(truth, chosen),
        metrics.recall_score(truth, chosen),
    )
    expected = ruling.expected.volume, ruling.expected.precision, ruling.expected.recall
    assert found == pytest.approx(expected, abs=0.04)


def test_a_precision_that_cannot_be_reached_says_what_can(tmp_path):
    weak = model_for(honest(0, 1500, 0.15)[["b", "y"]], tmp_path, estimator="logistic")
    with pytest.raises(TabserveError, match=r"The highest .* is 0\.\d"):
        ruled(weak, tmp_path, label="yes", min_precision=0.99)


def test_a_retrain_from_the_stored_recipe_keeps_the_rule(trained, tmp_path):
    ruling, _ = ruled(trained, tmp_path, label="yes", top=0.1)
    again = published(draft_for(ruling.path / "recipe.toml"), tmp_path)
    assert (again.manifest.rule.top, again.objections) == (0.1, [])


@pytest.mark.parametrize("name", ["margins", "pickle", "pooled"])
@pytest.mark.slow
def test_an_import_or_an_older_bundle_takes_its_rule_from_a_table(tmp_path, name):
    shutil.copytree(Path(__file__).parents[1] / "format_1/with_pipeline" / name, tmp_path / name)
    (frame := customers(500, seed=7)).to_csv(table := tmp_path / "t.csv", index=False)
    line = "rule", name, "--label", "left", "--top", 0.1, "--models", tmp_path, "--allow-pickle"
    if name == "pooled":
        assert "--data TABLE" in command(*line).stderr
    assert "cut-off" in command(*line, "--data", table).stdout
    assert store.history(tmp_path / name) == ["2", "1"]
    assert (
        np.mean(tabserve.load(tmp_path / name, allow_pickle=True).predict(frame) == "left") == 0.1
    )


def test_balance_moves_the_decision_and_is_not_counted_twice(trained, tmp_path):
    table, costs = honest(0, 6000, 0.15), {"costs": {"yes": {"no": 4}}}
    balanced = tabserve.load(
        model_for(table, tmp_path, estimator="logistic", balance="weights").path
    )
    probabilities = tabserve.load(trained.path).predict_proba(FRESH)
    assert balanced.predict_proba(FRESH).equals(probabilities)
    assert (balanced.predict(FRESH) == "yes").equals(probabilities.yes > np.mean(table.y == "yes"))
    both = model_for(table, tmp_path, "both", estimator="logistic", balance="weights", rule=costs)
    assert (tabserve.load(both.path).predict(FRESH) == "yes").equals(probabilities.yes > 0.2)


def test_each_segment_is_measured_and_a_small_one_is_marked(trained, tmp_path):
    frame = FRESH[:2000].assign(region=["north", "South", "south "] * 664 + ["isles"] * 8)
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    line = "evaluate", "model", table, "--models", trained.path.parents[1], "--by", "region"
    found = json.loads(command(*line, "--json").stdout)
    isles, north, south = found["by"]["segments"]
    assert [(s["rows"], s["too_small"]) for s in (isles, south)] == [(8, True), (1328, False)]
    model, own = tabserve.load(trained.path), frame[frame.region == "north"]
    assert north["selection_rate"] == pytest.approx(np.mean(model.predict(own) == "yes"))
    assert north["predicted_share"] == pytest.approx(model.predict_proba(own).yes.mean())
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(frame.y == "yes", model.predict_proba(frame).yes)
    )
    assert "too small to judge" in command(*line).stdout
    assert len(model.evaluate(frame, by="a").by.segments) == 5
    assert load_model(trained.path).manifest.evaluation.average_precision > 0.4

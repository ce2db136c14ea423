"""Only a model that is shown to be no worse goes live by itself."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import tabserve
from tabserve.bundles import store
from tabserve_training.release import packaging
from tabserve_training.release.publishing import Destination, release
from tests.samples import FLOWER, command, draft_for, published
from tests.training.traps import honest

COSTS = {"rule": {"costs": {"yes": {"no": 6}}}}


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    monkeypatch.setattr(packaging, "render_report", lambda *arguments: b"")


def retrain(folder, *steps):
    """Publish each (table, settings) in turn, and give the objections to the last."""
    shutil.rmtree(folder / "model", ignore_errors=True)
    for frame, settings in steps:
        draft = draft_for(frame, folder, **{"estimator": "logistic", "target": "y", **settings})
        result = published(draft, folder)
    assert (store.history(folder / "model")[0] == result.path.name) == (not result.objections)
    return " ".join(result.objections)


def scrambled(frame, name, seed):
    return frame.assign(**{name: np.random.default_rng(seed).permutation(frame[name])})


def swapped(frame):
    return frame.replace({"y": {"yes": "no", "no": "yes"}})


def easy(frame):
    return frame[frame.a.abs() > 0.8]


def leaky(frame):
    return frame.assign(c=(frame.c + 3 * (frame.y == "yes")).round(2))


def in_unit(frame, unit, factor):
    return frame.assign(b=[f"{(70 + 10 * value) * factor:.1f}{unit}" for value in frame.b])


def rare(seed):
    frame = honest(seed, 15_000, 0.0008)[["a", "c", "y"]]
    return frame.assign(a=frame.a + (frame.y == "yes") * 0.7)


# name: (the live version's table, the new one, the reason)
BAD = {
    "scrambled, rare": (rare, lambda s: scrambled(rare(s), "a", s), "scrambled|guessing"),
    "scrambled": (honest, lambda s: scrambled(honest(s + 99), "a", s), "scrambled"),
    "swapped": (honest, lambda s: swapped(honest(s)), "another label"),
    "swapped, fresh": (honest, lambda s: swapped(honest(s + 99)), "swapped"),
    "swapped, added": (
        honest,
        lambda s: pd.concat([honest(s), swapped(honest(s + 99, 900))]),
        "swapped",
    ),
    "first 40": (honest, lambda s: honest(s)[:40], "evidence|worse"),
    "easy": (honest, lambda s: easy(honest(s)), "easy rows"),
    "easy, fresh": (honest, lambda s: easy(honest(s + 99, 8000)), "easy rows|leak"),
    "leaky": (honest, lambda s: leaky(honest(s)), "leak"),
    "offset": (honest, lambda s: honest(s + 99).assign(a=lambda f: f.a + 273), "contradicts"),
    "no outcomes yet": (
        honest,
        lambda s: pd.concat([honest(s), honest(s + 99, 900).assign(y="no")]),
        "contradicts",
    ),
    "lb": (
        lambda s: in_unit(honest(s), " kg", 1),
        lambda s: in_unit(honest(s), " lb", 2.2),
        "kg to lb",
    ),
    "lb, unwritten": (
        lambda s: in_unit(honest(s), "", 1),
        lambda s: in_unit(honest(s), "", 2.2),
        "unit",
    ),
}
# name: (the live version's table and settings, the new ones)
GOOD = {
    "same": lambda s: [(honest(s), {}), (honest(s), {})],
    "more rows": lambda s: [(honest(s), {}), (pd.concat([honest(s), honest(s + 99, 500)]), {})],
    "more rows, few": lambda s: [
        (honest(s, 200), {}),
        (pd.concat([honest(s, 200), honest(s + 99, 60)]), {}),
    ],
    "more rows, rare": lambda s: [(rare(s), {}), (pd.concat([rare(s), rare(s + 99)[:4000]]), {})],
    "fresh rows": lambda s: [(honest(s), {}), (honest(s + 99), {})],
    "a rule": lambda s: [(honest(s), {}), (honest(s), COSTS)],
    "after easy": lambda s: [(easy(honest(s)), {}), (honest(s), {})],
    "after leaky": lambda s: [(leaky(honest(s)), {}), (honest(s), {})],
    "a better method": lambda s: [
        (honest(s), {"estimator": "knn", "options": {"k": 3}}),
        (honest(s), {}),
    ],
}
SEEDS = [[0], pytest.param(range(1, 21), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS, ids=["once", "20 times"])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_retrain_is_held_back(tmp_path, name, seeds):
    before, after, reason = BAD[name]
    for seed in seeds:
        said = retrain(tmp_path, (before(seed), {}), (after(seed), {}))
        assert any(word in said for word in reason.split("|")), (seed, said)


@pytest.mark.parametrize("seeds", SEEDS, ids=["once", "20 times"])
@pytest.mark.parametrize("name", GOOD)
def test_a_good_retrain_goes_live(tmp_path, name, seeds):
    held = [said for seed in seeds if (said := retrain(tmp_path, *GOOD[name](seed)))]
    assert len(held) <= len(seeds) // 20, held


@pytest.mark.slow
def test_a_worse_method_and_a_dropped_rule_are_held_back(tmp_path):
    one_neighbour = {"estimator": "knn", "options": {"k": 1}}
    assert "clearly worse" in retrain(tmp_path, (honest(0), {}), (honest(0), one_neighbour))
    assert "decision rule" in retrain(tmp_path, (honest(0), COSTS), (honest(0), {}))
    balanced = {"balance": "weights"}
    assert "decision rule" in retrain(tmp_path, (honest(0), COSTS), (honest(0), balanced))
    rising = {"columns": {"a": {"monotone": {"yes": "up"}}}}
    assert "monotone in 'a'" in retrain(tmp_path, (honest(0), rising), (honest(0), {}))


def test_a_column_that_now_runs_the_other_way_is_held_back(tmp_path):
    def table(seed):
        frame = honest(seed)
        return frame.assign(c=(frame.c + 0.8 * (frame.y == "yes") - 0.4).round(2))

    flipped = table(1).assign(c=lambda frame: -frame.c)
    assert "much worse" in retrain(tmp_path, (table(0), {}), (flipped, {}))


def test_dropping_a_leak_is_not_blocked_by_the_score_that_it_gave(tmp_path):
    frame = honest(0).assign(refund=lambda frame: (frame.y == "yes") * (frame.c.abs() + 1))
    assert not retrain(tmp_path, (frame, {"keep": ["refund"]}), (frame, {"drop": ["refund"]}))


@pytest.mark.parametrize(
    "damage", [shutil.rmtree, lambda path: os.truncate(path / "arrays.npz", 9)]
)
def test_live_is_the_version_that_a_server_would_fall_back_to(tmp_path, damage):
    retrain(tmp_path, (honest(0), {}), (honest(0), {}))
    damage(tmp_path / "model/2")
    assert tabserve.load(tmp_path / "model").version == "1"
    result = published(draft_for(swapped(honest(0)), tmp_path, estimator="logistic"), tmp_path)
    assert result.objections
    assert result.path.name == "3"


def test_a_built_in_model_is_live_away_from_the_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = release(
        "iris", draft_for("iris", estimator="tree", options={"depth": 1}), Destination()
    )
    assert (result.path.name, bool(result.objections)) == ("2", True)
    assert tabserve.load("iris").version == "1"
    assert not release("iris", draft_for("iris"), Destination()).objections


def test_no_promote_leaves_even_a_first_version_unserved(tmp_path):
    result = release("iris", draft_for("iris"), Destination(tmp_path, promote=False))
    assert store.history(result.path.parent) == []
    assert command("promote", "iris", "1", "--models", tmp_path).returncode == 0
    assert tabserve.load(tmp_path / "iris").predict(FLOWER) == "setosa"


def test_compare_gives_the_gates_verdict_and_is_not_fooled_by_memory(tmp_path):
    retrain(tmp_path, (honest(0), {}), (honest(0), {"estimator": "knn", "options": {"k": 1}}))
    result = command("compare", "model", "1", "2", tmp_path / "table.csv", "--models", tmp_path)
    assert "Against version 1, version 2 is clearly worse" in result.stdout

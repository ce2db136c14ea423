import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabserve_training.data.loading import load_dataset
from tabserve_training.search.blending import choose
from tabserve_training.search.folds import Folds, grouped_splits, make_folds
from tabserve_training.search.honesty import Choice, corrected
from tests.samples import customers, draft_for, recipe_for

FOREST = {"estimator": "forest", "options": {"trees": 20}}


def accuracy(held_out):
    return np.mean(held_out.actual == held_out.choices)


def noise(rows, seed=0):
    return customers(rows).assign(outcome=np.random.default_rng(seed).permutation(rows) % 2)


@pytest.mark.slow
def test_shuffled_labels_score_at_chance(tmp_path):
    held_out = draft_for(noise(400), tmp_path, folds=3).held_out
    assert accuracy(held_out) == pytest.approx(0.5, abs=0.06)
    assert -np.log(held_out.probabilities[np.arange(400), held_out.actual]).mean() > 0.68


def test_picking_the_best_of_many_guessers_is_corrected_for():
    naive, honest = [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        actual, guesses = np.arange(100) % 2, rng.dirichlet([1, 1], (100, 100))
        folds = Folds([(actual, np.arange(100))], np.arange(100), "")

        def chooser(rows, guesses=guesses, actual=actual):
            return Choice(choose(guesses, actual, rows, "accuracy", blend=False, calibrate=False))

        naive.append(np.mean(chooser(np.arange(100)).blend.apply(guesses).argmax(axis=1) == actual))
        honest.append(accuracy(corrected(guesses, actual, folds, chooser, seed, chose=True)))
    assert np.mean(naive) > 0.6
    assert np.mean(honest) == pytest.approx(0.5, abs=0.04)


def test_duplicate_rows_are_kept_but_do_not_inflate_the_score(tmp_path):
    held_out = draft_for(pd.concat([noise(200)] * 4), tmp_path, **FOREST).held_out
    assert len(held_out.actual) == 800
    assert accuracy(held_out) < 0.6


@pytest.mark.parametrize("offers", [30, 300, 100_000])
def test_subjects_that_met_the_same_offers_are_not_chained_into_one_group(tmp_path, offers):
    rng = np.random.default_rng(0)
    offer, shoppers = rng.integers(offers, size=600), np.arange(600) // 10
    frame = pd.DataFrame(rng.random((offers, 3)).round(3)[offer], columns=["a", "b", "c"])
    frame = frame.assign(shopper=shoppers, bought=rng.integers(2, size=600))
    folds = make_folds(load_dataset(recipe_for(frame, tmp_path, group="shopper"), print))
    for train, test in folds.splits:
        assert 80 <= len(test) <= 160
        assert set(shoppers[train]).isdisjoint(shoppers[test])
        assert set(offer[train]).isdisjoint(offer[test]) == ("duplicate" in folds.description)


def test_related_rows_stay_together_when_grouped(tmp_path):
    frame = pd.concat([noise(100)] * 4, ignore_index=True)
    frame["age"] += np.random.default_rng(0).normal(0, 0.01, 400)
    assert accuracy(draft_for(frame, tmp_path, group=False, **FOREST).held_out) > 0.85
    assert accuracy(draft_for(frame, tmp_path, **FOREST).held_out) < 0.62
    assert accuracy(draft_for(frame, tmp_path, group="id", **FOREST).held_out) < 0.62


def test_a_time_ordered_split_trains_on_earlier_rows_only(tmp_path):
    frame = customers().assign(day=np.random.default_rng(0).integers(60, size=300))
    folds = make_folds(
        load_dataset(recipe_for(frame, tmp_path, target="outcome", time="day"), print)
    )
    assert len(folds.splits) == 5
    assert all(frame.day[train].max() < frame.day[test].min() for train, test in folds.splits)
    assert (
        "earlier rows"
        in draft_for(
            frame, tmp_path, target="outcome", time="day", estimator="tree"
        ).held_out.method
    )


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 15)), min_size=10, max_size=80),
    st.integers(0, 9),
)
def test_splits_test_each_row_once_and_never_part_a_group(rows, seed):
    actual, groups = np.array(rows).T
    splits = grouped_splits(actual, groups, 3, seed)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(rows)))
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)


def test_a_blend_is_kept_only_where_it_gains():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(2, 3000))
    actual = (signals.sum(axis=0) * 2 + rng.logistic(size=3000) > 0).astype(int)
    odds = np.array([*signals * 1.3, signals.sum(axis=0) * 2])
    predictions = 1 / (1 + np.exp(np.stack([odds, -odds], axis=2)))
    for offered, members in (2, [0, 1]), (3, [2]):
        blend = choose(
            predictions[:offered], actual, np.arange(3000), "log_loss", blend=True, calibrate=True
        )
        assert blend.members.tolist() == members


def test_a_few_easy_rows_do_not_make_a_model_certain():
    actual = np.arange(20) % 2
    flawless = np.eye(2)[actual][None]
    blend = choose(flawless, actual, np.arange(20), "log_loss", blend=True, calibrate=True)
    assert 0.9 < blend.apply(flawless).max() < 0.995


@pytest.mark.parametrize(
    "measure", ["accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision"]
)
@pytest.mark.slow
def test_another_measure_can_choose(tmp_path, measure):
    board = draft_for(
        customers(classes=3), tmp_path, estimator="knn", measure=measure
    ).findings.leaderboard
    assert board[0].weight == 1
    assert board[0].measured == max(each.measured for each in board)


def test_a_budget_cuts_the_search_short(tmp_path):
    draft = draft_for(customers(), tmp_path, budget=0.01)
    assert draft.origin.estimator == "logistic"
    assert len(draft.findings.skipped) > 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logistic", "boosting", "svm"])
def test_a_class_of_three_rows_still_trains(tmp_path, kind):
    frame = customers(120)
    frame.loc[:2, "outcome"] = "odd"
    assert draft_for(frame, tmp_path, estimator=kind).held_out.probabilities.shape == (120, 3)


def test_boosting_takes_a_column_that_is_empty_in_a_fold(tmp_path):
    frame = customers().assign(sparse=[1.5] + [None] * 299)
    assert (
        accuracy(draft_for(frame, tmp_path, target="outcome", estimator="boosting").held_out) > 0.7
    )

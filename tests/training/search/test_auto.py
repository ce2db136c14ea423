"""`auto` finds the signal in each kind of column, and spends its time as it is told to."""

import numpy as np
import pandas as pd
import pytest

from tabserve.analysis.measures import row_losses
from tabserve_training.data.loading import load_dataset
from tabserve_training.running import Run
from tabserve_training.search import candidates
from tabserve_training.search.auto import auto_candidates
from tabserve_training.search.blending import choose
from tabserve_training.search.folds import make_folds
from tabserve_training.search.pipelines import PipelineFactory
from tabserve_training.trainer import train
from tests.samples import customers, draft_for, recipe_for

ROWS = 1500


@pytest.fixture
def short_list(monkeypatch):
    """The linear model, and the short lengths of the first booster and net."""

    def first_few(factory, workers):
        listed = auto_candidates(factory, workers)
        first = listed[: [each.kind for each in listed].index("extra-trees")]
        return [each for each in first if each.length < (9 if each.kind == "net" else 40)]

    monkeypatch.setattr(candidates, "auto_candidates", first_few)


def chinese(rng, y):
    filler = list("我们的订单今天已经收到但是还有问题请尽快处理谢谢")
    return {
        "message": [
            "".join(rng.choice(filler, 6))
            + ("退款" if each else "发票")
            + "".join(rng.choice(filler, 5))
            for each in y
        ]
    }


def titles(rng, y):
    return {"title": [f"{['Chess', 'Rally'][each]} {rng.integers(900)}" for each in y]}


def store_numbers(rng, y):
    return {"outlet": rng.permutation(400)[2 * rng.integers(100, size=len(y)) + y] * 7}


def product_ids(rng, y):
    noisy = y ^ (rng.random(len(y)) < 0.06)
    return {"product_id": [f"P{code}" for code in 2 * rng.integers(90, size=len(y)) + noisy]}


def pairs_of_codes(rng, y):
    first, second = rng.integers(20, size=(2, 20 * len(y)))
    leanings = rng.normal(size=(2, 20))
    rule = leanings[0, first] + leanings[1, second] + 2 * rng.normal(size=(20, 20))[first, second]
    rows = np.where(y, *(rng.choice(np.flatnonzero(side), len(y)) for side in (rule > 0, rule < 0)))
    return {"origin": [f"A{code}" for code in first[rows]], "gate": [f"B{c}" for c in second[rows]]}


def unix_times(rng, y):
    hours = 24 * rng.integers(900, size=len(y)) + rng.integers(12, size=len(y)) + 12 * y
    return {"created_at": 1_600_041_600 + 3600 * hours + rng.integers(3600, size=len(y))}


def clock_times(rng, y):
    return {"called": [f"{rng.integers(12) + 12 * each:02}:{rng.integers(60):02}" for each in y]}


def two_dates(rng, y):
    ordered = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**11, size=len(y)), "ms")
    shipped = ordered + pd.to_timedelta(rng.integers(1, 4, len(y)) + 3 * y, "D")
    return {"ordered": ordered, "shipped": shipped.where(rng.random(len(y)) > 0.02)}


def loans_and_prices(rng, y):
    prices = rng.lognormal(12, 2, len(y)).round(2) + 100
    loans = (prices * (0.7 + 0.05 * y + 0.05 * rng.random(len(y)))).round(2)
    return {"loan": loans, "price": np.where(rng.random(len(y)) > 0.02, prices, np.nan)}


def table_of(columns):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=ROWS)
    amounts = rng.normal(size=ROWS).round(3)
    return pd.DataFrame({**columns(rng, y), "amount": amounts, "y": y ^ (rng.random(ROWS) < 0.08)})


@pytest.mark.parametrize(
    "columns",
    [
        chinese,
        titles,
        store_numbers,
        product_ids,
        pairs_of_codes,
        unix_times,
        clock_times,
        two_dates,
        loans_and_prices,
    ],
)
@pytest.mark.slow
def test_every_kind_of_column_is_used_by_default(tmp_path, short_list, columns):
    held_out = draft_for(table_of(columns), tmp_path, folds=3).held_out
    assert np.mean(held_out.actual == held_out.choices) > 0.77


@pytest.mark.slow
def test_shuffled_labels_score_at_chance_with_every_kind_of_column(tmp_path, short_list):
    frame = pd.concat(
        [table_of(each).iloc[:, :-2] for each in (titles, store_numbers, two_dates)], axis=1
    )
    frame["y"] = np.random.default_rng(1).integers(3, size=ROWS)
    held_out = draft_for(frame, tmp_path, folds=3).held_out
    assert row_losses(held_out.actual, held_out.probabilities).mean() > np.log(3) - 0.005


@pytest.mark.parametrize(
    "settings",
    [
        {"estimator": "forest", "options": {"trees": 10}, "columns": {"title": {"kind": "text"}}},
        {"balance": "smote"},
        {"columns": {"amount": {"monotone": {"1": "up"}}}},
    ],
)
def test_text_reaches_trees_and_works_with_other_settings(tmp_path, short_list, settings):
    held_out = draft_for(table_of(titles)[:300], tmp_path, folds=2, **settings).held_out
    assert np.mean(held_out.actual == held_out.choices) > 0.8


def test_a_text_with_no_recurring_term_does_no_harm(tmp_path, short_list):
    frame = customers().assign(note=["one remark"] + [None] * 299)
    draft = draft_for(
        frame, tmp_path, target="outcome", columns={"note": {"kind": "text"}}, folds=2
    )
    assert np.mean(draft.held_out.actual == draft.held_out.choices) > 0.75


def test_the_names_of_people_are_not_read_as_text(tmp_path):
    frame = table_of(titles).rename(columns={"title": "customer_name"})
    assert "customer_name" not in load_dataset(recipe_for(frame, tmp_path), print).schema.names


def test_a_blend_holds_one_length_of_each_model():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(3, 2000))
    actual = (signals.sum(axis=0) + rng.logistic(size=2000) > 0).astype(int)
    predictions = 1 / (1 + np.exp(np.stack([signals, -signals], axis=2)))
    options = {"blend": True, "calibrate": True, "families": [0, 0, 1]}
    members = choose(predictions, actual, np.arange(2000), "log_loss", **options).members
    assert members.tolist() in ([0, 2], [1, 2])


def test_a_larger_budget_offers_more_candidates(tmp_path):
    def offered(**settings):
        dataset = load_dataset(recipe_for(customers(), tmp_path, **settings), print)
        return auto_candidates(PipelineFactory(dataset), workers=1)

    usual, more, most = offered(), offered(budget=5), offered(budget=60)
    assert len(usual) < len(more) < len(most)
    assert most[: len(usual)] == usual


@pytest.mark.parametrize("wanted", [True, False])
def test_an_interrupted_search_offers_the_best_so_far(tmp_path, wanted):
    def interrupt(done, total):
        if done == 11:
            raise KeyboardInterrupt

    run = Run(progress=interrupt, jobs=1, keep_best=lambda finished: wanted and finished == 2)
    if wanted:
        findings = train(recipe_for(customers(), tmp_path), run).findings
        assert set(findings.skipped.values()) == {"the search was interrupted"}
        assert any(each.name.startswith("boosting") for each in findings.leaderboard)
    else:
        with pytest.raises(KeyboardInterrupt):
            train(recipe_for(customers(), tmp_path), run)


def test_a_huge_table_has_one_fold_and_wide_candidates_get_a_sample(
    tmp_path, short_list, monkeypatch
):
    monkeypatch.setattr("tabserve_training.search.folds.HUGE_TABLE", 500)
    monkeypatch.setattr(PipelineFactory, "most_rows", lambda factory, candidate: 400)
    recipe = recipe_for(customers(1000), tmp_path)
    assert len(make_folds(load_dataset(recipe, print)).splits) == 1
    held_out = train(recipe, Run(jobs=1)).held_out
    assert len(held_out.rows) == 200
    assert np.mean(held_out.actual == held_out.choices) > 0.75


def test_the_size_of_a_family_is_not_taken_for_a_subject(tmp_path):
    frame = customers(2000).assign(family=np.random.default_rng(0).geometric(0.3, 2000).clip(1, 16))
    dataset = load_dataset(recipe_for(frame, tmp_path, target="outcome"), print)
    assert dataset.group is None
    assert "family" in dataset.schema.names

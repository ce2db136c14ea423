"""The default score is the one that new rows will get, and a bundle gives no one away."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import tabserve
from tabserve.errors import TabserveError
from tabserve_training.data.loading import load_dataset
from tabserve_training.search.trends import with_trend
from tests.samples import DATA, customers, model_for, recipe_for
from tests.training import traps

FOREST = {"estimator": "forest", "options": {"trees": 25}}


def dataset(frame, folder, **settings):
    said = []
    found = with_trend(
        load_dataset(recipe_for(frame, folder, **settings), said.append), said.append
    )
    return found, " ".join(said)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"shuffle": False, "most_gap": 5000},
        {"most_gap": 300},
        {"name": "", "most_gap": 1},
        {"name": "Unnamed: 0"},
        {"spell": "{}.0".format},
        {"spell": "{:,}.00".format},
        {"spell": "#{}".format},
    ],
)
def test_a_serial_number_is_never_a_feature(tmp_path, how):
    assert dataset(traps.serial(0, **how)[0], tmp_path)[0].schema.names == ("a", "b")


@pytest.mark.parametrize("seed", range(4))
def test_whole_measurements_that_all_differ_are_features(tmp_path, seed):
    rng, frame = np.random.default_rng(seed), traps.honest(seed, 300)
    frame.insert(0, "income", rng.integers(20_000, 900_000, 300))
    frame.insert(0, "population", np.sort(rng.lognormal(12, 1, 300).astype(int)))
    assert len(dataset(frame, tmp_path)[0].schema.names) == 5


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"rows_each": 24, "count": 30},
        {"name": "PatientNo", "spell": int},
        {"name": "who"},
        {"name": "k", "spell": int, "count": 50},
    ],
)
def test_a_repeated_subject_groups_the_folds_unasked(tmp_path, how):
    frame = traps.subjects(0, **{"count": 100} | how)[0]
    found, said = dataset(frame, tmp_path)
    assert found.group == frame.columns[0]
    assert "--no-group" in said
    assert dataset(frame, tmp_path, drop=[found.group])[0].group == found.group


def test_ordinary_columns_neither_group_nor_order_the_folds(tmp_path):
    frame = traps.honest(0, 1200)
    rng = np.random.default_rng(1)
    frame.insert(0, "store_id", rng.integers(30, size=1200))
    frame.insert(0, "customer_age", rng.integers(18, 80, size=1200))
    frame.insert(
        0, "day", pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=1200), "D")
    )
    found, said = dataset(frame, tmp_path)
    assert (found.group, found.time, said) == (None, None, "")


def test_a_date_that_flatters_shuffled_folds_orders_them(tmp_path):
    frame = traps.jumping_rate(0)[0]
    found, said = dataset(frame, tmp_path)
    assert (found.time, found.schema.names) == ("day", ("a", "b"))
    assert "--no-time" in said
    assert dataset(frame, tmp_path, time=False)[0].time is None


@pytest.mark.slow
def test_a_hold_out_takes_the_latest_rows_or_whole_subjects(tmp_path):
    frame = traps.jumping_rate(0)[0]
    late = model_for(frame, tmp_path, estimator="lda", time="day", holdout=0.2).manifest.evaluation
    assert "latest" in late.method
    assert late.rows == pytest.approx(len(frame) / 5, abs=5)
    apart = model_for(traps.subjects(0, count=200)[0], tmp_path, "s", holdout=0.3, **FOREST)
    assert apart.manifest.evaluation.accuracy < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("trap", [traps.serial, traps.subjects, traps.jumping_rate])
def test_the_reported_accuracy_is_that_of_new_rows(tmp_path, trap):
    for seed in range(10):
        table, later = trap(seed)
        model = model_for(table, tmp_path, f"m{seed}", **FOREST)
        found = np.mean(tabserve.load(model.path).predict(later) == later.y)
        assert model.manifest.evaluation.accuracy == pytest.approx(found, abs=0.05)


@pytest.mark.parametrize(("usual", "covered"), [(0, 0.98), (0, 0.6), (-1, 1)])
def test_a_number_that_marks_one_class_is_a_leak(tmp_path, usual, covered):
    frame, rng = traps.honest(0, 600), np.random.default_rng(1)
    marked = np.where(frame.y == "yes", rng.random(600) < covered, rng.random(600) < 0.002)
    frame.insert(0, "refund", np.where(marked, rng.uniform(5, 90, 600).round(2), usual))
    with pytest.raises(TabserveError, match="'refund' gives the target"):
        dataset(frame, tmp_path)


@pytest.mark.parametrize("name", ["iris", "tumor"])
def test_strong_honest_measurements_pass(tmp_path, name):
    frame = pd.read_csv(DATA / f"{name}.csv").drop(columns="id", errors="ignore")
    assert len(dataset(frame, tmp_path)[0].schema.names) == frame.shape[1] - 1


def test_a_useless_model_is_called_that(tmp_path):
    def limits(frame):
        return " ".join(model_for(frame, tmp_path, estimator="logistic").manifest.limits)

    assert "no better than guessing" in limits(traps.honest(0, 600)[["c", "y"]])
    assert "never predicts 'yes'" in limits(
        traps.honest(0, 4000, 0.03)[["b", "y"]].assign(b=lambda f: f.b + (f.y == "yes") / 3)
    )
    assert limits(traps.honest(0, 600)) == ""


def test_totals_at_the_foot_are_left_out(tmp_path):
    frame = customers(80)[["id", "age", "visits"]].assign(churn=np.arange(80) % 3 % 2)
    for title in "Total", "", "Alle zusammen":
        footed = pd.concat([frame, frame.sum().to_frame().T.assign(id=title)])
        found, said = dataset(footed, tmp_path)
        assert (found.labels, len(found.actual)) == ((0, 1), 80)
        assert "line 82" in said


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["0.5", "0.50", "1", "1.0"], 2),
        (["OK", "ok", "Fail"], 2),
        (["TRUE", "1", "false"], 2),
        (["a", "A", "b"], 3),
    ],
)
def test_there_is_one_class_for_each_meaning(tmp_path, written, labels):
    frame = traps.honest(0, 120).assign(y=np.resize(written, 120))
    assert len(dataset(frame, tmp_path)[0].labels) == labels


def test_a_repeated_far_off_value_is_pointed_out_and_matches_by_value(tmp_path):
    frame = traps.honest(0, 200)
    frame.loc[::20, "a"] = -9999
    assert 'missing=["-9999"]' in dataset(frame, tmp_path)[1]
    found = dataset(frame, tmp_path, columns={"a": {"missing": ["-9999"]}})[0]
    assert np.isnan(found.rows.values[:, 0]).sum() == 10


def contents(bundle):
    for path in bundle.iterdir():
        yield path.read_bytes()
        if path.suffix == ".npz":
            with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
                yield from map(archive.read, archive.namelist())


@pytest.mark.slow
def test_no_rare_value_address_or_phone_number_is_stored(tmp_path):
    rng, frame = np.random.default_rng(0), traps.honest(0, 600)
    owner = rng.integers(150, size=600)
    secrets = {
        "contact": [f"qx{at}@example.org" for at in owner],
        "reach": [f"+44 20 7946 0{at:03}" for at in owner],
        "mobile": 7_700_900_000 + owner,
        "town": np.where(np.arange(600) < 40, [f"Qxtown{at // 2}" for at in range(600)], "Bath"),
        "channel": rng.choice(["web", "shop", "post", "qx@example.org"], 600),
        "note": [
            f"please call qxname{at} on 020 7946 0{at % 5:03} or qx@example.org"
            for at in range(600)
        ],
    }
    frame = pd.concat([pd.DataFrame(secrets), frame], axis=1)
    frame.insert(0, "salary", rng.lognormal(10, 0.3, 600).round(2))
    model = model_for(frame, tmp_path, estimator="logistic", keep=["note"])
    stored = b" ".join(contents(model.path)).lower()
    for secret in b"qxtown", b"qxname", b"@example", b"7946 0", b'"7946"', b"77009":
        assert secret not in stored
    assert {"town", "channel", "note"} <= set(model.schema.names)
    assert model.schema.example()["salary"] not in set(frame.salary)


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days.dt.strftime("%Y%m%d"),
        lambda days: days.dt.strftime("%G-W%V"),
        lambda days: (days - pd.Timestamp("1899-12-30")).dt.days,
    ],
)
@pytest.mark.parametrize("drop", [[], ["date"]])
def test_a_date_in_digits_is_looked_at_too(tmp_path, spell, drop):
    frame = traps.jumping_rate(0)[0]
    days = frame.pop("day")
    frame.insert(0, "date", spell(days))
    frame.insert(0, "stock", (days - days.min()).dt.days / 7)
    assert dataset(frame, tmp_path, drop=drop)[0].time == "date"


@pytest.mark.parametrize("spell", [lambda at: 1000 + 7 * at, "L{}".format])
def test_a_subject_is_found_though_its_labels_and_values_vary(tmp_path, spell):
    frame = traps.subjects(0, "loan", count=100, spell=spell)[0]
    frame.loc[np.random.default_rng(0).random(len(frame)) < 0.2, "y"] = "no"
    assert dataset(frame, tmp_path)[0].group == "loan"


@pytest.mark.parametrize("name", ["id", "ID"])
def test_a_bare_id_that_repeats_is_the_subject_however_it_is_numbered(tmp_path, name):
    rng = np.random.default_rng(0)
    ids = rng.choice(140, 100, replace=False).repeat(rng.integers(8, 40, 100))
    tastes = rng.random(140)[ids] > rng.random(len(ids))
    frame = pd.DataFrame({name: ids, "price": rng.normal(size=len(ids)).round(2), "y": tastes})
    loaded = load_dataset(recipe_for(frame, tmp_path), print)
    assert (loaded.group, list(loaded.schema.names)) == (name, ["price"])


def test_quantities_that_look_like_ids_are_features(tmp_path):
    rng, frame = np.random.default_rng(0), traps.honest(0, 300)
    bounds = {
        "price_index": (80, 140),
        "num_child": (0, 9),
        "revenue": (10**9, 9 * 10**9),
        "cell_count": (3_500_000, 6_000_000),
        "price": (50_000, 900_000),
    }
    for name, (low, high) in bounds.items():
        frame.insert(0, name, rng.integers(low, high, 300))
    found, said = dataset(frame.sort_values("price"), tmp_path)
    assert (len(found.schema.names), said) == (8, "")


@pytest.mark.parametrize(
    "leak",
    [
        lambda rng, yes: np.where(yes, rng.uniform(5, 90, 600), rng.choice([0, -1], 600)),
        lambda rng, yes: np.where(yes & (rng.random(600) < 0.87), rng.choice([*"pqr"], 600), "no"),
        lambda rng, yes: rng.choice(np.arange(10**5, 10**6), 600, replace=False) + yes * 10**6,
    ],
)
def test_other_shapes_of_a_leak_stop_training(tmp_path, leak):
    frame = traps.honest(0, 600)
    frame.insert(3, "x", leak(np.random.default_rng(1), frame.y == "yes"))
    with pytest.raises(TabserveError, match="'x' gives the target"):
        dataset(frame, tmp_path)


def test_phone_numbers_are_found_among_blanks_and_look_alikes(tmp_path):
    rng, frame = np.random.default_rng(0), traps.honest(0, 300)
    frame.insert(0, "phone", rng.choice([f"7{at}00-5299" for at in range(10)], 300))
    frame.insert(0, "contact", rng.choice([0, *range(7_700_900_000, 7_700_900_050)], 300))
    assert dataset(frame, tmp_path)[0].schema.names == ("a", "b", "c")


@pytest.mark.parametrize("title", ["Subtotal", "North Total", "Summe Nord"])
def test_totals_at_the_top_and_subtotals_are_left_out(tmp_path, title):
    frame = customers(80)[["id", "age", "visits"]].assign(churn=np.arange(80) % 3 % 2)

    def total(rows, title):
        return rows.sum().to_frame().T.assign(id=title)

    first, second = frame[:30], frame[30:]
    parts = (
        total(frame, "Total"),
        first,
        total(first, title),
        second,
        total(second, title),
    )
    found, said = dataset(pd.concat(parts), tmp_path)
    assert (found.labels, len(found.actual)) == ((0, 1), 80)
    assert "lines 2, 33" in said


def test_a_last_row_for_someone_called_max_is_no_total(tmp_path):
    frame = customers(80)[["id", "plan", "age", "outcome"]]
    frame.loc[79, "id"] = "Max"
    assert len(dataset(frame, tmp_path)[0].actual) == 80


def test_a_category_that_is_called_total_is_no_total(tmp_path):
    frame = customers(80)[["age", "visits"]].assign(churn=np.arange(80) % 3 % 2)
    frame.insert(0, "loss", np.resize(["partial", "none", "slight", "none", "total"], 80))
    assert len(dataset(frame, tmp_path)[0].actual) == 80


@pytest.mark.parametrize(("digits", "cuts"), [(0, [50]), (3, [60]), (1, [40, 60]), (3, [50, 85])])
def test_a_target_that_was_cut_from_a_number_stops_training(tmp_path, digits, cuts):
    scores = np.random.default_rng(0).normal(50, 15, 400).round(digits)
    frame = traps.honest(0, 400).assign(y=np.searchsorted(cuts, scores))
    frame.insert(0, "score", scores)
    with pytest.raises(TabserveError, match=r"'score' gives the target .* cut-off"):
        dataset(frame, tmp_path)
    assert "score" in dataset(frame, tmp_path, keep=["score"])[0].schema.names


def test_a_word_that_recurs_among_a_few_numbers_is_a_level(tmp_path):
    frame = traps.honest(0, 1000)
    frame.insert(0, "grade", np.resize([9, 10, 11, 12] * 20 + ["other"], 1000))
    features = dataset(frame, tmp_path)[0].schema.features
    assert features[0].categories == ("10", "11", "12", "9", "other")


@pytest.mark.parametrize("name", ["patient", "weight"])
def test_a_recipe_keeps_the_subject_that_was_found(tmp_path, name):
    rng = np.random.default_rng(0)
    frame = traps.honest(0, 100)
    frame.insert(0, name, rng.permutation(900)[:100] / (1 if name == "patient" else 10))
    frame = pd.concat([frame] * 4).assign(a=rng.normal(size=400))
    first = dataset(frame, tmp_path)[0]
    again = load_dataset(first.recipe, print)
    assert (again.recipe.group, again.group) == (name, name)
    assert again.schema.names == first.schema.names

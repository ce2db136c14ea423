import shlex

import numpy as np
import pandas as pd
import pytest

from tabserve.errors import TabserveError
from tabserve_training.data import raw
from tabserve_training.data.loading import load_dataset
from tabserve_training.recipe import parse_setting
from tests.samples import DATA, customers, recipe_for

ROWS = 200


def some(*values):
    return np.random.default_rng(1).choice(np.array(values, object), ROWS)


def dataset(tmp_path, frame, said=None, **settings):
    return load_dataset(
        recipe_for(frame, tmp_path, **{"target": "outcome", **settings}),
        (said if said is not None else []).append,
    )


def days(form):
    return (pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(ROWS) * 7 % 360, "D")).strftime(
        form
    )


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (some("1", "2.5", "?", "", "NA", " 3 "), "number"),
        (some("$1,200.50", "$3.10", "$15.00"), "number"),
        (some("12%", "7.5%"), "number"),
        ([*range(0, 3 * ROWS - 3, 3), 2.5][::-1], "number"),
        (some(*map(str, range(20, 60)), *["-", "unknown"] * 5), "number"),
        (some(*(f"{weight} kg" for weight in range(50, 90))), "number"),
        (days("%Y-%m"), "date"),
        (days("%Y-%m-%d 10:00:00 UTC"), "date"),
        (some("2", "3", "4", "5more"), "category"),
        (some("01234", "99950", "00501"), "category"),
        (some("TRUE", "false"), "boolean"),
        (days("%Y-%m-%d"), "date"),
        (days("%d/%m/%Y"), "date"),
        (days("%b %d, %Y"), "date"),
        (np.arange(ROWS) + 1, "set aside"),
        (["same"] * ROWS, "set aside"),
        ([""] * ROWS, "set aside"),
        ([f"the customer called about order {at}" for at in range(ROWS)], "text"),
    ],
)
def test_a_column_is_judged_by_all_its_values(tmp_path, values, role):
    found = dataset(tmp_path, customers(ROWS).assign(extra=values))
    assert found.decisions[-1].role == role


def test_na_is_a_country_among_countries_and_missing_elsewhere(tmp_path):
    frame = customers(ROWS).assign(country=some("NA", "US", "DE"), colour=some("NA", "red", "None"))
    country, colour = dataset(tmp_path, frame).schema.features[-2:]
    assert (country.categories, country.optional) == (("DE", "NA", "US"), False)
    assert (colour.categories, colour.optional) == (("None", "red"), True)


def test_letter_case_spaces_and_decimal_commas_change_nothing(tmp_path):
    clean = dataset(tmp_path, frame := customers(ROWS))
    untidy = frame.copy()
    untidy.loc[::5, ["plan", "outcome"]] = untidy.loc[::5, ["plan", "outcome"]].map(
        lambda text: f" {text.upper()} "
    )
    untidy.to_csv(
        path := tmp_path / "untidy.csv",
        sep=";",
        decimal=",",
        index=False,
        encoding="utf-16",
        na_rep="?",
    )
    found = dataset(tmp_path, path)
    assert found.labels == clean.labels
    assert [each.model_copy(update={"decimal": None}) for each in found.schema.features] == [
        each.model_copy(update={"decimal": None}) for each in clean.schema.features
    ]
    np.testing.assert_array_equal(found.rows.values, clean.rows.values)


def test_typos_in_a_number_column_are_reported_with_their_lines(tmp_path):
    frame = customers(ROWS).astype({"age": object})
    frame.loc[[3, 10], "age"] = ["4O", "old"]
    with pytest.raises(
        TabserveError, match=r"'age' holds numbers, except for '4O', 'old' on lines 5, 12"
    ):
        dataset(tmp_path, frame)
    assert (
        dataset(tmp_path, frame, columns={"age": {"missing": ["4O", "old"]}})
        .schema.features[0]
        .optional
    )


def test_ambiguous_dates_ask_for_their_format(tmp_path):
    frame = customers(ROWS).assign(day=some("01/02/2024", "03/04/2024", "05/06/2024"))
    with pytest.raises(TabserveError, match="date_format"):
        dataset(tmp_path, frame)
    assert (
        dataset(tmp_path, frame, columns={"day": {"date_format": "%d/%m/%Y"}})
        .schema.features[-1]
        .low
        == 19754
    )


@pytest.mark.parametrize(
    "leak",
    [
        lambda y: y,
        lambda y: (y == "left") * 7,
        lambda y: y.map({"left": "x", "stayed": "y"}).where(y.index > 1, "x"),
        lambda y: y + (y.index % 3).astype(str),
        lambda y: pd.Series(np.arange(ROWS) * 1.5).where((y == "left") & (y.index % 12 > 0)),
    ],
)
def test_a_column_that_gives_the_target_away_stops_training_by_name(tmp_path, leak):
    frame = customers(ROWS).assign(telltale=lambda frame: leak(frame.outcome))
    with pytest.raises(TabserveError, match="'telltale' gives the target"):
        dataset(tmp_path, frame)
    assert "telltale" in dataset(tmp_path, frame, keep=["telltale"]).schema.names
    assert "telltale" in dataset(tmp_path, frame, drop=["telltale"]).schema.ignored


def test_a_strong_honest_feature_is_no_leak(tmp_path):
    assert (
        len(dataset(tmp_path, pd.read_csv(DATA / "iris.csv")[:100], target="species").schema.names)
        == 4
    )


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("yes", "only one class"),
        (np.linspace(0, 1, ROWS), "looks continuous"),
        (np.arange(ROWS) * 3, "looks continuous"),
    ],
)
def test_a_target_that_is_not_classes_is_refused(tmp_path, outcome, message):
    with pytest.raises(TabserveError, match=message):
        dataset(tmp_path, customers(ROWS).assign(outcome=outcome))


def test_rows_with_no_label_and_tiny_classes_are_reported(tmp_path):
    frame, said = customers(ROWS), []
    frame.loc[[0, 1, 2], "outcome"] = [None, "?", "odd"]
    assert len(dataset(tmp_path, frame, said).actual) == ROWS - 2
    assert "2 rows with no label, on lines 2, 3" in said[0]
    assert "'odd' has only 1 row, on line 4" in said[1]


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "MAX_ROWS", 100)
    with pytest.raises(TabserveError, match="over the limit of 100 rows"):
        dataset(tmp_path, customers(ROWS))


def test_an_id_that_repeats_groups_the_folds(tmp_path):
    frame = customers(ROWS).assign(patient_id=np.arange(ROWS) % 40)
    found = dataset(tmp_path, frame, said := [])
    assert (found.group, found.decisions[-1].role) == ("patient_id", "set aside")
    assert "--no-group" in said[0]


def test_a_two_digit_year_that_lands_far_ahead_is_refused(tmp_path):
    with pytest.raises(TabserveError, match="century"):
        dataset(tmp_path, customers(ROWS).assign(born=some("05/20/55", "06/21/80")))


def test_the_suggested_setting_works_for_any_column_name(tmp_path):
    frame = customers(ROWS).assign(**{"it's kg.net": [*range(0, 2 * ROWS - 2, 2), "oops"]})
    with pytest.raises(TabserveError) as refusal:
        dataset(tmp_path, frame)
    option = shlex.split(str(refusal.value).split("--set ")[1].split(", or take")[0])[0]
    assert parse_setting(option) == (("columns", "it's kg.net", "missing"), ["oops"])


def test_the_recipe_says_which_labels_are_missing_and_which_are_classes(tmp_path):
    frame = customers(ROWS).assign(outcome=some("NA", "EMEA", "APAC", "-"))
    found = dataset(tmp_path, frame, labels={"NA": "NA"}, columns={"outcome": {"missing": ["-"]}})
    assert found.labels == ("APAC", "EMEA", "NA")


def test_numbers_whose_squares_vanish_get_an_example_in_their_range(tmp_path):
    frame = customers(60)
    frame["spend"] *= 1e-170
    schema = load_dataset(recipe_for(frame, tmp_path), print).schema
    assert frame.spend.min() <= schema.example()["spend"] <= frame.spend.max()

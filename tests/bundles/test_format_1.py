"""Whole bundles as the first release wrote them, with their pipelines and recipes."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import tabserve
from tabserve_training.recipe import load_recipe
from tests.samples import customers, draft_for

FOLDERS = sorted((Path(__file__).parents[1] / "format_1" / "with_pipeline").iterdir())
each_bundle = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@each_bundle
def test_the_bundle_and_its_pipeline_give_their_answers(folder):
    cases = json.loads((folder / "answers.json").read_text())
    model = tabserve.load(folder, allow_pickle=True)
    found = pd.DataFrame(model.predict_proba(cases["records"]))
    np.testing.assert_allclose(found, cases["probabilities"], rtol=0, atol=1e-9)
    assert model.predict(cases["records"]) == cases["labels"]
    frame = pd.DataFrame(cases["records"]).fillna(np.nan)
    pipeline = joblib.load(folder / "1" / "pipeline.joblib")
    np.testing.assert_allclose(pipeline.predict_proba(frame), found, rtol=0, atol=1e-9)
    assert type(pipeline).__name__ in repr(pipeline)


@each_bundle
def test_its_tables_are_read_leniently_too(folder):
    model, frame = tabserve.load(folder, allow_pickle=True), customers(3).dropna(axis=1, how="all")
    frame.loc[0, "plan"] = "Gold"
    expected = "unknown_category" if folder.name == "splines" else "new_value"  # Its plan is open.
    assert [each["code"] for each in model.warnings(frame)[0]][:1] == [expected]
    assert set(model.predict(frame)) <= set(model.labels)


@pytest.mark.parametrize("name", ["smote", "weighted"])
def test_its_recipe_still_trains(tmp_path, name):
    recipe = shutil.copy(FOLDERS[0].with_name(name) / "1" / "recipe.toml", tmp_path)
    customers(150).to_csv(tmp_path / "customers.csv", index=False)
    assert draft_for(recipe).origin.estimator == load_recipe(Path(recipe)).estimator

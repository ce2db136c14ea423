"""Whole bundles of format 2. Their answers are those of the pipelines that they were made from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from tabserve.analysis.judging import Judge
from tabserve.bundles.manifest import RuleSettings
from tabserve.runtime.model import load_model
from tabserve_training.recipe import load_recipe
from tabserve_training.release.ruling import set_rule

STORED = Path(__file__).parents[1] / "format_2"


@pytest.mark.parametrize("name", ["auto", "formulas", "monotone"])
def test_its_pipeline_and_recipe_still_load(name):
    cases = json.loads((STORED / name / "answers.json").read_text())
    pipeline = joblib.load(STORED / name / "1" / "pipeline.joblib")
    found = pipeline.predict_proba(pd.DataFrame(cases["records"]).fillna(np.nan))
    np.testing.assert_allclose(found, cases["probabilities"], rtol=0, atol=1e-9)
    assert load_recipe(STORED / name / "1" / "recipe.toml").target == "outcome"


@pytest.mark.parametrize("name", ["auto", "monotone"])
def test_a_rule_can_be_set_from_its_stored_predictions_and_findings(tmp_path, name):
    model = load_model(shutil.copytree(STORED / name, tmp_path / name) / "1")
    assert len(Judge(model).seen.digests) == 200
    settings = RuleSettings(label="left", top=0.2)
    ruling = set_rule(model, settings, None, tmp_path / name, promote=True)
    assert ruling.expected.volume == pytest.approx(0.2, abs=0.01)


def test_cached_kernels_run_without_the_compiler():
    """A missing symbol would end the process, so this takes one that has compiled nothing."""
    bundles = [str(path.parent) for path in STORED.glob("*/1/manifest.json")]
    for bundle in bundles:
        load_model(Path(bundle))
    script = (
        "import sys, pathlib; from tabserve.runtime.model import load_model\n"
        "models = [load_model(pathlib.Path(each)) for each in sys.argv[1:]]\n"
        "print(len(models), 'numba.np.linalg' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *bundles], text=True)
    assert printed.split() == [str(len(bundles)), "False"]
    assert len(bundles) > 2

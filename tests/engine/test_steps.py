import json
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, neighbors, tree

import tabserve
from tabserve.engine import curves, grams, splines, storage
from tabserve.engine.compose import chain
from tabserve.engine.step import Step
from tabserve.engine.storage import parts
from tabserve.engine.terms import Terms, packed
from tabserve.engine.trees import Trees
from tabserve.errors import BundleError
from tabserve.runtime.model import load_model
from tabserve_training.compile.classifiers import probabilities
from tabserve_training.compile.columns import Source

STORED = sorted(path.parent for path in Path(__file__).parents[1].glob("format_*/*/1"))

TREES = {
    "tree": lambda seed: tree.DecisionTreeClassifier(random_state=seed),
    "forest": lambda seed: ensemble.RandomForestClassifier(5, random_state=seed),
    "extra": lambda seed: ensemble.ExtraTreesClassifier(70, max_depth=4, random_state=seed),
    "gradient": lambda seed: ensemble.GradientBoostingClassifier(n_estimators=4, random_state=seed),
    "histogram": lambda seed: ensemble.HistGradientBoostingClassifier(
        max_iter=4, min_samples_leaf=2
    ),
}


def compiled(model, width):
    step = probabilities(model, Source(None, width).columns())
    assert step.check(width) == len(model.classes_)
    return step


@pytest.mark.parametrize("kind", TREES)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 10_000), scale=st.sampled_from([1e-3, 1, 1e7]), classes=st.integers(2, 4)
)
def test_trees_agree_on_and_beside_every_threshold(kind, seed, scale, classes):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(60, 3)) * scale, np.arange(60) % classes
    gaps = kind != "gradient"
    x[rng.random(x.shape) < 0.1 * gaps * (seed % 2)] = np.nan
    model = TREES[kind](seed).fit(x, y)
    step = compiled(model, 3)
    [trees] = [part for part in parts(step) if isinstance(part, Trees)]
    cuts = trees.thresholds[trees.thresholds < 1e30]
    singles = cuts.astype(np.float32)
    near = [
        np.nextafter(each, each.dtype.type(way))
        for each in (cuts, singles)
        for way in (-np.inf, np.inf)
    ]
    values = np.concatenate([cuts, singles, *near, [np.nan if gaps else 0] * len(cuts)])
    probe = rng.choice(values, (int(rng.integers(1, 700)), 3))
    np.testing.assert_allclose(step.run(probe), model.predict_proba(probe), rtol=0, atol=1e-12)


@given(
    st.integers(0, 10_000),
    st.integers(1, 12),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from(["uniform", "distance"]),
)
def test_neighbours_break_ties_as_scikit_learn_does(seed, k, metric, weights):
    rng = np.random.default_rng(seed)
    grid = rng.integers(0, 4, (400, 3)) / 3
    model = neighbors.KNeighborsClassifier(k, metric=metric, weights=weights).fit(
        grid[:300], rng.integers(3, size=300)
    )
    np.testing.assert_allclose(
        compiled(model, 3).run(grid[300:]), model.predict_proba(grid[300:]), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_stored_bundles_still_give_their_answers(folder):
    model, cases = tabserve.load(folder), json.loads((folder / "answers.json").read_text())
    found = pd.DataFrame(model.predict_proba(cases["records"]))
    tolerance = load_model(folder / "1").manifest.tolerance
    np.testing.assert_allclose(found, cases["probabilities"], rtol=0, atol=tolerance)
    assert model.predict(cases["records"]) == cases["labels"]


def test_stored_bundles_cover_every_step():
    used = {type(part) for folder in STORED for part in parts(load_model(folder / "1").engine)}
    assert used == set(storage.KINDS.values())


def with_inputs(step, width):
    """Each step that has no children, with the width of its input."""
    if not hasattr(step, "steps"):
        yield step, width
    for child in getattr(step, "steps", ()):
        yield from with_inputs(child, width)
        width = child.check(width) if type(step).__name__ == "Chain" else width


def damaged(array, rng):
    yield array[:-1].copy()
    yield array[..., :-1].copy()
    for wrong in (
        (-2, -1, 1, len(array), 10**6, 2**62) if array.size and array.dtype == np.int64 else ()
    ):
        for place in rng.integers(array.size, size=6):
            changed = array.copy()
            changed.flat[place] = wrong
            yield changed


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_step_that_passes_its_check_stays_in_bounds(folder, monkeypatch):
    """The kernels run as plain Python here, where an index out of bounds raises."""
    model, rng = load_model(folder / "1"), np.random.default_rng(0)
    program = model.engine
    width = program.inputs(model.validator.records([model.schema.example()])).shape[1]
    refused = 0
    whole = (
        chain(program.shared, program.probabilities) if program.shared else program.probabilities
    )
    for step, inputs in with_inputs(whole, width):
        assert isinstance(step, Step)
        as_python(monkeypatch, sys.modules[type(step).__module__])
        arrays = {
            f.name: getattr(step, f.name)
            for f in fields(step)
            if isinstance(getattr(step, f.name), np.ndarray)
        }
        for name, array in arrays.items():
            for wrong in damaged(array, rng):
                broken = replace(step, **{name: wrong})
                try:
                    broken.check(inputs)
                except BundleError:
                    refused += 1
                    continue
                with np.errstate(all="ignore"):
                    assert len(broken.run(rng.integers(0, 3, (2, inputs)).astype(float))) == 2
    assert refused


def as_python(monkeypatch, module):
    for name, kernel in list(vars(module).items()):
        if hasattr(kernel, "py_func"):
            monkeypatch.setattr(module, name, kernel.py_func)


def accepted_forgeries(step, width):
    """The step with one array damaged, wherever its check lets that pass."""
    rng = np.random.default_rng(0)
    for name in (f.name for f in fields(step) if isinstance(getattr(step, f.name), np.ndarray)):
        for wrong in damaged(getattr(step, name), rng):
            broken = replace(step, **{name: wrong})
            try:
                broken.check(width)
            except BundleError:
                continue
            yield broken


@pytest.mark.parametrize("analyzer", ["word", "char", "char_wb"])
def test_terms_that_pass_their_check_stay_in_bounds(analyzer, monkeypatch):
    as_python(monkeypatch, grams)
    arrays = np.ones(3), np.ones((3, 2)), np.array([1, 2]), np.array([-1, 3, -1])
    step = Terms(0, *packed(["ab", "ab cd", "cd"]), *arrays, analyzer=analyzer, longest=2)
    forgeries = list(accepted_forgeries(replace(step, stop_words=("the",)), 4))
    assert forgeries
    for broken in forgeries:
        with np.errstate(over="ignore"):
            broken.write(["ab the cd ab", "", "a", "cd"], out := np.zeros((4, 4)))
        assert not out[1].any()


@pytest.mark.parametrize(
    "step",
    [
        curves.Quantiles(np.array([[0.0, 1, 1], [2, 1, np.nan]]), np.linspace(0, 1, 3), True, True),
        splines.BSplines(
            np.array([[0.0, 1, 2, 3], [np.nan, -1, 0, 0]]), 1, 2, False, np.ones((2, 4, 2))
        ),
        splines.BSplines(np.array([[0.0, 1, 2, 3], [1, 1, 1, 1]]), 1, 1, True, np.ones((0, 4, 1))),
        splines.Splines(np.array([[0.0, 1], [np.nan, -1]]), np.ones((6, 2, 3)), False),
        splines.Splines(np.array([[0.0, 1], [1, 1]]), np.ones((6, 2, 3)), True),
    ],
)
def test_curves_that_pass_their_check_stay_in_bounds(step, monkeypatch):
    as_python(monkeypatch, curves)
    as_python(monkeypatch, splines)
    x = np.repeat([[-np.inf], [-1], [0.5], [1], [3], [np.inf], [np.nan]], 2, axis=1)
    for broken in step, *accepted_forgeries(step, 2):
        with np.errstate(all="ignore"):
            assert broken.run(x).shape == (len(x), broken.check(2))

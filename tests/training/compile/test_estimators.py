"""Ensembles, curves and other libraries' encoders, on rows that the import never saw."""

import category_encoders
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, naive_bayes, svm
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import tabserve
from tabserve.errors import TabserveError
from tabserve_training.compile.category_encoders import ONE_COLUMN
from tabserve_training.compile.columns import Source, materialise
from tabserve_training.compile.transformers import transform
from tests.imports import assert_alike, draft_of, mostly_slow
from tests.samples import customers

pytestmark = pytest.mark.filterwarnings("ignore")

INPUTS = ["age", "spend", "visits", "plan", "region"]


def prepared(last, *numbers):
    numbers = make_pipeline(SimpleImputer(), *(numbers or [pre.StandardScaler()]))
    branches = (numbers, INPUTS[:3]), (pre.OneHotEncoder(), INPUTS[3:])
    return make_pipeline(make_column_transformer(*branches), last)


def members():
    return [("a", ensemble.RandomForestClassifier(3, random_state=0)), ("b", svm.LinearSVC())]


def bagging(member=None, **options):
    return prepared(ensemble.BaggingClassifier(member, 4, random_state=0, **options))


MODELS = {
    "stack": lambda: prepared(ensemble.StackingClassifier(members(), cv=2)),
    "stack of pipelines": lambda: ensemble.StackingClassifier(
        [(name, prepared(each)) for name, each in members()], svm.SVC(probability=True), cv=2
    ),
    "stack and inputs": lambda: prepared(
        ensemble.StackingClassifier(members(), DecisionTreeClassifier(), cv=2, passthrough=True)
    ),
    "bagged trees": lambda: bagging(max_features=0.6, bootstrap_features=True),
    "bagged votes": lambda: bagging(svm.SVC(), max_features=0.8),
    "bagged neighbours": lambda: bagging(KNeighborsClassifier(1), max_samples=5),
    "adaboost": lambda: prepared(ensemble.AdaBoostClassifier(n_estimators=12)),
    "adaboost of bayes": lambda: prepared(
        ensemble.AdaBoostClassifier(naive_bayes.BernoulliNB(), n_estimators=4)
    ),
    "bernoulli": lambda: prepared(naive_bayes.BernoulliNB(binarize=0.2)),
    "complement": lambda: prepared(naive_bayes.ComplementNB(norm=True), pre.QuantileTransformer()),
    "splines": lambda: prepared(LogisticRegression(), pre.SplineTransformer(extrapolation="error")),
}


@pytest.mark.parametrize("classes", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", mostly_slow(MODELS, "stack", "bagged trees", "adaboost"))
def test_a_model_compiles_with_its_own_labels(tmp_path, name, classes):
    frame = customers(200, classes)
    model = MODELS[name]().fit(frame[INPUTS], frame.outcome)
    draft = draft_of(tmp_path, model, frame[: 3 if name == "splines" else 40])
    assert_alike(draft, model, customers(150, seed=1)[INPUTS])


CURVES = st.one_of(
    st.builds(
        pre.QuantileTransformer,
        n_quantiles=st.sampled_from([2, 7, 50]),
        output_distribution=st.sampled_from(["uniform", "normal"]),
    ),
    st.builds(
        pre.SplineTransformer,
        n_knots=st.integers(5, 7),
        degree=st.integers(1, 3),
        knots=st.sampled_from(["uniform", "quantile"]),
        extrapolation=st.sampled_from(["constant", "linear", "continue", "periodic"]),
        include_bias=st.booleans(),
        handle_missing=st.just("zeros"),
    ).filter(lambda spline: (spline.degree, spline.extrapolation) != (1, "linear")),
)


@given(CURVES, st.integers(0, 1000))
def test_curves_agree_on_beside_and_beyond_their_knots(curve, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.lognormal(size=50), rng.integers(0, 12, 50)])
    step = materialise(transform(curve.fit(x), Source(None, 2).columns()))
    step.check(2)
    probe = np.vstack([x, x + 1e-9, x - 1e-9, x * 1.5 - 2, [[np.nan, np.nan]]])
    np.testing.assert_allclose(step.run(probe), curve.transform(probe), rtol=1e-9, atol=1e-9)
    if isinstance(curve, pre.SplineTransformer):  # Trees can split on the last bit.
        np.testing.assert_array_equal(step.run(probe), curve.transform(probe))


def encoded(encoder):
    frame = customers(200)
    model = make_pipeline(encoder, SimpleImputer(), LogisticRegression())
    return model.fit(frame[INPUTS], frame.outcome), frame[:40]


def with_new_values():
    fresh = customers(40, seed=1)[INPUTS]
    fresh.loc[0, "plan"], fresh.loc[1, "plan"], fresh.loc[2, "visits"] = "Gold", np.nan, 9
    fresh.loc[3, "region"] = "abroad"
    return fresh


@pytest.mark.parametrize("name", mostly_slow(sorted(ONE_COLUMN), "BinaryEncoder"))
def test_each_encoder_of_category_encoders(tmp_path, name):
    model, sample = encoded(getattr(category_encoders, name)(cols=INPUTS[2:]))
    assert_alike(draft_of(tmp_path, model, sample), model, with_new_values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TargetEncoder", "OneHotEncoder", "CatBoostEncoder"])
@pytest.mark.parametrize(
    "options",
    [
        {"handle_unknown": "error"},
        {"handle_unknown": "return_nan", "handle_missing": "return_nan"},
        {"drop_invariant": True, "return_df": False},
    ],
)
def test_the_options_of_category_encoders(tmp_path, name, options):
    model, sample = encoded(getattr(category_encoders, name)(**options))
    assert_alike(draft_of(tmp_path, model, sample), model, with_new_values())


def test_an_encoder_with_no_list_of_values_is_named(tmp_path):
    model, sample = encoded(category_encoders.HashingEncoder(max_process=1))
    with pytest.raises(TabserveError, match="the step HashingEncoder of category_encoders"):
        draft_of(tmp_path, model, sample)


@pytest.mark.parametrize("extrapolation", ["constant", "linear", "continue"])
def test_a_spline_is_exactly_zero_where_the_original_is(extrapolation):
    """LightGBM splits between zero and anything else."""
    x = np.linspace(0, 1, 30)[:, None]
    spline = pre.SplineTransformer(extrapolation=extrapolation).fit(x)
    step = materialise(transform(spline, Source(None, 1).columns()))
    probe = np.vstack([x, [[-1], [2]]])
    np.testing.assert_array_equal(step.run(probe) == 0, spline.transform(probe) == 0)


BEFORE_TREES = {
    "splines": pre.SplineTransformer,
    "normal scores": lambda: pre.QuantileTransformer(n_quantiles=99, output_distribution="normal"),
    "lengths": pre.Normalizer,
    "clipped": lambda: pre.MaxAbsScaler(clip=True),
    "projected": lambda: PCA(4),
}


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("name", BEFORE_TREES)
@pytest.mark.slow
def test_trees_in_double_precision_split_computed_values_as_they_did(name, is_whole):
    """Repeated rows make thresholds of values, and a grid puts new rows half way between them."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 7, (900, 5)) if is_whole else rng.lognormal(size=(900, 9)).round(2)
    frame = pd.DataFrame(values).add_prefix("n")
    seen = frame.iloc[np.arange(1200) % 400]
    trees = ensemble.HistGradientBoostingClassifier(max_iter=15, min_samples_leaf=3)
    model = make_pipeline(BEFORE_TREES[name](), trees).fit(seen, np.tile(rng.random(400) < 0.5, 3))
    found = tabserve.import_model(model, frame[:20]).predict_proba(frame)
    np.testing.assert_allclose(found, model.predict_proba(frame), rtol=0, atol=1e-9)

import json
import subprocess
import sys
from functools import cache

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import tabserve
from tabserve.engine.hashes import WholeHashes, hashed
from tabserve.engine.storage import parts
from tabserve.errors import InvalidInputError, TabserveError
from tabserve_training.compile.boosters.xgboost import _names as xgboost_names
from tabserve_training.compile.classifiers import probabilities
from tabserve_training.compile.columns import Source
from tests.imports import as_records, draft_of
from tests.samples import published

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

NAMED = ["shop", "town", "plan"]
QUIET = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}


def xgb(**options):
    return xgboost.XGBClassifier(**{"n_estimators": 12, "n_jobs": 1} | options)


def lgb(**options):
    usual = {"n_estimators": 12, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
    return lightgbm.LGBMClassifier(**usual | {"min_data_per_group": 3, "cat_smooth": 1} | options)


def cat(**options):
    return catboost.CatBoostClassifier(**{"iterations": 12} | QUIET | options)


PLAIN = {"xgboost": xgb, "lightgbm": lgb, "catboost": cat}
NATIVE = {
    "xgboost": lambda: xgb(enable_categorical=True),
    "lightgbm": lgb,
    "catboost": lambda: cat(iterations=210, learning_rate=0.2, cat_features=NAMED),
}
OPTIONS = {
    **PLAIN,
    "xgboost pruned": lambda: xgb(tree_method="exact", gamma=1.5),
    "xgboost dart": lambda: xgb(booster="dart", rate_drop=0.4),
    "xgboost forest": lambda: xgboost.XGBRFClassifier(n_estimators=5, n_jobs=1),
    "xgboost vector leaves": lambda: xgb(multi_strategy="multi_output_tree"),
    "xgboost marker": lambda: xgb(missing=1.0),
    "xgboost codes": lambda: xgb(enable_categorical=True, feature_types=["q", "q", "q", "c"]),
    "lightgbm zeros": lambda: lgb(zero_as_missing=True),
    "lightgbm no missing": lambda: lgb(use_missing=False, sigmoid=0.7),
    "lightgbm forest": lambda: lgb(boosting_type="rf", subsample=0.7, subsample_freq=1),
    "lightgbm dart": lambda: lgb(boosting_type="dart"),
    "lightgbm codes": lambda: lgb(categorical_feature=[3]),
    "lightgbm no splits": lambda: lgb(min_child_samples=1000),
    "catboost high NaN": lambda: cat(nan_mode="Max", boost_from_average=None, depth=9),
    "catboost depthwise": lambda: cat(grow_policy="Depthwise"),
    "catboost lossguide": lambda: cat(grow_policy="Lossguide", nan_mode="Max"),
}


def tolerance(name):
    return 1e-5 if name.startswith("xgboost") else 1e-9


@pytest.mark.parametrize("name", OPTIONS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 10_000), scale=st.sampled_from([1e-3, 1, 1e7]), classes=st.integers(2, 4)
)
def test_boosters_agree_on_and_beside_every_threshold(name, seed, scale, classes):
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [rng.normal(size=(300, 2)) * scale, rng.integers(-2, 3, 300), rng.integers(40, size=300)]
    )
    y = (x[:, 3] % 3 + (x[:, 0] > 0) + (x[:, 2] == 0) + rng.integers(2, size=300)).astype(
        int
    ) % classes
    x[rng.random(x.shape) < [0.1, 0, 0.1 * (seed % 2), 0.05]] = np.nan
    model = OPTIONS[name]().fit(x, y)
    step = probabilities(model, Source(None, 4).columns())
    assert step.check(4) == classes
    cuts = np.concatenate([getattr(part, "thresholds", []) for part in parts(step)])
    cuts = np.concatenate([cuts[np.abs(cuts) < 1e30], [0, 1, -1, 1e-35, -1e-35]])
    singles = cuts.astype(np.float32)
    halfway = singles / 2.0 + np.nextafter(singles, np.float32(np.inf)).astype(float) / 2
    marks = cuts, singles, halfway
    near = [np.nextafter(each, each.dtype.type(way)) for each in marks for way in (-np.inf, np.inf)]
    probe = rng.choice(np.concatenate([*marks, *near, cuts * np.nan]), (2000, 4))
    probe[::2, 3] = rng.integers(-2, 45, 1000) + rng.choice([0, 0, 0.5, -1e-9], 1000)
    probe[::3, 2] = rng.choice(np.concatenate(near).reshape(6, -1)[:, -5:].ravel(), 667)
    found = step.run(probe)
    np.testing.assert_allclose(found, model.predict_proba(probe), rtol=0, atol=tolerance(name))
    np.testing.assert_array_equal([step.run(row[None])[0] for row in probe[:50]], found[:50])


@cache
def _table(rows, seed, shops):
    rng = np.random.default_rng(seed)
    shop, town, plan = (rng.integers(count, size=rows) for count in (shops, 12, 2))
    shop[::2] %= 40
    frame = pd.DataFrame(
        {
            "my age": rng.normal(40, 10, rows).round(1),
            "shop": [f"{code:05}" for code in shop],
            "spend": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, 9, rows).round(2)),
            "town": [f"town {'x' * 9 * code}" + "y" for code in town],
            "plan": np.array(["Basic", "Plus"])[plan],
        }
    )
    signal = shop % 3 + (town + plan) % 2 + (frame["my age"] > 40) * (town % 3) + frame.spend.isna()
    return frame, np.where(rng.random(rows) < 0.1, 0, signal)


def table(rows=6000, seed=0, shops=4000, classes=2):
    frame, y = _table(rows, seed, shops)
    return frame.astype(dict.fromkeys(NAMED, "category")), y % classes


def numbers(classes=2):
    frame, y = table(classes=classes)
    return frame.assign(**{name: frame[name].cat.codes for name in NAMED}), y


def imported(folder, model, sample, allow_pickle=False):
    """`model` is a path, or something to pickle."""
    if not hasattr(model, "exists"):
        joblib.dump(model, model := folder / "model.joblib")
    draft = draft_of(folder, model, sample, pickle=allow_pickle)
    return tabserve.load(published(draft, folder).path, allow_pickle=allow_pickle)


def assert_same(loaded, frame, expected, name):
    if expected.ndim == 1:
        expected = np.column_stack([1 - expected, expected])
    np.testing.assert_allclose(loaded.predict_proba(frame), expected, rtol=0, atol=tolerance(name))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("sampled", [60, 6000])
@pytest.mark.parametrize("name", NATIVE)
def test_thousands_of_categories_that_the_sample_may_lack(tmp_path, name, sampled, classes):
    frame, y = table(classes=classes)
    model = NATIVE[name]().fit(frame, y)
    assert len(frame.shop.cat.categories) > 2000
    loaded = imported(tmp_path, model, frame[:sampled])
    mixed = frame.assign(shop=frame.shop.array[::-1])
    assert_same(loaded, mixed, model.predict_proba(mixed), name)
    fresh = table(500, 1, 8000)[0]
    if name == "xgboost":
        with pytest.raises(InvalidInputError, match="shop"):
            loaded.predict(fresh, strict=True)
    else:
        fresh["plan"] = fresh.plan.cat.rename_categories(["Basic", "Unheard of"])
        assert_same(loaded, fresh, model.predict_proba(fresh), name)
    if name != "catboost":
        blank = frame[:500].assign(shop=frame.shop[:500].where(frame.spend[:500] > 9))
        assert_same(loaded, blank, model.predict_proba(blank), name)


@pytest.mark.parametrize("name", NATIVE)
def test_categories_that_are_numbers_or_not_ascii(tmp_path, name):
    frame, y = table(2000, shops=50)
    towns = sorted(
        [
            "Köln",
            "São",
            "Zürich",
            "東京",
            "Ålesund",
            "Αθήνα",
            "Łódź",
            "Wien",
            "Oslo",
            "Bern",
            "Ys",
            "Umeå",
        ]
    )
    frame["town"] = frame.town.cat.rename_categories(towns)
    frame["shop"] = (frame.shop.astype(int) * 1000 - 7).astype("category")
    model = NATIVE[name]().fit(frame, y)
    assert_same(imported(tmp_path, model, frame[:300]), frame, model.predict_proba(frame), name)


def test_xgboost_names_that_were_measured_in_characters(monkeypatch):
    """As XGBoost stored Bern, São and 東京 before version 3.4."""
    stored = {"offsets": [0, 4, 7, 9], "values": list("BernSão東京".encode()[:9])}
    with pytest.raises(TabserveError, match="Import it with that version"):
        xgboost_names(stored, [], "town")
    monkeypatch.setattr("xgboost.__version__", "3.3.0")
    assert xgboost_names(stored, ["東京", "São"], "town") == ["Bern", "São", "東京"]
    with pytest.raises(TabserveError, match="lost the names of the last"):
        xgboost_names(stored, ["São"], "town")


def test_xgboost_refuses_only_the_sample_rows_with_new_categories(tmp_path, capsys):
    frame, y = table(2000, shops=50)
    model = NATIVE["xgboost"]().fit(frame, y)
    sample = frame[:100].astype({"plan": str})
    sample.loc[3, "plan"] = "Gold"
    assert_same(imported(tmp_path, model, sample), frame, model.predict_proba(frame), "xgboost")
    assert "refuses 1 row of the sample" in capsys.readouterr().out


def test_lightgbm_with_an_ordered_categorical(tmp_path):
    frame, y = table(2000, shops=50)
    frame["plan"] = frame.plan.cat.reorder_categories(["Plus", "Basic"], ordered=True)
    model = lgb().fit(frame, y)
    assert_same(
        imported(tmp_path, model, frame[:50]), frame, model.predict_proba(frame), "lightgbm"
    )


@pytest.mark.parametrize(
    "options",
    [
        {"one_hot_max_size": 20, "nan_mode": "Max"},
        {"ctr_leaf_count_limit": 20},
        {"simple_ctr": ["Buckets", "BinarizedTargetMeanValue", "Counter"]},
        {"simple_ctr": ["Borders:Prior=0.3/1:CtrBorderCount=50"], "grow_policy": "Depthwise"},
    ],
)
def test_catboost_statistics(tmp_path, options):
    frame, y = table(2000, shops=300, classes=3)
    model = NATIVE["catboost"]().set_params(**options).fit(frame, y)
    fresh = table(2000, 1, 400)[0]
    assert_same(imported(tmp_path, model, frame), fresh, model.predict_proba(fresh), "catboost")


@pytest.mark.parametrize("labels", [[False, True], [0.5, 2.0], [7, -3, 12], ["b", "a", "c"]])
@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_labels_stay_the_originals(tmp_path, name, labels):
    frame, y = numbers(len(labels))
    if name == "lightgbm" and labels == [0.5, 2.0]:
        labels = [1.0, 2.0]
    model = PLAIN[name]().fit(frame, np.array(labels)[y])
    found = imported(tmp_path, model, frame[:100]).predict(frame)
    assert found.tolist() == model.predict(frame).ravel().tolist()


def test_catboost_takes_numbers_for_names_and_warns_only_of_new_ones(tmp_path):
    frame, y = table(2000, shops=300)
    frame["shop"] = frame.shop.astype(int)
    search = GridSearchCV(cat(iterations=60), {"depth": [4]}, cv=2)
    model = search.fit(frame, y, cat_features=NAMED)
    records, expected = as_records(frame[:300]), model.predict_proba(frame[:300])[:, 1]
    for sample in frame[:40], frame:
        loaded = imported(tmp_path, model, sample.iloc[:, ::-1])
        found = [each[1] for each in loaded.predict_proba(records)]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
        with pytest.raises(InvalidInputError, match="shop"):
            loaded.predict(records[0] | {"shop": None})
    assert not loaded.warnings(records)
    assert [n["feature"] for n in loaded.warnings([records[0] | {"shop": 999}])[0]] == ["shop"]


def test_a_lightgbm_file_that_was_saved_again_on_windows(tmp_path):
    frame, y = table(2000, shops=50)
    model, path = lgb().fit(frame, y), tmp_path / "model.txt"
    path.write_text(model.booster_.model_to_string(), "utf-8-sig", newline="\r\n")
    assert_same(imported(tmp_path, path, frame[:9]), frame, model.predict_proba(frame), "lightgbm")


def test_texts_of_every_length_hash_as_in_catboost(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcdefgh"), size)) for size in range(200)] + ["é", "日本語"]
    pool = catboost.Pool([[text] for text in texts], np.arange(len(texts)) % 2, cat_features=[0])
    cat(one_hot_max_size=255).fit(pool).save_model(str(tmp_path / "m.json"), "json", pool=pool)
    listed = json.loads((tmp_path / "m.json").read_text())["features_info"]["cat_features_hash"]
    theirs = {each["value"]: each["hash"] % 2**32 for each in listed}
    assert dict(zip(texts, hashed(texts) % 2**32, strict=True)) == theirs
    whole = [0, -7, 10, 123456789, -(2**62), 10**17]
    found = WholeHashes().run(np.array([[*whole, 0.5, np.nan, 1e19]], float))[0]
    np.testing.assert_array_equal(found, [*hashed(list(map(str, whole))), *[np.nan] * 3])


def stopped_early(name, frame, y):
    """A classifier and a native booster, each with its own predictions."""
    train, test = (frame[:3000], y[:3000]), (frame[3000:], y[3000:])
    classes = len(set(y))
    if name == "xgboost":
        model = xgb(
            n_estimators=99, learning_rate=1, early_stopping_rounds=3, enable_categorical=True
        )
        model.fit(*train, eval_set=[test], verbose=False)
        matrices = [
            xgboost.DMatrix(*each, enable_categorical=True) for each in (train, test, (frame,))
        ]
        booster = xgboost.train(
            model.get_xgb_params() | ({"num_class": classes} if classes > 2 else {}),
            matrices[0],
            99,
            evals=[(matrices[1], "test")],
            early_stopping_rounds=3,
            verbose_eval=False,
        )
        assert model.best_iteration < model.get_booster().num_boosted_rounds() - 1
        return model, booster, booster.predict(matrices[2])
    if name == "lightgbm":
        stop = lightgbm.early_stopping(3, verbose=False)
        model = lgb(n_estimators=99, learning_rate=1).fit(*train, eval_set=[test], callbacks=[stop])
        assert model.best_iteration_ < 90
        return model, model.booster_, model.booster_.predict(frame)
    named = [column for column in NAMED if getattr(frame, "dtypes", {}).get(column) == "category"]
    options = {"iterations": 99, "learning_rate": 1, "early_stopping_rounds": 3, **QUIET}
    model = cat(**options).fit(*train, cat_features=named, eval_set=test)
    booster = catboost.CatBoost(
        options | {"loss_function": model.get_all_params()["loss_function"]}
    )
    booster.fit(*train, cat_features=named, eval_set=test)
    assert model.tree_count_ < 90
    return model, booster, booster.predict(frame, "Probability")


@pytest.mark.parametrize(("named", "classes"), [(True, 2), (True, 3), (False, 3)])
@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("xgboost", "json"),
        ("xgboost", "ubj"),
        ("lightgbm", "txt"),
        ("catboost", "cbm"),
        ("catboost", "json"),
    ],
)
def test_early_stopping_in_wrappers_native_boosters_and_files(
    tmp_path, name, suffix, named, classes
):
    frame, y = table(shops=50, classes=classes) if named else numbers(classes)
    given = frame if named else frame.to_numpy()
    model, booster, native = stopped_early(name, given, y)
    sources = [(model, model.predict_proba(given)), (booster, native)]
    for at, (source, expected) in enumerate(list(sources)):
        path = tmp_path / f"saved-{at}.{suffix}"
        options = {"format": suffix} if name == "catboost" else {}
        getattr(source, "booster_", source).save_model(str(path), **options)
        sources.append((path, expected))
    for source, expected in sources:
        assert_same(imported(tmp_path, source, frame[:200]), frame, expected, name)


def encoded(encoder, **options):
    scaled = make_pipeline(SimpleImputer(), StandardScaler())
    steps = (scaled, ["my age"]), (encoder, NAMED), ("passthrough", ["spend"])
    return make_column_transformer(*steps, **options)


PIPELINES = {
    "sparse": lambda make: make_pipeline(encoded(OneHotEncoder(handle_unknown="ignore")), make()),
    "dense": lambda make: make_pipeline(
        encoded(OneHotEncoder(handle_unknown="ignore"), sparse_threshold=0), make()
    ),
    "text": lambda make: make_pipeline(
        make_column_transformer(
            (TfidfVectorizer(analyzer="char", ngram_range=(1, 3)), "shop"),
            ("passthrough", ["spend"]),
            sparse_threshold=1,
        ),
        make(),
    ),
    "log": lambda make: make_pipeline(
        make_column_transformer((FunctionTransformer(np.log), ["my age"])), make()
    ),
    "search": lambda make: make_pipeline(
        encoded(OrdinalEncoder()), GridSearchCV(make(), {"learning_rate": [0.1, 0.3]}, cv=2)
    ),
    "calibrated": lambda make: make_pipeline(
        encoded(OrdinalEncoder()), CalibratedClassifierCV(make(), cv=2)
    ),
    "stacked forest": lambda make: make_pipeline(
        encoded(OrdinalEncoder()),
        StackingClassifier(
            [("a", lgb(boosting_type="rf", subsample=0.7, subsample_freq=1))],
            make(),
            cv=2,
            stack_method="decision_function",
        ),
    ),
    "voting": lambda make: make_pipeline(
        encoded(OrdinalEncoder()), VotingClassifier([("a", make()), ("b", lgb())], voting="soft")
    ),
    "stacked": lambda make: make_pipeline(
        encoded(OrdinalEncoder()), StackingClassifier([("a", make())], LogisticRegression(), cv=2)
    ),
}


@pytest.mark.parametrize("kind", PIPELINES)
@pytest.mark.parametrize("name", PLAIN)
def test_boosters_in_pipelines(tmp_path, name, kind):
    frame, y = table(2000, shops=50)
    frame = frame.astype(dict.fromkeys(NAMED, str)).assign(
        spend=frame.spend.where(y | (frame.index % 3 > 0) > 0, 0)
    )
    model = PIPELINES[kind](PLAIN[name]).fit(frame, y)
    assert_same(imported(tmp_path, model, frame[:300]), frame, model.predict_proba(frame), name)


def test_catboost_categories_after_an_imputer(tmp_path):
    frame, y = table(2000, shops=300)
    frame = frame.astype(dict.fromkeys(NAMED, str))
    frame.loc[(y == 1) & (frame.index % 3 == 0), "shop"] = np.nan
    imputer = SimpleImputer(strategy="constant", fill_value="none given")
    columns = make_column_transformer((imputer, NAMED), remainder="passthrough")
    labels = np.array(["stayed", "left"])[y]
    model = make_pipeline(columns, cat(cat_features=[0, 1, 2])).fit(frame, labels)
    with pytest.raises(TabserveError, match="such as the training table"):
        imported(tmp_path, model, frame[:30])
    loaded = imported(tmp_path, model, frame)
    assert_same(loaded, frame, model.predict_proba(frame), "catboost")
    assert list(loaded.predict(frame)) == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("name", "file"),
    [("xgboost", "model.xgb"), ("lightgbm", "model.lgb"), ("catboost", "model.cb")],
)
def test_an_mlflow_folder_names_the_columns_of_an_array(tmp_path, name, file):
    frame, y = numbers()
    model, folder = PLAIN[name]().fit(frame.to_numpy(), y), tmp_path / "saved"
    folder.mkdir()
    getattr(model, "booster_", model).save_model(str(folder / file))
    inputs = [{"type": "double", "name": column} for column in frame]
    description = {"flavors": {name: {"data": file}}, "signature": {"inputs": json.dumps(inputs)}}
    (folder / "MLmodel").write_text(yaml.safe_dump(description))
    loaded = imported(tmp_path, folder, frame.iloc[:100, ::-1])
    assert_same(loaded, frame, model.predict_proba(frame.to_numpy()), name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xgb(booster="gblinear"), "XGBoost's booster gblinear"),
        (lambda: xgb(objective="binary:hinge"), "XGBoost's objective binary:hinge"),
        (lambda: lgb(linear_tree=True), "LightGBM's linear trees"),
        (lambda: cat(loss_function="MultiClassOneVsAll"), "loss function MultiClassOneVsAll"),
    ],
)
def test_what_does_not_compile_is_named_and_can_be_a_pickle(tmp_path, make, message):
    frame, y = numbers()
    model = make().fit(frame, y)
    with pytest.raises(TabserveError, match=message):
        imported(tmp_path, model, frame[:100])
    assert not (tmp_path / "model").exists()
    loaded = imported(tmp_path, model, frame[:100], allow_pickle=True)
    assert list(loaded.predict(frame)) == model.predict(frame).ravel().tolist()


def test_several_targets_are_refused_even_as_a_pickle(tmp_path):
    frame, y = numbers()
    model = xgb().fit(frame, np.column_stack([y, 1 - y]))
    with pytest.raises(TabserveError, match="has 2 targets"):
        imported(tmp_path, model, frame[:9], allow_pickle=True)


REGRESSORS = {
    "m.json": lambda: xgboost.XGBRegressor(n_estimators=2),
    "m.txt": lambda: lightgbm.LGBMRegressor(n_estimators=2, verbose=-1),
    "m.cbm": lambda: catboost.CatBoostRegressor(2, **QUIET),
}


@pytest.mark.parametrize("file", REGRESSORS)
def test_a_regressor_or_a_cut_file_gets_one_sentence(tmp_path, file):
    frame, y = numbers()
    model, path = REGRESSORS[file]().fit(frame, y), tmp_path / file
    getattr(model, "booster_", model).save_model(str(path))
    with pytest.raises(TabserveError, match="gives no probabilities of classes"):
        imported(tmp_path, path, frame[:9])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(TabserveError, match="cannot read") as refusal:
        imported(tmp_path, path, frame[:9])
    assert "\n" not in str(refusal.value)


WITHOUT_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["xgboost", "lightgbm", "catboost"]))
from tabserve.cli import main
main()
"""


@pytest.mark.parametrize(("name", "file"), list(zip(NATIVE, REGRESSORS, strict=True)))
def test_only_importing_needs_the_library(tmp_path, name, file):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT_LIBRARIES, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    frame, y = table(2000, shops=300)
    model = NATIVE[name]().fit(frame, y)
    getattr(model, "booster_", model).save_model(str(tmp_path / file))
    imported(tmp_path, model, frame[:20])
    assert (
        run("predict", "model", "sample.csv", "--models", ".", "--output", "out.csv").returncode
        == 0
    )
    assert pd.read_csv(tmp_path / "out.csv").label.tolist() == model.predict(frame[:20]).tolist()
    for source in file, "model.joblib":
        refused = run("import", source, "--data", "sample.csv", "--name", "other")
        assert f"pip install {name}" in " ".join(refused.stderr.split())

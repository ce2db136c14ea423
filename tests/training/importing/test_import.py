import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn import decomposition, ensemble, linear_model, multiclass, naive_bayes, svm
from sklearn import feature_selection as selection
from sklearn import model_selection as tuning
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union

import tabserve
from tabserve.errors import BundleError, InvalidInputError, TabserveError
from tabserve.inputs.frames import from_frame
from tabserve.inputs.validation import Validator
from tabserve.table.options import ReadOptions
from tabserve_training.importing.importer import import_model
from tests.live import serve
from tests.samples import DATA, FLOWER, customers, published, records

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS, WORDS = ["age", "spend", "visits"], ["plan", "region"]


def prepared(*steps, scaler=None, encoder=None, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), scaler or pre.StandardScaler())
    columns = make_column_transformer(
        (numbers, NUMBERS), (encoder or pre.OneHotEncoder(), WORDS), **options
    )
    return make_pipeline(columns, *(steps or [LogisticRegression()]))


def dense(*steps):
    return prepared(*steps, sparse_threshold=0)


def imported(folder, model, sample, target=None, allow_pickle=False, store=False):
    joblib.dump(model, folder / "model.joblib")
    sample.to_csv(folder / "sample.csv", index=False)
    draft = import_model(
        folder / "model.joblib", folder / "sample.csv", ReadOptions(), target, allow_pickle, print
    )
    return (
        tabserve.load(published(draft, folder).path, allow_pickle=allow_pickle) if store else draft
    )


def agrees(draft, model, fresh, inputs=None, tolerance=1e-9):
    inputs = fresh if inputs is None else inputs
    found, scores = draft.program.run(from_frame(Validator(draft.original.schema), fresh))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(found, model.predict_proba(inputs), rtol=0, atol=tolerance)
    assert model.classes_[scores.argmax(axis=1)].tolist() == model.predict(inputs).tolist()


PIPELINES = {
    "robust": lambda: prepared(scaler=pre.RobustScaler(), encoder=pre.OneHotEncoder(drop="first")),
    "min-max": lambda: prepared(
        scaler=pre.MinMaxScaler(clip=True),
        encoder=pre.OneHotEncoder(max_categories=3, handle_unknown="infrequent_if_exist"),
    ),
    "max-abs": lambda: prepared(
        scaler=pre.MaxAbsScaler(), encoder=pre.OrdinalEncoder(encoded_missing_value=-1)
    ),
    "power": lambda: prepared(scaler=pre.PowerTransformer(), encoder=pre.TargetEncoder()),
    "bins": lambda: prepared(
        scaler=pre.KBinsDiscretizer(3),
        encoder=make_pipeline(SimpleImputer(strategy="constant"), pre.OneHotEncoder()),
    ),
    "log": lambda: prepared(
        scaler=pre.FunctionTransformer(np.log1p),
        encoder=make_pipeline(
            SimpleImputer(strategy="most_frequent"), pre.OrdinalEncoder(), pre.StandardScaler()
        ),
    ),
    "normalizer": lambda: prepared(scaler=pre.Normalizer()),
    "selectors": lambda: make_pipeline(
        make_column_transformer(
            ("drop", ["id"]),
            (
                pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
                make_column_selector("plan|region|visits|member"),
            ),
            remainder="passthrough",
        ).set_output(transform="pandas"),
        make_column_transformer(
            (SimpleImputer(), ["remainder__spend"]), remainder=pre.StandardScaler()
        ),
        LogisticRegression(),
    ),
    "positions": lambda: make_pipeline(
        make_column_transformer(
            (SimpleImputer(missing_values=0), [3]),
            (pre.Binarizer(threshold=40), slice(1, 2)),
            (pre.OneHotEncoder(drop="if_binary"), [4, 6]),
        ),
        naive_bayes.MultinomialNB(),
    ),
    "pca": lambda: dense(
        decomposition.PCA(4, whiten=True),
        pre.PolynomialFeatures(),
        selection.SelectKBest(k=8),
        LinearDiscriminantAnalysis(),
    ),
    "qda": lambda: dense(QuadraticDiscriminantAnalysis(reg_param=0.1)),
    "union": lambda: dense(
        make_union(decomposition.TruncatedSVD(2), selection.VarianceThreshold(0.2)),
        naive_bayes.GaussianNB(),
    ),
    "search": lambda: tuning.GridSearchCV(prepared(), {"logisticregression__C": [0.1, 1]}, cv=2),
    "sigmoid": lambda: CalibratedClassifierCV(prepared(svm.LinearSVC()), cv=2),
    "isotonic": lambda: dense(
        CalibratedClassifierCV(naive_bayes.GaussianNB(), method="isotonic", cv=2)
    ),
    "temperature": lambda: dense(
        CalibratedClassifierCV(ensemble.RandomForestClassifier(5), method="temperature", cv=2)
    ),
    "voting": lambda: ensemble.VotingClassifier(
        [("a", prepared()), ("b", dense(KNeighborsClassifier()))], voting="soft", weights=[2, 1]
    ),
    "imblearn": lambda: make_sampling_pipeline(
        dense()[0],
        SMOTE(random_state=0),
        linear_model.SGDClassifier("modified_huber", random_state=0),
    ),
    "gradient": lambda: prepared(ensemble.GradientBoostingClassifier(n_estimators=10)),
    "histogram": lambda: make_pipeline(
        make_column_transformer(
            ("passthrough", NUMBERS + WORDS), verbose_feature_names_out=False
        ).set_output(transform="pandas"),
        ensemble.HistGradientBoostingClassifier(max_iter=10, categorical_features=WORDS),
    ),
    "mlp": lambda: prepared(MLPClassifier((20, 5), "tanh", max_iter=30, random_state=0)),
    "platt": lambda: prepared(svm.SVC(probability=True, random_state=0)),
    "svc": lambda: prepared(svm.SVC(kernel="poly")),
    "ovr": lambda: prepared(
        multiclass.OneVsRestClassifier(
            ensemble.ExtraTreesClassifier(9, min_samples_leaf=3, random_state=0)
        )
    ),
    "ovo": lambda: prepared(multiclass.OneVsOneClassifier(LogisticRegression())),
    "ridge": lambda: prepared(linear_model.RidgeClassifier()),
}


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", PIPELINES)
def test_real_pipelines_compile_with_their_own_labels(tmp_path, name, classes):
    frame = customers(400, classes)
    model = PIPELINES[name]().fit(frame.drop(columns="outcome"), frame.outcome)
    draft = imported(tmp_path, model, frame[:60], "outcome")
    agrees(draft, model, customers(300, classes, seed=1).drop(columns="outcome"))
    assert "may have been seen in training" in draft.held_out.method


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: tuning.FixedThresholdClassifier(model, threshold=0.2, pos_label="left"),
        lambda model: tuning.FixedThresholdClassifier(
            model, threshold=1.5, pos_label="left", response_method="decision_function"
        ),
        lambda model: tuning.TunedThresholdClassifierCV(model, cv=2),
    ],
)
def test_a_threshold_keeps_labels_that_are_not_the_most_probable(tmp_path, wrap):
    frame = customers(400)
    model = wrap(prepared()).fit(frame[NUMBERS + WORDS], frame.outcome)
    agrees(imported(tmp_path, model, frame[:50]), model, customers(seed=1)[NUMBERS + WORDS])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_model_fitted_on_a_bare_array(tmp_path, dtype):
    frame = pd.read_csv(DATA / "iris.csv")
    x = frame.iloc[:, :4].to_numpy(dtype)
    model = make_pipeline(pre.StandardScaler(), LogisticRegression()).fit(x, np.arange(150) // 50)
    draft = imported(tmp_path, model, frame.iloc[::5, :4])
    assert draft.tolerance == (1e-9 if dtype is np.float64 else 1e-5)
    agrees(draft, model, frame.iloc[:, :4], x, draft.tolerance)
    with pytest.raises(TabserveError, match="4 unnamed columns"):
        imported(tmp_path, model, frame)


def test_a_text_pipeline(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["Win cash now", "see you soon", "cash prize", "you ok?"] * 5,
            "y": [1, 0, 1, 0] * 5,
        }
    )
    model = make_pipeline(CountVectorizer(stop_words=["now"]), naive_bayes.MultinomialNB()).fit(
        frame.text, frame.y
    )
    assert imported(tmp_path, model, frame, "y", store=True).predict({"text": "CASH, now!"}) == 1


def test_the_schema_comes_from_the_encoders_not_from_the_sample(tmp_path):
    frame = customers()
    model = prepared().fit(frame.drop(columns="outcome"), frame.outcome)
    loaded = imported(tmp_path, model, frame[frame.plan == "Plus"].dropna()[:5], store=True)
    record = {"age": 30, "spend": None, "visits": 1, "plan": "Pro Max", "region": None}
    assert loaded.predict_proba(record)["left"] == pytest.approx(
        model.predict_proba(pd.DataFrame([record]).fillna(np.nan))[0, 0]
    )
    with pytest.raises(InvalidInputError, match="Unknown category"):
        loaded.predict(record | {"plan": "Gold"})


def test_a_model_with_no_probabilities_needs_a_target(tmp_path):
    frame = customers()
    with pytest.raises(TabserveError, match="--target"):
        imported(tmp_path, prepared(svm.LinearSVC()).fit(frame, frame.outcome), frame)


@pytest.mark.slow
def test_a_step_that_cannot_be_compiled_is_named_and_needs_consent_twice(tmp_path):
    frame = pd.read_csv(DATA / "iris.csv")
    model = make_pipeline(pre.FunctionTransformer(np.cbrt), LogisticRegression()).fit(
        frame[list(FLOWER)], frame.species
    )
    with pytest.raises(TabserveError, match=r"FunctionTransformer\(cbrt\).*--allow-pickle"):
        imported(tmp_path, model, frame)
    imported(tmp_path, model, frame, allow_pickle=True, store=True)
    with pytest.raises(BundleError, match="--allow-pickle"):
        tabserve.load(tmp_path / "model")
    with serve(tmp_path, "--allow-pickle") as live:
        assert live.client.get("/models/model").json()["engine"] == "joblib"
        answer = live.client.post("/models/model/predict", json=records(frame)).json()
        assert [each["label"] for each in answer["predictions"]] == model.predict(
            frame[list(FLOWER)]
        ).tolist()
        assert live.client.post("/models/model/explain", json=FLOWER).is_success


def test_a_compiled_model_that_disagrees_is_never_published(tmp_path):
    frame = pd.read_csv(DATA / "iris.csv")
    model = LogisticRegression().fit(frame[list(FLOWER)], frame.species)
    model.predict_proba = (
        naive_bayes.GaussianNB().fit(frame[list(FLOWER)], frame.species).predict_proba
    )
    with pytest.raises(TabserveError, match="off by"):
        imported(tmp_path, model, frame)


def test_another_scikit_learn_version_is_refused_with_both(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.3")
        joblib.dump(LogisticRegression().fit([[0], [1]], [0, 1]), tmp_path / "old.joblib")
    with pytest.raises(TabserveError, match=f"1.2.3, but {sklearn.__version__}"):
        import_model(tmp_path / "old.joblib", DATA / "iris.csv", ReadOptions(), None, True, print)


def as_strings(frame):
    return frame[["visits", "plan"]].astype(str)


class Weekday:
    def fit(self, frame, y):
        return self

    def transform(self, frame):
        return np.column_stack([frame["day"].dt.day_of_week, frame["age"]])


@pytest.mark.parametrize("first", [pre.FunctionTransformer(as_strings), Weekday()])
def test_a_custom_step_gets_the_types_that_it_was_fitted_on(tmp_path, first):
    frame = customers().drop(columns="id").assign(day=pd.date_range("2024-01-01", periods=300))
    inputs = frame.drop(columns="outcome")
    model = make_pipeline(first, pre.OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    loaded = imported(tmp_path, model.fit(inputs, frame.outcome), frame, "outcome", True, True)
    np.testing.assert_allclose(loaded.predict_proba(inputs), model.predict_proba(inputs))


def test_one_categorical_branch_for_words_integers_and_booleans(tmp_path):
    customers().replace({"region": {"west": "None"}}).to_csv(tmp_path / "c.csv", index=False)
    frame, raw = pd.read_csv(tmp_path / "c.csv"), pd.read_csv(tmp_path / "c.csv", na_filter=False)
    branch = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="missing"), pre.OneHotEncoder()
    )
    columns = make_column_transformer((branch, ["region", "visits", "member"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame, frame.outcome)
    agrees(imported(tmp_path, model, raw), model, raw, frame)

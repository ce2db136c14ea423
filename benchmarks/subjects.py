"""The fitted pipelines that every server is given, each as a bundle, a pickle and an ONNX file."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import TABSERVE, WORK, run
from benchmarks.tables import generated, shipped

FOLDER = WORK / "subjects"


@dataclass(frozen=True)
class Subject:
    name: str
    frame: pd.DataFrame
    pipeline: Any

    @property
    def folder(self) -> Path:
        return FOLDER / self.name

    def rows(self, count: int) -> pd.DataFrame:
        """Rows like the table's, but not the ones that the model was fitted on."""
        rng = np.random.default_rng(count)
        first, second = (
            self.frame.to_numpy()[rng.integers(len(self.frame), size=count)] for _ in "ab"
        )
        return pd.DataFrame((0.9 * first + 0.1 * second).round(4), columns=self.frame.columns)


def onnx_bytes(estimator: Any, width: int) -> bytes:
    from skl2onnx import to_onnx

    graph = to_onnx(estimator, np.zeros((1, width), np.float32), options={"zipmap": False})
    return bytes(graph.SerializeToString())


def _imported(name: str, frame: pd.DataFrame, y: Any, pipeline: Any) -> Subject:
    subject = Subject(name, frame, pipeline.fit(frame.to_numpy(), np.asarray(y)))
    shutil.rmtree(subject.folder, ignore_errors=True)
    subject.folder.mkdir(parents=True)
    joblib.dump(pipeline, pickle := subject.folder / "model.joblib")
    frame.to_csv(sample := subject.folder / "sample.csv", index=False)
    run(
        [
            *TABSERVE,
            "import",
            pickle,
            "--data",
            sample,
            "--name",
            name,
            "--models",
            subject.folder / "models",
        ]
    )
    return subject


def iris() -> Subject:
    table, pipeline = shipped("iris"), make_pipeline(StandardScaler(), LogisticRegression())
    return _imported("iris", table.drop(columns="species"), table["species"], pipeline)


def forest() -> Subject:
    frame, y = load_breast_cancer(return_X_y=True, as_frame=True)
    return _imported("forest", frame, y, RandomForestClassifier(200, random_state=0))


def deep_forest() -> Subject:
    table, pipeline = generated(5000, 30), RandomForestClassifier(200, random_state=0)
    return _imported("deep-forest", table.drop(columns="y"), table["y"], pipeline)


def boosting() -> Subject:
    table = generated(5000, 30)
    pipeline = HistGradientBoostingClassifier(max_iter=200, random_state=0)
    return _imported("boosting", table.drop(columns="y"), table["y"], pipeline)


def auto_origin() -> Subject:
    folder = FOLDER / "auto-origin"
    shutil.rmtree(folder, ignore_errors=True)
    run([*TABSERVE, "train", "auto-origin", "--models", folder / "models"])
    pipeline = joblib.load(folder / "models" / "auto-origin" / "1" / "pipeline.joblib")
    return Subject("auto-origin", shipped("auto").drop(columns=["name", "origin"]), pipeline)


def auto_origin_onnx(subject: Subject) -> bytes:
    """skl2onnx converts neither the ratios nor the temperature, so those are built by hand.

    The graph is the model's own preprocessing and trees. It leaves the temperature out, which
    only spares the peer work.
    """
    import onnx
    from onnx.helper import make_node
    from onnx.numpy_helper import from_array

    prepare, encode, trees = subject.pipeline.estimator_
    names, levels = list(subject.frame), encode.named_transformers_["categories"].categories_[0]
    model = onnx.load_from_string(onnx_bytes(trees, trees.n_features_in_))
    constants = {
        "tops": np.array([names.index(top) for top, _ in prepare.ratios]),
        "bottoms": np.array([names.index(bottom) for _, bottom in prepare.ratios]),
        "engine": np.array([names.index("displacement")]),
        "levels": levels.astype(np.float32),
    }
    model.graph.initializer.extend(from_array(array, name) for name, array in constants.items())
    model.graph.node[0].input[0] = "encoded"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = len(names)
    nodes = [
        *(
            make_node("Gather", ["X", name], [f"X_{name}"], axis=1)
            for name in ("tops", "bottoms", "engine")
        ),
        make_node("Div", ["X_tops", "X_bottoms"], ["ratios"]),
        make_node("Equal", ["X_engine", "levels"], ["matches"]),
        make_node("Cast", ["matches"], ["one_hot"], to=onnx.TensorProto.FLOAT),
        make_node("Concat", ["X", "ratios", "one_hot"], ["encoded"], axis=1),
    ]
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    del model.opset_import[:]
    model.opset_import.extend(
        [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("ai.onnx.ml", 1)]
    )
    return bytes(model.SerializeToString())

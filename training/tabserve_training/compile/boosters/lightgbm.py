"""LightGBM's classifiers, read from the text form of their models."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tabserve.engine.compose import chain
from tabserve.engine.links import Softmax
from tabserve.engine.step import Step
from tabserve.errors import TabserveError, counted
from tabserve_training.compile.boosters import inputs
from tabserve_training.compile.boosters.library import Categories, Library, Seen
from tabserve_training.compile.columns import Column, UnsupportedError
from tabserve_training.compile.trees import Tree, pack, with_leeway

OBJECTIVES = ("binary", "multiclass", "cross_entropy")
# LightGBM reads any number this near to zero as zero.
ZERO = float(np.float32(1e-35))
# The parts of a split's `decision_type`.
ON_CATEGORIES, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
END = "\nend of trees"

Section = dict[str, str]


def probabilities(model: Any, columns: list[Column]) -> Step:
    header, *stored = _sections(model.booster_)
    objective, settings = _objective(header)
    if objective not in OBJECTIVES:
        raise UnsupportedError(f"LightGBM's objective {objective}")
    sharpness = float(settings.get("sigmoid", 1))
    if "average_output" in header:  # A random forest, whose margins are still sums.
        sharpness /= len(stored) // int(header["num_tree_per_iteration"])
    return chain(decision(model, columns), Softmax(sharpness))


def decision(model: Any, columns: list[Column]) -> Step:
    header, *stored = _sections(model.booster_)
    if any(tree.get("is_linear") == "1" for tree in stored):
        raise UnsupportedError("LightGBM's linear trees")
    outputs = int(header["num_tree_per_iteration"])
    trees = [_tree(tree, at % outputs) for at, tree in enumerate(stored)]
    known = categories(model, inputs.seen_in(columns))
    trees, coded = inputs.prepared(
        trees,
        [_listed(tree) for tree in stored],
        inputs.coded(columns, known),
        _blanks(stored),
        np.float64,
        listed_go_right=False,
        lowest=np.nextafter(-1.0, 0.0),
    )
    step = pack(trees, np.zeros(outputs), 1, float32=False)
    return inputs.reading(coded, with_leeway(step, coded))


def categories(model: Any, seen: Sequence[Seen]) -> dict[int, Categories]:
    """The model lists its pandas categories in order, but without their columns. Those are among
    the columns that it splits as categories and the ones that have strings."""
    booster = model.booster_
    if not (known := booster.pandas_categorical):
        return {}
    declared = booster.params.get("categorical_column") or booster.params.get("categorical_feature")
    texts = [at for at, values in enumerate(seen) if values.is_text]
    places = sorted({*texts, *(declared or ())})
    if len(places) != len(known) and all(isinstance(each[0], str) for each in known if each):
        places = texts
    if len(places) != len(known):
        raise TabserveError(
            f"The model was fitted on {counted(len(known), 'pandas categorical')}, and LightGBM "
            "does not say which columns they were. Fit it with just those as categorical_feature."
        )
    return {at: Categories("open", levels) for at, levels in zip(places, known, strict=True)}


def _sections(booster: Any) -> list[Section]:
    """The header, then each tree up to the best iteration, which is as far as predicting goes."""
    texts = booster.model_to_string().partition(END)[0].split("\nTree=")
    return [dict(line.partition("=")[::2] for line in text.split("\n")) for text in texts]


def _objective(header: Section) -> tuple[str, Section]:
    name, *settings = header.get("objective", "custom").split()
    return name, dict(setting.partition(":")[::2] for setting in settings)


def _numbers(section: Section, key: str, dtype: type = np.int64) -> Any:
    return np.array(section.get(key, "").split(), dtype)


def _tree(stored: Section, output: int) -> Tree:
    """The splits come first, and then the leaves, which a split names by negative numbers."""
    leaves, kinds = _numbers(stored, "leaf_value", float), _numbers(stored, "decision_type")
    thresholds, splits = _numbers(stored, "threshold", float), len(leaves) - 1
    missing_right = np.where(
        kinds & (ZERO_IS_MISSING | NAN_IS_MISSING), kinds & DEFAULT_LEFT == 0, thresholds < 0
    )
    past_zero = np.where(thresholds < 0, np.nextafter(-ZERO, -np.inf), ZERO)

    def padded(values: Any) -> Any:
        return np.append(values, np.zeros(len(leaves), values.dtype))

    def children(key: str) -> Any:
        numbers = _numbers(stored, key)
        return padded(np.where(numbers < 0, splits + ~numbers, numbers))

    return Tree(
        is_leaf=np.arange(splits + len(leaves)) >= splits,
        left=children("left_child"),
        right=children("right_child"),
        feature=padded(_numbers(stored, "split_feature")),
        threshold=padded(np.where(np.abs(thresholds) <= ZERO, past_zero, thresholds)),
        missing_right=padded(missing_right | (kinds & ON_CATEGORIES > 0)),
        values=np.append(np.zeros(splits), leaves)[:, None],
        output=output,
    )


def _listed(stored: Section) -> inputs.Listed:
    """A split on categories has, in place of a threshold, the number of a run of bits."""
    words, bounds = (
        _numbers(stored, "cat_threshold").astype("<u4"),
        _numbers(stored, "cat_boundaries"),
    )
    runs, listed = _numbers(stored, "threshold", float), {}
    for node in np.flatnonzero(_numbers(stored, "decision_type") & ON_CATEGORIES).tolist():
        run = words[bounds[int(runs[node])] : bounds[int(runs[node]) + 1]]
        listed[node] = np.flatnonzero(np.unpackbits(run.view(np.uint8), bitorder="little"))
    return listed


def _blanks(stored: list[Section]) -> dict[int, list[inputs.Span]]:
    features = set()
    for tree in stored:
        kinds = _numbers(tree, "decision_type") & (ZERO_IS_MISSING | ON_CATEGORIES)
        features.update(_numbers(tree, "split_feature")[kinds == ZERO_IS_MISSING].tolist())
    return {feature: [(-ZERO, np.nextafter(ZERO, np.inf))] for feature in features}


class BoosterClassifier:
    """A native booster as a classifier. Bundles name this class in their `pipeline.joblib`."""

    def __init__(self, booster: Any) -> None:
        self.booster_ = booster
        self.classes_ = np.arange(max(2, booster.num_model_per_iteration()))
        self.n_features_in_ = booster.num_feature()
        if (names := booster.feature_name()) != [f"Column_{at}" for at in range(len(names))]:
            self.feature_names_in_ = np.array(names, object)

    def predict_proba(self, rows: Any) -> Any:
        found = self.booster_.predict(rows)
        return np.column_stack([1 - found, found]) if found.ndim == 1 else found

    def predict(self, rows: Any) -> Any:
        return self.predict_proba(rows).argmax(axis=1)


def read(path: Path) -> Any:
    import lightgbm

    text = path.read_text(encoding="utf-8-sig")
    if END not in text:  # LightGBM would read past the end, or end the process.
        raise ValueError("it is cut short")
    return lightgbm.Booster(model_str=text)


def as_classifier(booster: Any) -> Any:
    if type(booster).__name__ != "Booster":
        return booster
    objective, _ = _objective(_sections(booster)[0])
    if objective not in OBJECTIVES:
        raise TabserveError(f"LightGBM's objective {objective} gives no probabilities of classes.")
    return BoosterClassifier(booster)


LIBRARY = Library(
    package="lightgbm",
    classifiers=("LGBMClassifier",),
    probabilities=probabilities,
    categories=categories,
    is_file=lambda head: re.match(rb"\W*tree\s+version=", head) is not None,
    read=read,
    decision=decision,
    as_classifier=as_classifier,
)

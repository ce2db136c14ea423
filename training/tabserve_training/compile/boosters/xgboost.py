"""XGBoost's classifiers, read from the JSON form of their models."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from tabserve.engine.compose import chain
from tabserve.engine.links import Softmax
from tabserve.engine.step import Step
from tabserve.errors import TabserveError, counted
from tabserve_training.compile.boosters import inputs
from tabserve_training.compile.boosters.library import Categories, Library, Seen
from tabserve_training.compile.columns import Column, UnsupportedError, is_sparse
from tabserve_training.compile.trees import Tree, pack

LOGISTIC = ("binary:logistic", "reg:logistic")
OBJECTIVES = (*LOGISTIC, "multi:softprob", "multi:softmax")


def probabilities(model: Any, columns: list[Column]) -> Step:
    learner = _learner(model)
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    if objective not in OBJECTIVES:
        raise UnsupportedError(f"XGBoost's objective {objective}")
    stored, booster = _ensemble(learner), learner["gradient_booster"]
    count = len(stored["trees"])
    if (best := getattr(model, "best_iteration", None)) is not None:
        count = stored["iteration_indptr"][best + 1]
    # DART's weights lay beside the model before version 3.4.
    weights = stored.get("weight_drop") or booster.get("weight_drop") or np.ones(count)
    trees = [
        _tree(stored["trees"][at], stored["tree_info"][at], weights[at]) for at in range(count)
    ]
    listed = [_listed(tree) for tree in stored["trees"][:count]]
    blanks = _blanks(model, columns)
    coded = inputs.coded(columns, _categories(learner, inputs.seen_in(columns)))
    trees, coded = inputs.prepared(trees, listed, coded, blanks, np.float32, listed_go_right=True)
    start = np.array(settings["base_score"].strip("[]").split(","), np.float32).astype(float)
    bias = logit(start) if objective in LOGISTIC else np.resize(start, int(settings["num_class"]))
    return chain(inputs.reading(coded, pack(trees, bias, 1, float32=True)), Softmax())


def _learner(model: Any) -> Any:
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    if (targets := int(learner["learner_model_param"].get("num_target", 1))) > 1:
        raise TabserveError(f"The XGBoost model has {targets} targets, and tabserve serves one.")
    return learner


def _ensemble(learner: Any) -> Any:
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedError(f"XGBoost's booster {booster['name']}")
    return booster.get("gbtree", booster)["model"]


def _tree(stored: Any, output: int, weight: float) -> Tree:
    left, right = np.array(stored["left_children"]), np.array(stored["right_children"])
    # A leaf has its value in place of a condition.
    conditions = np.array(stored["split_conditions"], np.float32)
    values = conditions[:, None]
    if (width := int(stored["tree_param"]["size_leaf_vector"])) > 1:
        values = np.zeros((len(left), width), np.float32)
        values[left < 0] = np.reshape(stored["leaf_weights"], (-1, width))[right[left < 0]]
    return Tree(
        is_leaf=left < 0,
        left=left,
        right=right,
        feature=np.array(stored["split_indices"]),
        threshold=inputs.just_below(conditions, np.float32),
        missing_right=np.array(stored["default_left"]) == 0,
        values=values.astype(float) * weight,
        output=output,
    )


def _listed(stored: Any) -> inputs.Listed:
    numbers = np.array(stored["categories"], np.int64)
    keys = "categories_nodes", "categories_segments", "categories_sizes"
    return {
        node: numbers[start : start + size]
        for node, start, size in zip(*(stored[key] for key in keys), strict=True)
        if stored["left_children"][node] >= 0
    }


def _blanks(model: Any, columns: list[Column]) -> dict[int, list[inputs.Span]]:
    spans = []
    # A sparse matrix does not store its zeros, and XGBoost takes what is not stored as missing.
    if is_sparse(columns):
        spans.append((0.0, float(np.nextafter(0.0, 1.0))))
    if model.missing is not None and np.isfinite(model.missing):
        around = [inputs.just_below(model.missing, np.float32), np.float32(model.missing)]
        start, stop = inputs.first_above(around, np.float32)
        spans.append((start, stop))
    return dict.fromkeys(range(len(columns)), spans) if spans else {}


def categories(model: Any, seen: Sequence[Seen]) -> dict[int, Categories]:
    return _categories(_learner(model), seen)


def _categories(learner: Any, seen: Sequence[Seen]) -> dict[int, Categories]:
    """They are closed, since XGBoost either raises on a new value or takes it for another one."""
    booster, found = learner["gradient_booster"], {}
    stored = booster.get("gbtree", booster)["model"].get("cats", {}).get("enc")
    for at, kind in enumerate(learner["feature_types"]):
        name = repr(learner["feature_names"][at]) if learner["feature_names"] else f"column {at}"
        if kind == "c" and stored and stored[at]["values"]:
            column = stored[at]
            levels = (
                _names(column, seen[at].strings, name) if "offsets" in column else column["values"]
            )
            found[at] = Categories("closed", levels)
        elif kind == "c" and seen[at].is_text:
            raise TabserveError(
                f"The model has only codes for the categories of {name}, as XGBoost had before "
                "version 3.1. Give the codes in the sample, or fit it again with a newer XGBoost."
            )
    return found


def _names(stored: Any, seen: Sequence[str], column: str) -> list[str]:
    import xgboost

    data = np.array(stored["values"]).astype(np.uint8).tobytes()
    spans = list(pairwise(stored["offsets"]))
    if tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4):
        return _recovered_names(data.decode(errors="ignore"), spans, seen, column)
    try:
        return [data[start:stop].decode() for start, stop in spans]
    except UnicodeDecodeError:
        raise TabserveError(
            f"XGBoost {xgboost.__version__} cannot read the values of {column}, because an earlier "
            "version saved them and some are not ASCII. Import it with that version installed."
        ) from None


def _recovered_names(
    text: str, spans: list[tuple[int, int]], seen: Sequence[str], column: str
) -> list[str]:
    """Before 3.4, XGBoost counts characters but stores bytes, so it loses the last names unless all
    are ASCII. It still knows their lengths, by which they are found among those that were seen."""
    names = [text[start:stop] for start, stop in spans if stop <= len(text)]
    if not (lost := spans[len(names) :]):
        return names
    rest = [name for name in sorted(set(seen)) if not names or name > names[-1]]
    is_match = [len(name) for name in rest] == [stop - start for start, stop in lost]
    if not is_match or names != sorted(names) or not "".join(names + rest).startswith(text):
        raise TabserveError(
            f"XGBoost has lost the names of the last {counted(len(lost), 'value')} of {column}, "
            "because some are not ASCII. Give a sample with just the values that the model was "
            "fitted on, which must have been in sorted order."
        )
    return names + rest


def read(path: Path) -> Any:
    import xgboost

    return xgboost.Booster(model_file=bytearray(path.read_bytes()))


def as_classifier(booster: Any) -> Any:
    if type(booster).__name__ != "Booster":
        return booster
    import xgboost

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective not in OBJECTIVES:
        raise TabserveError(f"XGBoost's objective {objective} gives no probabilities of classes.")
    booster = booster.copy()
    # Unlike the classifier, a native booster predicts with all its trees after stopping early.
    if booster.attr("scikit_learn") is None:
        booster.set_attr(best_iteration=None)
    booster.set_attr(scikit_learn=None)
    model = xgboost.XGBClassifier()
    model.load_model(booster.save_raw())
    return model


LIBRARY = Library(
    package="xgboost",
    classifiers=("XGBClassifier", "XGBRFClassifier"),
    probabilities=probabilities,
    categories=categories,
    is_file=lambda head: re.match(rb"\s*{[^:{]*learner", head) is not None,
    read=read,
    as_classifier=as_classifier,
    float32=True,
)

"""Trees, forests and boosters as the `Trees` step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier

from tabserve.engine.compose import chain
from tabserve.engine.step import Step
from tabserve.engine.trees import Trees
from tabserve.inputs.rows import Indices, Matrix
from tabserve_training.compile.columns import Column, UnsupportedError, materialise
from tabserve_training.compile.encoders import ordinal

LEEWAY = 1e-13


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, with an entry per node. Node 0 is the root."""

    is_leaf: NDArray[np.bool_]
    left: Indices
    right: Indices
    feature: Indices
    threshold: Matrix
    missing_right: NDArray[np.bool_]
    values: Matrix
    output: int = 0
    right_sets: dict[int, NDArray[np.bool_]] = field(default_factory=dict)
    """For each split on categories, whether each category goes right. NaN's way is as above."""

    def levels(self) -> list[Indices]:
        """The splits at each depth. Pruning can leave other nodes behind, which nothing reaches."""
        levels, nodes = [], np.zeros(1, np.int64)
        while len(splits := nodes[~self.is_leaf[nodes]]):
            levels.append(splits)
            nodes = np.column_stack([self.left[splits], self.right[splits]]).ravel()
        return levels


def forest(model: Any, columns: list[Column]) -> Step:
    trees = [_classic(each.tree_) for each in getattr(model, "estimators_", [model])]
    step = pack(trees, np.zeros(len(model.classes_)), len(trees), float32=True)
    return chain(materialise(columns), step)


def gradient_boosting(model: Any, columns: list[Column]) -> Step:
    if model.init_ != "zero" and not isinstance(model.init_, DummyClassifier):
        raise UnsupportedError("the step GradientBoostingClassifier with an init estimator")
    trees = [
        _classic(each.tree_, model.learning_rate, output)
        for stage in model.estimators_
        for output, each in enumerate(stage)
    ]
    start = model._raw_predict_init(np.zeros((1, len(columns)), np.float32))[0]
    return chain(materialise(columns), pack(trees, start, 1, float32=True))


def histogram_boosting(model: Any, columns: list[Column]) -> Step:
    known = 0
    if model.is_categorical_ is not None:
        # It codes its categories itself, and moves them to the front.
        chosen = [columns[at] for at in np.flatnonzero(model.is_categorical_)]
        encoder = model._preprocessor.named_transformers_["encoder"]
        coded, known = ordinal(encoder, chosen), max(map(len, encoder.categories_))
        columns = coded + [columns[at] for at in np.flatnonzero(~model.is_categorical_)]
    trees = [
        _histogram(each, output, known)
        for stage in model._predictors
        for output, each in enumerate(stage)
    ]
    step = pack(trees, model._baseline_prediction.ravel(), 1, float32=False)
    return chain(materialise(columns), with_leeway(step, columns))


def with_leeway(step: Trees, columns: Sequence[Column]) -> Trees:
    """Raise the thresholds on rough columns by a little more than their rounding errors.

    A threshold is often a value from training, which goes left, and must still if it comes out a
    bit larger here. LightGBM's thresholds beside zero only tell it from any other value.
    """
    read, sizes = step.slots[step.nodes[:, 0], 0], np.abs(step.thresholds)
    moved = np.array([column.rough for column in columns])[read] & (sizes > 1e-30) & (sizes < 1e30)
    scales = np.zeros(len(columns))
    np.maximum.at(scales, read[moved], sizes[moved])
    return replace(step, thresholds=step.thresholds + LEEWAY * scales[read] * moved)


def _classic(tree: Any, rate: float = 1.0, output: int = 0) -> Tree:
    return Tree(
        is_leaf=tree.children_left < 0,
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=tree.threshold,
        missing_right=tree.missing_go_to_left == 0,
        values=tree.value[:, 0] * rate,
        output=output,
    )


def _histogram(predictor: Any, output: int, categories: int) -> Tree:
    nodes, right_sets = predictor.nodes, {}
    for at in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"] & 1):
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][at]].astype("<u4")
        goes_left = np.unpackbits(words.view(np.uint8), count=categories, bitorder="little")
        right_sets[int(at)] = goes_left == 0
    return Tree(
        is_leaf=nodes["is_leaf"] == 1,
        left=nodes["left"].astype(np.int64),
        right=nodes["right"].astype(np.int64),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_right=nodes["missing_go_to_left"] == 0,
        values=nodes["value"][:, None],
        output=output,
        right_sets=right_sets,
    )


def pack(trees: Sequence[Tree], bias: Matrix, divisor: float, *, float32: bool) -> Trees:
    """Renumber the nodes so that siblings are neighbours, and lay the trees end to end."""
    categories = 1 + max((len(each) for t in trees for each in t.right_sets.values()), default=0)
    sets = {_set_bytes(np.zeros(0, bool), False, categories): 0}
    slots, children, thresholds, values, node_sets, table, root = [], [], [], [], [], [], 0
    for tree in trees:
        levels = tree.levels()
        splits = np.concatenate([np.zeros(0, np.int64), *levels])
        order = np.append(0, np.column_stack([tree.left[splits], tree.right[splits]]))
        is_leaf = tree.is_leaf[order]
        children.append(
            root + np.where(is_leaf, np.arange(len(order)), 2 * np.cumsum(~is_leaf) - 1)
        )
        slots.append(np.where(is_leaf, -1, 2 * tree.feature[order] + tree.missing_right[order]))
        values.append(np.where(is_leaf[:, None], tree.values[order], 0.0))
        # A split between missing and present has an infinite threshold, which would mean "leaf".
        limit = np.finfo(float).max
        thresholds.append(np.where(is_leaf, np.inf, np.minimum(tree.threshold[order], limit)))
        node_sets.append(np.zeros(len(order), np.int64))
        for place in np.flatnonzero(np.isin(order, list(tree.right_sets)) & ~is_leaf):
            node = order[place]
            members = _set_bytes(tree.right_sets[node], tree.missing_right[node], categories)
            node_sets[-1][place], thresholds[-1][place] = (
                sets.setdefault(members, len(sets)),
                np.inf,
            )
        table.append((root, len(levels), tree.output))
        root += len(order)
    read = np.concatenate(slots)
    used, read = np.unique(np.where(read < 0, max(read.max(), 0), read), return_inverse=True)
    return Trees(
        slots=np.column_stack(np.divmod(used, 2)),
        trees=np.array(table, np.int64),
        nodes=np.column_stack([read, np.concatenate(children)]),
        thresholds=np.concatenate(thresholds),
        values=np.concatenate(values),
        bias=np.array(bias, float),
        divisor=float(divisor),
        float32=float32,
        node_sets=np.concatenate(node_sets) if len(sets) > 1 else np.zeros(0, np.int64),
        sets=np.frombuffer(b"".join(sets), "<i8").reshape(len(sets), -1).astype(np.int64),
        categories=categories,
    )


def _set_bytes(goes_right: NDArray[np.bool_], missing_right: Any, categories: int) -> bytes:
    flags = np.zeros(categories + -categories % 64, bool)
    flags[: len(goes_right)], flags[categories - 1] = goes_right, missing_right
    return np.packbits(flags, bitorder="little").tobytes()

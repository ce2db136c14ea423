"""A whole pipeline as a program, checked against the pipeline itself."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier

from tabserve.bundles.fed import FedColumn
from tabserve.engine.compose import Chain, chain
from tabserve.engine.links import Threshold
from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.engine.storage import are_equal
from tabserve.inputs.rows import Rows
from tabserve.inputs.schema import Schema
from tabserve.runtime.feed import UNSEEN
from tabserve.runtime.pickled import Answers, Pickled
from tabserve_training.compile.classifiers import (
    BY_MARGIN,
    SUPPORT_VECTORS,
    THRESHOLDS,
    inner,
    margins,
    own_scores,
    probabilities,
    unwrap,
)
from tabserve_training.compile.columns import (
    Column,
    Lookup,
    Number,
    Source,
    Text,
    UnsupportedError,
    Unused,
    materialise,
    rounded,
)
from tabserve_training.compile.notes import Notes
from tabserve_training.compile.transformers import fitted_names, is_pipeline
from tabserve_training.estimators.wrappers import OwnLabels

# A large table is verified on a sample of this many of its rows.
VERIFIED_ROWS = 10_000
PERTURBED_ROWS = 500
# Beside float32 columns, these types leave an array in single precision.
NARROW_TYPES = {
    np.dtype(each).name: each
    for each in (np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.float32)
}


def compile_pipeline(
    pipeline: Any, schema: Schema, fed: dict[str, FedColumn] | None = None
) -> Program:
    """An imported pipeline comes with the types that it was `fed`. Its program keeps its labels,
    even where they are not the most probable, and refuses the rows on which it raises."""
    notes = Notes(len(schema.features))
    columns = _input_columns(pipeline, schema, fed or {}, notes)
    program = Program(probabilities(pipeline, columns))
    if fed is not None:
        scores, rule = _labelling(pipeline, columns)
        domain = materialise(list(notes.checks.values())) if notes.checks else None
        program = _with_shared_work(replace(program, scores=scores, rule=rule, domain=domain))
    program = replace(program, texts=notes.text_steps())
    program.check(schema, len(pipeline.classes_))
    return program


def _input_columns(
    pipeline: Any, schema: Schema, fed: dict[str, FedColumn], notes: Notes
) -> list[Column]:
    has_text = any(feature.kind == "text" for feature in schema.features)
    source = Source(None, None if has_text else len(schema.features), notes)
    columns: dict[str, Column] = {}
    for at, feature in enumerate(schema.features):
        typed = fed.get(feature.name, FedColumn(dtype="float64"))
        null = None if typed.none else np.nan
        if feature.kind == "category":
            values = np.array([*feature.categories, UNSEEN, null], object)
            columns[feature.name] = Lookup(source, at, np.empty(0), values)
        elif feature.kind == "text":
            columns[feature.name] = Text(source, at)
        else:
            dtype = NARROW_TYPES.get(typed.dtype.lower(), np.float64)
            columns[feature.name] = Number(source, at, null, dtype=dtype, from_whole=feature.whole)
    if single := [name for name, column in columns.items() if column.dtype is np.float32]:
        columns.update(zip(single, rounded([columns[name] for name in single]), strict=True))
    names = fitted_names(pipeline) or schema.names
    return [columns.get(name, Unused(source, 0)) for name in names]


def _with_shared_work(program: Program) -> Program:
    """Run once the steps with which both the probabilities and the scores begin."""
    if program.scores is None:
        return program
    first, second = (
        step.steps if isinstance(step, Chain) else (step,)
        for step in (program.probabilities, program.scores)
    )
    count = 0
    while count < min(len(first), len(second)) and are_equal(first[count], second[count]):
        count += 1
    return replace(
        program,
        shared=chain(*first[:count]),
        probabilities=chain(*first[count:]),
        scores=chain(*second[count:]),
    )


def _labelling(model: Any, columns: list[Column]) -> tuple[Step | None, Step | None]:
    """A program's `scores` and `rule`."""
    model, columns = unwrap(model, columns)
    if isinstance(model, OwnLabels):
        return _labelling(model.estimator, columns)
    if isinstance(model, THRESHOLDS):
        return _thresholding(model, columns)
    if type(model) is GradientBoostingClassifier and len(model.classes_) == 2:
        return margins(model, columns), Threshold(1, 0.0)  # A margin of 0 is the second class's.
    return own_scores(model, columns), None


def has_own_rule(model: Any) -> bool:
    """Whether the label can be a class that is less probable than another."""
    if is_pipeline(model):
        return has_own_rule(model.steps[-1][1])
    if (held := inner(model)) is not None or hasattr(model, "final_estimator_"):
        return has_own_rule(model.final_estimator_ if held is None else held)
    return isinstance(model, (OwnLabels, *SUPPORT_VECTORS, *THRESHOLDS, *BY_MARGIN))


def _thresholding(model: Any, columns: list[Column]) -> tuple[Step | None, Step]:
    held = getattr(model, "estimator_", model.estimator)
    by_probability = model.response_method != "decision_function" and hasattr(held, "predict_proba")
    if hasattr(model, "best_threshold_"):
        cut, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        cut = 0.5 * by_probability if model.threshold == "auto" else model.threshold
        label = model.pos_label
    positive = 1 if label is None else list(model.classes_).index(label)
    return None if by_probability else margins(held, columns, positive), Threshold(
        positive, float(cut)
    )


def perturbed(schema: Schema, rows: Rows, count: int) -> Rows:
    """Valid rows that are not in the table: its columns shuffled apart, jittered and blanked."""
    rng = np.random.default_rng(0)
    made = rows.take(rng.integers(len(rows.values), size=count))
    for at, feature in enumerate(schema.features):
        column = made.values[:, at]
        column[:] = rows.values[rng.integers(len(rows.values), size=count), at]
        changed = rng.random(count) < 0.4
        if feature.kind == "category":
            column[changed] = rng.integers(
                len(feature.categories) + feature.open, size=changed.sum()
            )
        elif feature.allowed:
            column[changed] = rng.choice(feature.allowed, changed.sum())
        elif feature.kind == "number":
            column[changed] *= rng.uniform(0.8, 1.25, changed.sum())
            if feature.whole:
                column[:] = column.round()
            column[:] = np.clip(column, feature.minimum, feature.maximum)
        if feature.optional and feature.kind != "text":
            column[rng.random(count) < 0.1] = np.nan
    return made


def verify(
    program: Program, original: Pickled, rows: Rows, tolerance: float, *, labels: bool
) -> float:
    """Return the largest difference in probability, or raise if the two disagree."""
    sample = rows.take(np.random.default_rng(0).permutation(len(rows.values))[:VERIFIED_ROWS])
    return max(
        compare(program, batch, original.answers(batch), tolerance, labels=labels)
        for batch in (sample, perturbed(original.schema, rows, PERTURBED_ROWS))
    )


def compare(
    program: Program, rows: Rows, expected: Answers, tolerance: float, *, labels: bool = True
) -> float:
    """The same, for some rows and the pipeline's answers. Both must refuse the same rows."""
    found, scores = replace(program, rule=program.rule if labels else None).run(rows)
    refused = np.isnan(found).any(axis=1)
    for row in np.flatnonzero(expected.refused & ~refused).tolist():
        reason = expected.errors.get(row, "it gives NaN")
        raise UnsupportedError(f"a compiled form that answers where the original fails ({reason})")
    if np.any(refused & ~expected.refused):
        raise UnsupportedError("a compiled form that refuses rows which the original answers")
    differences = np.abs(found - expected.probabilities).max(axis=1)
    largest = float(differences[~refused].max(initial=0.0))
    if largest > tolerance:
        raise UnsupportedError(f"a compiled form that is off by {largest:.2g}")
    if labels:
        other = (scores.argmax(axis=1) != expected.choices) & ~refused
        if program.scores is None and program.rule is None:
            # Where rounding alone tells two classes apart, either label is right.
            lead = found.max(axis=1) - found[np.arange(len(found)), expected.choices]
            other &= (lead > tolerance) | (differences == 0)
        if other.any():
            raise UnsupportedError("a compiled form that gives other labels")
    return largest

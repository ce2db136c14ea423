"""One import, from a model's file and a sample to a model that is ready to be packaged."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from tabserve.analysis.evaluation import label_indices
from tabserve.batch.scoring import by_line
from tabserve.bundles.fed import FedColumn
from tabserve.bundles.manifest import DecisionRule
from tabserve.engine.neighbours import Neighbours
from tabserve.engine.program import Program
from tabserve.engine.storage import parts
from tabserve.engine.support import Kernel
from tabserve.errors import BundleError, TabserveError, counted
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Schema
from tabserve.runtime.pickled import Pickled, in_form
from tabserve.table.options import ReadOptions
from tabserve_training.compile.columns import UnsupportedError
from tabserve_training.compile.program import VERIFIED_ROWS, compile_pipeline, has_own_rule
from tabserve_training.compile.transformers import fitted_names
from tabserve_training.data.kinds import Decision
from tabserve_training.data.loading import typed_rows
from tabserve_training.data.raw import at_lines
from tabserve_training.estimators.wrappers import OwnLabels
from tabserve_training.importing import older
from tabserve_training.importing.checking import Truth, check_feed, check_program
from tabserve_training.importing.inputs import Inputs, read_inputs
from tabserve_training.importing.loading import load
from tabserve_training.importing.schemas import accepted, as_in_sample, narrowed, with_example
from tabserve_training.importing.tracing import Evidence
from tabserve_training.release.draft import Draft, Origin, WholeTable
from tabserve_training.release.report.content import Findings
from tabserve_training.running import Notify, quietly
from tabserve_training.search.honesty import HeldOut

SEEN = "Measured on the import's sample, whose rows may have been seen in training."
FROM_SAMPLE = (
    "Its ranges, example and drift baseline come from a sample, not from its training set."
)
OWN_LABEL = "The original model's own label, which may not be the most probable."


def import_model(
    path: Path,
    sample: Path,
    read: ReadOptions,
    target: str | None,
    allow_pickle: bool,
    notify: Notify,
    expect: Path | None = None,
) -> Draft:
    """`expect` holds the owner's own predictions for the sample, which must be reproduced."""
    loaded = load(path, allow_pickle=allow_pickle, allow_other_version=expect is not None)
    source = f"{path.name}, with the sample {sample.name}"
    with quietly(), older.advising(loaded.other_version):
        inputs = read_inputs(loaded, sample, read, target, expect, notify)
        return _draft(loaded.model, inputs, source, allow_pickle, notify)


def _draft(given: Any, inputs: Inputs, source: str, allow_pickle: bool, notify: Notify) -> Draft:
    model = given
    table, tolerance, actual = inputs.table, inputs.tolerance, _actual(model, inputs)
    if not hasattr(model, "predict_proba"):
        model = _calibrated(model, inputs, actual)
        notify("The model has no probabilities, so they were calibrated on the sample.")
    original, rows, truth = _original(model, inputs)
    check_feed(original, truth, tolerance)
    program = _compile(original, truth, inputs.evidence, tolerance, allow_pickle, notify)
    probabilities, choices = _answers(original, program, rows)
    if inputs.expected:
        notify(inputs.expected.check(probabilities, choices))
    refused = np.isnan(probabilities).any(axis=1)
    if refused.any():
        count, lines = counted(int(refused.sum()), "row"), at_lines(table.lines[refused])
        notify(
            f"The model refuses {count} of the sample, on {lines}, and so will its import. But in "
            "a table, unless you pass --strict, a blank or new value is scored as a typical one."
        )
    rows, kept_table = rows.take(np.flatnonzero(~refused)), table.take(np.flatnonzero(~refused))
    original = replace(original, schema=with_example(original, rows))
    held_out = None
    if actual is not None:
        held_out = HeldOut(actual[~refused], probabilities[~refused], choices[~refused], None, SEEN)
    steps, features = parts(program) if program else (), original.schema.features
    last = given.steps[-1][1] if hasattr(given, "steps") else given
    return Draft(
        original=original,
        program=program,
        rows=rows,
        held_out=held_out,
        is_cross_validated=False,
        sample=WholeTable(kept_table, rows, held_out.actual if held_out else None),
        limits=(FROM_SAMPLE,),
        rule=DecisionRule(description=OWN_LABEL) if has_own_rule(model) else None,
        tolerance=tolerance,
        origin=Origin(
            estimator=f"imported {type(last).__name__}",
            source=source,
            data_sha256=table.sha256,
            contains_training_rows=any(isinstance(step, Kernel | Neighbours) for step in steps),
        ),
        findings=Findings([Decision(each.name, each.kind, feature=each) for each in features]),
    )


def _actual(model: Any, inputs: Inputs) -> Indices | None:
    if (target := inputs.schema.target) is None:
        return None
    with by_line(inputs.table.lines.tolist()):
        labels = np.asarray(model.classes_).tolist()
        return label_indices(inputs.table.columns[target].cells(), labels, {}, target)


def _calibrated(model: Any, inputs: Inputs, actual: Indices | None) -> OwnLabels:
    form, sample = inputs.form, inputs.sample
    answered = np.flatnonzero(~form.answers(model, sample).refused)
    if actual is None or len(np.unique(actual[answered])) < len(model.classes_):
        raise TabserveError(
            "The model has no probabilities. To calibrate some, pass --target, with a sample that "
            "has rows of every class."
        )
    every = np.arange(len(answered))
    calibration = CalibratedClassifierCV(FrozenEstimator(model), cv=[(every, every)], ensemble=True)
    rows = in_form(sample.take(answered).as_fitted(form.columns), form.feed)
    try:
        return OwnLabels(model, calibration).fit(rows, model.classes_[actual[answered]])
    except (ValueError, AttributeError) as error:
        raise TabserveError(
            f"The model has no probabilities, and cannot be calibrated: {error}"
        ) from None


def _original(model: Any, inputs: Inputs) -> tuple[Pickled, Rows, Truth]:
    """The model with its schema, all of the sample's rows, and the truth about some of them."""
    form, sample = inputs.form, inputs.sample
    fed = {column.feature.name: column.fed for column in form.columns}
    original = Pickled(model, inputs.schema, form.feed, fed)
    rows = typed_rows(inputs.table, inputs.schema)
    for at in rows.texts:  # The table's cells are trimmed, and a request's text is not.
        rows.texts[at] = sample.texts[inputs.schema.names[at]].fillna("").tolist()
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows.values))[:VERIFIED_ROWS])
    answers = form.answers(model, sample.take(chosen))
    schema = narrowed(original, rows.take(chosen[~answers.refused]), inputs.evidence)
    # The schema refuses the others, before any engine sees them.
    kept = accepted(schema, rows.take(chosen)) | ~answers.refused
    truth = Truth(rows.take(chosen[kept]), answers.take(kept), inputs.table.lines[chosen[kept]])
    return replace(original, schema=schema), rows, truth


def _compile(
    original: Pickled,
    truth: Truth,
    evidence: list[Evidence],
    tolerance: float,
    allow_pickle: bool,
    notify: Notify,
) -> Program | None:
    try:
        program = compile_pipeline(original.pipeline, *_as_named_by_model(original))
        difference = check_program(program, original, truth, evidence, tolerance)
    except (UnsupportedError, BundleError) as error:
        if not allow_pickle:
            raise TabserveError(
                f"The model cannot be compiled, because of {error}. joblib can serve it "
                "instead. A pickle runs code, so pass --allow-pickle here and to `tabserve serve`."
            ) from None
        notify(f"Not compiled, because of {error}. Serve it with --allow-pickle.")
        return None
    notify(f"Compiled. It differs from the original by at most {difference:.1g}.")
    return program


def _as_named_by_model(original: Pickled) -> tuple[Schema, dict[str, FedColumn]]:
    """The schema and the columns' types, under the names by which the compiler will find them."""
    schema, own = original.schema, fitted_names(original.pipeline)
    names = dict(zip(as_in_sample(own, schema.names), own, strict=True))
    features = [f.model_copy(update={"name": names.get(f.name, f.name)}) for f in schema.features]
    fed = {names.get(name, name): column for name, column in original.columns.items()}
    return Schema(features=tuple(features), columns=schema.columns), fed


def _answers(original: Pickled, program: Program | None, rows: Rows) -> tuple[Matrix, Indices]:
    """What the import will say of each row, with NaN for those that it will refuse."""
    valid = np.flatnonzero(accepted(original.schema, rows))
    probabilities = np.full((len(rows.values), len(original.pipeline.classes_)), np.nan)
    choices = np.zeros(len(rows.values), np.int64)
    if program:
        probabilities[valid], scores = program.run(rows.take(valid))
        choices[valid] = scores.argmax(axis=1)
    else:
        answers = original.answers(rows.take(valid))
        probabilities[valid], choices[valid] = answers.probabilities, answers.choices
    return probabilities, choices

"""Makes a version that differs from another only in its decision rule. Nothing is fitted."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tomli_w
from pydantic import TypeAdapter

from tabserve.analysis.decisions import (
    Effect,
    Labelled,
    cut_off,
    effect,
    label_of_interest,
    tune_rule,
)
from tabserve.analysis.judging import Judge
from tabserve.analysis.measures import measure
from tabserve.batch.comparing import judged_rows
from tabserve.bundles.bundle import bundle_files
from tabserve.bundles.manifest import (
    FINDINGS,
    FORMAT,
    PIPELINE,
    RECIPE,
    REPORT,
    SEEN,
    Manifest,
    RuleSettings,
    read_file,
)
from tabserve.bundles.rules import decide_labels, label_index, rule_step
from tabserve.engine.program import Program
from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices
from tabserve.inputs.schema import Label
from tabserve.runtime.model import Model
from tabserve.table.reader import Table
from tabserve_training.data.kinds import Decision
from tabserve_training.release.publishing import add_version
from tabserve_training.release.report.content import Findings
from tabserve_training.release.report.page import render_report
from tabserve_training.release.verdict import NEVER_PREDICTS, never_predicted

STORED = "Out-of-fold predictions, with a rule that was set on them afterwards."
GIVEN = "Measured on the rows that its rule was set on."


@dataclass(frozen=True)
class Ruling:
    path: Path
    manifest: Manifest
    label: Label
    expected: Effect


def set_rule(
    model: Model, settings: RuleSettings, table: Table | None, folder: Path, *, promote: bool
) -> Ruling:
    """Add the version to `folder`. The rule is set on the table, or else on stored predictions."""
    judge = Judge(model)
    rows, groups = _evidence(judge, table)
    rule = tune_rule(settings, rows)
    step = rule_step(rule, model.labels)
    choices = decide_labels(step, rows.probabilities)
    old, method = model.manifest, STORED if table is None else GIVEN
    recipe = old.provenance.recipe and old.provenance.recipe | {"rule": _written(settings)}
    limits = [limit for limit in old.limits if not limit.startswith(NEVER_PREDICTS)]
    changes = {
        "format": FORMAT,
        "rule": rule,
        "evaluation": measure(
            model.labels, rows.actual, rows.probabilities, choices, method, groups, rows.weights
        ),
        "limits": (*never_predicted(model.labels, rows.actual, choices), *limits),
        "provenance": old.provenance.model_copy(update={"recipe": recipe}),
    }
    manifest, engine = old.model_copy(update=changes), model.engine
    program = replace(engine, scores=None, rule=step) if isinstance(engine, Program) else None
    findings = _findings(model)
    ruled = Model(model.path, manifest, engine, model.sections)
    extras = {REPORT: render_report(ruled, rows, findings), FINDINGS: findings.as_bytes()}
    extras |= _carried_over(model, settings)
    if (seen := judge.seen) is not None:
        decided = decide_labels(step, np.nan_to_num(seen.probabilities))
        extras[SEEN] = replace(seen, choices=decided).as_bytes()
    files = bundle_files(manifest, program, model.sections, extras)
    path, _ = add_version(folder, files, model.path.parent, lambda: [] if promote else ["asked"])
    at = label_of_interest(rows, rule)
    at = at if settings.label is None else label_index(settings.label, model.labels)
    expected = effect(rows, choices, at, rule, cut_off(rule, model.labels, at))
    return Ruling(path, manifest, model.labels[at], expected)


def _evidence(judge: Judge, table: Table | None) -> tuple[Labelled, Indices | None]:
    model, seen = judge.model, judge.seen
    if table is not None:
        found = judged_rows(model, table)
        fair = found.judged.fair
        if not fair.any():
            raise TabserveError(
                "The model may have been trained on all of these rows. Give others."
            )
        weights = None if found.weights is None else found.weights[fair]
        return Labelled(
            model.labels, found.actual[fair], found.judged.probabilities[fair], weights
        ), None
    if seen is None or not judge.knows_its_rows:
        raise TabserveError(
            f"Version {model.version} of {model.name} has no out-of-fold predictions. Name a table "
            "of labelled rows that it was not trained on: --data TABLE."
        )
    tested = ~np.isnan(seen.probabilities[:, 0])
    actual, probabilities = seen.labels[tested], seen.probabilities[tested]
    rows = Labelled(model.labels, actual, probabilities, seen.weights[tested], seen.digests[tested])
    return rows, seen.groups[tested]


def _written(settings: RuleSettings) -> dict[str, object]:
    return settings.model_dump(mode="json", exclude_none=True)


def _findings(model: Model) -> Findings:
    if FINDINGS in model.manifest.checksums:
        return TypeAdapter(Findings).validate_json(read_file(model.path, model.manifest, FINDINGS))
    return Findings([Decision(feature.name, feature.kind) for feature in model.schema.features])


def _carried_over(model: Model, settings: RuleSettings) -> dict[str, bytes]:
    """The pipeline, and the recipe with the new rule in it, so that a retrain keeps the rule."""
    files = {}
    if (model.path / PIPELINE).is_file():
        files[PIPELINE] = (model.path / PIPELINE).read_bytes()
    if (model.path / RECIPE).is_file():
        recipe = tomllib.loads((model.path / RECIPE).read_text("utf-8-sig"))
        files[RECIPE] = tomli_w.dumps(recipe | {"rule": _written(settings)}).encode()
    return files

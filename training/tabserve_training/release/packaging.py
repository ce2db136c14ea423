"""Gathers a verified model into the files of a bundle."""

import io
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from tabserve import __version__
from tabserve.analysis.decisions import Labelled
from tabserve.analysis.drift import label_strengths, training_bins
from tabserve.analysis.importance import loss_rises, ranked, rows_to_shuffle
from tabserve.analysis.measures import measure
from tabserve.bundles.bundle import Sections, bundle_files
from tabserve.bundles.manifest import (
    FINDINGS,
    PIPELINE,
    RECIPE,
    REPORT,
    SEEN,
    Manifest,
    Probe,
    Provenance,
)
from tabserve.bundles.seen import HIGHEST_DIGEST, Seen, row_digests, subject_digests
from tabserve.inputs.rows import Rows
from tabserve.inputs.validation import Validator
from tabserve.runtime.model import Engine, Model
from tabserve.runtime.pickled import Pickled
from tabserve_training.compile.program import perturbed
from tabserve_training.data.summary import as_value, made_up
from tabserve_training.release.background import background
from tabserve_training.release.draft import Draft, WholeTable
from tabserve_training.release.report.content import Findings, coefficients
from tabserve_training.release.report.page import render_report
from tabserve_training.release.verdict import shortcomings

PROBES = 3
MAX_SCORES = 50_000
# Out-of-fold probabilities that are kept, for comparing versions and setting rules.
MAX_SEEN_VALUES = 400_000
REMAINDERS_PER_SUBJECT = 32


class Package(NamedTuple):
    manifest: Manifest
    files: dict[str, bytes]
    draft: Draft
    """What it was made from, for the gate to compare it by."""


def package(name: str, draft: Draft) -> Package:
    model, held_out = in_memory(name, draft), draft.held_out
    manifest, labels, sections = model.manifest, model.labels, model.sections
    findings = _with_importance(draft, model.engine)
    tested = None
    if held_out:
        tested = Labelled(labels, held_out.actual, held_out.probabilities, held_out.weights)
    pickled = io.BytesIO()
    joblib.dump(draft.original.pipeline, pickled, compress=1)
    extras = {
        PIPELINE: pickled.getvalue(),
        REPORT: render_report(model, tested, findings),
        FINDINGS: findings.as_bytes(),
    }
    if draft.recipe_toml:
        extras[RECIPE] = draft.recipe_toml
    if draft.sample:
        extras[SEEN] = _seen(draft, draft.sample, sections, len(labels)).as_bytes()
    return Package(manifest, bundle_files(manifest, draft.program, sections, extras), draft)


def in_memory(name: str, draft: Draft) -> Model:
    """The model that the draft's bundle will load as."""
    original, held_out = draft.original, draft.held_out
    engine: Engine = draft.program or original
    labels = tuple(np.asarray(original.pipeline.classes_).tolist())
    libraries = {"tabserve": __version__} | {
        each: version(each) for each in ("scikit-learn", "numpy")
    }
    manifest = Manifest(
        schema=original.schema,
        labels=labels,
        evaluation=held_out
        and measure(
            labels,
            held_out.actual,
            held_out.probabilities,
            held_out.choices,
            held_out.method,
            held_out.groups,
            held_out.weights,
        ),
        provenance=Provenance(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            rows=len(draft.rows.values),
            libraries=libraries,
            coefficients=coefficients(original.pipeline),
            **asdict(draft.origin),
        ),
        engine="compiled" if draft.program else "joblib",
        feed=original.feed,
        probes=_probes(original, draft.rows),
        fed_columns=original.columns,
        description=draft.description,
        limits=(*(shortcomings(labels, held_out) if held_out else ()), *draft.limits),
        label_codes=draft.label_codes,
        rule=draft.rule,
        tolerance=draft.tolerance,
    )
    every = (draft.sample or draft).rows
    made_up_rows = background(original.schema, engine, draft.rows, draft.weights, every)
    texts = {original.schema.names[at]: tuple(each) for at, each in made_up_rows.texts.items()}
    manifest = manifest.model_copy(update={"background_texts": texts})
    sections = _sections(draft, made_up_rows)
    return Model(Path(name, "new"), manifest, engine, sections)


def _probes(original: Pickled, rows: Rows) -> tuple[Probe, ...]:
    schema = original.schema
    example = schema.example()
    records = [example]
    for values in perturbed(schema, rows, PROBES).values:
        record = {
            feature.name: as_value(feature, made_up(feature, value, column))
            for feature, value, column in zip(schema.features, values, rows.values.T, strict=True)
        }
        # Custom code may only take its strings in the example's pattern.
        record |= {name: example[name] for name in (schema.names[at] for at in rows.texts)}
        # One value always comes from the example, so that no probe is without values.
        kept = (schema.one_of or schema.names)[0]
        records.append(record | {kept: example[kept]})
    answers = original.answers(Validator(schema).records(records))
    return tuple(
        Probe(features=records[at], probabilities=answers.probabilities[at].tolist())
        for at in np.flatnonzero(~answers.refused)
    )


def _with_importance(draft: Draft, engine: Engine) -> Findings:
    """Training measures importance out of fold. An import has only its sample to go by."""
    if draft.is_cross_validated or draft.held_out is None:
        return draft.findings
    names = draft.original.schema.names
    rows = np.random.default_rng(0).permutation(len(draft.rows.values))[
        : rows_to_shuffle(len(names))
    ]
    rises = loss_rises(
        lambda some: engine.run(some)[0], draft.rows.take(rows), draft.held_out.actual[rows]
    )
    return replace(draft.findings, importance=ranked(names, rises, np.arange(len(rows)), None))


def _sections(draft: Draft, made_up_rows: Rows) -> Sections:
    scores = np.empty(0)
    if (held_out := draft.held_out) and draft.is_cross_validated:
        scores = held_out.probabilities[np.arange(len(held_out.actual)), held_out.actual]
    return Sections(
        made_up_rows.values,
        *training_bins(draft.rows.values),
        np.sort(np.random.default_rng(0).permutation(scores)[:MAX_SCORES]),
    )


def _seen(draft: Draft, sample: WholeTable, sections: Sections, classes: int) -> Seen:
    salt, count = draft.origin.data_sha256, len(sample.rows.values)
    probabilities, choices = np.full((count, classes), np.nan), np.zeros(count, np.int64)
    if (held_out := draft.held_out) and draft.is_cross_validated:
        probabilities[held_out.rows], choices[held_out.rows] = (
            held_out.probabilities,
            held_out.choices,
        )
    groups, weights = np.arange(count), np.ones(count)
    if held_out and held_out.rows is not None and held_out.groups is not None:
        groups[held_out.rows] = held_out.groups
    if held_out and held_out.weights is not None:
        weights[held_out.rows] = held_out.weights
    digests = row_digests(sample.rows, salt)
    # Among equal rows, one with a prediction comes first, which is the one that a search finds.
    order = np.lexsort((np.isnan(probabilities[:, 0]), digests))
    kept = order[: max(MAX_SEEN_VALUES // classes, 20_000)]
    subjects = np.zeros(0, np.int64)
    if draft.origin.group:
        names = sample.table.columns[draft.origin.group].values
        subjects = np.zeros(REMAINDERS_PER_SUBJECT * len(names), np.int64)
        subjects[subject_digests(names, salt) % len(subjects)] = 1
    actual, strengths = np.full(count, -1), np.zeros(len(sections.drift_edges))
    if sample.actual is not None:
        actual = sample.actual
        strengths = label_strengths(sample.rows.values, sections.drift_edges, actual)
    return Seen(
        limit=np.array([HIGHEST_DIGEST if len(kept) == count else digests[kept[-1]]]),
        digests=digests[kept],
        labels=actual[kept],
        probabilities=probabilities[kept],
        choices=choices[kept],
        groups=groups[kept],
        weights=weights[kept],
        subjects=subjects,
        strengths=strengths,
    )

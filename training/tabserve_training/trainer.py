"""One training run, from a recipe to a verified model that is ready to be packaged."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from tabserve.batch.parallel import workers
from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices
from tabserve.runtime.pickled import Pickled
from tabserve_training.compile.columns import UnsupportedError
from tabserve_training.compile.program import compile_pipeline, verify
from tabserve_training.data.dataset import Dataset
from tabserve_training.data.loading import load_dataset
from tabserve_training.data.raw import RawTable
from tabserve_training.recipe import BUILTIN, Recipe
from tabserve_training.release.draft import Draft, Origin, WholeTable
from tabserve_training.release.report.content import Findings, leaderboard
from tabserve_training.running import Notify, Run, quietly
from tabserve_training.search.candidates import check_method, counts_words
from tabserve_training.search.folds import hold_out, make_folds
from tabserve_training.search.honesty import HeldOut
from tabserve_training.search.importance import held_out_importance
from tabserve_training.search.pipelines import PipelineFactory
from tabserve_training.search.selection import accuracy_on_unseen, fit, select
from tabserve_training.search.trends import with_trend

TOLERANCE = 1e-9


def train(recipe: Recipe, run: Run, table: RawTable | None = None) -> Draft:
    started = time.monotonic()
    check_method(recipe)
    whole = with_trend(load_dataset(recipe, run.notify, table), run.notify)
    _list_decisions(whole, run.notify)
    dataset, test = _hold_out(whole)
    factory = PipelineFactory(dataset, counts_words=counts_words(recipe))
    folds = make_folds(dataset)
    limits = list(recipe.limits)
    with workers(run.jobs, run.dask) as count:
        seconds = recipe.budget and recipe.budget - (time.monotonic() - started)
        selection = select(factory, folds, replace(run, jobs=count), seconds)
        pipeline = fit(factory, folds.inner_groups(dataset), selection)
        original = Pickled(pipeline, dataset.schema, "categorical")
        importance = held_out_importance(factory, folds, selection)
        if feature := dataset.recipe.unseen:
            accuracy = accuracy_on_unseen(feature, factory, folds, selection)
            limits.append(
                f"On rows with a value of {feature} that it has never seen, "
                f"its accuracy is {accuracy:.3f}."
            )
    results, choice, source = selection.results, selection.choice, Path(recipe.table).name
    program = _compile(original, dataset, choice.rule, run.notify)
    weights = None if dataset.weights is None else dataset.weights[folds.tested]
    actual = dataset.actual[folds.tested]
    standings = leaderboard(results, choice.blend, actual, recipe.measure, weights)
    return Draft(
        original=original,
        program=program,
        rows=dataset.rows,
        weights=dataset.weights,
        held_out=selection.held_out if test is None else _tested(program, whole, test),
        is_cross_validated=True,
        sample=WholeTable(whole.table, whole.rows, whole.actual),
        description=recipe.description,
        limits=tuple(limits),
        label_codes=dataset.label_codes,
        rule=choice.shown_rule,
        origin=Origin(
            estimator=str(selection),
            source=source.removeprefix(BUILTIN),
            data_sha256=whole.table.sha256,
            group=whole.group,
            time=whole.time,
            weight=whole.recipe.weight,
            credit=recipe.credit,
            recipe=recipe.settings() | {"table": source},
            contains_training_rows=any(each.method.holds_rows for each, _ in selection.members),
        ),
        findings=Findings(
            dataset.decisions, standings, results.skipped, recipe.measure, importance
        ),
        # The pivot renames columns, so decisions about them would not apply to the long table.
        recipe_toml=(recipe if recipe.long else dataset.recipe).as_toml(),
    )


def _list_decisions(dataset: Dataset, notify: Notify) -> None:
    notify(f"{len(dataset.actual):,} rows, {len(dataset.labels)} classes. Columns:")
    width = min(40, max(len(each.column) for each in dataset.decisions))
    for each in dataset.decisions:
        outcome = f"{each.role}: {each.detail}" if each.detail else each.role
        notify(f"  {each.column:{width}}  {outcome}")


def _hold_out(dataset: Dataset) -> tuple[Dataset, Indices | None]:
    if dataset.recipe.holdout is None:
        return dataset, None
    kept, test = hold_out(dataset, dataset.recipe.holdout)
    if len(np.unique(dataset.actual[kept])) < len(dataset.labels):
        raise TabserveError("The hold-out takes every row of a class. Use a smaller one, or none.")
    return dataset.take(kept), test


def _tested(program: Program, whole: Dataset, rows: Indices) -> HeldOut:
    test = whole.take(rows)
    probabilities, scores = program.run(test.rows)
    which = f"A random hold-out of {len(rows):,} rows"
    if whole.time:
        which = f"A hold-out of the latest {len(rows):,} rows by {whole.time!r}"
    apart = "Duplicate rows may lie on both sides of it."
    if whole.group:
        apart = f"No {whole.group!r} is on both sides of it."
    method = f"{which}, with no part in choosing or fitting the model. {apart}"
    choices = scores.argmax(axis=1)
    return HeldOut(test.actual, probabilities, choices, test.related, method, rows, test.weights)


def _compile(original: Pickled, dataset: Dataset, rule: Step | None, notify: Notify) -> Program:
    try:
        with quietly():
            program = compile_pipeline(original.pipeline, dataset.schema)
            difference = verify(program, original, dataset.rows, TOLERANCE, labels=False)
    except UnsupportedError as error:
        raise TabserveError(f"Nothing was published, because of {error}.") from None
    notify(f"Compiled. It differs from the fitted pipeline by at most {difference:.1g}.")
    return replace(program, rule=rule)

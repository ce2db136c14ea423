"""One training run, from a recipe to a verified model that is ready to be packaged."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.errors import TabserveError
from tabserve.parallel import workers
from tabserve.pickled import Pickled
from tabserve_training.candidates import check_method
from tabserve_training.compile.columns import UnsupportedError
from tabserve_training.compile.program import compile_pipeline, verify
from tabserve_training.data.dataset import Dataset, Say, load_dataset
from tabserve_training.fitting import quietly
from tabserve_training.folds import make_folds
from tabserve_training.honesty import HeldOut
from tabserve_training.packaging import Draft
from tabserve_training.pipelines import PipelineFactory
from tabserve_training.recipe import BUILTIN, Recipe
from tabserve_training.report.content import Findings, leaderboard
from tabserve_training.search import Run
from tabserve_training.selection import accuracy_on_unseen, fit, select

TOLERANCE = 1e-9


def train(recipe: Recipe, run: Run) -> Draft:
    started = time.monotonic()
    check_method(recipe)
    dataset = load_dataset(recipe, run.say)
    _say_decisions(dataset, run.say)
    dataset, test = _hold_out(dataset)
    factory, folds = PipelineFactory(dataset), make_folds(dataset)
    limits = list(recipe.limits)
    with workers(run.jobs, run.dask) as count:
        seconds = recipe.budget and recipe.budget - (time.monotonic() - started)
        selection = select(factory, folds, replace(run, jobs=count), seconds)
        original = Pickled(fit(factory, selection), dataset.schema, "categorical")
        if feature := dataset.recipe.unseen:
            accuracy = accuracy_on_unseen(feature, factory, folds, selection)
            limits.append(
                f"On rows with a value of {feature} that it has never seen, "
                f"its accuracy is {accuracy:.3f}."
            )
    results, choice, source = selection.results, selection.choice, Path(recipe.table).name
    program = _compile(original, dataset, choice.rule, run.say)
    standings = leaderboard(results, choice.blend, dataset.actual[folds.tested], recipe.measure)
    return Draft(
        original=original,
        program=program,
        rows=dataset.rows,
        held_out=selection.held_out if test is None else _tested(program, test),
        details={
            "description": recipe.description,
            "limits": limits,
            "label_codes": dataset.label_codes,
            "rule": choice.shown_rule,
        },
        provenance={
            "estimator": str(selection),
            "source": source.removeprefix(BUILTIN),
            "data_sha256": dataset.sha256,
            "credit": recipe.credit,
            "recipe": recipe.settings() | {"table": source},
            "contains_training_rows": any(each.method.holds_rows for each, _ in selection.members),
        },
        findings=Findings(dataset.decisions, standings, results.skipped, recipe.measure),
        # The pivot renames columns, so decisions about them would not apply to the long table.
        recipe=(recipe if recipe.long else dataset.recipe).as_toml(),
    )


def _say_decisions(dataset: Dataset, say: Say) -> None:
    say(f"{len(dataset.actual):,} rows, {len(dataset.labels)} classes. Columns:")
    width = min(40, max(len(each.column) for each in dataset.decisions))
    for each in dataset.decisions:
        say(f"  {each.column:{width}}  {each.role}{': ' * bool(each.detail)}{each.detail}")


def _hold_out(dataset: Dataset) -> tuple[Dataset, Dataset | None]:
    recipe = dataset.recipe
    if recipe.holdout is None:
        return dataset, None
    rows = np.arange(len(dataset.actual))
    kept, test = train_test_split(rows, test_size=recipe.holdout, random_state=recipe.seed)
    if len(np.unique(dataset.actual[kept])) < len(dataset.labels):
        raise TabserveError("The hold-out takes every row of a class. Use a smaller one, or none.")
    return dataset.take(kept), dataset.take(test)


def _tested(program: Program, test: Dataset) -> HeldOut:
    probabilities, scores = program.run(test.rows)
    method = (
        f"A random hold-out of {len(test.actual):,} rows, with no part in choosing or fitting "
        "the model. Duplicate rows may lie on both sides of it."
    )
    return HeldOut(test.actual, probabilities, scores.argmax(axis=1), None, method)


def _compile(original: Pickled, dataset: Dataset, rule: Step | None, say: Say) -> Program:
    try:
        with quietly():
            program = compile_pipeline(original.pipeline, dataset.schema)
            difference = verify(program, original, dataset.rows, TOLERANCE, labels=False)
    except UnsupportedError as error:
        raise TabserveError(f"Nothing was published, because of {error}.") from None
    say(f"Compiled. It differs from the fitted pipeline by at most {difference:.1g}.")
    return replace(program, rule=rule)

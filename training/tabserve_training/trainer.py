"""One training run, from a recipe to the files of a bundle."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import train_test_split

from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.errors import TabserveError
from tabserve.manifest import DecisionRule
from tabserve.parallel import workers
from tabserve.pickled import Pickled
from tabserve.rows import Indices
from tabserve_training.blending import Blend, choose
from tabserve_training.candidates import candidates, check_method
from tabserve_training.compile.columns import UnsupportedError
from tabserve_training.compile.program import compile_pipeline, verify
from tabserve_training.data.dataset import Dataset, Say, load_dataset
from tabserve_training.estimators.wrappers import Tempered
from tabserve_training.fitting import fit_whole, quietly
from tabserve_training.folds import Folds, grouped_splits, joined, make_folds
from tabserve_training.honesty import HeldOut, corrected
from tabserve_training.packaging import Draft
from tabserve_training.pipelines import Candidate, PipelineFactory
from tabserve_training.recipe import BUILTIN, Recipe
from tabserve_training.report.content import Findings, coefficients, leaderboard
from tabserve_training.rules import decide_labels, tune_rule
from tabserve_training.search import Progress, Results, estimated_seconds, families, search

TOLERANCE = 1e-9
WARN_SECONDS = 60
MAX_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Run:
    """How a run is carried out. Nothing here changes its result."""

    say: Say = lambda text: None
    progress: Progress = lambda done, total: None
    jobs: int | None = None
    dask: str | None = None


@dataclass(frozen=True, eq=False)
class Selection:
    results: Results
    blend: Blend
    rule: Step | None
    shown_rule: DecisionRule | None
    held_out: HeldOut

    @property
    def members(self) -> list[Candidate]:
        return [self.results.candidates[at] for at in self.blend.members]


def train(recipe: Recipe, run: Run) -> Draft:
    started = time.monotonic()
    check_method(recipe)
    dataset = load_dataset(recipe, run.say)
    _say_decisions(dataset, run.say)
    dataset, test = _hold_out(dataset)
    factory, folds = PipelineFactory(dataset), make_folds(dataset)
    with workers(run.jobs, run.dask) as count:
        seconds = recipe.budget and recipe.budget - (time.monotonic() - started)
        selection = _select(factory, folds, candidates(factory), run, seconds, count)
        pipeline = _fit(factory, selection)
        limits = [*recipe.limits, *_unseen_limit(factory, folds, selection, count)]
    original = Pickled(pipeline, dataset.schema, "categorical")
    program = _compile(original, dataset, selection.rule, run.say)
    estimator = _describe(selection)
    source = Path(recipe.table).name
    return Draft(
        original=original,
        program=program,
        rows=dataset.rows,
        held_out=selection.held_out if test is None else _tested(program, test),
        details={
            "description": recipe.description,
            "limits": limits,
            "label_codes": dataset.label_codes,
            "rule": selection.shown_rule,
        },
        provenance={
            "estimator": estimator,
            "source": source.removeprefix(BUILTIN),
            "data_sha256": dataset.sha256,
            "credit": recipe.credit,
            "recipe": recipe.settings() | {"table": source},
            "coefficients": coefficients(pipeline),
            "contains_training_rows": any(each.method.holds_rows for each in selection.members),
        },
        findings=Findings(
            dataset.decisions,
            leaderboard(
                selection.results, selection.blend, dataset.actual[folds.tested], recipe.measure
            ),
            selection.results.skipped,
            recipe.measure,
        ),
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


def _select(
    factory: PipelineFactory,
    folds: Folds,
    tried: list[Candidate],
    run: Run,
    seconds: float | None,
    count: int,
) -> Selection:
    dataset, recipe = factory.dataset, factory.recipe
    _warn_of_cost(factory, folds, tried, count, run.say)
    results = search(
        tried, factory, folds, run.progress, seconds=seconds, workers=count, remote=bool(run.dask)
    )
    predictions, actual = results.predictions, dataset.actual[folds.tested]
    is_auto = recipe.estimator == "auto"
    calibrate = is_auto if recipe.calibrate is None else recipe.calibrate

    def decide(places: Indices) -> tuple[Blend, Step | None, DecisionRule | None]:
        blend = choose(
            predictions, actual, places, recipe.measure, blend=is_auto, calibrate=calibrate
        )
        if recipe.rule is None:
            return blend, None, None
        once = places[np.unique(folds.tested[places], return_index=True)[1]]
        return blend, *tune_rule(
            recipe.rule, dataset.labels, actual[once], blend.apply(predictions, once)
        )

    chose = len(predictions) > 1 or calibrate or bool(recipe.rule and recipe.rule.min_recall)
    held_out = corrected(
        predictions,
        dataset.actual,
        folds,
        lambda places: decide(places)[:2],
        recipe.seed,
        chose=chose,
    )
    return Selection(
        results, *decide(np.random.default_rng(recipe.seed).permutation(len(actual))), held_out
    )


def _warn_of_cost(
    factory: PipelineFactory, folds: Folds, tried: list[Candidate], count: int, say: Say
) -> None:
    searching = sum(estimated_seconds(each, factory, folds) for each in families(tried, factory))
    seconds = searching / count + max(each.method.seconds(factory.context) for each in tried)
    message = (
        f"{factory.recipe.estimator} on {factory.context.rows:,} rows of {factory.context.width:,} "
        f"inputs may take about {seconds / 60:,.0f} minutes. A sample would be quicker."
    )
    if seconds > MAX_SECONDS:
        raise TabserveError(f"{message} The limit is {MAX_SECONDS // 3600} hours.")
    if seconds > WARN_SECONDS:
        say(message)


def _fit(factory: PipelineFactory, selection: Selection) -> Any:
    blend, members = selection.blend, selection.members
    pipelines = [factory.build(member) for member in members]
    model = pipelines[0]
    if len(members) > 1:
        named = [
            (f"{member.kind}-{at}", each)
            for at, (member, each) in enumerate(zip(members, pipelines, strict=True))
        ]
        slow = sum(member.method.seconds(factory.context) for member in members) > 1
        weights = blend.weights[blend.members].tolist()
        model = VotingClassifier(named, voting="soft", weights=weights, n_jobs=None if slow else 1)
    if (blend.floor, blend.power) != (0, 1):
        model = Tempered(model, blend.floor, blend.power)
    try:
        return fit_whole(model, factory.dataset.frame, factory.dataset.y)
    except ValueError as error:
        raise TabserveError(
            f"{_describe(selection)} cannot be fitted to this table: {error}"
        ) from None


def _compile(original: Pickled, dataset: Dataset, rule: Step | None, say: Say) -> Program:
    try:
        with quietly():
            program = compile_pipeline(original.pipeline, dataset.schema)
            difference = verify(program, original, dataset.rows, TOLERANCE, labels=False)
    except UnsupportedError as error:
        raise TabserveError(f"Nothing was published, because of {error}.") from None
    say(f"Compiled. It differs from the fitted pipeline by at most {difference:.1g}.")
    return replace(program, rule=rule)


def _describe(selection: Selection) -> str:
    weights = selection.blend.weights[selection.blend.members]
    if len(weights) == 1:
        return str(selection.members[0])
    return " + ".join(
        f"{w:.0%} {member}" for w, member in zip(weights, selection.members, strict=True)
    )


def _unseen_limit(
    factory: PipelineFactory, folds: Folds, selection: Selection, count: int
) -> list[str]:
    """The accuracy when every row with the same value of one feature is held out together."""
    dataset, name = factory.dataset, factory.recipe.unseen
    if name is None:
        return []
    groups = joined(folds.groups, dataset.frame[name].factorize(use_na_sentinel=False)[0])
    splits = grouped_splits(dataset.actual, groups, min(5, groups.max() + 1), dataset.recipe.seed)
    apart = Folds(splits, groups, "")
    results = search(
        selection.members, factory, apart, Run.progress, seconds=None, workers=count, remote=False
    )
    weights = [
        selection.blend.weights[selection.results.candidates.index(c)] for c in results.candidates
    ]
    probabilities = replace(selection.blend, weights=np.array(weights)).apply(results.predictions)
    accuracy = np.mean(decide_labels(selection.rule, probabilities) == dataset.actual[apart.tested])
    return [
        f"On rows with a value of {name} that it has never seen, its accuracy is {accuracy:.3f}."
    ]

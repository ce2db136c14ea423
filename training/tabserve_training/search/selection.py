"""From candidates to one fitted pipeline, with honest predictions to score it by."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabserve.analysis.decisions import Labelled, balancing_rule, tune_rule
from tabserve.bundles.rules import decide_labels, rule_step
from tabserve.bundles.seen import row_digests
from tabserve.errors import TabserveError
from tabserve.inputs.rows import Indices
from tabserve_training.estimators.signals import WithSignals
from tabserve_training.estimators.weighting import fit_weighted
from tabserve_training.estimators.wrappers import Balanced, Pooled, Sampled, Tempered
from tabserve_training.running import Run, quietly
from tabserve_training.search.blending import (
    MAX_MEMBERS,
    MAX_MEMBERS_WITH_BUDGET,
    at_real_frequencies,
    choose,
)
from tabserve_training.search.candidates import candidates
from tabserve_training.search.folds import Folds, grouped_splits, joined
from tabserve_training.search.honesty import Choice, HeldOut, corrected
from tabserve_training.search.pipelines import Candidate, PipelineFactory
from tabserve_training.search.predictions import Results, search


@dataclass(frozen=True, eq=False)
class Selection:
    results: Results
    choice: Choice
    held_out: HeldOut

    @property
    def members(self) -> list[tuple[Candidate, float]]:
        """The chosen candidates, with their weights."""
        blend = self.choice.blend
        return [(self.results.candidates[at], float(blend.weights[at])) for at in blend.members]

    def __str__(self) -> str:
        if len(self.members) == 1:
            return str(self.members[0][0])
        return " + ".join(f"{weight:.0%} {member}" for member, weight in self.members)


def select(factory: PipelineFactory, folds: Folds, run: Run, seconds: float | None) -> Selection:
    dataset, recipe = factory.dataset, factory.recipe
    results = search(candidates(factory, run.jobs or 1), factory, folds, run, seconds)
    predictions, tested = results.predictions, folds.tested
    actual, is_auto = dataset.actual[tested], recipe.estimator == "auto"
    weights = None if dataset.weights is None else dataset.weights[tested]
    calibrate = recipe.resamples or (is_auto if recipe.calibrate is None else recipe.calibrate)
    # Resampled candidates are judged on what they were fitted for: equally common classes.
    judged_by = 1 / np.bincount(actual)[actual] if recipe.resamples else weights
    # Among three or more classes, a floor under the probabilities would bend a monotone one.
    floored = not factory.directions or len(dataset.labels) == 2
    digests = row_digests(dataset.rows, "") if recipe.rule and recipe.rule.top else None
    every = np.random.default_rng(recipe.seed).permutation(len(actual))

    def decide(places: Indices) -> Choice:
        blend = choose(
            predictions,
            actual,
            places,
            recipe.measure,
            blend=is_auto,
            calibrate=calibrate,
            weights=judged_by,
            floored=floored,
            families=results.families,
            most=MAX_MEMBERS_WITH_BUDGET if recipe.budget else MAX_MEMBERS,
        )
        if recipe.resamples:
            blend = at_real_frequencies(blend, predictions, actual, places)
        if recipe.rule is None and recipe.balance is None:
            return Choice(blend)
        # A threshold counts rows, so each must come once, whatever the repeats and resampling.
        once = places[np.unique(tested[places], return_index=True)[1]]
        own_weights = None if weights is None else weights[once]
        alike = None if digests is None else digests[tested[once]]
        probabilities = blend.apply(predictions, once)
        rows = Labelled(dataset.labels, actual[once], probabilities, own_weights, alike)
        if recipe.rule is None:
            rule = balancing_rule(rows)
        else:
            rule = tune_rule(recipe.rule, rows, strict=places is every)
        return Choice(blend, rule_step(rule, dataset.labels), rule)

    is_tuned = recipe.rule and (
        recipe.rule.min_recall or recipe.rule.min_precision or recipe.rule.top
    )
    chose = len(predictions) > 1 or calibrate or bool(is_tuned)
    with quietly():
        choice = decide(every)
        held_out = corrected(predictions, dataset.actual, folds, decide, recipe.seed, chose=chose)
    if dataset.weights is not None:
        method = f"{held_out.method} Rates and losses are weighted by {recipe.weight!r}."
        held_out = replace(held_out, weights=dataset.weights[held_out.rows], method=method)
    return Selection(results, choice, held_out)


def fit(factory: PipelineFactory, groups: Indices, selection: Selection) -> Any:
    """The chosen pipeline, fitted on every row. Its own inner folds keep `groups` together."""
    members, weights = zip(*selection.members, strict=True)
    named = [(f"{each.kind}-{at}", _member(factory, each)) for at, each in enumerate(members)]
    model, blend = named[0][1], selection.choice.blend
    is_slow = sum(map(factory.seconds, members)) > 1
    if len(named) > 1:
        exponents = [weight * blend.power for weight in weights]
        model = Pooled(named, weights=exponents, floor=blend.floor, n_jobs=None if is_slow else 1)
    elif (blend.floor, blend.power) != (0, 1):
        model = Tempered(model, blend.floor, blend.power)
    if blend.factors is not None:
        model = Balanced(model, blend.factors.tolist())
    try:
        with quietly(with_workers=is_slow):
            return _fitted(model, factory, groups)
    except ValueError as error:
        raise TabserveError(f"{selection} cannot be fitted to this table: {error}") from None


def _member(factory: PipelineFactory, candidate: Candidate) -> Any:
    pipeline, most = factory.build(candidate), factory.most_rows(candidate)
    return Sampled(pipeline, most) if factory.context.rows > most else pipeline


def _fitted(model: Any, factory: PipelineFactory, groups: Indices) -> Any:
    dataset = factory.dataset
    if factory.signals is None:
        return fit_weighted(model, dataset.frame, dataset.y, dataset.weights)
    whole = WithSignals(factory.signals, model)
    whole.fit(dataset.frame, dataset.y, dataset.weights, groups)
    return whole if whole.signals_.names_ else whole.estimator_


def accuracy_on_unseen(
    feature: str, factory: PipelineFactory, folds: Folds, selection: Selection
) -> float:
    """The accuracy when all the rows with one value of a feature are held out together."""
    dataset, weights = factory.dataset, {str(each): w for each, w in selection.members}
    groups = joined(folds.groups, dataset.frame[feature].factorize(use_na_sentinel=False)[0])
    count = min(5, int(groups.max()) + 1)
    splits = grouped_splits(dataset.actual, groups, count, dataset.recipe.seed)
    apart = Folds(splits, groups, "")
    results = search([each for each, _ in selection.members], factory, apart, Run(), None)
    found = np.array([weights[str(each)] for each in results.candidates])
    probabilities = replace(selection.choice.blend, weights=found).apply(results.predictions)
    choices = decide_labels(selection.choice.rule, probabilities)
    return float(np.mean(choices == dataset.actual[apart.tested]))

"""Every candidate's out-of-fold predictions, in parallel and within a budget."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
from joblib import Parallel, delayed

from tabserve.errors import TabserveError, counted
from tabserve.inputs.rows import Matrix
from tabserve_training.running import Notify, Run
from tabserve_training.search.blending import score
from tabserve_training.search.fitting import OUT_OF_TIME, Fold, Plan, learn_signals, predict_fold
from tabserve_training.search.folds import Folds
from tabserve_training.search.pipelines import Candidate, PipelineFactory

# The search may take this share of a budget. The rest is for the final fit and its checks.
SEARCH_SHARE = 0.6
WARN_SECONDS = 60
MAX_SECONDS = 6 * 3600
# Starting workers takes over a second, which a smaller search would never win back.
WORTH_WORKERS_SECONDS = 4
NAMED_UNTRIED = 6
INTERRUPTED = "the search was interrupted"

Family = list[Candidate]
"""Candidates that differ only in length, and so share one fit. The longest is last."""
Outcome = list[Matrix] | str


@dataclass(frozen=True, eq=False)
class Results:
    candidates: list[Candidate]
    predictions: Matrix
    """By candidate, tested row and class."""
    skipped: dict[str, str]
    families: list[int] = field(default_factory=list)
    """Candidates with the same number here are lengths of one model."""


def _families(candidates: Sequence[Candidate]) -> list[Family]:
    grouped: dict[str, dict[int, Candidate]] = {}
    for candidate in candidates:
        key = candidate.of_length(1) if candidate.length else candidate
        grouped.setdefault(repr(key), {})[candidate.length] = candidate
    return [[family[length] for length in sorted(family)] for family in grouped.values()]


def _warn_of_cost(seconds: float, factory: PipelineFactory, notify: Notify) -> None:
    message = (
        f"{factory.recipe.estimator} on {factory.context.rows:,} rows of {factory.context.width:,} "
        f"inputs may take about {seconds / 60:,.0f} minutes. A sample would be quicker."
    )
    if seconds > MAX_SECONDS:
        raise TabserveError(f"{message} The limit is {MAX_SECONDS // 3600} hours.")
    if seconds > WARN_SECONDS:
        notify(message)


def search(
    candidates: Sequence[Candidate],
    factory: PipelineFactory,
    folds: Folds,
    run: Run,
    seconds: float | None,
) -> Results:
    start, allowed = time.time(), math.inf if seconds is None else seconds
    deadline, end = start + allowed * SEARCH_SHARE, start + allowed
    families, count, workers = _families(candidates), len(folds.splits), run.jobs or 1
    in_fold = max(2, *(len(train) for train, _ in folds.splits))
    costs = [factory.likely_seconds(family, in_fold) for family in families]
    last_fit = max(map(factory.likely_seconds, families if seconds is None else families[:1]))
    # A budget bounds all but the first family.
    certain = sum(costs) if seconds is None else costs[0]
    _warn_of_cost(certain * count / workers + last_fit, factory, run.notify)
    work = sum(costs) * count + count * factory.text_seconds
    jobs = 1 if min(work, allowed) < WORTH_WORKERS_SECONDS and not run.dask else None
    prepared = _prepared(factory, folds, jobs)
    tasks = []
    for family, cost in zip(families, costs, strict=True):
        for at, fold in enumerate(prepared):
            # A fit starts only if it and the family's later ones can end in time.
            needed = cost * math.ceil((count - at) / workers)
            plan = Plan(
                lengths=[each.length for each in family] if len(family) > 1 else [],
                stops_early=factory.recipe.estimator == "auto",
                most_rows=factory.most_rows(family[-1]),
                latest_start=math.inf if family is families[0] else deadline - needed,
            )
            tasks.append(delayed(predict_fold)(factory.build(family[-1]), fold, plan))
    outcomes = Parallel(jobs, return_as="generator", batch_size=1)(tasks)
    # Closing cancels what an interruption has left, which joblib would warn of.
    with warnings.catch_warnings(action="ignore"), closing(outcomes):
        return _gathered(families, _reported(outcomes, len(tasks), run, end), factory, folds, run)


def _prepared(factory: PipelineFactory, folds: Folds, jobs: int | None) -> list[Fold]:
    """The folds, each with what it learns from texts, codes and dates for all the candidates."""
    dataset, signals = factory.dataset, factory.signals
    frame, y = dataset.frame, dataset.y
    plain = [Fold(frame, y, dataset.weights, *split) for split in folds.splits]
    if signals is None:
        return plain
    groups = folds.inner_groups(dataset)
    learned = Parallel(jobs)(delayed(learn_signals)(signals, fold, groups) for fold in plain)
    frame = frame.drop(columns=list(signals.texts))
    return [
        replace(fold, frame=frame, learned=own) for fold, own in zip(plain, learned, strict=True)
    ]


def _reported(outcomes: Iterator[Outcome], total: int, run: Run, end: float) -> Iterator[Outcome]:
    """Tell of the progress and, a few times, of the seconds that are left until `end`."""
    told = time.time()
    interval = min(60, max(2, (end - told) / 8))
    for done, outcome in enumerate(outcomes, 1):
        run.progress(done, total)
        if math.isfinite(end) and told + interval < time.time() < end:
            told = time.time()
            run.notify(f"{end - told:,.0f} s of the budget are left.")
        yield outcome


def _gathered(
    families: list[Family],
    outcomes: Iterator[Outcome],
    factory: PipelineFactory,
    folds: Folds,
    run: Run,
) -> Results:
    finished: dict[int, list[tuple[Candidate, Matrix]]] = {}
    skipped: dict[str, str] = {}
    try:
        for at, family in enumerate(families):
            parts = list(islice(outcomes, len(folds.splits)))
            if reasons := [part for part in parts if isinstance(part, str)]:
                skipped[str(family[-1])] = reasons[0]
            else:
                stages = [part for part in parts if not isinstance(part, str)]
                finished[at] = _best_lengths(family, stages, factory, folds)
        next(outcomes, None)
    except KeyboardInterrupt:
        if not finished or not run.keep_best(len(finished)):
            raise
        skipped |= {str(family[-1]): INTERRUPTED for family in families[at:]}
    if not finished:
        name = str(families[0][-1])
        raise TabserveError(
            f"{name} cannot be fitted to this table{_cause(factory, folds)}: {skipped[name]}"
        )
    if factory.recipe.budget and (unused := list(skipped.values()).count(OUT_OF_TIME)):
        run.notify(f"The budget allowed {len(families) - unused} of {len(families)} candidates.")
    entries = [(at, *entry) for at, lengths in finished.items() for entry in lengths]
    numbers, kept, predictions = zip(*entries, strict=True)
    return Results(list(kept), np.array(predictions), _shortened(skipped), list(numbers))


def _shortened(skipped: dict[str, str]) -> dict[str, str]:
    """Of those that there was no time for, the first few are named and the rest are counted."""
    untried = [name for name, reason in skipped.items() if reason in (OUT_OF_TIME, INTERRUPTED)]
    if len(rest := untried[NAMED_UNTRIED:]) < 2:
        return skipped
    named = {name: reason for name, reason in skipped.items() if name not in rest}
    return named | {f"{len(rest)} more candidates": skipped[rest[-1]]}


def _best_lengths(
    family: Family, by_fold: list[list[Matrix]], factory: PipelineFactory, folds: Folds
) -> list[tuple[Candidate, Matrix]]:
    """Each candidate with its predictions or, for `auto`, the best length and its neighbours.

    A length counts if half of the folds reached it. The others give their last predictions.
    """
    reached = sorted(map(len, by_fold))[len(by_fold) // 2]
    found = [
        np.concatenate([stages[min(at, len(stages) - 1)] for stages in by_fold])
        for at in range(reached)
    ]
    entries = list(zip(family, found, strict=False))
    if factory.recipe.estimator != "auto":
        return entries
    dataset, tested = factory.dataset, folds.tested
    weights = None if dataset.weights is None else dataset.weights[tested]
    if factory.recipe.resamples:
        weights = 1 / np.bincount(dataset.actual)[dataset.actual[tested]]
    losses = [score("log_loss", dataset.actual[tested], each, weights) for each in found]
    best = int(np.argmin(losses))
    return entries[max(0, best - 1) : best + 2]


def _cause(factory: PipelineFactory, folds: Folds) -> str:
    dataset = factory.dataset
    least = min(
        int(np.bincount(dataset.actual[train], minlength=len(dataset.labels)).min())
        for train, _ in folds.splits
    )
    return f" (one fold has {counted(least, 'row')} of a class to learn from)" if least < 5 else ""

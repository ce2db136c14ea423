"""The steps of nets, of blends, and of the numbers that are learned from other columns."""

from dataclasses import replace

import numpy as np

from tabserve.engine.algebra import Calendar, Linear
from tabserve.engine.blends import Network, Pool
from tabserve.engine.compose import Average, chain
from tabserve.engine.links import Softmax
from tabserve.engine.step import Step
from tabserve.inputs.rows import Matrix
from tabserve_training.compile import text
from tabserve_training.compile.columns import (
    Column,
    Lookup,
    Number,
    Source,
    binned,
    derived,
    materialise,
    scaled,
)
from tabserve_training.compile.ensembles import Extractor
from tabserve_training.compile.models import dense
from tabserve_training.compile.sharing import shared_start
from tabserve_training.estimators.grams import Grams
from tabserve_training.estimators.levels import Names
from tabserve_training.estimators.net import Net
from tabserve_training.estimators.signals import Coded, Signals, WithSignals
from tabserve_training.estimators.wrappers import Pooled

Named = dict[str, Column]


def net(model: Net, columns: list[Column]) -> Step:
    members = [
        Network(tuple(Linear(dense(weights.T), dense(bias)) for weights, bias in layers))
        for layers in model.layers_
    ]
    mean = Average(tuple(members), np.full(len(members), 1 / len(members)))
    return chain(materialise(columns), mean if len(members) > 1 else members[0], Softmax())


def pooled(model: Pooled, columns: list[Column], probabilities: Extractor) -> Step:
    members = tuple(probabilities(member, columns) for member in model.estimators_)
    start, source = chain(), columns[0].source
    if source.step is None and source.width:
        start, members = shared_start(members, source.width)
    pool = Pool(members, np.asarray(model.weights, float), float(model.floor))
    return chain(start, pool, Softmax())


def with_signals(model: WithSignals, columns: list[Column], probabilities: Extractor) -> Step:
    """The learned numbers are computed once, however many members of a blend read them."""
    signals = model.signals_
    named = dict(zip(signals.feature_names_in_, columns, strict=True))
    kept = [column for name, column in named.items() if name not in signals.texts]
    learned: list[Column] = []
    for name, (grams, weights) in signals.terms_.items():
        learned += _text_scores(grams, weights, named[name])
    learned += _of_values(signals, named) + _of_times(signals, named)
    if formulas := signals.formulas_:
        learned += derived(formulas.step, [named[signals.numbers[at]] for at in formulas.operands])
    source = Source(None, len(kept) + len(learned))
    inputs = [replace(column, source=source, index=at) for at, column in enumerate(kept)]
    inputs += source.columns()[len(kept) :]
    unchanged = [Number(column.source, column.index) for column in kept]
    return chain(materialise([*unchanged, *learned]), probabilities(model.estimator_, inputs))


def _text_scores(grams: Grams, weights: Matrix, column: Column) -> list[Column]:
    terms = [
        term
        for counter, weigher in grams.blocks_
        for term in text.tfidf(weigher, text.counts(counter, [column]))
    ]
    if not terms:
        return [Lookup(column.source, column.index, np.empty(0), np.zeros(2))] * weights.shape[1]
    step = text.linear(weights.T, np.zeros(weights.shape[1]), terms)
    return Source(step, weights.shape[1], column.source.notes).columns()


def _of_values(signals: Signals, named: Named) -> list[Column]:
    if not signals.scores_:
        return []
    codes = _codes([coded for coded, _ in signals.scores_], named)

    def looked_up(tables: list[tuple[Coded, Matrix]]) -> list[Column]:
        return [
            replace(codes[coded], values=values)
            for coded, table in tables
            for values in table[codes[coded].values].T
        ]

    outputs = signals.scores_[0][1].shape[1]
    total = Linear(np.tile(np.eye(outputs), len(signals.scores_)), np.zeros(outputs))
    return derived(total, looked_up(signals.scores_)) + looked_up(signals.tables_)


def _codes(every: list[Coded], named: Named) -> dict[Coded, Lookup]:
    codes = {coded: _coded(coded, named[coded.name]) for coded in every if coded.pair is None}
    if pairs := {coded: coded.pair for coded in every if coded.pair}:
        singles, weights = list(codes), np.zeros((len(pairs), len(codes)))
        for row, (first, second) in zip(weights, pairs.values(), strict=True):
            row[singles.index(first)], row[singles.index(second)] = second.size, 1
        keys = derived(Linear(weights, np.zeros(len(pairs))), list(codes.values()))
        codes |= {coded: _coded(coded, key) for coded, key in zip(pairs, keys, strict=True)}
    return codes


def _coded(coded: Coded, column: Column) -> Lookup:
    coder = coded.coder
    [lookup] = binned(
        [column], [[] if isinstance(coder, Names) else np.union1d(coder.starts, coder.ends)]
    )
    return replace(lookup, values=coder.codes(lookup.values))


def _of_times(signals: Signals, named: Named) -> list[Column]:
    days = {
        name: scaled([named[name]], 0, length, 1, 0)[0]
        for name, length in signals.day_lengths.items()
    }
    columns: list[Column] = []
    # One step for each, since a missing date must blank only its own gaps.
    for first, second in signals.gaps:
        columns += derived(
            Linear(np.array([[-1.0, 1.0]]), np.zeros(1)), [days[first], days[second]]
        )
    for name in signals.unix_times or ():
        columns += derived(Calendar(0), [days[name]])
    return columns

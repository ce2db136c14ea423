"""Finds the form in which a model takes its rows, where its file does not say, by trying each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tabserve.bundles.fed import Feed
from tabserve.errors import TabserveError
from tabserve.runtime.pickled import Answers, in_form
from tabserve_training.importing.sample import Fitted, Sample

TRIED_ROWS = 200
ROWS_TRIED_ALONE = 8
MAX_SINGLE_CHANGES = 30


@dataclass(frozen=True)
class Form:
    feed: Feed
    columns: list[Fitted]

    def answers(self, model: Any, sample: Sample, limit: float = np.inf) -> Answers:
        """The original's answers to the sample, as its owner would get them."""
        frame = sample.as_fitted(self.columns)
        answers, asked = Answers(model, len(frame)), np.ones(len(frame), bool)
        for each in self.columns:
            if each.closed:
                column = frame[each.feature.name]
                frame[each.feature.name] = known = column.cat.set_categories(each.fed.levels)
                asked &= (known.notna() | column.isna()).to_numpy()

        def inputs(rows: Any) -> Any:
            return in_form(frame.iloc[rows].reset_index(drop=True), self.feed)

        answers.ask(inputs, np.flatnonzero(asked), limit)
        return answers

    def changed(self, columns: dict[int, Fitted]) -> Form:
        return Form(self.feed, [columns.get(at, each) for at, each in enumerate(self.columns)])


def find_form(
    model: Any,
    sample: Sample,
    feed: Feed,
    guesses: list[list[Fitted]],
    opaque: list[int],
    is_expected: Callable[[Answers, Any], bool] | None,
) -> Form:
    """The first form that the model takes and, if any does, that gives the expected answers."""
    places = np.random.default_rng(0).permutation(len(sample.typed))[:TRIED_ROWS]
    working = _working(model, sample.take(places), _forms(feed, guesses))
    first, taken = next(working)
    first = _refined(model, sample.take(places[taken]), first, guesses, opaque)
    if is_expected is not None:
        for form in _variants(first, guesses):
            if is_expected(form.answers(model, sample.take(places[taken]), 1), places[taken]):
                return form
    return first


def _forms(feed: Feed, guesses: list[list[Fitted]]) -> Iterator[Form]:
    likeliest = Form(feed, [each[0] for each in guesses])
    doubts = {at: each[1] for at, each in enumerate(guesses) if len(each) > 1}
    by_kind = [
        [{}, {at: other for at, other in doubts.items() if other.feature.kind == kind}]
        for kind in ("text", "number", "date")
    ]
    changes = [texts | numbers | dates for texts, numbers, dates in product(*by_kind)]
    dates = by_kind[-1][1]
    for at in list(doubts)[:MAX_SINGLE_CHANGES]:
        changes += [{at: doubts[at]}, dates | {at: doubts[at]}]
    feeds = dict.fromkeys([feed, "frame"])
    for change in {tuple(sorted(change)): change for change in changes}.values():
        for container, each in product(("plain", "object", "category"), feeds):
            yield replace(_with_strings(likeliest.changed(change), container=container), feed=each)


def _with_strings(form: Form, **changes: Any) -> Form:
    """The form with its plain columns of strings held in another way."""
    columns = {}
    for at, column in enumerate(form.columns):
        if column.fed.dtype == "str" and column.fed.container == "plain":
            known = column.feature.categories or column.strings
            levels = known if changes["container"] == "category" else ()
            columns[at] = _retyped(column, levels=levels, **changes)
    return form.changed(columns)


def _retyped(column: Fitted, **changes: Any) -> Fitted:
    return replace(column, fed=column.fed.model_copy(update=changes))


def _working(model: Any, sample: Sample, forms: Iterator[Form]) -> Iterator[tuple[Form, Any]]:
    """The forms that the model takes, with the rows that it answers. It may refuse a few."""
    reasons: list[str] = []
    for form in forms:
        answers = form.answers(model, sample, ROWS_TRIED_ALONE)
        if answers.errors and not answers.refused.all():
            answers = form.answers(model, sample)
        if not answers.refused.all():
            yield form, np.flatnonzero(~answers.refused)
        reasons += answers.errors.values()
    reason = reasons[0] if reasons else "it gives NaN"
    raise TabserveError(
        f"The model refuses the sample as pandas reads it: {reason}\n"
        "Give rows as the model takes them. A Parquet file keeps their types."
    )


def _refined(
    model: Any, sample: Sample, form: Form, guesses: list[list[Fitted]], opaque: list[int]
) -> Form:
    """Settle what raising does not: a lookup by the wrong type just never finds anything."""

    def says(form: Form, sample: Sample = sample) -> Any:
        return form.answers(model, sample, 1).probabilities

    usual = says(form)
    for at in opaque:
        column = form.columns[at]
        others = [each for each in guesses[at] if each.feature.kind != column.feature.kind]
        if column.fed.dtype == "int64":
            others.append(_retyped(column, dtype="float64"))
        if others and np.array_equal(says(form, sample.rolled(column.feature.name)), usual):
            for other in others:
                found = says(form.changed({at: other}))
                if np.isfinite(found).all() and not np.array_equal(found, usual):
                    form, usual = form.changed({at: other}), found
                    break
    # Floats can hold a blank, so rows with and without one can then be scored together.
    floats = {
        at: _retyped(column, dtype="float64")
        for at, column in enumerate(form.columns)
        if column.fed.dtype == "int64" and column.fed.container == "plain" and at not in opaque
    }
    if floats and np.array_equal(says(form.changed(floats)), usual):
        return form.changed(floats)
    return form


def _variants(form: Form, guesses: list[list[Fitted]]) -> Iterator[Form]:
    """The form itself, then those that only the owner's own predictions can tell from it."""
    singles = {
        at: _retyped(column, dtype="float32")
        for at, column in enumerate(form.columns)
        if column.fed.dtype == "float64" and not column.feature.whole
    }
    for each in form, form.changed(singles):
        yield each
        yield _with_strings(each, container="object", none=True)
        yield _with_strings(each, container="object")
    yield from _forms(form.feed, guesses)

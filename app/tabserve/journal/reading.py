"""Checks outcomes as they are sent, before any is stored."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

from tabserve.analysis.evaluation import label_indices
from tabserve.errors import (
    MAX_PROBLEMS,
    CellError,
    InvalidInputError,
    Problem,
    invalid,
    listed,
    quoted,
)
from tabserve.inputs.dates import DateParser
from tabserve.inputs.schema import Label
from tabserve.inputs.spellings import Spellings, as_text, fold
from tabserve.journal.descriptions import Description
from tabserve.journal.ids import id_texts
from tabserve.journal.outcomes import LATEST, Outcome
from tabserve.journal.tables import HOUR

# The longer name is for a model whose own table has a column named `time`.
TIME_NAMES = ["outcome_time", "time"]
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORDS = frozenset({"at", "date", "datetime", "day", "time", "timestamp", "ts", "when"})


@dataclass(frozen=True)
class Vocabulary:
    """The labels and the column names that any version of a model has had."""

    labels: list[Label]
    codes: dict[str, Label]
    id_names: list[str]
    label_names: list[str]
    columns: list[str]
    """Those of the training tables."""

    @classmethod
    def of(cls, versions: Collection[Description]) -> Self:
        labels = {as_text(label): label for each in versions for label in each.labels}
        codes = {code: label for each in versions for code, label in each.label_codes.items()}
        # The model's own names come first: in a scored file, `label` is only the prediction.
        ids = [*(each.id for each in versions if each.id), "id"]
        targets = [*(each.target for each in versions if each.target), "label"]
        columns = [name for each in versions for name in each.columns]
        columns += [feature.name for each in versions for feature in each.features]
        return cls(
            list(labels.values()),
            codes,
            id_names=list(dict.fromkeys(ids)),
            label_names=list(dict.fromkeys(targets)),
            columns=list(dict.fromkeys(columns)),
        )

    @property
    def names(self) -> list[str]:
        return [*self.id_names, *self.label_names, *TIME_NAMES]

    def places(self, header: Sequence[str]) -> tuple[int, int, int | None]:
        """Where a table has its ids, its true labels and its times, if any."""
        spellings = Spellings(tuple(header))

        def find(names: list[str], what: str) -> int:
            for place in map(spellings.find, names):
                if place is not None:
                    return place
            raise invalid((), f"Expected a column of {what}, named {listed(names)}.", "missing")

        ids, labels = find(self.id_names, "ids"), find(self.label_names, "true labels")
        if header[labels] == "label" and spellings.find("warnings") is not None:
            raise invalid(
                ("label",),
                "This looks like a scored file, whose labels are the model's own. Give the true "
                f"labels in a column named {listed(self.label_names[:1])}, or without `warnings`.",
            )
        others = {at: name for at, name in enumerate(header) if at not in (ids, labels)}
        return ids, labels, self._time_place(others)

    def _time_place(self, others: dict[int, str]) -> int | None:
        """A wrong guess would join outcomes to the wrong rows, so any doubt is refused."""
        known = set(map(fold, self.columns))
        own = [name for name in others.values() if fold(name) in known]
        added = {fold(name): at for at, name in others.items() if fold(name) not in known}
        for name in TIME_NAMES:
            if name in added:
                return added[name]
        # Beside more of the model's columns, its `time` is plainly the one that it was given.
        if list(map(fold, own)) == ["time"]:
            raise _doubtful_time(own[0], "outcome_time")
        for name in map(others.__getitem__, added.values()):
            if _is_named_like_a_time(name):
                raise _doubtful_time(name, "outcome_time" if "time" in known else "time")
        return None

    def outcomes(
        self, ids: Sequence[object], labels: Sequence[object], times: Sequence[object] | None
    ) -> list[Outcome]:
        """Problems are located by row."""
        texts, read_time = id_texts(ids, "id"), cache(partial(_microseconds, DateParser(None)))
        problems = [
            Problem((row, "id"), "An outcome needs its prediction's id.", "missing")
            for row, text in enumerate(texts)
            if not text
        ]
        moments = [LATEST] * len(texts)
        for row, value in enumerate(times or ()):
            moment = read_time(as_text(value))
            if moment is None:
                message = f"Expected a time such as 2024-12-31T09:30:00Z, got {quoted(value)}."
                problems.append(Problem((row, "time"), message, "datetime_parsing"))
            else:
                moments[row] = moment
        if problems:
            raise InvalidInputError(problems[:MAX_PROBLEMS])
        names = list(map(as_text, self.labels))
        found = label_indices(labels, self.labels, self.codes, "label").tolist()
        return list(map(Outcome, texts, map(names.__getitem__, found), moments, strict=True))


def _is_named_like_a_time(column: str) -> bool:
    """A scored file's `probability_on_time` is not."""
    words = {word.lower() for word in _WORD.findall(column)}
    return "probability" not in words and not words.isdisjoint(_TIME_WORDS)


def _doubtful_time(column: str, expected: str) -> InvalidInputError:
    return invalid(
        (column,),
        f"It is unclear whether the column {quoted(column)} holds the outcomes' times. "
        f"If it does, name it {quoted(expected)}. If not, leave it out.",
    )


def _microseconds(parse: DateParser, text: str) -> int | None:
    try:
        return round(parse(text) * 24 * HOUR) if text.strip() else LATEST
    except CellError:
        return None

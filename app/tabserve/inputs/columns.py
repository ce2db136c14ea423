"""Matches the columns of a table, tensor or DataFrame to a schema's features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabserve.errors import MAX_PROBLEMS, InvalidInputError, Problem, invalid, listed
from tabserve.inputs.absent import absence
from tabserve.inputs.rows import Matrix, Rows
from tabserve.inputs.schema import Feature, Schema
from tabserve.inputs.shortcuts import Row
from tabserve.inputs.spellings import Spellings
from tabserve.inputs.validation import Validator, picker, unknown_field


@dataclass(frozen=True)
class Columns:
    places: tuple[int | None, ...]
    """Where each feature is among the columns, or None for an optional one that is absent."""
    target: int | None
    id: int | None = None
    in_order: bool = False
    """Whether the columns are just the features, in the schema's order."""

    @classmethod
    def named(cls, schema: Schema, names: Sequence[str], *, strict: bool = True) -> Self:
        """Match by name, whatever the letter case. If `strict`, unknown names are refused."""
        if tuple(names) == schema.names:
            return cls(tuple(range(len(names))), None, in_order=True)
        known = (*schema.names, *schema.ignored)
        spellings = Spellings(known)
        found: dict[str, int] = {}
        problems: list[Problem] = []
        for place, name in enumerate(names):
            index = spellings.find(name)
            if index is None:
                if strict and name and len(problems) < MAX_PROBLEMS:
                    problems.append(unknown_field((), name, schema))
            elif found.setdefault(known[index], place) != place:
                problems.append(
                    Problem((known[index],), "This column is given twice.", "duplicate")
                )
        problems += [
            Problem((feature.name,), "This column is required.", "missing")
            for feature in schema.features
            if feature.name not in found and not feature.optional
        ]
        if not found.keys() & set(schema.names) and not problems:
            problems.append(
                Problem((), f"Expected columns among {listed(schema.names)}.", "missing")
            )
        if problems:
            raise InvalidInputError(problems)
        places = tuple(map(found.get, schema.names))
        return cls(places, found.get(schema.target or ""), found.get(schema.id or ""))

    @classmethod
    def of_table(
        cls, schema: Schema, header: Sequence[str] | None, width: int, *, strict: bool = False
    ) -> Self:
        """Match by header or, with none, by position. A blank or unknown name is passed over."""
        names = header or positional_names(schema, width)
        if not all(names):
            made = map(generated_name, range(width))
            names = [
                name or (other if other in schema.names else "")
                for name, other in zip(names, made, strict=True)
            ]
        return cls.named(schema, names, strict=strict)

    def validate(self, validator: Validator, rows: Sequence[Row], **options: int) -> Rows:
        valid = self._validated(validator, rows, **options)
        if validator.reading.from_table:
            for at in validator.percentages:
                if (place := self.places[at]) is not None:
                    feature = validator.schema.features[at]
                    _refuse_fractions(feature, valid.values[:, at], (row[place] for row in rows))
        return valid

    def _validated(self, validator: Validator, rows: Sequence[Row], **options: int) -> Rows:
        valid = validator.rows(self._features_of(rows), **options)
        if None not in self.places:
            return valid
        named = zip(validator.schema.names, self.places, strict=True)
        notices = [absence(name) for name, place in named if place is None][:MAX_PROBLEMS]
        for row in range(len(rows)):
            valid.warnings.setdefault(row, []).extend(notices)
        return valid

    def _features_of(self, rows: Sequence[Row]) -> Sequence[Row]:
        if self.in_order:
            return rows
        if None not in self.places:
            return list(map(picker(self.places), rows))
        pick = picker([-1 if place is None else place for place in self.places])
        return [pick((*row, None)) for row in rows]


def _refuse_fractions(feature: Feature, values: Matrix, cells: Iterable[object]) -> None:
    """A spreadsheet's 50% reaches a DataFrame or an export as 0.5."""
    sizes = np.abs(values)
    is_small = np.any(sizes % 1 > 0) and not np.any(sizes > 1) and abs(feature.typical or 0) > 1
    if is_small and not any("%" in str(cell) for cell in cells):
        message = (
            "This column was trained in percent, and here no value is over 1. If these are "
            "fractions, multiply them by 100. If not, write them with a % sign."
        )
        raise InvalidInputError([Problem((feature.name,), message, "float_parsing")])


def generated_name(place: int) -> str:
    return f"column_{place + 1}"


def positional_names(schema: Schema, width: int) -> Sequence[str]:
    """Name columns as the features, or as the training table's with or without its target."""
    if len(schema.names) == width:
        return schema.names
    unlabelled = [name for name in schema.columns if name != schema.target]
    for names in schema.columns, unlabelled:
        if len(names) == width:
            return names
    message = (
        f"Got {width} unnamed columns. Name them, or give the {len(schema.names)} features in "
        f"order: {listed(schema.names)}."
    )
    raise invalid((), message, "shape")

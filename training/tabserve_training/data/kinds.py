"""What each column is, judged from all of its values."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabserve.errors import CellError, TableError, counted, listed
from tabserve.inputs.numbers import Written
from tabserve.inputs.schema import Feature
from tabserve.inputs.spellings import fold
from tabserve_training.data import identifiers, privacy
from tabserve_training.data.dates import are_dates, date_format
from tabserve_training.data.quantities import as_numbers, style_of, written_numbers
from tabserve_training.data.raw import RawTable, at_lines
from tabserve_training.data.values import (
    LEADING_ZERO,
    Present,
    merged_spellings,
    present_values,
    without_point,
)
from tabserve_training.recipe import ColumnSettings, set_option

# Among many numbers, these can only mean that there is none.
PLACEHOLDERS = {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "unknown", "missing"}
MULTIPLIERS = {"k", "K", "M", "B", "mn", "bn"}
POSTAL_WORDS = {"zip", "zipcode", "postcode", "postal", "plz"}
MANY_VALUES = 12
LEVEL_ROWS = 10

Numbers = dict[str, Written | None]


@dataclass(frozen=True)
class Decision:
    """What became of a column, and why. It has a feature unless it was set aside."""

    column: str
    role: str
    detail: str = ""
    feature: Feature | None = None


def set_aside(name: str, reason: str) -> Decision:
    return Decision(name, "set aside", reason)


def decide(
    table: RawTable, name: str, settings: ColumnSettings, *, kept: bool, min_rows: int = 1
) -> Decision:
    """Type one column, or set it aside. A `kept` one is never set aside for its looks.

    A category that fewer than `min_rows` rows share is not named in the feature.
    """
    column = table.columns[name]
    present = present_values(column, settings.missing)
    if not present.rows:
        return set_aside(name, "it is empty")
    if len(present.counts) == 1 and not present.missing and not kept:
        return set_aside(name, "it is constant")
    is_inferred = settings.kind is None
    may_be_number = settings.kind in (None, "number")
    written = written_numbers(present.counts, settings.unit) if may_be_number else {}
    if is_inferred:
        settings = settings.model_copy(update=_inferred(table, name, present, written, settings))
        present = present_values(column, settings.missing) if settings.missing else present
        if not kept and (reason := _names_rows(table, name, settings, present, written)):
            return set_aside(name, reason)
    fields = settings.model_dump(exclude_none=True, exclude={"encode", "monotone"})
    fields |= {"name": name, "optional": bool(present.missing or settings.optional)}
    details = [f"{present.missing:,} missing"] if present.missing else []
    if settings.missing:
        details.append(f"{listed(settings.missing)} read as missing")
    if settings.kind == "date":
        fields["date_format"] = settings.date_format or date_format(name, present.counts)
    elif settings.kind == "number":
        found = {value: each for value in present.counts if (each := written[value])}
        try:
            fields |= style_of(name, column, found.values())
        except CellError as error:
            raise TableError(f"Column {name!r}: {error}") from None
        if limits := sum(present.counts[value] for value, each in found.items() if each.is_bound):
            details.append(f"{limits:,} with < or >, read as the bound itself")
    elif settings.kind == "category":
        least = 1 if settings.open is False else min_rows
        categories, about = _categories(present, least, with_contacts=kept or least == 1)
        if not categories.named:
            return set_aside(name, f"none of its values is in {least} rows, or fit to be stored")
        fields["categories"] = categories.named
        if fields.setdefault("open", categories.expects_more):
            details.append("new values are accepted")
        details = [*about, *details]
    return Decision(name, str(settings.kind), ", ".join(details), Feature(**fields))


@dataclass(frozen=True)
class Categories:
    named: list[str]
    expects_more: bool


def _categories(
    present: Present, min_rows: int, *, with_contacts: bool
) -> tuple[Categories, list[str]]:
    merged, counts = merged_spellings(present.counts), Counter[str]()
    for value, count in present.counts.items():
        counts[merged[value]] += count
    named = sorted(
        value
        for value, count in counts.items()
        if count >= min_rows and (with_contacts or not privacy.has_contact(value))
    )
    about = [counted(len(counts), "value")]
    if len(counts) < len(merged):
        about.append(f"{len(merged) - len(counts)} other spellings merged")
    if len(named) < len(counts):
        about.append(f"{len(counts) - len(named):,} rare or private ones pooled")
    expects_more = len(named) < len(counts) or len(counts) > MANY_VALUES or 1 in counts.values()
    return Categories(named, expects_more), about


def _inferred(
    table: RawTable, name: str, present: Present, written: Numbers, given: ColumnSettings
) -> dict[str, Any]:
    """The column's kind, with any unit or words for "missing" that come with it."""
    counts = present.counts
    if table.columns[name].is_categorical:
        return {"kind": "category"}
    if given.date_format or are_dates(counts):
        return {"kind": "date"}
    if all(fold(value) in ("true", "false") for value in counts):
        return {"kind": "boolean"}
    unit, words = _unit_and_words(written, given.unit)
    number: dict[str, Any] = {"kind": "number", "unit": unit}
    if _are_codes(name, counts.keys() - set(words)) and len(words) < len(counts):
        return {"kind": "category"}
    if not words:
        return number
    numbers = len(counts) - len(words)
    if numbers > MANY_VALUES and {fold(word) for word in words} <= PLACEHOLDERS:
        return number | {"missing": (*given.missing, *words)}
    # A word that recurs among few numbers is a level, as "5more" is beside 2, 3 and 4.
    recur = min(counts[word] for word in words) >= LEVEL_ROWS
    is_few = sum(counts[word] for word in words) <= max(
        0.02 * present.rows, min(2, present.rows / 8)
    )
    rare = is_few and not (recur and numbers <= MANY_VALUES)
    if (rare and numbers > len(words)) or numbers > max(MANY_VALUES, 4 * len(words)):
        raise _typos(table, name, words)
    length = np.mean([len(value.split()) for value in counts])
    varied = len(counts) >= 8 and len(counts) > 0.15 * present.rows
    is_text = varied and length >= (3 if len(counts) > present.rows / 2 else 4)
    return {"kind": "text" if is_text else "category"}


def _are_codes(name: str, numbers: Collection[str]) -> bool:
    """Whether these numbers are names, so that an odd one among them is no typo either."""
    codes = list(map(without_point, numbers))
    padded = any(len(code) > 2 and LEADING_ZERO.fullmatch(code) for code in codes)
    is_named = identifiers.has_id_name(name) or POSTAL_WORDS & set(identifiers.name_words(name))
    return bool(padded or is_named) and all(map(str.isdigit, codes))


def _unit_and_words(written: Numbers, unit: str | None) -> tuple[str | None, list[str]]:
    """The unit that the numbers share, and the values that are not numbers in that unit.

    Units and limits take many values to tell, since "36 months" and "<18" are also categories.
    """
    has_many = len(written) > MANY_VALUES
    units = Counter(each.unit for each in written.values() if each and each.unit)
    if unit is None and has_many and units:
        commonest, values = units.most_common(1)[0]
        # Beside a bare 900, 8.2k is no number of some unit k.
        multiplies = commonest in MULTIPLIERS and units.total() < len(written)
        if values >= max(5, 0.8 * units.total()) and not multiplies:
            unit = commonest
    words = [
        value
        for value, each in written.items()
        if each is None or each.unit not in (None, "%", unit) or (each.is_bound and not has_many)
    ]
    return unit, words


def _typos(table: RawTable, name: str, words: list[str]) -> TableError:
    column, wrong = table.columns[name], set(words)
    lines = table.lines[np.array([value in wrong for value in column.values])[column.codes]]
    as_missing = set_option(name, "missing", json.dumps(words[:8], ensure_ascii=False))
    return TableError(
        f"Column {name!r} holds numbers, except for {listed(words)} on {at_lines(lines)}. "
        f"Correct them, or read them as missing with {as_missing}, or take the column as "
        f"categories with {set_option(name, 'kind', 'category')}."
    )


def _names_rows(
    table: RawTable, name: str, settings: ColumnSettings, present: Present, written: Numbers
) -> str | None:
    """Why the column says who a row is instead of describing it, if it does."""
    if settings.kind == "category":
        contacts = privacy.as_contacts(name, present.counts, is_number=False)
        return contacts or identifiers.as_named_rows(name, present)
    if settings.kind != "number":
        return None
    numbers = as_numbers(table.columns[name], {value: written[value] for value in present.counts})
    if np.isnan(numbers).all() or identifiers.is_unix_time(name, numbers):
        return None
    contacts = privacy.as_contacts(name, present.counts, is_number=True)
    return contacts or identifiers.as_serial(table, name, numbers)

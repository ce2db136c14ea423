"""What each column is, judged from all of its values."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabserve.cells import (
    BOOLEANS,
    MISSING,
    CellError,
    decimal_marks,
    fold,
    number_or_none,
    parse_date,
)
from tabserve.errors import TableError, listed
from tabserve.schema import Feature, Kind
from tabserve_training.data.raw import RawColumn, RawTable, at_lines
from tabserve_training.recipe import ColumnSettings

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|rownames?|unnamed: 0)$|^id[\W_])|[a-z]I[dD]$"
)
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
LEADING_ZERO = re.compile(r"0\d+")
DAY_ORDERS = ("%d{0}%m{0}%Y", "%m{0}%d{0}%Y", "%Y{0}%m{0}%d", "%d{0}%m{0}%y", "%m{0}%d{0}%y")
NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y")
DATE_FORMATS = [
    day + clock
    for day in (*(order.format(mark) for order in DAY_ORDERS for mark in "/.-"), *NAMED_MONTHS)
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    if not day.startswith("%m.")  # Nobody writes the month first with dots.
]


@dataclass(frozen=True)
class Decision:
    """What became of a column, and why. It has a feature unless it was set aside."""

    column: str
    role: str
    detail: str = ""
    feature: Feature | None = None


@dataclass(frozen=True)
class Present:
    """A column's values that are not missing, with the number of rows of each."""

    counts: dict[str, int]
    rows: int
    missing: int


def present_values(column: RawColumn, also_missing: Sequence[str] = ()) -> Present:
    markers = set(MISSING)
    # Among two-letter codes, NA is Namibia or North America.
    others = [value for value in column.values[:300] if fold(value) not in MISSING]
    codes = sum(bool(re.fullmatch("[A-Z]{2}", value)) and value != "NO" for value in others)
    if others and codes >= max(0.5 * len(others), 1 + (len(others) > 1)):
        markers.discard("na")
    markers.update(map(fold, also_missing))
    paired = zip(column.values, column.counts.tolist(), strict=True)
    counts = {value: count for value, count in paired if fold(value) not in markers}
    rows = sum(counts.values())
    return Present(counts, rows, len(column.codes) - rows)


def merged_spellings(counts: dict[str, int]) -> dict[str, str]:
    """Map each value to its commonest spelling. Short codes, such as `a` and `A`, stay apart."""
    variants = defaultdict(list)
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        variants[fold(value)].append(value)
    merged: dict[str, str] = {}
    for folded, (usual, *rest) in variants.items():
        rarest = min((counts[value] for value in rest), default=0)
        is_code = len(folded) <= 2 and folded not in ("no", "y", "n", "f", "m")
        apart = is_code and rarest >= max(5, counts[usual] / 4)
        merged |= {value: value if apart else usual for value in (usual, *rest)}
    return merged


def decide(table: RawTable, name: str, settings: ColumnSettings, *, kept: bool) -> Decision:
    """Type one column, or set it aside. A `kept` one is never set aside for its looks."""
    column = table.columns[name]
    present = present_values(column, settings.missing)
    if not present.rows:
        return Decision(name, "set aside", "it is empty")
    if len(present.counts) == 1 and not present.missing and not kept:
        return Decision(name, "set aside", "it is constant")
    kind, date_format = settings.kind, settings.date_format
    if kind == "date" or date_format or (kind is None and _has_dates(present)):
        kind, date_format = "date", date_format or _date_format(name, present)
    if kind is None:
        kind = _kind(table, name, present)
        if not kept and (reason := _identifier(table, name, kind, present)):
            return Decision(name, "set aside", reason)
    fields = settings.model_dump(exclude_none=True, exclude={"encode"})
    fields |= {"name": name, "kind": kind, "date_format": date_format}
    fields["optional"] = bool(present.missing or settings.optional)
    details = [f"{present.missing:,} missing"] if present.missing else []
    if kind == "number" and any(value.endswith("%") for value in present.counts):
        fields["unit"] = "%"
    if kind == "category":
        merged = merged_spellings(present.counts)
        categories = fields["categories"] = sorted(set(merged.values()))
        details.insert(0, f"{len(categories):,} values")
        if len(categories) < len(merged):
            details.append(f"{len(merged) - len(categories)} other spellings merged")
        # The share of one-off values estimates how often the next row brings a new one.
        one_offs = sum(
            count == 1 and merged[value] == value for value, count in present.counts.items()
        )
        if fields.setdefault("open", one_offs >= max(5, 0.005 * present.rows)):
            details.append("new values are accepted")
    return Decision(name, kind, ", ".join(details), Feature(**fields))


def _kind(table: RawTable, name: str, present: Present) -> Kind:
    counts = present.counts
    if {fold(value) for value in counts} <= {"true", "false"} <= BOOLEANS.keys():
        return "boolean"
    words = [v for v in counts if not PLAIN_NUMBER.fullmatch(v) and not decimal_marks(v)]
    if not words:
        padded = [value for value in counts if LEADING_ZERO.fullmatch(value)]
        is_code = any(len(value) > 2 for value in padded) and all(map(str.isdigit, counts))
        return "category" if is_code else "number"
    wrong_rows, numbers = sum(counts[word] for word in words), len(counts) - len(words)
    # A word that recurs among few numbers is a level, as "5more" is beside 2, 3 and 4.
    few = wrong_rows <= max(0.02 * present.rows, min(2, present.rows / 8))
    if (few and numbers > len(words)) or (
        wrong_rows <= present.rows / 10 and numbers > 12 and numbers > 4 * len(words)
    ):
        column, wrong = table.columns[name], set(words)
        lines = table.lines[np.array([value in wrong for value in column.values])[column.codes]]
        raise TableError(
            f"Column {name!r} holds numbers, except for {listed(words)} on {at_lines(lines)}. "
            f"Correct them, or read them as missing with --set 'columns.{name}.missing=[...]', or "
            f"take the column as categories with --set 'columns.{name}.kind=category'."
        )
    length = np.mean([len(value.split()) for value in counts])
    varied = len(counts) >= 8 and len(counts) > 0.15 * present.rows
    return (
        "text" if varied and length >= (3 if len(counts) > present.rows / 2 else 4) else "category"
    )


def _identifier(table: RawTable, name: str, kind: Kind, present: Present) -> str | None:
    """Why the column names rows instead of describing them, if it does."""
    distinct = len(present.counts) / present.rows
    if kind == "category":
        nearly_unique = (
            distinct > 0.5 and len(present.counts) > 20
        ) or distinct == 1 < present.rows / 8
        return "nearly every value is different, like an id" if nearly_unique else None
    if kind != "number" or not all(value.isdigit() for value in present.counts):
        return None
    if distinct > 0.5 and ID_NAME.search(name):
        return "it is an id"
    column = table.columns[name]
    numbers = np.array([number_or_none(value, ".") for value in column.values], float)[column.codes]
    steps = np.diff(numbers)
    counting = len(present.counts) > max(12, present.rows / 4) and np.mean(np.abs(steps) == 1) > 0.9
    if counting or (distinct == 1 and present.rows > 20 and np.ptp(numbers) == present.rows - 1):
        return "it is a row number"
    first = name == next(iter(table.columns))
    if first and distinct > 0.9 and not table.has_names and np.median(numbers) > 1e5:
        return "it comes first and looks like an id"
    return None


def _reads_as(value: str, date_format: str | None) -> bool:
    try:
        parse_date(value, date_format)
    except CellError:
        return False
    return not value.isdigit()


def _has_dates(present: Present) -> bool:
    sample = list(present.counts)[:: max(1, len(present.counts) // 20)]
    shaped = [value for value in sample if re.match(r"\w{1,9}[-/. ]\w{1,9}[-/., ]+\d", value)]
    dates = sum(any(_reads_as(value, form) for form in DATE_FORMATS) for value in shaped)
    return dates >= 0.8 * len(sample)


def _date_format(name: str, present: Present) -> str | None:
    """The one format that reads the whole column, or None for ISO 8601."""
    values = [value for value in present.counts if not re.match(r"\d{4}-\d\d-\d\d", value)]
    forms = [form for form in DATE_FORMATS if any(_reads_as(value, form) for value in values[:20])]
    fits = {form: sum(_reads_as(value, form) for value in values) for form in forms}
    best = [form for form in forms if fits[form] == max(fits.values())]
    readable = (
        [value for value in values if best and all(_reads_as(value, form) for form in best)]
        if len(best) > 1
        else []
    )
    for value in readable:
        if len({parse_date(value, form) for form in best}) > 1:
            raise TableError(
                f"In column {name!r}, {value!r} could have the day or the month first. Say which: "
                f"--set 'columns.{name}.date_format={best[0]}' or {best[1]}."
            )
    return best[0] if best else None

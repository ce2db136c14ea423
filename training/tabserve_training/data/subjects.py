"""Finds the column that says whose row it is, where a customer or a patient has several.

A model can recognise a subject that it was trained on, which says nothing of the next one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from tabserve.inputs.cells import MISSING
from tabserve.inputs.numbers import split_number
from tabserve.inputs.rows import Indices, Matrix
from tabserve.inputs.spellings import fold
from tabserve_training.data.dates import are_dates
from tabserve_training.data.identifiers import ID_WORDS, NUMBER_WORDS, has_id_name, name_words
from tabserve_training.data.kinds import Decision
from tabserve_training.data.quantities import as_numbers, written_numbers
from tabserve_training.data.raw import RawColumn, RawTable
from tabserve_training.data.values import without_point
from tabserve_training.running import quietly

SUBJECTS = {
    *("account", "acct", "animal", "applicant", "borrower", "buyer", "child", "client", "cust"),
    *("customer", "device", "donor", "driver", "email", "employee", "family", "guest", "holder"),
    *("household", "individual", "machine", "member", "participant", "passenger", "patient"),
    *("person", "player", "pupil", "respondent", "speaker", "student", "subj"),
    *("subject", "subscriber", "user", "username", "visitor", "mrn", "pid", "uid"),
}
# Later rows will have the same ones of these, so what is learned about each carries over.
THINGS = {
    *("article", "branch", "brand", "category", "city", "country", "department", "dept", "item"),
    *("manager", "merchant", "mgr", "movie", "product", "region", "shop", "sku", "store", "zip"),
}
IS_WEIGHT = "it is the weight"
MIN_NAMED, MIN_UNNAMED = 8, 20
# Cohen's kappa between two rows of one subject, from which on they count as having one label.
SAME_LABEL = 0.85
MAX_EXAMINED_ROWS = 100_000


@dataclass(frozen=True)
class Subject:
    column: str
    is_id: bool
    """Whether it only names the subject. If not, it is a measurement that happens to."""


@dataclass(frozen=True)
class _Sample:
    """The rows that are examined."""

    table: RawTable
    rows: Indices
    actual: Indices
    numbers: Callable[[str], Matrix]


def subject_codes(column: RawColumn) -> Indices:
    """A number for each row's subject. A row without one is a subject of its own."""
    names = [fold(without_point(value)) for value in column.values]
    codes = np.unique(names, return_inverse=True)[1][column.codes]
    is_blank = np.array([name in MISSING for name in names])[column.codes]
    codes[is_blank] = len(names) + np.arange(is_blank.sum())
    return np.unique(codes, return_inverse=True)[1]


def find_subject(
    table: RawTable, decisions: Sequence[Decision], actual: Indices, id_column: str | None
) -> Subject | None:
    """By its name, or by its rows' having one label or the same other values."""
    # Whole duplicates are kept together anyway, and would make every column look like a subject.
    rows = np.flatnonzero(
        ~pd.DataFrame({n: c.codes for n, c in table.columns.items()}).duplicated()
    )
    rows = rows[:MAX_EXAMINED_ROWS]
    found = []
    numbers = cache(lambda name: _numbers(table.columns[name])[rows])
    for decision in decisions:
        if decision.role not in ("target", "text") and decision.detail != IS_WEIGHT:
            is_id = decision.column == id_column
            weighed = _weigh(_Sample(table, rows, actual[rows], numbers), decision, is_id)
            if weighed is not None:
                found.append(weighed)
    return max(found, key=lambda each: each[0])[1] if found else None


def _weigh(
    sample: _Sample, decision: Decision, is_id_column: bool
) -> tuple[tuple[bool, bool, float], Subject] | None:
    """The column as a subject, with how strong its claim is, or None."""
    name, column, rows = decision.column, sample.table.columns[decision.column], sample.rows
    is_named = is_id_column or _names_a_subject(name)
    least_values, least_shared = (MIN_NAMED, 0.05) if is_named else (MIN_UNNAMED, 0.3)
    if len(column.values) < least_values or len(column.values) > len(column.codes) * 0.98:
        return None
    codes = subject_codes(column)[rows]
    sizes = np.bincount(codes)
    if np.mean(sizes[codes] > 1) < least_shared or sizes.max() > len(rows) / 3:
        return None
    pairs = _pairs(codes)
    kappa = _kappa(sample.actual, pairs)
    is_number = _is_quantity(decision, column)
    if is_named:
        # A few numbers, some far commoner than others, count something, such as a family's size.
        is_count = is_number and len(sizes) < MIN_UNNAMED and sizes.max() > 20 * sizes.min()
        is_subject = is_id_column or not is_count
    elif kappa >= SAME_LABEL and len(pairs[0]) >= MIN_UNNAMED:
        is_subject = not (
            is_number and _label_follows_size(sample.numbers(name), sample.actual, sizes)
        )
    elif not THINGS.isdisjoint(name_words(name)):
        is_subject = False
    elif has_id_name(name) and decision.feature is None:
        is_subject = True
    else:
        is_subject = kappa > 0.15 and _carries_other_values(sample, name, pairs, is_number)
    is_id = is_named or not is_number
    return ((is_named, is_id, kappa), Subject(name, is_id)) if is_subject else None


def _is_quantity(decision: Decision, column: RawColumn) -> bool:
    if decision.feature is not None:
        return decision.role in ("number", "date")
    sample = [value for value in column.values[:50] if fold(value) not in MISSING]
    is_numeric = all(map(split_number, sample)) or are_dates(sample)
    return is_numeric and not has_id_name(decision.column)


def _names_a_subject(name: str) -> bool:
    """As `id`, `patient`, `customer_id` and `UserName` do, unlike `customer_age` and `item_id`."""
    if name_words(name) == ["id"]:
        return True
    words = [word for word in name_words(name) if word not in ID_WORDS]
    if not words or not set(words[1:]) <= NUMBER_WORDS | {"name", "code"}:
        return False
    return words[0] in SUBJECTS or words[0].removesuffix("id") in SUBJECTS


def _pairs(codes: Indices) -> tuple[Indices, Indices]:
    """Rows that have the same code, paired at random so that the file's order plays no part."""
    shuffled = np.random.default_rng(0).permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    same = codes[order[1:]] == codes[order[:-1]]
    return order[1:][same], order[:-1][same]


def _neighbours(numbers: Matrix) -> tuple[Indices, Indices]:
    """A row of each number, paired with a row of the next smaller one."""
    firsts = np.unique(numbers, return_index=True)[1]
    return firsts[1:], firsts[:-1]


def _kappa(values: Indices, pairs: tuple[Indices, Indices]) -> float:
    """How far paired rows agree beyond chance: 0 for not at all, 1 for always."""
    first, second = values[pairs[0]], values[pairs[1]]
    if not len(first):
        return 0.0
    chance = np.sum((np.bincount(np.append(first, second)) / (2 * len(first))) ** 2)
    return float((np.mean(first == second) - chance) / (1 - chance)) if chance < 1 else 0.0


def _label_follows_size(numbers: Matrix, actual: Indices, sizes: Indices) -> bool:
    """Whether neighbouring numbers have one label too, as an honest measurement's do.

    Subjects that were numbered class by class look the same, but each has as many rows.
    """
    if np.isnan(numbers).all():  # Dates, which are judged by the forward score.
        return True
    equal_sizes = np.mean(sizes == np.median(sizes)) > 0.9 and not np.any(numbers % 1)
    return _kappa(actual, _neighbours(numbers)) > 0.4 and not equal_sizes


def _carries_other_values(
    sample: _Sample, name: str, pairs: tuple[Indices, Indices], is_number: bool
) -> bool:
    """Whether two other many-valued columns stay the same, as a person's age and income do.

    Nearly the same will do, unless they also go with neighbouring numbers, as a measurement's do.
    """
    neighbours = None
    if is_number:
        neighbours = _neighbours(sample.numbers(name))
        # With many columns, this spares nearly every measurement the pairwise comparisons.
        if _kappa(sample.actual, neighbours) > _kappa(sample.actual, pairs) / 2:
            return False
    carried = 0
    for other, column in sample.table.columns.items():
        if other == name or len(column.values) < MIN_UNNAMED:
            continue
        if _kappa(column.codes[sample.rows], pairs) > 0.95:
            carried += 1
        elif _likeness(numbers := sample.numbers(other), pairs) > 0.9:
            carried += neighbours is None or _likeness(numbers, neighbours) < 0.4
    return carried >= 2


def _numbers(column: RawColumn) -> Matrix:
    return as_numbers(column, written_numbers(column.values))


def _likeness(numbers: Matrix, pairs: tuple[Indices, Indices]) -> float:
    """The rank correlation between paired rows, or NaN."""
    ranks = pd.Series(numbers).rank().to_numpy()
    with quietly():
        return float(pd.Series(ranks[pairs[0]]).corr(pd.Series(ranks[pairs[1]])))

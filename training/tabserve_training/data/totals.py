"""Finds the rows of a spreadsheet that sum up the others."""

import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tabserve.inputs.cells import MISSING
from tabserve.inputs.numbers import number_or_none
from tabserve.inputs.rows import Indices
from tabserve.inputs.spellings import fold
from tabserve_training.data.quantities import as_numbers, written_numbers
from tabserve_training.data.raw import RawColumn, RawTable

SUMMARY_WORD = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|totaal|totale|suma|"
    r"average|avg|mean|median|count|std|min|max|合计|总计|合計|итого)\W{0,2}"
)
SUM_WORD = re.compile(r"(?i)total|\bsum(me|a)?\b|gesamt|ergebnis|totaal|合计|总计|合計|小计|итог")
MAX_SUMMARY_ROWS = 6
TITLE_COLUMNS, LONGEST_TITLE = 5, 80


def summary_rows(table: RawTable) -> NDArray[np.bool_]:
    """Which rows are totals. Above the foot, one needs both a title and sums that add up."""
    found = np.zeros(len(table.lines), bool)
    found[len(found) - _count_at_foot(table) :] = True
    titled = _titled_rows(table) & ~found
    if 0 < titled.sum() <= len(found) / 3:
        add_up = _add_up(table, np.flatnonzero(titled), ~titled & ~found)
        # Among many rows with such a word, a few may add up by chance.
        found[titled] = add_up & (add_up.mean() > 0.5)
    return found


def _titled_rows(table: RawTable) -> NDArray[np.bool_]:
    """Those with a word such as Total in one of the first few columns."""
    titled = np.zeros(len(table.lines), bool)
    for column in islice(table.columns.values(), TITLE_COLUMNS):
        words = [at for at, value in enumerate(column.values) if _speaks_of_a_sum(value)]
        titled |= np.isin(column.codes, words)
    return titled


def _speaks_of_a_sum(value: str) -> bool:
    return (
        1 < len(value) <= LONGEST_TITLE and not value[-1].isdigit() and bool(SUM_WORD.search(value))
    )


def _add_up(table: RawTable, rows: Indices, is_plain: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether most of each row's numbers sum the rows just above it, just below it, or all."""
    sections = np.cumsum(~is_plain)
    beside = np.stack([sections[rows] - 1, sections[rows]])
    has_several = np.bincount(sections, is_plain)[beside] > 1
    numbers, sums = np.zeros(len(rows)), np.zeros(len(rows))
    for column in table.columns.values():
        if any(number_or_none(value, column.notation) for value in column.take(rows).values):
            values = np.nan_to_num(as_numbers(column, written_numbers(column.values)))
            totals, own = np.bincount(sections, values * is_plain), values[rows]
            sums_a_section = (np.isclose(totals[beside], own) & has_several).any(axis=0)
            numbers += own != 0
            sums += (own != 0) & (sums_a_section | np.isclose(totals.sum(), own))
    return np.asarray((sums > 0) & (sums > numbers / 2))


def _count_at_foot(table: RawTable) -> int:
    """How many of the last rows are totals, averages and the like."""
    rows = len(table.lines)
    found = 0
    for back in range(1, min(MAX_SUMMARY_ROWS, rows - 3) + 1):
        if not (_is_titled(table, rows - back) or _sums_those_above(table, rows - back)):
            break
        found = back
    return found


def _is_titled(table: RawTable, row: int) -> bool:
    """Whether it starts with a word such as Total, and shares no word with the rows above."""
    cells = [(each, each.values[each.codes[row]]) for each in table.columns.values()]
    filled = [(column, cell) for column, cell in cells if fold(cell) not in MISSING]
    if not filled or not SUMMARY_WORD.fullmatch(fold(filled[0][1])):
        return False
    return not any(
        number_or_none(cell, column.notation) is None and column.codes[row] in column.codes[:row]
        for column, cell in filled
    )


def _sums_those_above(table: RawTable, row: int) -> bool:
    numbers = [
        (column, number)
        for column in table.columns.values()
        if (number := number_or_none(column.values[column.codes[row]], column.notation))
    ]
    # A total is a value that its column does not otherwise have, which is quick to rule out.
    new = [pair for pair in numbers if pair[0].codes[row] not in pair[0].codes[:row]]
    if not new or len(new) < len(numbers) / 2:
        return False
    needed = max(1, len(new[:6]) // 2)
    return sum(_is_sum(column, row, total) for column, total in new[:6]) >= needed


def _is_sum(column: RawColumn, row: int, total: float) -> bool:
    # A sum of many rows stands out among them, which a few of them are enough to show.
    first = column.take(np.arange(min(row, 200)))
    if np.any(np.abs(as_numbers(first, written_numbers(first.values))) >= abs(total)):
        return False
    above = as_numbers(column, written_numbers(column.values))[:row]
    is_close = abs(np.nansum(above) - total) <= 1e-5 * abs(total)
    return bool(is_close and np.count_nonzero(np.nan_to_num(above)) >= 5)

"""Numbers as people write them: the one grammar, for training and for every request."""

import re
from typing import Final, Literal, NamedTuple

from tabserve.errors import CellError, quoted

Decimal = Literal[".", ","]

MARK_NAMES: Final = {".": "point", ",": "comma"}
NAME_THE_MARK: Final = "name the decimal mark: --decimal (?decimal= in a request)"

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF3A)}
_SIGNS = str.maketrans("\u2212\u2019\xa0\u202f\u2009", "-'   ") | _FULL_WIDTH
_PARTS = re.compile(
    r"(?P<bound>[<>]=?|[≤≥])? ?(?P<sign>[+-]?)(?:(?P<before>[$€£¥₹]) ?)?"
    r"(?P<digits>[+-]?[0-9.,](?:[0-9., ']*[0-9.,])?(?:[eE][+-]?[0-9]+)?)"
    r" ?(?:(?P<after>[$€£¥₹])|(?P<unit>%|[^\W\d_][\w/°]{0,7}|°\w?))?"
)
# As accounting systems write it. Without decimals, it may be an open range such as 65-.
_TRAILING_MINUS = re.compile(r"[0-9][0-9., ']*[.,][0-9]+-")
_OTHER_MARK: dict[Decimal, Decimal] = {".": ",", ",": "."}
_DIGITS: dict[Decimal, re.Pattern[str]] = {
    point: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:(?:[{group}]\d\d)*|(?:[{group} ']\d{{3}})*)[{group} ']\d{{3}}"
        rf"(?:[{point}]\d*)?|(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?)"
    )
    for point, group in _OTHER_MARK.items()
}
# Where these stand, a comma before three digits marks thousands.
_POINT_CURRENCIES = ("$", "£", "¥", "₹")


class Notation(NamedTuple):
    """What the marks in a column mean. This only matters for the likes of 1,234 and 1.234."""

    decimal: Decimal | None = "."
    """None where there is no telling."""
    thousands: bool = False
    """Whether the other mark is known to separate thousands."""


class Written(NamedTuple):
    """A number's text, taken apart."""

    digits: str
    marks: tuple[Decimal, ...]
    """The decimal marks under which the digits are a number: one, or both."""
    currency: str | None
    unit: str | None
    is_bound: bool
    """Whether it only gives a limit, as <0.3 does."""

    def value(self, notation: Notation) -> float:
        mark = self.decimal_mark(notation)
        grouping = r"[ ',]" if mark == "." else r"[ '.]"
        return float(re.sub(grouping, "", self.digits).replace(",", "."))

    def decimal_mark(self, notation: Notation) -> Decimal:
        held = next((mark for mark in MARK_NAMES if mark in self.digits), None)
        if len(self.marks) == 1 or held is None:
            return self.marks[0]
        if notation.decimal is not None and (held == notation.decimal or notation.thousands):
            return notation.decimal
        if held == "," and self.currency in _POINT_CURRENCIES:
            return "."
        raise CellError(
            "float_parsing",
            f"The {MARK_NAMES[held]} in {quoted(self.digits)} could mark decimals or thousands. "
            f"Write it plainly, or {NAME_THE_MARK}.",
        )


def split_number(text: str, unit: str | None = None) -> Written | None:
    """The parts of a number, or None for other text. A long `unit` has to be named."""
    text = text.translate(_SIGNS).strip()
    has_unit = unit is not None and text.endswith(unit)
    if has_unit:
        text = text.removesuffix(unit or "").rstrip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif _TRAILING_MINUS.fullmatch(text):
        text = f"-{text[:-1]}"
    parts = _PARTS.fullmatch(text)
    if parts is None or (has_unit and parts["unit"]):
        return None
    digits = parts["sign"] + parts["digits"]
    marks = tuple(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
    if not marks:
        return None
    currency = parts["before"] or parts["after"]
    return Written(
        digits, marks, currency, unit if has_unit else parts["unit"], bool(parts["bound"])
    )


def _bare_number(text: str) -> Written | None:
    written = split_number(text)
    if written is None or written.is_bound or written.unit not in (None, "%"):
        return None
    return written


def is_number(text: str) -> bool:
    """Whether the text is a number, with at most a currency or a percent sign."""
    return _bare_number(text) is not None


def number_or_none(text: str, notation: Notation = Notation()) -> float | None:
    written = _bare_number(text)
    try:
        return written.value(notation) if written else None
    except CellError:
        return None

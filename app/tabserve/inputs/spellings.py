"""The several ways in which one name or category can be written."""

import re
from collections.abc import Callable
from datetime import timedelta
from unicodedata import normalize

# A fraction with trailing zeros is left out, since 3.10 and 3.1 can be different codes.
_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.0*)?", re.ASCII)
_FRACTION = re.compile(r"(-?\d+\.\d*[1-9])0*", re.ASCII)


def fold(text: str) -> str:
    """The form in which names and categories are compared: letter case and padding aside."""
    return normalize("NFKC", " ".join(text.rstrip("\0").split())).casefold()


def as_text(value: object) -> str:
    """A typed value as a CSV file would hold it. A duration is its number of seconds."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def as_whole(text: str) -> str:
    """A whole number without its padding, so that 03 and 3.0 give 3. Other text is unchanged."""
    found = _WHOLE_NUMBER.fullmatch(text)
    return found[1] + found[2] if found else text


def _shortest(text: str) -> str:
    found = _FRACTION.fullmatch(text)
    return found[1] if found else as_whole(text)


class Spellings:
    """Finds a name by its exact spelling or, where only one name fits, by a looser one.

    Looser is first in any letter case and spacing, and then by value: a spreadsheet turns 09887
    into 9887, and a blank in a column makes pandas write 3 as 3.0.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._exact = {name: index for index, name in enumerate(names)}
        self._folded = _unique_by(fold, names)
        self._by_value = _unique_by(_shortest, names)

    def find(self, text: str) -> int | None:
        index = self._exact.get(text, self._exact.get(text.strip()))
        if index is None:
            index = self._folded.get(fold(text))
        if index is None:
            index = self._by_value.get(as_whole(text.strip()))
        return index


def _unique_by(key: Callable[[str], str], names: tuple[str, ...]) -> dict[str, int | None]:
    """Each key's name, or None where two names share it."""
    found: dict[str, int | None] = {}
    for index, each in enumerate(map(key, names)):
        found[each] = None if each in found else index
    return found

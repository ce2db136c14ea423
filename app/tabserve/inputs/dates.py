"""Dates as people write them, as days since 1970."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Final

from tabserve.errors import CellError, quoted

EPOCH: Final = datetime(1970, 1, 1)
ISO_DATE: Final = re.compile(r"\d{4}-(\d\d-\d\d|W\d\d)")

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def _with_clocks(*days: str) -> tuple[str, ...]:
    return tuple(day + clock for clock in _CLOCKS for day in days)


CLEAR_FORMATS: Final = (
    *_with_clocks("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y"),
    *_with_clocks("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%B-%Y"),
)
"""These can be read only one way, so any date column takes them."""
# Nobody writes the month first with dots.
OTHER_FORMATS: Final = _with_clocks(
    *("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m/%d/%y", "%m-%d-%y", "%d-%b-%y", "%d %b %y"),
)
"""Which of these a column has is for training to find out, from all of its values."""

_DOTTED = _with_clocks("%d.%m.%Y")
_HAS_YEAR = re.compile(r"\b\d{4}\b")


def days_in_format(text: str, date_format: str | None) -> float | None:
    """The date, if it has this `strptime` format or, with None, that of ISO 8601."""
    with suppress(ValueError, OverflowError):
        if date_format is None:
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        else:
            moment = datetime.strptime(text, date_format)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return (moment - EPOCH) / timedelta(days=1)
    return None


class DateParser:
    """Reads a column's own format, ISO 8601 and the clear formats. Zoned times count in UTC."""

    def __init__(self, date_format: str | None) -> None:
        self.date_format = date_format
        # Trying a format is slow, and the next value is likely to be written as the last one was.
        self._last_clear = CLEAR_FORMATS[0]

    def __call__(self, text: str) -> float:
        text = text.strip()
        days = days_in_format(text, None if ISO_DATE.match(text) else self.date_format)
        if days is not None:
            return days
        if len(text) < 50 and _HAS_YEAR.search(text):
            dotted = () if "%m.%d" in (self.date_format or "") else _DOTTED
            for form in (self._last_clear, *CLEAR_FORMATS, *dotted):
                if (days := days_in_format(text, form)) is not None:
                    self._last_clear = form
                    return days
        example = datetime(2024, 12, 31).strftime(self.date_format or "%Y-%m-%d")
        raise CellError("date_parsing", f"Expected a date such as {example}, got {quoted(text)}.")


def format_date(days: float) -> str:
    moment = EPOCH + timedelta(seconds=round(days * 86400))
    return moment.isoformat().removesuffix("T00:00:00")

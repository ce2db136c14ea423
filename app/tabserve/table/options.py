"""What a user can say about a table when the reader should not, or cannot, work it out."""

import codecs

from pydantic import field_validator

from tabserve.cells import Decimal
from tabserve.schema import Frozen

DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


class ReadOptions(Frozen):
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Decimal | None = None
    header: bool | None = None
    columns: tuple[str, ...] = ()
    sheet: str | None = None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = value and DELIMITER_NAMES.get(value, value)
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError("give one character, or comma, semicolon, tab or space")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            if value is None or codecs.lookup(value).name != "utf-8":
                "".encode(value or "utf-8")
                return value
        except LookupError:
            raise ValueError("unknown encoding; try utf-8, utf-16, cp1252 or gb18030") from None
        return "utf-8-sig"

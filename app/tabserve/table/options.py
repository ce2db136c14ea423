"""What a user can say about a table when the reader should not, or cannot, work it out."""

import codecs

from pydantic import field_validator

from tabserve.inputs.numbers import Decimal
from tabserve.inputs.schema import Frozen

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
        if value is None:
            return None
        try:
            name = codecs.lookup(value).name
            "".encode(name)  # This refuses the codecs that are not for text, such as base64.
        except LookupError, ValueError:
            name = None
        # Escape codecs can yield lone surrogates, which no output could hold.
        if name is None or "escape" in name or name in ("utf-7", "punycode", "idna"):
            raise ValueError("unknown encoding; try utf-8, utf-16, cp1252 or gb18030")
        return "utf-8-sig" if name == "utf-8" else name

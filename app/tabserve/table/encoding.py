"""Which encoding a text table has."""

import io
from collections.abc import Iterator
from itertools import filterfalse, islice
from typing import IO

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030")
WINDOWS = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "cp950")
SAMPLE_LINES = 500
BLOCK_BYTES = 2**16


def find_encoding(stream: IO[bytes]) -> str | None:
    """The detector's best guess, or None for what is not text."""
    import chardet

    sample = b"".join(islice(_telling_lines(stream), SAMPLE_LINES))
    found = chardet.detect(sample, include_encodings=UNICODE + WINDOWS, compat_names=False)
    return found["encoding"]


def _telling_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Plain ASCII reads the same in every encoding, and other lines may come late in a file."""
    while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
        if not _is_plain(block):
            yield from filterfalse(_is_plain, io.BytesIO(block))


def _is_plain(text: bytes) -> bool:
    return text.isascii() and 0 not in text

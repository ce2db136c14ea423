"""Which encoding a text table has."""

import re
from functools import partial
from itertools import islice
from typing import IO

import chardet

from tabserve.errors import TableError

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030")
WINDOWS = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "cp950")
CLEAR_LEAD = 1.5
NON_ASCII_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][0-9\x40-\xff]*")


def find_encoding(stream: IO[bytes]) -> str:
    """The likeliest encoding, unless one that is nearly as likely gives other text."""
    sample = _telling_bytes(stream)
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=UNICODE + WINDOWS, compat_names=False
    )
    odds = {name: guess["confidence"] for guess in guesses if (name := guess["encoding"])}
    if "cp1252" in odds:
        # A few Western words, or signs such as £, often fit another code page a little better.
        odds["cp1252"] = 2 * odds["cp1252"] + 0.01
    if not odds:
        raise TableError("This is not a text table. If it is, name its encoding: --encoding.")
    best, *others = sorted(odds, key=odds.__getitem__, reverse=True)
    for rival in (name for name in others if odds[name] * CLEAR_LEAD > odds[best]):
        for word in sample.split():
            one, other = word.decode(best, "replace"), word.decode(rival, "replace")
            if one != other:
                raise TableError(
                    f"The encoding is unclear: the table says {one[:40]!r} in {best}, and "
                    f"{other[:40]!r} in {rival}. Name the right one: --encoding."
                )
    return best


def _telling_bytes(stream: IO[bytes]) -> bytes:
    """Only words beyond ASCII tell encodings apart, and they may come late in a file.

    Each is taken once, since a category that is repeated on every row would mislead the detector.
    """
    if 0 in (start := stream.read(4096)):  # UTF-16, or not text.
        return start
    stream.seek(0)
    lines = iter(partial(stream.readline, 65536), b"")
    telling = b"".join(islice((line for line in lines if not line.isascii()), 500))
    return b" ".join(dict.fromkeys(NON_ASCII_WORD.findall(telling)))

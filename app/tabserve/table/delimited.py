"""Delimited text: its dialect, and its records a chunk at a time."""

import csv
import io
import re
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any, cast

from tabserve.errors import TableError
from tabserve.inputs.spellings import fold
from tabserve.table.source import Records, Source

DELIMITERS = ",;\t| "
CHUNK_CHARACTERS = 2**18
SAMPLE_LINES = 40

# For a table of one column. It is the ASCII unit separator, which text does not hold.
NO_DELIMITER = "\x1f"
ALIGNED_NUMBERS = re.compile(r"^ *[\d.?-]+ {2,}[\d.?-]|\d {2,}[\d.-]+ {2,}[\d-]", re.M)
# The detector changes a global setting while it works.
_DETECTING = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = '"'

    def read(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        if self.delimiter == " ":
            lines = (line.strip(" \t\r\n").replace("\t", " ") + "\n" for line in lines)
        if strict:  # Spaces after a closing quote are untidy, not ambiguous.
            lines = map(partial(re.compile(r'" +(?=[,;|\t\r\n]|$)').sub, '"'), lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    def fault(self, lines: Iterable[str]) -> str | None:
        """What is wrong with the quoting of these lines, if anything."""
        try:
            deque(self.read(lines, strict=True), maxlen=0)
        except csv.Error as error:
            return str(error)
        return None


@dataclass(frozen=True)
class TextChunk:
    """Whole records, still as text, so that another process can do the parsing."""

    text: str
    first_line: int
    dialect: Dialect

    def records(self, limit: int | None = None) -> Records:
        lines = io.StringIO(self.text, newline="").readlines()
        reader = self.dialect.read(lines)
        if not self._has_quotes() and len(max(lines, key=len)) < csv.field_size_limit():
            rows = list(islice(reader, limit))
            return rows, range(self.first_line, self.first_line + len(rows))
        rows, starts, done = [], [], 0
        try:
            for row in islice(reader, limit):
                # A stray quote would swallow the following rows without a trace.
                spans_lines = reader.line_num > done + 1 or reader.line_num == len(lines)
                if spans_lines and self.dialect.fault(lines[done : reader.line_num]):
                    raise csv.Error("a quote that opens there is not closed properly")
                rows.append(row)
                starts.append(self.first_line + done)
                done = reader.line_num
        except csv.Error as error:
            raise TableError(
                f"Line {self.first_line + done} cannot be read: {error}. Inside a quoted value, "
                'write a quote twice, as in "a ""big"" one".'
            ) from None
        return rows, starts

    @property
    def characters(self) -> int:
        return len(self.text)

    def followed_by(self, others: Sequence[TextChunk]) -> TextChunk:
        return replace(self, text="".join(each.text for each in (self, *others)))

    def may_have_marks(self) -> bool:
        commas_are_in_cells = self.dialect.delimiter != "," or self._has_quotes()
        return "." in self.text or (commas_are_in_cells and "," in self.text)

    def _has_quotes(self) -> bool:
        return self.dialect.quote is not None and self.dialect.quote in self.text


def sniff(lines: list[str], expected: Collection[str]) -> Dialect:
    """The dialect that reveals the expected names or, failing that, the detector's."""
    if lines and fold(lines[0].strip('"\r\n')) in expected:
        return Dialect(NO_DELIMITER)
    for mark in DELIMITERS if lines else ():
        cells = [fold(cell.strip(' "\r\n')) for cell in lines[0].split(mark)]
        if sum(cell in expected for cell in cells) > max(1, len(cells) / 2):
            return Dialect(mark)
    from clevercsv import Detector

    sample = "".join(line[:2000].rstrip("\r\n").replace("\0", "") + "\n" for line in lines)
    if ALIGNED_NUMBERS.search(sample):  # The detector takes each blank of a run for a separator.
        sample = "".join(" ".join(line.split()) + "\n" for line in sample.splitlines())
    with _DETECTING:
        found = Detector().detect(sample, delimiters=list(DELIMITERS))
    if found is None or not found.delimiter:
        return Dialect(",")
    # Spaces that part each line differently are those of sentences.
    widths = Counter(map(len, Dialect(" ").read(sample.splitlines()[1:])))
    if found.delimiter == " " and max(widths.values(), default=0) < 0.7 * widths.total():
        return Dialect(NO_DELIMITER)
    return Dialect(found.delimiter, "'" if found.quotechar == "'" else '"')


def delimited_text(
    text: io.TextIOWrapper, delimiter: str | None, expected: Collection[str]
) -> Source:
    stream = cast(IO[bytes], text.buffer)
    size = stream.seek(0, io.SEEK_END)
    text.seek(0)
    sample = list(islice((line for line in text if line.strip()), SAMPLE_LINES))
    dialect = Dialect(delimiter) if delimiter else sniff(sample, expected)
    # Tab-separated files often use no quoting at all, so that their quotes are plain text.
    text.seek(0)
    if dialect.delimiter == "\t" and dialect.fault(text):
        dialect = Dialect("\t", None)

    def chunks() -> Iterator[TextChunk]:
        text.seek(0)
        first_line = 1
        with decoding(text):
            while chunk := text.read(CHUNK_CHARACTERS) + text.readline():
                if dialect.quote and dialect.quote in chunk:
                    lines = io.StringIO(chunk, newline="").readlines()
                    chunk += "".join(_rest_of_record(lines, text, dialect))
                yield TextChunk(chunk, first_line, dialect)
                first_line += _count_lines(chunk)

    separator = None if dialect.delimiter == NO_DELIMITER else dialect.delimiter
    return Source(chunks, lambda: (stream.tell(), size), delimiter=separator)


def _count_lines(text: str) -> int:
    if "\r" not in text:
        return text.count("\n")
    return text.count("\n") + text.count("\r") - text.count("\r\n")


@contextmanager
def decoding(text: io.TextIOWrapper) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise TableError(
            f"The table is not valid {text.encoding} text ({error}). Name its encoding: --encoding."
        ) from None


def _rest_of_record(lines: list[str], text: IO[str], dialect: Dialect) -> list[str]:
    """The further lines of a quoted value that is still open where `lines` end."""
    more: list[str] = []

    def supply() -> Iterator[str]:
        yield from lines
        while line := text.readline():
            more.append(line)
            yield line

    reader = dialect.read(supply())
    try:
        next((True for _ in reader if reader.line_num >= len(lines)), None)
    except csv.Error:
        return more  # Parsing the chunk will report it, with its line.
    return more

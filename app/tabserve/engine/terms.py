"""A text's counts of terms, or its TF-IDF. Only the terms that it has are ever touched."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from typing import Annotated

import numpy as np

from tabserve.engine import grams
from tabserve.engine.step import Floats1, Floats2, Ints1, TextStep, is_partition, within
from tabserve.errors import BundleError
from tabserve.inputs.rows import Indices, Matrix

Codes1 = Annotated[grams.Codes, np.uint32, 1]

USUAL_PATTERN = r"(?u)\b\w\w+\b"
BLANKS = re.compile(r"\s\s+")
LATIN_LETTERS = bytes(bool(re.match(r"\w", chr(code))) for code in range(256))
LONGEST_GRAM = 16
# Texts are counted about this many characters at a time, which bounds the memory for their terms.
CHARACTERS = 2**17
NORMS = ("", "l1", "l2")


def packed(strings: Sequence[str]) -> tuple[grams.Codes, Indices]:
    """Strings as their code points, end to end, and where each starts."""
    return grams.code_points("".join(strings)), _starts(strings)


def _starts(parts: Sequence[Sequence[str]]) -> Indices:
    return np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)


@dataclass(frozen=True, eq=False)
class Terms(TextStep):
    """Writes weighted sums of one text's term values, and single ones, into the input's columns.

    A term's value is its count, as `counting` says, times its factor, and then normalised.
    """

    feature: int
    vocabulary: Codes1
    starts: Ints1
    """Where each term starts in `vocabulary`."""
    factors: Floats1
    weights: Floats2
    """A row for each term, and a column for each of `sum_columns`."""
    sum_columns: Ints1
    term_columns: Ints1
    """Each term's own column, or -1."""
    lowercase: bool = True
    accents: str = ""
    """How accents are stripped: not at all, `ascii` or `unicode`."""
    analyzer: str = "word"
    pattern: str = USUAL_PATTERN
    stop_words: tuple[str, ...] = ()
    shortest: int = 1
    longest: int = 1
    counting: str = "count"
    """`count`, `binary`, or `log` for 1 plus its logarithm."""
    norm: str = ""

    @property
    def width(self) -> int:
        return len(self.sum_columns) + int(np.count_nonzero(self.term_columns >= 0))

    def check(self, width: int) -> None:
        count = len(self.factors)
        try:
            groups = re.compile(self.pattern).groups
        except re.error:
            groups = 2
        if not (
            is_partition(self.starts, count, len(self.vocabulary))
            and self.weights.shape == (count, len(self.sum_columns))
            and len(self.term_columns) == count < 2**30
            and within(self.sum_columns, width)
            and within(self.term_columns, width, start=-1)
            and 1 <= self.shortest <= self.longest <= LONGEST_GRAM
            and groups <= 1
            and self.accents in ("", "ascii", "unicode")
            and self.analyzer in ("word", "char", "char_wb")
            and self.counting in ("count", "binary", "log")
            and self.norm in NORMS
        ):
            raise BundleError("its Terms step has arrays or settings that do not match")

    @cached_property
    def _search(self) -> grams.Search:
        known = grams.dictionary(self.vocabulary, self.starts)
        return self.shortest, self.longest, known, grams.dictionary(*packed(self.stop_words))

    @cached_property
    def _weighing(self) -> grams.Weighing:
        options = self.counting == "binary", self.counting == "log", NORMS.index(self.norm)
        return self.factors, self.weights, self.sum_columns, self.term_columns, *options

    def write(self, texts: list[str], out: Matrix) -> None:
        if len(texts) > 1 and sum(map(len, texts)) > CHARACTERS:
            if len(distinct := list(set(texts))) <= len(texts) // 2:  # As in an explanation.
                self._write_repeated(texts, distinct, out)
            else:
                middle = len(texts) // 2
                self.write(texts[:middle], out[:middle])
                self.write(texts[middle:], out[middle:])
            return
        texts = self._prepared(texts)
        if self.analyzer != "word":
            self._write_characters(texts, out)
        elif self.pattern != USUAL_PATTERN:
            tokens = list(map(re.compile(self.pattern).findall, texts))
            grams.weigh(*grams.word_grams(*_laid_out(tokens), self._search), out, self._weighing)
        else:
            grams.weigh_words(*_letters(texts), _starts(texts), out, self._search, self._weighing)

    def _write_characters(self, texts: list[str], out: Matrix) -> None:
        if within_words := self.analyzer == "char_wb":
            texts = [f" {'  '.join(text.split())} " for text in texts]
        else:
            texts = [BLANKS.sub(" ", text) for text in texts]
        grams.weigh_characters(*packed(texts), within_words, out, self._search, self._weighing)

    def _write_repeated(self, texts: list[str], distinct: list[str], out: Matrix) -> None:
        values = np.zeros((len(distinct), out.shape[1]))
        self.write(distinct, values)
        places = {text: place for place, text in enumerate(distinct)}
        out += values[[places[text] for text in texts]]

    def _prepared(self, texts: list[str]) -> list[str]:
        if self.lowercase:
            texts = list(map(str.lower, texts))
        if self.accents:
            texts = [text if text.isascii() else self._unaccented(text) for text in texts]
        return texts

    def _unaccented(self, text: str) -> str:
        text = unicodedata.normalize("NFKD", text)
        if self.accents == "ascii":
            return text.encode("ascii", "ignore").decode()
        for mark in filter(unicodedata.combining, set(text)):
            text = text.replace(mark, "")
        return text


def _laid_out(tokens: list[list[str]]) -> tuple[grams.Codes, Indices, Indices]:
    """Each text's tokens, in the form that the loops take."""
    codes, starts = packed(list(chain.from_iterable(tokens)))
    return codes, np.column_stack([starts[:-1], starts[1:]]), _starts(tokens)


def _letters(texts: list[str]) -> tuple[grams.Codes, grams.Flags]:
    """The texts' code points, and which of them can be part of a word."""
    whole = "".join(texts)
    codes = grams.code_points(whole)
    latin = whole.encode("latin-1", "replace").translate(LATIN_LETTERS)
    is_letter = np.frombuffer(bytearray(latin), np.uint8)
    if not whole.isascii():
        beyond = np.flatnonzero(codes > 255)
        is_letter[beyond] = np.strings.isalnum(codes[beyond].view("U1"))
    return codes, is_letter

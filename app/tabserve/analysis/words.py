"""Which words of a text counted."""

import re

import numpy as np

from tabserve.analysis.explain import no_text
from tabserve.engine.hashes import Hashes
from tabserve.engine.program import Program
from tabserve.inputs.rows import Rows
from tabserve.runtime.model import Model

# Chinese and Japanese have no spaces, so pairs of their characters stand in for words.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\u3040-\u30ff\u3400-\u9fff]+")
MAX_WORDS, SHOWN = 200, 5
# So many texts are scored for one explanation, or two for each word if that is more.
TEXTS = 240


def words_that_counted(model: Model, row: Rows, label: int) -> dict[str, dict[str, float]]:
    """By text feature, the words that moved one row's probability of a label most, and how far.

    These are Shapley values among the words, with the row's other features as they are.
    """
    steps = model.engine.texts if isinstance(model.engine, Program) else ()
    read_whole = {step.feature for step in steps if isinstance(step, Hashes)}
    worded = [at for at in row.texts if at not in read_whole]
    return {model.schema.names[at]: _of_text(model, row, at, label) for at in worded}


def _of_text(model: Model, row: Rows, at: int, label: int) -> dict[str, float]:
    text = row.texts[at][0]
    words = list(dict.fromkeys(word.casefold() for word in WORD.findall(text)))[:MAX_WORDS]
    if not words:
        return {}
    pairs = max(1, TEXTS // (2 * (len(words) + 1)))
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(len(words)), (pairs, 1)), axis=1)
    turns = np.concatenate([turns, len(words) - 1 - turns])
    # The pieces alternate between words and what lies between them.
    pieces = np.array(re.split(f"({WORD.pattern})", text), object)
    places = {word: place for place, word in enumerate(words)}
    owners = np.array([places.get(piece.casefold(), -1) for piece in pieces])
    texts = [
        "".join(pieces[(owners < 0) | (turn[owners] < shown)]) or no_text(model, at)
        for turn in turns
        for shown in range(len(words) + 1)
    ]
    rows = row.take(np.zeros(len(texts), np.int64))
    rows.texts[at] = texts
    path = np.nan_to_num(model.engine.run(rows)[0][:, label]).reshape(len(turns), -1)
    effects = np.take_along_axis(np.diff(path, axis=1), turns, axis=1).mean(axis=0)
    strongest = np.argsort(-np.abs(effects), kind="stable")[:SHOWN]
    return {words[place]: float(effects[place]) for place in strongest if effects[place]}

"""A whole compiled model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabserve.engine.kernels import kernel
from tabserve.engine.step import Step, TextStep
from tabserve.engine.words import Words
from tabserve.errors import BundleError
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Schema

# Rows go through the steps this many at a time, which bounds what the steps hold between them.
BLOCK = 1024
# Trees on text can have thousands of columns.
WIDE, WIDE_BLOCK = 1000, 128
LEAN_BLOCK = 16384


@dataclass(frozen=True, eq=False)
class Program:
    probabilities: Step
    words: tuple[Words, ...] = ()
    """What format 1 has in place of `texts`."""
    scores: Step | None = None
    """What the label is chosen by, if not the probabilities. An imported SVM has its votes here."""
    rule: Step | None = None
    """Adjusts the scores before the largest is taken: error costs, or a threshold."""
    shared: Step | None = None
    """The work that `probabilities` and `scores` have in common. It feeds both."""
    domain: Step | None = None
    """Values that must be finite, or an imported pipeline would raise. Such a row gets NaN."""
    texts: tuple[TextStep, ...] = ()
    """They fill the further input columns that follow the features."""

    def check(self, schema: Schema, classes: int) -> None:
        """Raise unless every step stays in bounds and the result has a column per class."""
        texts = [at for at, feature in enumerate(schema.features) if feature.kind == "text"]
        if any(step.feature not in texts for step in self.words) or any(
            step.feature not in texts for step in self.texts
        ):
            raise BundleError("one of its steps reads the text of a feature that has none")
        width = len(schema.features) + sum(words.check() for words in self.words) + self._added
        for text in self.texts:
            text.check(width)
        if self.domain is not None:
            self.domain.check(width)
        if self.shared is not None:
            width = self.shared.check(width)
        for step, inputs in (self.probabilities, width), (self.scores, width), (self.rule, classes):
            if step is not None and step.check(inputs) != classes:
                raise BundleError(f"its steps do not give one value for each of {classes} labels")

    @cached_property
    def _added(self) -> int:
        return sum(step.width for step in self.texts)

    @cached_property
    def _block_rows(self) -> int:
        if self._added > WIDE:
            return WIDE_BLOCK
        steps = self.probabilities, self.scores, self.shared, self.domain
        is_lean = all(step is None or step.is_lean for step in steps)
        return LEAN_BLOCK if is_lean and not (self.words or self.texts) else BLOCK

    def inputs(self, rows: Rows) -> Matrix:
        x = rows.values
        if self.words:
            x = np.concatenate([x, *(w.run(rows.texts[w.feature]) for w in self.words)], axis=1)
        if self.texts:
            x, given = np.zeros((len(x), x.shape[1] + self._added)), x
            x[:, : given.shape[1]] = given
            for step in self.texts:
                step.write(rows.texts[step.feature], x)
        return x

    def owned_inputs(self, rows: Rows) -> tuple[Matrix, Indices]:
        """The inputs, and the feature that each of their columns comes from."""
        x, owners = self.inputs(rows), list(range(rows.values.shape[1]))
        for words in self.words:
            owners += [words.feature] * words.check()
        found = np.array(owners + [0] * self._added)
        # A column that is zero for all of these rows can be any feature's.
        for step in self.texts:
            step.write(rows.texts[step.feature], written := np.zeros(x.shape))
            found[(written != 0).any(axis=0)] = step.feature
        return x, found

    def probabilities_of(self, inputs: Matrix) -> Matrix:
        return self.probabilities.run(inputs if self.shared is None else self.shared.run(inputs))

    def run(self, rows: Rows) -> tuple[Matrix, Matrix]:
        """Each row's probabilities, and the scores whose largest is its label."""
        size = self._block_rows
        if len(rows.values) <= size:
            return self._run_block(rows)
        blocks = []
        for start in range(0, len(rows.values), size):
            part = slice(start, start + size)
            texts = {at: column[part] for at, column in rows.texts.items()}
            blocks.append(self._run_block(Rows(rows.values[part], texts, {})))
        probabilities = np.concatenate([block[0] for block in blocks])
        if self.scores is None and self.rule is None:
            return probabilities, probabilities
        return probabilities, np.concatenate([block[1] for block in blocks])

    def _run_block(self, rows: Rows) -> tuple[Matrix, Matrix]:
        inputs = self.inputs(rows)
        if self.domain is not None and _count_undefined(checked := self.domain.run(inputs)):
            with np.errstate(all="ignore"):
                probabilities, scores = self._answer(inputs)
            defined = np.isfinite(checked).all(axis=1, keepdims=True)
            return np.where(defined, probabilities, np.nan), scores
        return self._answer(inputs)

    def _answer(self, inputs: Matrix) -> tuple[Matrix, Matrix]:
        x = inputs if self.shared is None else self.shared.run(inputs)
        probabilities = self.probabilities.run(x)
        scores = probabilities if self.scores is None else self.scores.run(x)
        return probabilities, scores if self.rule is None else self.rule.run(scores)


@kernel()
def _count_undefined(values: Matrix) -> int:
    count = 0
    for row in range(len(values)):
        for column in range(values.shape[1]):
            count += not np.isfinite(values[row, column])
    return count

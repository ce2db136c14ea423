"""Steps that are made of other steps."""

from dataclasses import dataclass

import numpy as np

from tabserve.engine.step import Floats1, Step
from tabserve.inputs.rows import Matrix


@dataclass(frozen=True, eq=False)
class Chain(Step):
    """Each step feeds the next. An empty chain passes its input on."""

    steps: tuple[Step, ...]

    def check(self, width: int) -> int:
        for step in self.steps:
            width = step.check(width)
        return width

    @property
    def is_lean(self) -> bool:
        return all(step.is_lean for step in self.steps)

    def run(self, x: Matrix) -> Matrix:
        for step in self.steps:
            x = step.run(x)
        return x


@dataclass(frozen=True, eq=False)
class Join(Step):
    """The outputs of several steps, side by side."""

    steps: tuple[Step, ...]

    def check(self, width: int) -> int:
        self.require(self.steps, "no branches")
        return sum(step.check(width) for step in self.steps)

    def run(self, x: Matrix) -> Matrix:
        return np.concatenate([step.run(x) for step in self.steps], axis=1)


@dataclass(frozen=True, eq=False)
class Weighted(Step):
    """Combines steps of one width, each with a weight."""

    steps: tuple[Step, ...]
    weights: Floats1

    def check(self, width: int) -> int:
        widths = {step.check(width) for step in self.steps}
        self.require(len(widths) == 1, "branches of different widths")
        self.require(len(self.weights) == len(self.steps), "the wrong number of weights")
        return widths.pop()


@dataclass(frozen=True, eq=False)
class Average(Weighted):
    """The weighted sum of several steps' outputs."""

    def run(self, x: Matrix) -> Matrix:
        total = self.steps[0].run(x) * float(self.weights[0])
        for index in range(1, len(self.steps)):
            total += self.steps[index].run(x) * float(self.weights[index])
        return total


def chain(*steps: Step) -> Step:
    """The steps in order, with nested chains flattened."""
    flat = [part for step in steps for part in (step.steps if type(step) is Chain else [step])]
    return flat[0] if len(flat) == 1 else Chain(tuple(flat))

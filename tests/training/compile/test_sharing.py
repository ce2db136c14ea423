"""A blend's members answer as before when they share their first steps."""

import numpy as np

from tabserve.engine.algebra import Calendar, Linear
from tabserve.engine.compose import Chain, chain
from tabserve.engine.links import Softmax
from tabserve_training.compile.columns import Source, binned, derived, materialise
from tabserve_training.compile.sharing import shared_start


def members():
    a, b, c = Source(None, 3).columns()
    month, total = (
        derived(Calendar(0), [c])[0],
        derived(Linear(np.ones((1, 2)), np.ones(1)), [a, b]),
    )
    same_month = binned([derived(Calendar(0), [c])[0]], [[4.0, 9.0]])
    inputs = [month, b], [c, a], [a, *total, *same_month], [*total, month]
    return [chain(materialise(columns), Softmax(0.1)) for columns in inputs]


def test_each_distinct_branch_runs_once_and_no_answer_changes():
    x, before = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, 200], members()
    start, after = shared_start(before, 3)
    assert len(start.steps) == 3  # The input, its calendar and the total.
    for old, new in zip(before, after, strict=True):
        assert new.check(start.check(3)) == old.check(3)
        np.testing.assert_array_equal(new.run(start.run(x)), old.run(x))


def test_a_member_that_reads_the_whole_input_keeps_it():
    before = (*members(), Softmax())
    start, after = shared_start(before, 3)
    assert (type(start), start.steps, after) == (Chain, (), before)

"""The steps that derive columns, against the standard library and sums done on paper."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from tabserve.engine.algebra import Calendar
from tabserve.engine.arithmetic import DIFFERENCE, GEOMETRIC_MEAN, SHARE, SUM, Arithmetic
from tabserve.errors import BundleError
from tabserve_training.estimators.prepare import as_moments

EPOCH, DAY = datetime(1970, 1, 1), timedelta(days=1)
EACH = Arithmetic(np.array([(each, 0, 1) for each in (SUM, DIFFERENCE, SHARE, GEOMETRIC_MEAN)]))


def test_the_calendar_is_pythons():
    rng, span = np.random.default_rng(0), (datetime.max - datetime.min).total_seconds()
    moments = [datetime.min + timedelta(seconds=s) for s in rng.integers(span, size=5000).tolist()]
    firsts = [datetime(year, month, 1) for year in range(1596, 2405) for month in range(1, 13)]
    moments += [*firsts, *(first - timedelta(seconds=1) for first in firsts)]
    days = np.array([[(moment - EPOCH) / DAY] for moment in moments])
    assert Calendar(0).run(days).tolist() == [[m.month, m.weekday(), m.hour] for m in moments]


@pytest.mark.parametrize("days", [np.nan, 1e9, -1e25])
def test_a_missing_or_absurd_time_has_no_parts_here_or_in_training(days):
    assert np.isnan(Calendar(1).run(np.array([[0.0, days]]))).all()
    assert as_moments(np.array([days])).isna().all()


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((2, 8), [10, -6, 3277 / 2**14, 4]),
        ((-2, 8), [6, -10, -3277 / 2**14, -4]),
        ((3, 0), [3, 3, 1, 0]),
        ((0, 0), [0, 0, 0, 0]),
        ((0, np.nan), [np.nan] * 4),
        ((np.nan, 0), [np.nan] * 4),
    ],
)
def test_each_operation(operands, expected):
    np.testing.assert_array_equal(EACH.run(np.array([operands], float)), [expected])


def test_results_are_too_coarse_to_give_their_operands_away():
    x = np.random.default_rng(0).lognormal(0, 9, (2000, 2))
    a, b = x.T
    fractions, powers = np.frexp([a + b, a - b, a / (a + b), np.sqrt(a * b)])
    np.testing.assert_array_equal(EACH.run(x).T, np.ldexp(np.rint(fractions * 4096), powers - 12))


def test_a_formula_reads_earlier_ones():
    step = Arithmetic(np.array([(SUM, 0, 1), (SUM, 3, 2), (SHARE, 0, 4)]))
    assert step.check(3) == 3
    assert step.run(np.array([[1.0, 2, 4]])).tolist() == [[3, 7, 0.125]]


@pytest.mark.parametrize("formula", [(SUM, 0, 2), (SUM, -1, 0), (4, 0, 1), (SUM, 0)])
def test_a_formula_that_would_read_out_of_bounds_is_refused(formula):
    with pytest.raises(BundleError):
        Arithmetic(np.array([formula])).check(2)

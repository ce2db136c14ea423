"""Formulas are found where the label follows one, and nowhere else."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from tabserve_training.estimators.signals import Signals


def learned(frame, y):
    signals = Signals(numbers=list(frame), tries_formulas=True)
    found = signals.fit_transform(frame, y)
    pd.testing.assert_frame_equal(found, signals.transform(frame))
    return found


def numbers(seed):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.lognormal(size=(3000, 5)), columns=list("abcde"))


@pytest.mark.parametrize("formula", ["a / b", "c - e", "b * d"])
def test_the_formula_behind_a_label_is_found(formula):
    _, frame = numbers(0)
    hidden = frame.eval(formula)
    found = learned(frame, hidden.between(*hidden.quantile([0.4, 0.7])))
    assert max(abs(spearmanr(hidden, found[name]).statistic) for name in found) > 0.9999


@pytest.mark.parametrize("seed", range(3))
def test_none_is_found_for_one_column_or_for_chance(seed):
    rng, frame = numbers(seed)
    y = np.log(frame.a) + rng.logistic(size=len(frame)) > 0
    assert learned(frame, y).empty
    assert learned(frame, rng.permutation(y)).empty


def test_a_ratio_of_unlike_sizes_stays_sharp_and_takes_no_columns_name():
    frame = (numbers(0)[1] * [1e7, 1, 1, 1, 1]).rename(columns={"c": "formula · 1"})
    hidden = frame.a / frame.b
    found = learned(frame, hidden.between(*hidden.quantile([0.4, 0.7])))
    assert abs(spearmanr(hidden, found["formula · 1'"]).statistic) > 0.9999


@pytest.mark.parametrize("rows", [2, 5, 30])
def test_the_first_fold_in_time_may_have_very_few_rows(rows):
    assert learned(numbers(0)[1][:rows], np.arange(rows) % 2).empty

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tabserve.analysis.drift import stability_index, training_bins
from tabserve.analysis.measures import measure


def test_the_reference_confusion_matrix():
    counts = np.array([[74, 5, 0], [0, 13, 0], [0, 1, 25]])  # Rows are predicted, columns actual.
    choices, actual = (axis.ravel().repeat(counts.ravel()) for axis in np.indices(counts.shape))
    found = measure("abc", actual, np.eye(3)[choices], choices, "")
    assert found.confusion_matrix.counts == tuple(map(tuple, counts.T))
    assert (found.accuracy, found.average_accuracy) == pytest.approx((112 / 118, 0.9661017))
    macro = found.macro
    assert (macro.precision, macro.recall, macro.f1) == pytest.approx(
        (0.9660824, 0.8947368, 0.9200708)
    )


@given(st.integers(0, 1000), st.integers(3, 5))
def test_measures_agree_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    actual = np.append(np.arange(classes), rng.integers(classes, size=40))
    tied = rng.integers(1, 5, (len(actual), classes))
    probabilities = tied / tied.sum(axis=1, keepdims=True)
    choices = probabilities.argmax(axis=1)
    found = measure(range(classes), actual, probabilities, choices, "")
    assert found.log_loss == pytest.approx(metrics.log_loss(actual, probabilities))
    assert found.roc_auc == pytest.approx(
        metrics.roc_auc_score(actual, probabilities, multi_class="ovr")
    )
    for average in "micro", "macro", "weighted":
        expected = metrics.precision_recall_fscore_support(
            actual, choices, average=average, zero_division=0
        )
        assert tuple(getattr(found, average).model_dump().values()) == pytest.approx(expected[:3])


def test_copies_of_rows_do_not_narrow_the_interval():
    actual, choices = np.arange(100) % 2, (np.arange(100) + (np.arange(100) < 20)) % 2
    once = measure("ab", actual, np.eye(2)[choices], choices, "")
    rows = np.arange(100).repeat(10)
    copied = measure("ab", actual[rows], np.eye(2)[choices[rows]], choices[rows], "", groups=rows)
    assert copied.accuracy_interval == pytest.approx(once.accuracy_interval, abs=0.002)


@pytest.mark.parametrize(
    ("training_rows", "traffic_rows"), [(100, 200), (150, 50_000), (5000, 200)]
)
def test_undrifted_traffic_raises_no_alarm(training_rows, traffic_rows):
    rng = np.random.default_rng(0)
    edges, training = training_bins(rng.lognormal(size=(training_rows, 30)))
    traffic = rng.lognormal(size=(30, traffic_rows))
    counts = [
        np.bincount(np.searchsorted(cuts, values), minlength=17)
        for cuts, values in zip(edges, traffic, strict=True)
    ]
    assert stability_index(training, np.array(counts)).max() < 0.25


def test_the_range_for_a_new_test_holds_as_often_as_it_says():
    rng, held = np.random.default_rng(0), []

    def tested(rows):
        chances = rng.beta(2, 2, rows)
        actual, choices = (rng.random(rows) < chances).astype(int), (chances > 0.5).astype(int)
        return measure("ab", actual, np.column_stack([1 - chances, chances]), choices, "")

    for _ in range(400):
        promised = tested(600).new_test
        held.append(promised.low <= tested(promised.rows).log_loss <= promised.high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)

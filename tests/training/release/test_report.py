"""What a report says in words."""

import numpy as np
import pytest

from tabserve.analysis.measures import measure
from tabserve.bundles.manifest import DecisionRule, read_manifest
from tabserve.bundles.report import with_version
from tabserve_training.release.report.summary import commonest_mistakes, verdict
from tests.conftest import BUILTIN
from tests.samples import customers, draft_for, published

GUESSING = "This model is no better than guessing: and so on."
RULE = DecisionRule(description="", label="b", threshold=0.1)


def evaluation_of(counts):
    pairs = [cell for cell, count in np.ndenumerate(counts) for _ in range(count)]
    actual, choices = np.array(pairs).T
    labels = tuple("abc"[: len(counts)])
    return measure(labels, actual, np.eye(len(counts))[choices], choices, "")


@pytest.mark.parametrize(
    ("counts", "changes", "words"),
    [
        ([[55, 5], [5, 35]], {}, "it makes 75% fewer mistakes"),
        ([[88, 2], [7, 3]], {}, "not clearly better"),
        ([[60, 30], [1, 9]], {"rule": RULE}, "does not aim at accuracy"),
        ([[55, 5], [5, 35]], {"limits": (GUESSING,)}, GUESSING),
        ([[55, 5], [5, 35]], {"evaluation": None}, "has not been measured"),
    ],
)
def test_the_verdict_follows_the_evidence(counts, changes, words):
    changes = {"evaluation": evaluation_of(counts), "limits": (), **changes}
    [sentence] = verdict(read_manifest(BUILTIN / "tumor" / "1").model_copy(update=changes))
    assert words in sentence


def test_mistakes_are_listed_by_how_often_they_happen():
    mistakes = commonest_mistakes(evaluation_of([[8, 2, 0], [0, 5, 5], [0, 0, 9]]))
    assert mistakes == [(1, 2, 5, 0.5), (0, 1, 2, 0.2)]


def test_each_stored_report_names_its_own_version_and_explains_a_hold_out(tmp_path):
    draft = draft_for(customers(), tmp_path, estimator="lda", holdout=0.25)
    for version in "1", "2":
        report = (published(draft, tmp_path).path / "report.html").read_bytes()
        assert f">Model report, version {version}<".encode() in report
    assert b"They cover 75 rows" in report
    assert b"fitted to the other 225 rows" in report
    assert b">Model report, version 7<" in with_version(report, "7")

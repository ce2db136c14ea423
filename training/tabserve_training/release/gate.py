"""Why a new version should not go live by itself. Only one that is shown to be no worse does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tabserve.analysis.comparison import compare, conclusion, difference, in_order_of
from tabserve.analysis.decisions import error_costs
from tabserve.analysis.judging import Judge, Judged
from tabserve.analysis.measures import beats_guessing, entropy
from tabserve.batch.scoring import score_good
from tabserve.bundles.manifest import Evaluation, Manifest
from tabserve.errors import InvalidInputError, listed
from tabserve.inputs.columns import Columns
from tabserve.inputs.numbers import Notation
from tabserve.inputs.rows import Indices, Rows
from tabserve.inputs.validation import Reading
from tabserve.runtime.model import Model
from tabserve.table.reader import Cells
from tabserve_training.data.leaks import how_it_leaks
from tabserve_training.data.loading import DROPPED
from tabserve_training.data.raw import RawTable
from tabserve_training.release.contradictions import (
    Replay,
    contradictions,
    falls_short,
    loss_ratio,
    other_rates,
    overlap,
    too_easy,
)
from tabserve_training.release.draft import Draft, WholeTable
from tabserve_training.search.honesty import HeldOut

# The settings that decide what is learned from given rows.
LEARNER = (
    *("estimator", "options", "grid", "balance", "calibrate", "measure", "rule"),
    *("ratios", "scale", "min_category_rows", "holdout", "complete_rows", "weight"),
)
CELLS_PER_BLOCK = 2**18
SAME_ANSWERS = 1e-4


def objections(new: Manifest, live: Manifest) -> list[str]:
    """What callers of the live version would lose, which the manifests are enough to show."""
    reasons = list(new.schema_.refusals(live.schema_))
    if set(map(repr, new.labels)) != set(map(repr, live.labels)):
        reasons.append(f"its labels are {listed(new.labels)}, not {listed(live.labels)}")
    if new.engine == "joblib" and live.engine != "joblib":
        reasons.append("it is a pickle, which a server refuses without --allow-pickle")
    if freed := (_monotone(live) - _monotone(new)).intersection(new.schema_.names):
        reasons.append(f"it would no longer be monotone in {listed(sorted(freed))}")
    if live.rule and _insistence(new) < _insistence(live):
        reasons.append(f"it would drop the live version's decision rule. {live.rule.description}")
    return reasons


def doubts(new: Manifest, draft: Draft, live: Model) -> list[str]:
    """Why the new version is not shown to be as good. Ask only if there is no objection."""
    sample, held_out = draft.sample, draft.held_out
    read = _read_as(live, sample.table) if sample else None
    if sample is None or read is None:
        return ["there is too little evidence: the live version cannot score the new table"]
    places, rows = read
    judge = Judge(live)
    if held_out is None or sample.actual is None or not draft.is_cross_validated:
        return list(
            _doubts_of_import(new, draft, sample.rows.take(places), judge.scored(rows), live)
        )
    actual = np.array([live.labels.index(label) for label in new.labels])[sample.actual[places]]
    flattering = _flattering_features(new, draft, live, rows, actual)
    replay = Replay(
        judge, rows, actual, _without_advantage(new, sample, places, rows, judge, flattering)
    )
    return list(_doubts_of_retrain(new, held_out, places, replay, flattering))


def _doubts_of_retrain(
    new: Manifest, held_out: HeldOut, places: Indices, replay: Replay, flattering: list[int]
) -> Iterator[str]:
    live, shared = replay.judge.model.manifest, overlap(replay)
    same_table = new.provenance.data_sha256 == live.provenance.data_sha256
    features = {name for at, name in enumerate(live.schema_.names) if at not in flattering}
    same_method = _learner(new) == _learner(live) and features <= set(new.schema_.names)
    # The same method on the same rows or more is no worse on average, so only proof stops it.
    is_routine = same_method and (same_table or shared.kept >= 0.95)
    if same_table and replay.judge.seen is None and live.provenance.recipe and not flattering:
        if not is_routine:
            yield from _by_stored_scores(new, live)
        return
    if not same_table:
        if found := list(contradictions(replay, shared)):
            yield from found
            return
        # Rates that are known to move, or were learned from a flattering table, prove nothing.
        is_moot = flattering or live.provenance.time or _was_flattered(new, live)
        if not is_moot and (rates := other_rates(replay)):
            yield rates
            return
        is_useless = not beats_guessing(held_out.actual, held_out.probabilities, held_out.groups)
        if is_useless and not is_routine and _had_skill(live.evaluation):
            yield "it is clearly worse: it is no better than guessing, and the live version was"
            return
    if not is_routine:
        # The live version may know these rows in another form, and so be flattered on them.
        if same_method and _scores_alike(new, live):
            if not flattering and (shortfall := falls_short(replay)):
                yield shortfall
            return
        if not same_table and shared.kept < 0.95 and (easier := too_easy(replay)):
            yield easier
            return
    count = new.provenance.rows
    tested = np.asarray(held_out.rows)
    position = np.searchsorted(places, tested).clip(max=len(places) - 1)
    theirs = in_order_of(replay.judged, live, new).take(position)
    theirs.fair[places[position] != tested] = False
    ours = Judged(held_out.probabilities, held_out.choices, *np.ones((2, len(theirs.fair)), bool))
    comparison = compare(held_out.actual, theirs, ours, new, held_out.groups, held_out.weights)
    if comparison.outcome == "worse" or (comparison.outcome == "unclear" and not is_routine):
        caveat = ""
        if not replay.judge.knows_its_rows:
            caveat = ". The live version may have been trained on them, so compare on fresh rows"
        yield f"it {comparison.verdict}{caveat}"
    elif count < live.provenance.rows / 2 and (comparison.outcome != "better" or count < 200):
        yield (
            f"there is too little evidence: it learned from {count:,} rows and the live version "
            f"from {live.provenance.rows:,}, and it is not shown to be better"
        )


def _doubts_of_import(
    new: Manifest, draft: Draft, rows: Rows, theirs: Judged, live: Model
) -> Iterator[str]:
    """An import may have been trained on its sample, so a score on it is no evidence for it."""
    probabilities, scores = (draft.program or draft.original).run(rows)
    theirs = in_order_of(theirs, live.manifest, new)
    alike = np.allclose(probabilities, theirs.probabilities, rtol=0, atol=SAME_ANSWERS)
    if not (alike and np.array_equal(scores.argmax(axis=1), theirs.choices)):
        yield (
            "there is too little evidence: an import may have been trained on its sample. Compare "
            "it with the live version on rows that neither has seen, with `tabserve compare`"
        )


def _by_stored_scores(new: Manifest, live: Manifest) -> Iterator[str]:
    """Format 1 has no predictions by row, but its scores are of this very table."""
    if live.evaluation is None or new.evaluation is None:
        return
    both = live.evaluation, new.evaluation
    support = np.array([each.support for each in new.evaluation.per_class.values()])
    deciding = [difference("log_loss", both[0].log_loss, both[1].log_loss, entropy(support), 0)]
    costs = error_costs(new.rule, new.labels)
    if costs is not None:
        first, second = ((costs * each.confusion_matrix.counts).sum() / each.rows for each in both)
        deciding = [difference("cost", first, second, (support @ costs).min() / support.sum(), 0)]
    outcome, verdict = conclusion(deciding, new.evaluation.rows)
    if outcome in ("worse", "unclear"):
        yield f"it {verdict.split(' (a difference')[0]}"


def _read_as(live: Model, table: RawTable) -> tuple[Indices, Rows] | None:
    """The rows of the table that the live version accepts, and which they are."""
    used = [name for name in live.schema.names if name in table.columns]
    notations = tuple(
        table.columns[name].notation if name in used else Notation() for name in live.schema.names
    )
    validator = live.validator_for(Reading(False, None, True, notations, in_parts=True))
    try:
        columns = Columns.named(live.schema, used)
    except InvalidInputError:
        return None
    cells = [table.columns[name].cells() for name in used]
    places, parts, size = [], [], max(1, CELLS_PER_BLOCK // len(used))
    for start in range(0, len(table.lines), size):
        block = list(map(list, zip(*(each[start : start + size] for each in cells), strict=True)))
        sifted = score_good(live, validator, columns, Cells(block, range(len(block))))
        places += [start + row for row in sifted.good]
        parts.append(sifted.rows)
    if len(places) < len(table.lines) / 2:
        return None
    texts = {at: [text for part in parts for text in part.texts[at]] for at in parts[0].texts}
    return np.array(places), Rows(np.concatenate([part.values for part in parts]), texts, {})


def _flattering_features(
    new: Manifest, draft: Draft, live: Model, rows: Rows, actual: Indices
) -> list[int]:
    """The live version's features that the new one does without, as ids or as leaks."""
    reasons = {each.column: each.detail for each in draft.findings.decisions}
    return [
        at
        for at, feature in enumerate(live.schema.features)
        if feature.name not in new.schema_.names
        if reasons.get(feature.name) != DROPPED or how_it_leaks(feature, rows.values[:, at], actual)
    ]


def _without_advantage(
    new: Manifest,
    sample: WholeTable,
    places: Indices,
    rows: Rows,
    judge: Judge,
    flattering: list[int],
) -> Judged:
    """The live version's predictions, with no advantage that new rows would not give it."""
    live = judge.model.manifest
    column = sample.table.columns.get(live.provenance.group or "")
    judged = judge.judged(rows, column.take(places).cells() if column else None)
    if flattering:
        neutral = Rows(rows.values.copy(), rows.texts, {})
        neutral.values[:, flattering] = [
            live.schema_.features[at].typical or 0 for at in flattering
        ]
        judged = replace(judge.scored(neutral), seen=judged.seen)
    is_stricter = any(
        getattr(new.provenance, key) not in (None, getattr(live.provenance, key))
        for key in ("group", "time")
    )
    if is_stricter:  # Its own predictions came from folds that are now known to flatter.
        same_table = new.provenance.data_sha256 == live.provenance.data_sha256
        judged.fair[judged.seen | same_table] = False
    return judged


def _scores_alike(new: Manifest, live: Manifest) -> bool:
    """Whether as many rows gave the same score out of fold, as another sample of them would."""
    if new.evaluation is None or live.evaluation is None:
        return False
    (now, error), (before, old_error) = loss_ratio(new.evaluation), loss_ratio(live.evaluation)
    is_close = abs(now - before) <= min(2.5 * np.hypot(error, old_error), 0.15)
    return bool(is_close) and new.provenance.rows >= 0.9 * live.provenance.rows


def _was_flattered(new: Manifest, live: Manifest) -> bool:
    if new.evaluation is None or live.evaluation is None:
        return False
    return loss_ratio(live.evaluation)[0] < 0.6 * loss_ratio(new.evaluation)[0]


def _insistence(manifest: Manifest) -> int:
    """0 without a rule, 1 for one that only balances the classes, and 2 for one's own."""
    if manifest.rule is None or not manifest.rule.is_chosen:
        return 0
    recipe = manifest.provenance.recipe
    return 1 if recipe is not None and not recipe.get("rule") else 2


def _monotone(manifest: Manifest) -> set[str]:
    columns: Any = (manifest.provenance.recipe or {}).get("columns", {})
    return {name for name, settings in columns.items() if settings.get("monotone")}


def _learner(manifest: Manifest) -> dict[str, object] | None:
    recipe = manifest.provenance.recipe
    return None if recipe is None else {key: recipe.get(key) for key in LEARNER}


def _had_skill(evaluation: Evaluation | None) -> bool:
    """Whether its stored AUC was clearly over a half, by the error that the rarest class allows."""
    if evaluation is None or evaluation.roc_auc is None:
        return False
    rarest = min(each.support for each in evaluation.per_class.values() if each.support)
    return bool(evaluation.roc_auc - 0.5 > 2.5 * np.sqrt((1 / rarest + 1 / evaluation.rows) / 12))

"""Turns a recipe and its table into a dataset, and says what it decided on the way."""

from dataclasses import replace

import numpy as np

from tabserve.errors import CellError, TableError, TabserveError, counted, listed
from tabserve.inputs.cells import LARGEST, CellParser
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.schema import Feature, Label, Schema
from tabserve.inputs.spellings import as_text
from tabserve.inputs.weights import row_weights
from tabserve_training.data.dataset import ORDERS, Dataset
from tabserve_training.data.kinds import Decision, decide, set_aside
from tabserve_training.data.leaks import refuse_leak
from tabserve_training.data.long import widen
from tabserve_training.data.quantities import far_off_value
from tabserve_training.data.rare import reconsidered
from tabserve_training.data.raw import RawTable, at_lines, read_raw
from tabserve_training.data.subjects import IS_WEIGHT, find_subject, subject_codes
from tabserve_training.data.summary import described
from tabserve_training.data.target import Target, read_target
from tabserve_training.data.totals import summary_rows
from tabserve_training.estimators.choice import attribute_columns
from tabserve_training.recipe import ColumnSettings, Recipe, set_option
from tabserve_training.running import Notify

MIN_ROWS = 10
FEW_ROWS = 5
DROPPED = "the recipe drops it"
GROUPS = "it groups the folds"


def load_dataset(recipe: Recipe, notify: Notify, table: RawTable | None = None) -> Dataset:
    """A `table` that is given takes the place of the recipe's file."""
    table, recipe = _shaped(table or _read(recipe, notify), recipe, notify)
    table = _with_some_weight(table, recipe, notify)
    table, target = _labelled(table, recipe, notify)
    weights = _weights(table, recipe.weight) if recipe.weight else None
    decisions = _decide_all(table, recipe)
    subject = None
    if recipe.group is None:
        subject = find_subject(table, decisions, target.indices, recipe.id)
    group = subject.column if subject else recipe.group_column
    if recipe.estimator == "auto":
        decisions = [d if d.column == group else reconsidered(d, table, recipe) for d in decisions]
    written_down = _with_decisions(recipe, decisions)
    if subject:
        kept = recipe.keep if subject.is_id else (*recipe.keep, subject.column)
        written_down = written_down.model_copy(update={"group": subject.column, "keep": kept})
        notify(
            f"Rows share their {group!r}, so each one's rows are kept in one fold, and the scores "
            "are those for new ones. Pass --no-group if later rows will be of the same ones, or "
            "--group COLUMN to go by another."
        )
        if subject.is_id and group not in recipe.keep:
            decisions = [set_aside(d.column, GROUPS) if d.column == group else d for d in decisions]
    features = _offered([each.feature for each in decisions if each.feature], recipe, target.labels)
    if not features:
        reasons = "; ".join(f"{d.column!r}: {d.detail}" for d in decisions if d.role == "set aside")
        raise TableError(f"No column is left to learn from ({reasons}). Use --keep to keep one.")
    schema = _schema(features, table, recipe, target.labels)
    rows = typed_rows(table, schema)
    usable = _usable_rows(rows, table, recipe, notify)
    dataset = Dataset(
        recipe=written_down,
        schema=described(schema, rows.take(usable)),
        rows=rows,
        labels=target.labels,
        label_codes=target.codes,
        actual=target.indices,
        related=None if group is None else subject_codes(table.columns[group]),
        times=_times(table, recipe) if recipe.time_column else None,
        weights=weights,
        table=table,
        decisions=decisions,
        group=group,
        time=recipe.time_column,
    ).take(usable)
    _check_classes(dataset, notify)
    for feature, values in zip(features, dataset.rows.values.T, strict=True):
        if feature.name not in recipe.keep and feature.name != group:
            refuse_leak(feature, values, dataset.actual, str(recipe.target))
        if feature.kind == "number" and (marker := far_off_value(values)) is not None:
            option = set_option(feature.name, "missing", f'["{as_text(marker)}"]')
            notify(
                f"Column {feature.name!r} has {as_text(marker)} in {np.sum(values == marker):,} "
                f"rows, far from its other values. If that means no value, pass {option}."
            )
    return dataset


def _read(recipe: Recipe, notify: Notify) -> RawTable:
    expected = [recipe.target, recipe.group, recipe.time, *recipe.drop, *recipe.columns]
    names = [name for name in expected if isinstance(name, str) and not name.isdigit()]
    table, notes = read_raw(recipe.table_path, recipe.read, names)
    for note in notes:
        notify(note)
    return table


def _shaped(table: RawTable, recipe: Recipe, notify: Notify) -> tuple[RawTable, Recipe]:
    """The table with a row for each case, and the recipe with its columns' names in that table."""
    if (is_total := summary_rows(table)).any():
        notify(f"Left out the totals on {at_lines(table.lines[is_total])}.")
        table = table.take(np.flatnonzero(~is_total))
    if recipe.long:
        table, recipe = widen(table, recipe, recipe.long)
    return table, _with_exact_names(recipe, table)


def typed_rows(table: RawTable, schema: Schema) -> Rows:
    """Parse each distinct cell as a CSV request would, so every training row passes its schema."""
    rows = Rows(np.zeros((len(table.lines), len(schema.features))), {}, {})
    for at, feature in enumerate(schema.features):
        column = table.columns[feature.name]
        parse = CellParser(feature, column.notation, from_table=True, settled=True)
        parsed = []
        for code, value in enumerate(column.values):
            try:
                parsed.append(cell := parse(value))
                if cell in (LARGEST, -LARGEST):
                    raise CellError("too_large", f"Training takes numbers below {LARGEST:g}.")
            except CellError as error:
                lines = at_lines(table.lines[column.codes == code])
                raise TableError(f"Column {feature.name!r}, {lines}: {error}") from None
        if feature.kind == "text":
            rows.texts[at] = np.array(parsed, object)[column.codes].tolist()
        else:
            rows.values[:, at] = np.array(parsed)[column.codes]
    return rows


def _with_exact_names(recipe: Recipe, table: RawTable) -> Recipe:
    single = {
        key: getattr(recipe, key) for key in ("target", "id", "weight", "group", "time", "unseen")
    }
    return recipe.model_copy(
        update={
            **{key: table.find(name) for key, name in single.items() if name not in (None, False)},
            "drop": tuple(map(table.find, recipe.drop)),
            "keep": tuple(map(table.find, recipe.keep)),
            "columns": {table.find(name): each for name, each in recipe.columns.items()},
            "ratios": tuple((table.find(top), table.find(bottom)) for top, bottom in recipe.ratios),
        }
    )


def _weights(table: RawTable, name: str) -> Matrix:
    column = table.columns[name]
    weights = row_weights(column.values, column.notation)[column.codes]
    if np.isnan(weights).any():
        lines = at_lines(table.lines[np.isnan(weights)])
        raise TableError(f"The weight {name!r} is missing, negative or no number on {lines}.")
    return weights / (weights.mean() or 1)


def _with_some_weight(table: RawTable, recipe: Recipe, notify: Notify) -> RawTable:
    if recipe.weight is None or (weights := _weights(table, recipe.weight)).all():
        return table
    lines = table.lines[weights == 0]
    notify(f"Left out {counted(len(lines), 'row')} with a weight of 0, on {at_lines(lines)}.")
    return table.take(np.flatnonzero(weights))


def _labelled(table: RawTable, recipe: Recipe, notify: Notify) -> tuple[RawTable, Target]:
    name = str(recipe.target)
    column, settings = table.columns[name], recipe.columns.get(name, ColumnSettings())
    target = read_target(name, column, recipe.labels, settings)
    if len(lines := table.lines[target.indices < 0]):
        notify(f"Left out {counted(len(lines), 'row')} with no label, on {at_lines(lines)}.")
        for word in filter(str.isalpha, column.take(np.flatnonzero(target.indices < 0)).values):
            notify(f"If {word!r} is a class, pass --set labels.{word}={word}.")
        labelled = np.flatnonzero(target.indices >= 0)
        return table.take(labelled), replace(target, indices=target.indices[labelled])
    return table, target


def _decide_all(table: RawTable, recipe: Recipe) -> list[Decision]:
    decisions = []
    roles = {recipe.id: "it is the id", recipe.weight: IS_WEIGHT}
    roles |= {recipe.time_column: ORDERS, recipe.group_column: GROUPS}
    for name in table.columns:
        settings = recipe.columns.get(name, ColumnSettings())
        if name == recipe.target:
            decisions.append(Decision(name, "target"))
        elif name in recipe.drop:
            decisions.append(set_aside(name, DROPPED))
        elif name in roles and name not in recipe.keep:
            decisions.append(set_aside(name, roles[name]))
        else:
            kept, min_rows = name in recipe.keep, recipe.min_category_rows
            decisions.append(decide(table, name, settings, kept=kept, min_rows=min_rows))
    # The other methods use free text where it is asked for, or where there is nothing else.
    is_all_text = {each.role for each in decisions if each.feature} == {"text"}
    if recipe.estimator in ("auto", "multinomial-nb") or is_all_text:
        return decisions
    asked = {*recipe.keep, *(name for name, each in recipe.columns.items() if each.kind == "text")}
    return [
        set_aside(each.column, "it is free text")
        if each.role == "text" and each.column not in asked
        else each
        for each in decisions
    ]


def _attributes(features: list[Feature], recipe: Recipe, labels: tuple[Label, ...]) -> list[str]:
    if recipe.estimator != "choice":
        return []
    grouped = attribute_columns(features, labels)
    return [name for names in grouped.values() for name in names.values()]


def _offered(features: list[Feature], recipe: Recipe, labels: tuple[Label, ...]) -> list[Feature]:
    """In a choice model, any alternative may be left out of a request."""
    attributes = _attributes(features, recipe, labels)
    return [f.model_copy(update={"optional": f.optional or f.name in attributes}) for f in features]


def _schema(
    features: list[Feature], table: RawTable, recipe: Recipe, labels: tuple[Label, ...]
) -> Schema:
    numbers = {feature.name for feature in features if feature.kind == "number"}
    encoded = [name for name, each in recipe.columns.items() if each.encode]
    used = {feature.name for feature in features}
    if (
        wrong := {*(name for pair in recipe.ratios for name in pair), *used.intersection(encoded)}
        - numbers
    ):
        raise TabserveError(f"`ratios` and `encode` need number features, unlike {listed(wrong)}.")
    if recipe.unseen is not None and recipe.unseen not in used:
        raise TabserveError(f"`unseen` needs a feature, unlike {recipe.unseen!r}.")
    return Schema(
        features=tuple(features),
        columns=tuple(table.columns),
        target=str(recipe.target),
        id=recipe.id,
        delimiter=table.delimiter,
        one_of=tuple(_attributes(features, recipe, labels)),
    )


def _usable_rows(rows: Rows, table: RawTable, recipe: Recipe, notify: Notify) -> Indices:
    blank = np.isnan(rows.values)
    for at, texts in rows.texts.items():
        blank[:, at] = [not text for text in texts]
    unusable = blank.any(axis=1) if recipe.complete_rows else blank.all(axis=1)
    if unusable.any():
        lack = "a missing value" if recipe.complete_rows else "no values"
        lines = table.lines[unusable]
        notify(f"Left out {counted(len(lines), 'row')} with {lack}, on {at_lines(lines)}.")
    if np.sum(~unusable) < MIN_ROWS:
        raise TableError(f"Training needs {MIN_ROWS} or more rows, and has {np.sum(~unusable)}.")
    return np.flatnonzero(~unusable)


def _times(table: RawTable, recipe: Recipe) -> Matrix:
    name = str(recipe.time)
    feature = decide(table, name, recipe.columns.get(name, ColumnSettings()), kept=True).feature
    if feature is None or feature.kind not in ("date", "number") or feature.optional:
        found = "gaps" if feature and feature.optional else listed(table.columns[name].values[:3])
        raise TableError(
            f"The time column {name!r} needs a date or a number in every row, but has {found}."
        )
    return typed_rows(table, Schema(features=(feature,), columns=())).values[:, 0]


def _check_classes(dataset: Dataset, notify: Notify) -> None:
    lines = dataset.table.lines
    counts = np.bincount(dataset.actual, minlength=len(dataset.labels))
    if not counts.all() or np.sum(counts > 1) < 2:
        rare = listed(
            label for label, count in zip(dataset.labels, counts, strict=True) if count < 2
        )
        raise TableError(f"There are too few usable rows of {rare} to learn from. Add more.")
    for at in np.flatnonzero(counts < FEW_ROWS):
        notify(
            f"The class {as_text(dataset.labels[at])!r} has only {counted(counts[at], 'row')}, on "
            f"{at_lines(lines[dataset.actual == at])}. It will rarely be predicted."
        )


def _with_decisions(recipe: Recipe, decisions: list[Decision]) -> Recipe:
    columns = dict(recipe.columns)
    for each in decisions:
        if feature := each.feature:
            decided = feature.model_dump(include={"kind", "date_format", "unit", "missing"})
            columns[each.column] = columns.get(each.column, ColumnSettings()).model_copy(
                update=decided
            )
    drop = tuple(each.column for each in decisions if each.role == "set aside")
    return recipe.model_copy(update={"columns": columns, "drop": drop})

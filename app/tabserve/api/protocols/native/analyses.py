"""The routes that study a model and are not its traffic: explanations and evaluations."""

from collections.abc import Mapping

import numpy as np
import orjson

from tabserve.analysis.evaluation import METHOD, actual_labels, target_of
from tabserve.analysis.explain import explain
from tabserve.analysis.measures import measure
from tabserve.analysis.words import words_that_counted
from tabserve.api.protocols.describing import (
    TABLE_PARAMETERS,
    batch_example,
    json_body,
    operation,
    table_body,
)
from tabserve.api.protocols.exchange import JSON_HEADERS, Call, Encode, Json, Reply, Scoring
from tabserve.api.protocols.native import replies
from tabserve.api.protocols.native.errors import ERRORS
from tabserve.api.protocols.native.predictions import (
    RECORD,
    bare_records,
    heading,
    predictions,
    rows_body,
)
from tabserve.api.protocols.native.reasons import check_count, explained_labels, rows_scored_for
from tabserve.api.protocols.shapes import list_of, own, record_schema, ref
from tabserve.api.protocols.sources import Records, TableBody
from tabserve.api.protocols.tables import is_table
from tabserve.api.service import Job, Scored, Service, Source
from tabserve.batch.scoring import table_labels
from tabserve.bundles.manifest import Evaluation
from tabserve.errors import InvalidInputError, invalid
from tabserve.inputs.rows import Indices
from tabserve.runtime.model import Model

# Each row takes thousands of scored rows to explain. `tabserve predict --reasons` has no limit.
MAX_EXPLAINED_ROWS = 1000


def decode_explanation(service: Service, call: Call) -> tuple[Job, Encode]:
    source = TableBody(call, service.settings) if is_table(call) else bare_records(service, call)
    if isinstance(source, Records):
        check_count(source.count, MAX_EXPLAINED_ROWS)
    return explaining(call, source), _explanation


def explaining(call: Call, source: Source) -> Job:
    extra_rows = rows_scored_for(source.count, MAX_EXPLAINED_ROWS)
    return Job(call.name or "", source, with_probabilities=True, extra_rows=extra_rows)


def _explanation(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    rows = explained_rows(call, job, scored)
    is_one = isinstance(job.source, Records) and job.source.location is RECORD
    content = heading(job, scored.model) | (rows[0] if is_one else {"predictions": rows})
    return 200, JSON_HEADERS, orjson.dumps(content)


def explained_rows(call: Call, job: Job, scored: Scored) -> list[Json]:
    model, labels = scored.model, explained_labels(call, scored)
    check_count(len(labels), MAX_EXPLAINED_ROWS)
    found, rows = explain(model, scored.rows, labels), predictions(call, job, scored)
    for at, row in enumerate(rows):
        row["explained"], row["base"] = model.labels[labels[at]], float(found.base[at])
        row["contributions"] = dict(
            zip(model.schema.names, found.contributions[at].tolist(), strict=True)
        )
        row["exact"] = found.exact
        if scored.rows.texts:
            row["words"] = words_that_counted(model, scored.rows.take(np.array([at])), labels[at])
    return rows


def decode_evaluation(service: Service, call: Call) -> tuple[Job, Encode]:
    source = TableBody(call, service.settings) if is_table(call) else bare_records(service, call)
    return Job(call.name or "", source), _evaluation


def _evaluation(service: Service, call: Call, job: Job, scored: Scored) -> Reply:
    model, scores = scored.model, scored.scores
    actual = _true_labels(job, model)
    if not len(actual):
        raise invalid((), "There are no rows to evaluate.", "too_short")
    measures = measure(model.labels, actual, scores.probabilities, scores.choices, METHOD)
    return 200, JSON_HEADERS, orjson.dumps(heading(job, model) | measures.model_dump(mode="json"))


def _true_labels(job: Job, model: Model) -> Indices:
    source, target = job.source, target_of(model)
    if isinstance(source, TableBody):
        return table_labels(model, source.found.columns, source.found.cells)
    assert isinstance(source, Records)
    try:
        return actual_labels(model, source.column(model, target))
    except InvalidInputError as error:
        raise source.location.of(error) from None


def _describe_explanation(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    return {
        path.format(name=name): operation(
            name,
            "Explain predictions",
            rows_body(model),
            {"anyOf": replies.one_or_many(model, "explanation")},
            f"version label coverage strict {TABLE_PARAMETERS}",
        )
        for name, model in models.items()
    }


class ModelEvaluation(Evaluation):
    """How well a version did on the rows that were sent. The intervals are at 95%."""

    model: str
    version: str
    notes: tuple[str, ...] = ()


def _labelled_shapes(model: Model) -> Json:
    if not (target := model.schema.target):
        return {}
    record = record_schema(model)
    record["properties"][target] = own(model, "label") | {"description": "The true label."}
    record["required"].append(target)
    return {"labelled": record}


def _describe_evaluation(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    operations = {}
    for name, model in models.items():
        if target := model.schema.target:
            batch = batch_example(model)
            choices = model.score(model.validator.records(batch)).choices
            for record, choice in zip(batch, choices, strict=True):
                record[target] = model.labels[choice]
            schema = list_of(own(model, "labelled")) | {"minItems": 1}
            operations[path.format(name=name)] = operation(
                name,
                "Measure on labelled rows",
                json_body(schema, {"A batch": batch}) | table_body(batch),
                ref("ModelEvaluation"),
                f"version strict {TABLE_PARAMETERS}",
            )
    return operations


ROUTES = (
    Scoring(
        "/models/{name}/explain",
        ERRORS,
        _describe_explanation,
        decode_explanation,
        own_shapes=replies.explanation_shapes,
        is_traffic=False,
    ),
    Scoring(
        "/models/{name}/evaluate",
        ERRORS,
        _describe_evaluation,
        decode_evaluation,
        shapes=(ModelEvaluation,),
        own_shapes=_labelled_shapes,
        is_traffic=False,
    ),
)

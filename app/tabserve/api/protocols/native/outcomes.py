"""`POST /models/{name}/outcomes`: the true labels of rows that were answered earlier."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

import orjson

from tabserve.api.monitoring.journalling import Journalling
from tabserve.api.protocols.bodies import parse_json
from tabserve.api.protocols.describing import (
    csv_body,
    json_body,
    operation,
)
from tabserve.api.protocols.exchange import (
    JSON_HEADERS,
    Action,
    Call,
    HttpError,
    Json,
    Reply,
    unavailable,
)
from tabserve.api.protocols.native.errors import ERRORS
from tabserve.api.protocols.shapes import list_of, own, ref
from tabserve.api.protocols.sources import Location
from tabserve.api.protocols.tables import is_binary_table, is_table, open_body
from tabserve.api.service import Service, too_many_rows
from tabserve.errors import MAX_LISTED, InvalidInputError, invalid, quoted, suggestion
from tabserve.journal.entries import Bundle
from tabserve.runtime.model import Model

if TYPE_CHECKING:
    from tabserve.journal.outcomes import Outcome
    from tabserve.journal.reading import Vocabulary

# Another worker may still be writing an id's prediction, so an unknown one gets a second look.
SECOND_LOOK_SECONDS = 0.5


class OutcomesReceipt(TypedDict):
    model: str
    added: int
    corrected: int
    unchanged: int
    unknown: int
    """How many have no prediction before their time. They are not stored."""
    unknown_ids: list[str]
    """The first of those."""


async def receive(service: Service, journalling: Journalling | None, call: Call) -> Reply:
    model = service.models.get(call.name or "")
    if journalling is None:
        raise HttpError(409, "Outcomes need a journal. Start the server with --journal.")
    if is_binary_table(call):  # Outcomes are read in the worker, whose memory nothing bounds.
        raise HttpError(415, "Send outcomes as JSON or CSV. `tabserve outcomes` takes any table.")
    from tabserve.journal.database import JournalError
    from tabserve.journal.outcomes import store_outcomes

    store = partial(store_outcomes, journalling.journal, model.name)
    try:
        await journalling.written()
        outcomes = await journalling.in_thread(lambda: _read(service, journalling, call, model))
        if journalling.writer.is_failing:
            raise unavailable("The journal has predictions still to write. Try again shortly.")
        receipt = await journalling.in_thread(lambda: store(outcomes))
        if unknown := receipt.unknown:
            await asyncio.sleep(SECOND_LOOK_SECONDS)
            receipt.unknown = []
            await journalling.in_thread(lambda: store(unknown, receipt))
    except JournalError:
        raise unavailable("The journal cannot be used now. Send these again later.") from None
    counts = {
        "added": receipt.added,
        "corrected": receipt.corrected,
        "unchanged": receipt.unchanged,
        "unknown": len(receipt.unknown),
    }
    for result, count in counts.items():
        journalling.traffic.count_event(("outcomes", model.name, result), count)
    unknown_ids = [each.id for each in receipt.unknown[:MAX_LISTED]]
    content = {"model": model.name, **counts, "unknown_ids": unknown_ids}
    return 200, JSON_HEADERS, orjson.dumps(content)


def _read(service: Service, journalling: Journalling, call: Call, model: Model) -> list[Outcome]:
    from tabserve.batch.outcomes import table_outcomes
    from tabserve.journal.descriptions import description_of, descriptions
    from tabserve.journal.reading import Vocabulary

    with journalling.journal.transaction() as connection:
        earlier = descriptions(connection, model.name).values()
    vocabulary = Vocabulary.of([description_of(Bundle.of(model)), *earlier])
    location, settings = Location(), service.settings
    try:
        if is_table(call):
            with open_body(call, settings, vocabulary.names) as table:
                return table_outcomes(table, vocabulary, settings.max_rows)
        content = parse_json(call.body, settings)
        location = Location(single=not isinstance(content, list))
        records = [content] if location.single else content
        if len(records) > settings.max_rows:
            raise too_many_rows(settings)
        return _from_records(records, vocabulary)
    except InvalidInputError as error:
        raise (error if error.problems[0].row is None else location.of(error)) from None


def _from_records(records: list[Any], vocabulary: Vocabulary) -> list[Outcome]:
    from tabserve.journal.reading import TIME_NAMES

    known = set(vocabulary.names)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise invalid((row,), f"Expected an id and a label, got {quoted(record)}.", "dict_type")
        if not known.issuperset(record):
            name = min(record.keys() - known)[:200]
            message = f"Unknown field {quoted(name)}. {suggestion(name, vocabulary.names)}"
            raise invalid((row, name), message, "extra_forbidden")

    def column(names: list[str]) -> list[object]:
        return [next((each[n] for n in names if n in each), None) for each in records]

    ids, labels = column(vocabulary.id_names), column(vocabulary.label_names)
    return vocabulary.outcomes(ids, labels, column(TIME_NAMES))


def _own_shapes(model: Model) -> Json:
    fields = {
        "id": {"type": ["string", "integer"], "description": "The prediction's id."},
        "label": own(model, "label") | {"description": "What turned out to be true."},
        "time": {
            "type": "string",
            "format": "date-time",
            "description": "It joins the id's latest prediction before this time.",
        },
    }
    return {"outcome": {"type": "object", "properties": fields, "required": ["id", "label"]}}


def _describe(path: str, models: Mapping[str, Model]) -> dict[str, Json]:
    operations = {}
    for name, model in models.items():
        # No prediction has these ids, so trying the example stores nothing.
        ids = ["example-1", "example-2"]
        batch = [{"id": each, "label": model.labels[at]} for at, each in enumerate(ids)]
        receipt = OutcomesReceipt(
            model=name, added=0, corrected=0, unchanged=0, unknown=len(ids), unknown_ids=ids
        )
        body = json_body(list_of(own(model, "outcome")), {"A batch": batch}) | csv_body(batch)
        found = operation(
            name, "Send true labels", body, ref("OutcomesReceipt"), "delimiter encoding header"
        )
        examples = {"A batch": {"value": receipt}, "A table": {"value": receipt}}
        found["responses"]["200"]["content"]["application/json"]["examples"] = examples
        operations[path.format(name=name)] = found
    return operations


ROUTES = (
    Action(
        "/models/{name}/outcomes",
        ERRORS,
        _describe,
        receive,
        shapes=(OutcomesReceipt,),
        own_shapes=_own_shapes,
    ),
)

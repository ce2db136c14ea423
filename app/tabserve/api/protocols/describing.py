"""The pieces from which each protocol writes its operations in the OpenAPI document."""

import csv
import io
from collections.abc import Sequence
from functools import cache

from tabserve.api.protocols.exchange import Json, Query
from tabserve.inputs.spellings import as_text
from tabserve.runtime.model import Model

OTHER_PROTOCOLS = "Other servers' protocols"
# The query parameters that say how a table is written.
TABLE_PARAMETERS = "decimal delimiter encoding header sheet"
PARQUET = "application/vnd.apache.parquet"


def operation(tag: str, summary: str, body: Json, answer: Json, parameters: str = "") -> Json:
    return {
        "tags": [tag],
        "summary": summary,
        "parameters": [{**_query_parameters()[name]} for name in parameters.split()],
        "requestBody": {"required": True, "content": body},
        "responses": {
            "200": {
                "description": "The answer",
                "content": {"application/json": {"schema": answer}},
            }
        },
    }


@cache
def _query_parameters() -> dict[str, Json]:
    return {
        name: {
            "name": name,
            "in": "query",
            "description": field["description"],
            "schema": field["anyOf"][0] if "anyOf" in field else {"type": field["type"]},
        }
        for name, field in Query.model_json_schema()["properties"].items()
    }


def batch_example(model: Model) -> list[Json]:
    """Two made-up records, which the model answered when it was loaded."""
    return [dict(probe.features) for probe in model.manifest.probes[:2]]


def json_body(schema: Json, examples: Json) -> Json:
    """`examples` are bodies, by the name that a reader picks them by."""
    named = {name: {"value": value} for name, value in examples.items()}
    return {"application/json": {"schema": schema, "examples": named}}


def csv_body(records: Sequence[Json]) -> Json:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(as_text, record.values()) for record in records)
    example = {"value": text.getvalue()}
    return {"text/csv": {"schema": {"type": "string"}, "examples": {"A table": example}}}


def table_body(records: Sequence[Json]) -> Json:
    description = "Parquet. A workbook or a compressed table is taken too, with any content type."
    binary = {"type": "string", "format": "binary", "description": description}
    return csv_body(records) | {PARQUET: {"schema": binary}}

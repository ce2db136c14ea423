"""JSON Schemas of what the native routes answer for one model, with its own labels."""

from tabserve.api.protocols.exchange import Json
from tabserve.api.protocols.shapes import by_label, list_of, own, ref
from tabserve.runtime.model import Model

_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_PROBABILITY = {"type": "number", "minimum": 0, "maximum": 1}
_OPTIONAL = {"id", "set", "notes", "words"}

_HEADING = {
    "model": _TEXT,
    "version": _TEXT | {"description": "The version that answered."},
}
_NOTES = {"notes": list_of(_TEXT) | {"description": "What was worked out about a table."}}


def prediction_shapes(model: Model) -> Json:
    return _one_and_many(model, "prediction", _prediction(model))


def probability_shapes(model: Model) -> Json:
    return _one_and_many(model, "proba", _with_probabilities(model))


def explanation_shapes(model: Model) -> Json:
    by_name = {"type": "object", "additionalProperties": _NUMBER}
    reasons = {
        "explained": own(model, "label"),
        "base": _NUMBER | {"description": "The explained label's probability on typical rows."},
        "contributions": by_name | {"description": "By feature, what it adds to the base."},
        "exact": {"type": "boolean", "description": "False if the contributions are sampled."},
        "words": {
            "type": "object",
            "description": "By text feature, the words that counted most.",
            "additionalProperties": by_name,
        },
    }
    return _one_and_many(model, "explanation", _with_probabilities(model) | reasons)


def one_or_many(model: Model, kind: str) -> list[Json]:
    """The reply to one record, and the reply to a list or a table."""
    return [own(model, kind), own(model, f"{kind}_batch")]


def _prediction(model: Model) -> Json:
    return {
        "id": {"type": ["string", "number"], "description": "The row's id, if it has one."},
        "label": own(model, "label"),
        "probability": _PROBABILITY | {"description": "The probability of that label."},
        "warnings": list_of(ref("Notice")),
        "set": list_of(own(model, "label")) | {"description": "Only with `coverage`."},
    }


def _with_probabilities(model: Model) -> Json:
    return _prediction(model) | {"probabilities": by_label(model, _PROBABILITY)}


def _one_and_many(model: Model, kind: str, row: Json) -> Json:
    rows = {"predictions": list_of(own(model, f"{kind}_row"))}
    return {
        kind: _object(_HEADING | row),
        f"{kind}_row": _object(row),
        f"{kind}_batch": _object(_HEADING | _NOTES | rows),
    }


def _object(properties: Json) -> Json:
    required = [name for name in properties if name not in _OPTIONAL]
    return {"type": "object", "properties": properties, "required": required}

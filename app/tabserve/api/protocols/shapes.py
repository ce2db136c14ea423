"""JSON Schemas of one model's records and labels, as the OpenAPI document names them."""

import re
from collections.abc import Sequence

from tabserve.api.protocols.exchange import Json
from tabserve.inputs.schema import Feature
from tabserve.runtime.model import Model

FEATURE_TYPES = {"number": "number", "boolean": "boolean"}
LABEL_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def own_name(model: Model, shape: str) -> str:
    """The name of a schema that is one model's own, in the characters that OpenAPI allows."""
    escaped = re.sub(r"[^A-Za-z0-9_-]", lambda found: f".{ord(found[0]):x}.", model.name)
    return f"{escaped}.{shape}"


def own(model: Model, shape: str) -> Json:
    return ref(own_name(model, shape))


def titled(model: Model, shapes: Json) -> Json:
    """Client generators name a class by its title, and drop one whose title is taken."""
    return {
        own_name(model, shape): schema | {"title": f"{model.name} {shape}"}
        for shape, schema in shapes.items()
    }


def list_of(items: Json) -> Json:
    return {"type": "array", "items": items}


def label_schema(model: Model) -> Json:
    kind = LABEL_TYPES[type(model.labels[0])]
    if kind == "boolean":
        return {"type": kind}
    if kind == "number":
        return {"type": kind, "description": f"One of {', '.join(model.label_names)}."}
    return {"type": kind, **_choices(model.labels)}


def by_label(model: Model, values: Json) -> Json:
    """An object with a key for each label. Generators cannot make every label a field's name."""
    names = {"enum": list(model.label_names)}
    return {"type": "object", "propertyNames": names, "additionalProperties": values}


def record_schema(model: Model) -> Json:
    schema = model.schema
    properties = {feature.name: _property(feature) for feature in schema.features}
    for name in schema.columns:
        if name in schema.ignored:
            properties[name] = {"description": "Ignored, so that you can post your own rows."}
    if schema.id in schema.ignored:
        properties[schema.id] = {"description": "Names the row. Its prediction repeats it as `id`."}
    return {
        "type": "object",
        "properties": properties,
        "required": [feature.name for feature in schema.features if not feature.optional],
        "additionalProperties": False,
    }


def _property(feature: Feature) -> Json:
    kind = FEATURE_TYPES.get(feature.kind, "string")
    notes = [feature.description, feature.unit and f"Unit: {feature.unit}."]
    if feature.kind == "number" and feature.low is not None:
        notes.append(f"Training range: {feature.low:g} to {feature.high:g}.")
    if feature.kind == "date":
        notes.append("An ISO 8601 date, with or without a time.")
    if feature.open:
        notes.append("A new category is scored as a rare one.")
    fields = {
        "type": [kind, "null"] if feature.optional else kind,
        "description": plain_markdown(" ".join(filter(None, notes))) or None,
        "minimum": feature.minimum,
        "maximum": feature.maximum,
        "examples": [feature.example],
    }
    allowed = [int(each) if each.is_integer() else each for each in feature.allowed]
    if not feature.open and (feature.categories or allowed):
        fields |= _choices([*feature.categories, *allowed], feature.optional)
    return {key: value for key, value in fields.items() if value is not None}


def _choices(values: Sequence[object], or_null: bool = False) -> Json:
    """Generators make constants of the values, and would give "A+" and "A-" the same one."""
    choices: Json = {"enum": [*values, None] if or_null else list(values)}
    letters = {re.sub(r"[^a-z0-9]", "", str(value).lower()) for value in values}
    if len(letters) < len(values):
        choices["x-enum-varnames"] = [f"VALUE_{at}" for at in range(len(values))]
    return choices


def plain_markdown(text: str) -> str:
    """Descriptions are Markdown, and a user's words must not become markup."""
    return re.sub(r"([\\`*_<>\[\]&#~|])", r"\\\1", text)

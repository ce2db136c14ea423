"""A large JSON array whose records all have the first one's keys, decoded with no dict for each."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any

import orjson

# Below this, making the decoder takes longer than it saves.
MIN_BYTES = 2**20
MAX_KEYS = 2000
_FLAT_RECORD = re.compile(rb"\[\s*(\{[^{}]*+\})")


@dataclass(frozen=True)
class UniformRecords(Sequence[dict[str, Any]]):
    names: tuple[str, ...]
    structs: list[Any]
    as_tuple: Callable[[Any], tuple[Any, ...]]
    numbers: frozenset[str]
    """The names whose every value is a number or null."""

    def __len__(self) -> int:
        return len(self.structs)

    def __getitem__(self, row: Any) -> Any:
        return dict(zip(self.names, self.as_tuple(self.structs[row]), strict=True))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.names, row, strict=True)) for row in self.rows())

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return map(self.as_tuple, self.structs)


def field_of(records: Sequence[Any], name: str) -> list[Any]:
    """Each record's value for a name, or None."""
    if not isinstance(records, UniformRecords):
        return [record.get(name) for record in records]
    if name not in records.names:
        return [None] * len(records)
    return list(map(attrgetter(f"field_{records.names.index(name)}"), records.structs))


def decode_uniform(body: bytes, keys: Sequence[str] = ()) -> Any:
    """The array or, with `keys`, an object that has it at the first and may have the others.

    Gives None for any other body, valid or not.
    """
    if len(body) < MIN_BYTES or not (first := _FLAT_RECORD.search(body)):
        return None
    import msgspec

    try:
        example = msgspec.json.decode(first[1])
        start = body.rindex(b"{")
        last = msgspec.json.decode(body[start : body.index(b"}", start) + 1])
        # msgspec has to search for each key that is not where it expects it.
        if not 0 < len(example) <= MAX_KEYS or list(last) != list(example):
            return None
        numbers = frozenset(name for name, value in example.items() if type(value) in (int, float))
        # The usual decoder makes a float of a larger integer, so such a body is left to it.
        number: Any = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | None
        types = {name: number if name in numbers else number | str | bool for name in example}
        record = _struct(types)
        shape: Any = list[record]  # type: ignore[valid-type]
        if keys:
            shape = _struct({keys[0]: shape}, optional=keys[1:])
        content = msgspec.json.decode(body, type=shape)
        records, *others = msgspec.structs.astuple(content) if keys else [content]
        given = zip(keys[1:], others, strict=True)
        rest = {key: orjson.loads(bytes(raw)) for key, raw in given if raw is not msgspec.UNSET}
    except ValueError:
        return None
    uniform = UniformRecords(tuple(example), records, msgspec.structs.astuple, numbers)
    return {keys[0]: uniform, **rest} if keys else uniform


def _struct(types: dict[str, Any], optional: Sequence[str] = ()) -> Any:
    """The type of an object with just these keys, which need not be Python's names."""
    import msgspec

    fields: list[Any] = [(kind, msgspec.field(name=name)) for name, kind in types.items()]
    fields += [(msgspec.Raw, msgspec.field(name=name, default=msgspec.UNSET)) for name in optional]
    named: list[Any] = [(f"field_{at}", *field) for at, field in enumerate(fields)]
    return msgspec.defstruct("Object", named, forbid_unknown_fields=True, gc=False)

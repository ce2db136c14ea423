"""Rows as tensors, in JSON or in binary: one matrix, or one tensor for each column."""

import struct
from collections.abc import Hashable, Sequence
from itertools import chain
from math import prod
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import Field, StrictInt

from tabserve.api.protocols.exchange import Query
from tabserve.api.protocols.sources import validator_for
from tabserve.api.service import TooManyRowsError
from tabserve.errors import InvalidInputError, invalid, quoted
from tabserve.inputs.columns import Columns, positional_names
from tabserve.inputs.rows import Rows
from tabserve.inputs.schema import Schema
from tabserve.inputs.spellings import Spellings
from tabserve.runtime.model import Model

NUMBER_TYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}


class Tensor(TypedDict):
    name: str
    shape: Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**40)]], Field(max_length=2)]
    datatype: str
    data: NotRequired[Any]
    parameters: NotRequired[dict[str, Any] | None]


class Tensors:
    def __init__(self, tensors: list[Tensor], binary: memoryview, query: Query) -> None:
        self._tensors, self._binary, self._query = tensors, binary, query
        self._shape = tensors[0]["shape"] or [1]
        self._data: list[Any] = []
        # A lone vector may turn out to be one row, which only the model's schema can tell.
        self.count = self._shape[0]

    def kind(self) -> Hashable:
        is_lone_vector = len(self._shape) == 1 and len(self._tensors) == 1
        if self.count != 1 or is_lone_vector or len(self._binary):
            return None
        return tuple([(each["name"], each["datatype"], *each["shape"]) for each in self._tensors])

    def joined(self, sources: Sequence[Tensors]) -> Tensors:
        count, columns = len(sources), zip(*[each._unpacked() for each in sources], strict=True)
        tensors: list[Tensor] = [
            {
                **tensor,
                "shape": [count * prod(tensor["shape"][:1]), *tensor["shape"][1:]],
                "data": list(chain.from_iterable(values)),
            }
            for tensor, values in zip(self._tensors, columns, strict=True)
        ]
        return Tensors(tensors, self._binary, self._query)

    def row_count(self, schema: Schema) -> int:
        shape = self._matrix_shape(schema)
        return shape[0] if shape else self.count

    def read(self, model: Model, max_rows: int) -> Rows:
        schema, validator = model.schema, validator_for(model, self._query)
        shape = self._matrix_shape(schema)
        if self.row_count(schema) > max_rows:
            raise TooManyRowsError
        if shape is None:
            for tensor in self._tensors:
                if (tensor["shape"] or [1]) not in ([self.count], [self.count, 1]):
                    message = f"Expected the shape [{self.count}] or [{self.count}, 1]."
                    raise invalid((tensor["name"],), message)
            columns = self._unpacked()
            matched = Columns.named(schema, [tensor["name"] for tensor in self._tensors])
            return matched.validate(validator, list(zip(*map(_cells, columns), strict=True)))
        [values] = self._unpacked()
        names = positional_names(schema, shape[1])
        if names != schema.names:
            cells, width = _cells(values), len(names)
            rows = [cells[start : start + width] for start in range(0, len(cells), width)]
            return Columns.named(schema, names).validate(validator, rows)
        if isinstance(values, np.ndarray) and values.dtype.kind != "b":
            return validator.matrix(values.reshape(shape).astype(np.float64))
        return validator.flat(_cells(values))

    def column(self, model: Model, name: str) -> Sequence[object] | None:
        shape = self._matrix_shape(model.schema)
        if shape is None:
            place = Spellings(tuple(tensor["name"] for tensor in self._tensors)).find(name)
            return None if place is None else _cells(self._unpacked()[place])
        names = positional_names(model.schema, shape[1])
        if name not in names:
            return None
        return _cells(self._unpacked()[0][names.index(name) :: len(names)])

    def first(self, model: Model, name: str) -> object:
        values = self.column(model, name)
        return values[0] if values else None

    def located(self, error: InvalidInputError) -> InvalidInputError:
        return error

    def _matrix_shape(self, schema: Schema) -> list[int] | None:
        """The rows and columns of a lone matrix, or None if each tensor is a column."""
        shape = self._shape
        is_column = prod(shape[1:]) == 1 and self._tensors[0]["name"] in schema.names
        if len(self._tensors) > 1 or is_column:
            return None
        if len(shape) == 2:
            return shape
        return [shape[0], 1] if len(schema.names) == 1 else [1, shape[0]]

    def _unpacked(self) -> list[Any]:
        """Each tensor's values, flat."""
        if not self._data:
            data, binary = [], self._binary
            for tensor in self._tensors:
                values, binary = _values(tensor, binary)
                data.append(values)
            if len(binary):
                raise invalid((), f"There are {len(binary)} bytes beyond the last binary tensor.")
            self._data = data
        return self._data


def _cells(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    return [None if value != value else value for value in values.tolist()]


def _values(tensor: Tensor, binary: memoryview) -> tuple[Any, memoryview]:
    """A tensor's values, flat, and the binary data that is left for the next one."""
    name, datatype, count = tensor["name"], tensor["datatype"], prod(tensor["shape"])
    if datatype != "BYTES" and datatype not in NUMBER_TYPES:
        raise invalid((name,), f"Unknown datatype {quoted(datatype)}.")
    size = (tensor.get("parameters") or {}).get("binary_data_size")
    if size is None:
        values = tensor.get("data")
        if not isinstance(values, list):
            raise invalid((name,), "Expected `data` as a list.")
        if values and isinstance(values[0], list):
            if any(
                type(row) is not list or len(row) != prod(tensor["shape"][1:]) for row in values
            ):
                raise invalid(
                    (name,), f"The rows of `data` do not fit the shape {tensor['shape']}."
                )
            values = list(chain.from_iterable(values))
    elif type(size) is not int or not 0 <= size <= len(binary):
        raise invalid((name,), "binary_data_size does not fit the body.")
    else:
        try:
            data, binary = binary[:size], binary[size:]
            values = (
                _strings(data)
                if datatype == "BYTES"
                else np.frombuffer(data, NUMBER_TYPES[datatype])
            )
        except (ValueError, struct.error) as error:
            raise invalid((name,), f"The binary data cannot be read: {error}.") from None
    if len(values) != count:
        raise invalid(
            (name,), f"The shape {tensor['shape']} needs {count} values, got {len(values)}."
        )
    return values, binary


def _strings(data: memoryview) -> list[str]:
    strings, at = [], 0
    while at < len(data):
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        if end > len(data):
            raise ValueError("a string runs past its end")
        strings.append(str(data[at + 4 : end], "utf-8"))
        at = end
    return strings


def pack(tensor: dict[str, Any]) -> bytes:
    """Take an output's data out of it as bytes, and leave their size in its parameters."""
    values, datatype = tensor.pop("data"), tensor["datatype"]
    if datatype == "BYTES":
        data = b"".join([struct.pack("<I", len(each)) + each for each in map(str.encode, values)])
    else:
        data = np.asarray(values, NUMBER_TYPES[datatype]).tobytes()
    tensor.setdefault("parameters", {})["binary_data_size"] = len(data)
    return data

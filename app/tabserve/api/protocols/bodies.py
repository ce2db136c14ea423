"""Request bodies, decompressed and parsed as JSON, within the server's limits."""

import json
import math
import re
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabserve.api.protocols.exchange import HttpError
from tabserve.api.service import too_many_rows
from tabserve.api.settings import Settings
from tabserve.engine.kernels import kernel
from tabserve.errors import TooLargeError, invalid
from tabserve.inputs.uniform import decode_uniform

# A tensor per column may wrap each value in a list, so a row is allowed several containers.
CONTAINERS_PER_ROW = 20

# A string, which is passed over, or a number that may not be finite.
_STRING_OR_EXTREME = re.compile(
    rb'"(?:[^"\\]++|\\.?)*+"?|(?<![\w.+-])(NaN|-?Infinity|-?\d++(?:\.\d++)?[eE]\+?\d++|-?\d{309,}+)'
)
_NOT_FINITE = "\0not finite:"


def too_many_bytes(settings: Settings) -> TooLargeError:
    return TooLargeError(
        f"The body is over the limit of {settings.max_body_bytes:,} bytes "
        "(TABSERVE_MAX_BODY_BYTES). Split it, or use `tabserve predict`."
    )


def inflate(body: bytes, encoding: bytes, settings: Settings) -> bytes:
    if encoding.lower() in (b"identity", b""):
        return body
    if encoding.lower() not in (b"gzip", b"deflate"):
        raise HttpError(415, "The Content-Encoding must be gzip or deflate.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = inflater.decompress(body, settings.max_body_bytes + 1)
    except zlib.error as error:
        raise HttpError(400, f"The body cannot be decompressed: {error}.") from None
    if len(body) > settings.max_body_bytes:
        raise too_many_bytes(settings)
    if not inflater.eof or inflater.unused_data:
        raise HttpError(400, "The body is not exactly one compressed stream.")
    return body


def parse_json(
    body: bytes,
    settings: Settings,
    *,
    nan_is_null: bool = False,
    uniform: Sequence[str] | None = None,
) -> Any:
    """Clients that hold their rows in arrays write a missing value as NaN, hence `nan_is_null`.

    With `uniform`, the keys for `decode_uniform`, a large list may come as `UniformRecords`.
    """
    if len(body) > 1024 or body.count(b"[") + body.count(b"{") > settings.max_nesting:
        depth, containers = measure_json(np.frombuffer(body, np.uint8))
        if depth > settings.max_nesting:
            raise TooLargeError(
                f"The body is nested over the limit of {settings.max_nesting} levels "
                "(TABSERVE_MAX_NESTING)."
            )
        if containers > CONTAINERS_PER_ROW * settings.max_rows + 10_000:
            raise too_many_rows(settings)
        if uniform is not None and (content := decode_uniform(body, uniform)):
            return content
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        fault = error
    try:
        if (encoding := json.detect_encoding(body)) != "utf-8":
            recoded = body.decode(encoding).encode()
            if json.detect_encoding(recoded) == "utf-8":
                return parse_json(recoded, settings, nan_is_null=nan_is_null)
        # JSON has no NaN or infinity, but clients write them. Validation names their row and field.
        if (
            marked := _STRING_OR_EXTREME.sub(partial(_mark_if_not_finite, nan_is_null), body)
        ) != body:
            return _with_marks_as_numbers(orjson.loads(marked))
    except ValueError:
        pass
    raise invalid((), f"The body is not valid JSON: {fault}.", "json_invalid")


def _mark_if_not_finite(nan_is_null: bool, found: re.Match[bytes]) -> bytes:
    if found[1] is None or math.isfinite(number := float(found[1])):
        return found[0]
    if nan_is_null and math.isnan(number):
        return b"null"
    return orjson.dumps(f"{_NOT_FINITE}{number}")


def _with_marks_as_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_marks_as_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_marks_as_numbers, value))
    if isinstance(value, str) and value.startswith(_NOT_FINITE):
        return float(value.removeprefix(_NOT_FINITE))
    return value


@kernel()
def measure_json(body: NDArray[np.uint8]) -> tuple[int, int]:
    """The deepest nesting and the number of containers, before any memory goes on them."""
    at = depth = deepest = containers = 0
    while at < len(body):
        byte = body[np.uint64(at)]
        if byte == ord('"'):
            at += 1
            while at < len(body) and body[np.uint64(at)] != ord('"'):
                if body[np.uint64(at)] == ord("\\"):
                    at += 1
                    if at >= len(body):
                        break
                at += 1
        elif byte | 0x20 == ord("{"):  # That bit is all that tells a bracket from a brace.
            depth, containers = depth + 1, containers + 1
            deepest = max(deepest, depth)
        elif byte | 0x20 == ord("}"):
            depth -= 1
        at += 1
    return deepest, containers

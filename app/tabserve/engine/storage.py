"""A program as data: a JSON tree that names its arrays."""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Annotated, Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from tabserve.engine import (
    algebra,
    arithmetic,
    blends,
    combinations,
    compose,
    curves,
    encode,
    links,
    neighbours,
    pairwise,
    splines,
    support,
    trees,
)
from tabserve.engine.hashes import Hashes, WholeHashes
from tabserve.engine.program import Program
from tabserve.engine.step import Step, TextStep
from tabserve.engine.terms import Terms
from tabserve.engine.words import Words
from tabserve.errors import BundleError

Arrays = dict[str, NDArray[Any]]

# These names and each class's fields are the bundle format.
KINDS: dict[str, type] = {
    "program": Program,
    "chain": compose.Chain,
    "join": compose.Join,
    "average": compose.Average,
    "encode": encode.Encode,
    "words": Words,
    "linear": algebra.Linear,
    "quadratic": algebra.Quadratic,
    "products": algebra.Products,
    "ratios": algebra.Ratios,
    "power": algebra.Power,
    "calendar": algebra.Calendar,
    "table": algebra.Table,
    "trees": trees.Trees,
    "kernel": support.Kernel,
    "neighbours": neighbours.Neighbours,
    "votes": pairwise.Votes,
    "couple": pairwise.Couple,
    "apply": links.Apply,
    "softmax": links.Softmax,
    "normalise": links.Normalise,
    "curve": links.Curve,
    "threshold": links.Threshold,
    "apply32": links.Apply32,
    "clip": links.Clip,
    "replace": encode.Replace,
    "terms": Terms,
    "quantiles": curves.Quantiles,
    "splines": splines.Splines,
    "b_splines": splines.BSplines,
    "winner": links.Winner,
    "symmetric": trees.SymmetricTrees,
    "combinations": combinations.Combinations,
    "hashes": Hashes,
    "whole_hashes": WholeHashes,
    "ramps": blends.Ramps,
    "network": blends.Network,
    "pool": blends.Pool,
    "arithmetic": arithmetic.Arithmetic,
}
NAMES = {kind: name for name, kind in KINDS.items()}


def parts(step: Any) -> Iterator[Any]:
    """A program or step, and every step within it."""
    yield step
    for value in (getattr(step, field.name) for field in fields(step)):
        for child in value if isinstance(value, tuple) else [value]:
            if type(child) in NAMES:
                yield from parts(child)


def dump(value: Any, arrays: Arrays, declared: Any = None) -> Any:
    """Describe a program as JSON, adding its arrays to `arrays`."""
    if get_origin(declared) is Annotated:
        name = f"step_{len(arrays)}"
        arrays[name] = np.ascontiguousarray(value, get_args(declared)[1])
        return name
    if isinstance(value, tuple):
        return [dump(item, arrays) for item in value]
    if type(value) in NAMES:
        content = {f.name: dump(getattr(value, f.name), arrays, f.type) for f in fields(value)}
        return {"step": NAMES[type(value)], **content}
    return declared(value) if declared in (bool, int, float, str) else value


def are_equal(first: Any, second: Any) -> bool:
    """Whether two steps would be stored alike."""
    ours: Arrays = {}
    theirs: Arrays = {}
    if dump(first, ours) != dump(second, theirs):
        return False
    return all(np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours)


def load(data: Any, arrays: Arrays, declared: Any = Program) -> Any:
    """Rebuild what `dump` described, trusting nothing. `Program.check` then checks the indices."""
    if get_origin(declared) is Annotated:
        _, dtype, dimensions = get_args(declared)
        array = arrays.get(data) if isinstance(data, str) else None
        if array is None or array.dtype != dtype or array.ndim != dimensions:
            raise BundleError(f"its array {data!r} is absent or of the wrong type")
        return np.ascontiguousarray(array)
    if get_origin(declared) is tuple and isinstance(data, list):
        return tuple(load(item, arrays, get_args(declared)[0]) for item in data)
    if declared == Step | None:
        return None if data is None else load(data, arrays, Step)
    if declared in (Program, Step, TextStep, Words) and isinstance(data, dict):
        kind = KINDS.get(str(data.get("step")))
        if kind is None or not issubclass(kind, declared):
            raise BundleError(f"it has an unknown step, {data.get('step')!r}")
        # A field that an older format lacks takes its default.
        given = [f for f in fields(kind) if f.name in data or f.default is MISSING]
        return kind(**{f.name: load(data.get(f.name), arrays, f.type) for f in given})
    if type(data) is not declared:
        raise BundleError(f"a step has a {type(data).__name__} in the wrong place")
    return data

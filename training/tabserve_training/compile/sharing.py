"""Does once the work with which several members of a blend begin."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabserve.engine.compose import Chain, Join, chain
from tabserve.engine.encode import Encode
from tabserve.engine.step import Step
from tabserve.engine.storage import are_equal
from tabserve.inputs.rows import Indices

INPUT = Chain(())


def shared_start(members: Sequence[Step], width: int) -> tuple[Step, tuple[Step, ...]]:
    """A step that joins all the members' distinct first branches, and members that read it."""
    starts = [start for member in members if (start := _start(member))]
    if len(starts) < len(members):
        return INPUT, tuple(members)
    shared: dict[Step, Indices] = {}

    def columns_of(branch: Step) -> Indices:
        """Where its output lies among the shared ones. A new branch goes at the end."""
        for known, columns in shared.items():
            if are_equal(branch, known):
                return columns
        shared[branch] = sum(map(len, shared.values())) + np.arange(branch.check(width))
        return shared[branch]

    readers = tuple(
        chain(_reading(encode, np.concatenate([columns_of(branch) for branch in own])), *rest)
        for own, encode, rest in starts
    )
    return (Join(tuple(shared)), readers) if len(shared) > 1 else (INPUT, tuple(members))


def _start(member: Step) -> tuple[Sequence[Step], Encode, Sequence[Step]] | None:
    """The branches that feed a member's first encoding, that encoding, and what follows it."""
    match member:
        case Chain((Encode() as encode, *rest)):
            return [INPUT], encode, rest
        case Chain((Join(branches), Encode() as encode, *rest)):
            return branches, encode, rest
    return None


def _reading(encode: Encode, places: Indices) -> Encode:
    scaled, lookups = encode.scaled.copy(), encode.lookups.copy()
    scaled[:, 0], lookups[:, 0] = places[scaled[:, 0]], places[lookups[:, 0]]
    return replace(encode, scaled=scaled, lookups=lookups)

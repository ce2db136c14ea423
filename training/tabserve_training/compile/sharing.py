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
    branches: list[Step] = []
    for branch in (branch for own, _, _ in starts for branch in own):
        if not any(are_equal(branch, known) for known in branches):
            branches.append(branch)
    if len(starts) < len(members) or len(branches) == 1:
        return INPUT, tuple(members)
    ends = np.cumsum([branch.check(width) for branch in branches])
    columns = np.split(np.arange(ends[-1]), ends[:-1])

    def columns_of(branch: Step) -> Indices:
        return columns[[are_equal(branch, known) for known in branches].index(True)]

    return Join(tuple(branches)), tuple(
        chain(_reading(encode, np.concatenate([columns_of(branch) for branch in own])), *rest)
        for own, encode, rest in starts
    )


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

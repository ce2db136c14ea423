"""The shape of most single models, which lets their explanations skip scoring whole rows."""

from dataclasses import dataclass

import numpy as np

from tabserve.analysis.mixing import Mixer
from tabserve.engine.algebra import Linear
from tabserve.engine.compose import Chain
from tabserve.engine.encode import Encode
from tabserve.engine.links import Apply, Normalise, Softmax
from tabserve.engine.program import Program
from tabserve.engine.step import Step
from tabserve.inputs.rows import Indices, Matrix


@dataclass(frozen=True)
class Encoded:
    """The background and the rows to explain, as a core reads them."""

    background: Matrix
    rows: Matrix
    owners: Indices
    """The feature that each column comes from. A constant column goes to the first."""
    features: int


@dataclass(frozen=True)
class Layers:
    """Columns are encoded one by one, a core gives margins, and a link makes probabilities."""

    encode: Encode | None
    core: Step
    link: Step

    def encoded(self, mixer: Mixer, features: int) -> Encoded:
        inputs, owners = mixer.inputs, mixer.owners
        if (encode := self.encode) is not None:
            sources = np.zeros(len(encode.defaults), np.int64)
            sources[encode.scaled[:, 1]] = encode.scaled[:, 0]
            for source, _, _, first, end in encode.lookups:
                entries = slice(encode.state_starts[first], encode.state_starts[end])
                sources[encode.entry_columns[entries]] = source
            inputs, owners = encode.run(inputs), owners[sources]
        return Encoded(inputs[: mixer.offset], inputs[mixer.offset :], owners, features)


def layers_of(engine: object) -> Layers | None:
    if not isinstance(engine, Program) or engine.shared is not None:
        return None
    whole = engine.probabilities
    steps = list(whole.steps) if isinstance(whole, Chain) else [whole]
    encode = steps[0] if steps and isinstance(steps[0], Encode) else None
    rest = steps[1:] if encode else steps
    if not rest:
        return None
    core, *link = rest
    is_link = all(isinstance(step, Softmax | Normalise | Apply | Linear) for step in link)
    # A network's first layer is followed by further weights. A link starts with none.
    if not is_link or any(isinstance(step, Linear) for step in link[:2]):
        return None
    return Layers(encode, core, Chain(tuple(link)))

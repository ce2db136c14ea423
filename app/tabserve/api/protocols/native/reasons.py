"""What the routes that give reasons share: whose probability is explained, and at what cost."""

import numpy as np

from tabserve.analysis.coalitions import EXACT_ROWS
from tabserve.api.protocols.exchange import Call
from tabserve.api.service import Scored
from tabserve.bundles.rules import label_index
from tabserve.errors import TabserveError, TooLargeError, invalid
from tabserve.inputs.rows import Indices


def rows_scored_for(rows: int, limit: int) -> int:
    """At most how many rows are scored to explain some. Past `limit`, they will be refused."""
    return min(rows, limit) * EXACT_ROWS


def check_count(rows: int, limit: int) -> None:
    if rows > limit:
        raise TooLargeError(
            f"A request may have {limit:,} rows explained. Split it, or use "
            "`tabserve predict --reasons`."
        )


def explained_labels(call: Call, scored: Scored) -> Indices:
    """For each row, the label that the query names, or else the predicted one."""
    predicted = scored.scores.choices
    if call.query.label is None:
        return predicted
    try:
        return np.full(len(predicted), label_index(call.query.label, scored.model.labels))
    except TabserveError as error:
        raise invalid(("query", "label"), str(error), "label") from None

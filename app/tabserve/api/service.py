"""Which model scores some rows, and what that will cost. Nothing here knows of HTTP."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tabserve.api.settings import Settings
from tabserve.bundles.store import Trial
from tabserve.errors import InvalidInputError, TooLargeError
from tabserve.inputs.rows import Rows, Scores
from tabserve.journal.ids import NewIds, id_texts
from tabserve.runtime.joining import scores_between
from tabserve.runtime.model import Model
from tabserve.runtime.trials import position

# Rough costs of reading one value or writing one probability, and of a row apart from its cells.
CELL_SECONDS, CELL_BYTES = 3e-7, 32
ROW_SECONDS, ROW_BYTES = 5e-7, 300
# A reply is in memory up to three times while it is joined and handed between processes.
PROBABILITY_BYTES = 3 * 50
# A warning takes as much of a reply as this many probabilities.
CELLS_PER_WARNING = 4


class Models(Protocol):
    """The models that one process can score with."""

    trials: dict[str, Trial]

    def names(self) -> Collection[str]: ...

    def loaded(self, name: str, version: str | None) -> Model | None: ...

    def get(self, name: str, version: str | None = None) -> Model: ...


class Source(Protocol):
    """Rows as they were sent, not yet checked against a model."""

    count: int
    """How many rows there are. For a table that is still text, an upper bound."""

    def kind(self) -> Hashable:
        """What single rows must share to be read as one source. None if this is not one row."""

    def joined(self, sources: Sequence[Any]) -> Source:
        """One source with the rows of several of this kind."""

    def read(self, model: Model, max_rows: int) -> Rows:
        """The valid rows. Raises `TooManyRowsError` if there are over `max_rows`."""

    def column(self, model: Model, name: str) -> Sequence[object] | None:
        """One column's values as they were sent, once the rows have been read."""

    def first(self, model: Model, name: str) -> object:
        """The first row's value in a column, or None. The rows need not have been read."""

    def located(self, error: InvalidInputError) -> InvalidInputError:
        """An error whose problems are by row, with where those rows were in the request."""


@dataclass(slots=True)
class Job:
    """What a request asks of a model."""

    name: str
    source: Source
    with_probabilities: bool = False
    """Whether the reply has every class's probability."""
    extra_rows: int = 0
    """How many more rows are scored for the reply, as for an explanation."""
    ids: Sequence[object] | None = None
    """Each row's id, if they were sent beside the rows. None stands for a row without one."""
    new_ids: Sequence[str] = ()
    """Ids that were made for the first rows ahead of time, to choose a version by."""


@dataclass(slots=True)
class Scored:
    model: Model
    rows: Rows
    scores: Scores
    ids: Sequence[object] | None
    """As they were sent, or new. None if no row has one."""

    def parts(self, size: int) -> Iterator[Scored]:
        """The scores, `size` rows at a time. `rows` stays whole."""
        count = len(self.scores.choices)
        if count <= size:
            yield self
            return
        for start in range(0, count, size):
            scores = scores_between(self.scores, start, start + size)
            yield Scored(self.model, self.rows, scores, self.ids and self.ids[start : start + size])

    def each(self) -> list[Scored]:
        """`parts(1)`, sooner."""
        model, rows, scores = self.model, self.rows, self.scores
        columns = scores.probabilities[:, None], scores.choices[:, None], scores.confidence[:, None]
        found = [Scored(model, rows, Scores(*row, {}), None) for row in zip(*columns, strict=True)]
        for own, row_id in zip(found, self.ids or (), strict=False):
            own.ids = None if row_id is None else (row_id,)
        for row, notices in scores.warnings.items():
            found[row].scores.warnings[0] = notices
        return found


class Service:
    def __init__(self, settings: Settings, models: Models) -> None:
        self.settings, self.models = settings, models
        self.has_journal = settings.journal is not None
        self._new_ids = NewIds()

    def version_for(self, job: Job) -> str | None:
        """The version on trial, if the job's first id falls in its share."""
        trial = self.models.trials.get(job.name)
        if trial is None or trial.share is None:
            return None
        first = job.ids[0] if job.ids else None
        if first is None:
            live = self.models.get(job.name)
            first = live.schema.id and job.source.first(live, live.schema.id)
        try:
            [text] = id_texts([first], "id")
        except InvalidInputError:
            return None  # It is refused, by its row, once the rows have been read.
        if not text:
            [text] = job.new_ids = self._new_ids.take(1)
        return trial.version if position(job.name, trial, text) < trial.share else None

    def ids(
        self, job: Job, model: Model, count: int, makes_new: bool
    ) -> tuple[list[object], list[str]] | None:
        """Each row's id as the reply repeats it, and as the journal stores it.

        It is the one sent beside the row, or else the one in the id column, or else a new one.
        """
        given, named = job.ids, model.schema.id
        if named and (given is None or None in given):
            given = _preferring(given, job.source.column(model, named))
        if given is None and not makes_new:
            return None
        try:
            texts = [""] * count if given is None else id_texts(given, named or "id")
        except InvalidInputError as error:
            raise job.source.located(error) from None
        stored = texts
        if makes_new:
            early = [text or new for text, new in zip(texts, job.new_ids, strict=False)]
            stored = self._new_ids.fill(early + texts[len(early) :])
        if given is None:
            return list(stored), stored
        paired = zip(given, texts, stored, strict=True)
        return [sent if text else new or None for sent, text, new in paired], stored

    def cost(self, job: Job, model: Model) -> tuple[float, int]:
        """About how many seconds and bytes the job takes, from validation to the reply."""
        features, outputs = _row_cells(job, model)
        rows = min(job.source.count, self._max_rows(features + outputs))
        seconds = rows * (ROW_SECONDS + (features + outputs) * CELL_SECONDS)
        seconds += (rows + job.extra_rows) * model.seconds_per_row
        return seconds, rows * (ROW_BYTES + features * CELL_BYTES + outputs * PROBABILITY_BYTES)

    def validate(self, job: Job, model: Model) -> Rows:
        max_rows = self._max_rows(sum(_row_cells(job, model)))
        try:
            return job.source.read(model, max_rows)
        except TooManyRowsError:
            if max_rows == self.settings.max_rows:
                raise too_many_rows(self.settings) from None
            raise self.too_many_cells(f"For this model that is {max_rows:,} rows.") from None

    def check_warnings(self, scores: Scores) -> None:
        """Refuse to list more warnings than a reply has room for."""
        count = sum(map(len, scores.warnings.values()))
        if count * CELLS_PER_WARNING > self.settings.max_cells:
            raise self.too_many_cells(
                f"Its rows have {count:,} warnings, and each counts as {CELLS_PER_WARNING} cells."
            )

    def _max_rows(self, cells_per_row: int) -> int:
        return min(self.settings.max_rows, self.settings.max_cells // cells_per_row)

    def too_many_cells(self, reason: str) -> TooLargeError:
        return TooLargeError(
            f"The request is over the limit of {self.settings.max_cells:,} cells "
            f"(TABSERVE_MAX_CELLS), which counts each row's features and the probabilities asked "
            f"for. {reason} Split it, or use `tabserve predict`."
        )


class TooManyRowsError(TooLargeError):
    """A source has more rows than it may. The service says which limit that is."""


def too_many_rows(settings: Settings) -> TooLargeError:
    return TooLargeError(
        f"The body is over the limit of {settings.max_rows:,} rows "
        "(TABSERVE_MAX_ROWS). Split it, or use `tabserve predict`."
    )


def _preferring(
    first: Sequence[object] | None, second: Sequence[object] | None
) -> Sequence[object] | None:
    if first is None or second is None:
        return first or second
    return [other if one is None else one for one, other in zip(first, second, strict=True)]


def _row_cells(job: Job, model: Model) -> tuple[int, int]:
    return len(model.schema.features), len(model.labels) if job.with_probabilities else 0

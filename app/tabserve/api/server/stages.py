"""A request's way from its body to its answer: decode, validate, score, encode.

No stage has an effect, and each runs once. A `Work` can be put down between two of them, and
taken up in another thread. The gate records the answer.
"""

import logging
import math
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tabserve.api.monitoring.traffic import Tally, tally
from tabserve.api.protocols.exchange import Call, Encode, HttpError, Reply, Scoring
from tabserve.api.server.budget import too_busy
from tabserve.api.service import Job, Scored, Service
from tabserve.errors import TabserveError, TooLargeError
from tabserve.inputs.rows import Rows, Scores
from tabserve.journal.entries import Entry, entry_of, now
from tabserve.runtime.model import Model

log = logging.getLogger("tabserve")


@dataclass(slots=True)
class Echo:
    """An answered request, for a version in shadow to score too."""

    call: Call
    version: str
    labels: list[str]
    ids: list[str] | None
    times: list[int]


@dataclass(slots=True)
class Answer:
    """A reply, and what is to be recorded if it is sent."""

    reply: Reply
    model: str = ""
    """The model whose traffic this is, if any."""
    version: str = ""
    tally: Tally | None = None
    entry: Entry | None = None
    """Of requests that were answered together, the first has the tally and the entry of all."""
    echo: Echo | None = None


class Work:
    __slots__ = ("call", "encode", "job", "model", "service", "version")

    encode: Encode

    def __init__(self, service: Service, call: Call) -> None:
        self.service, self.call = service, call
        self.job: Job | None = None
        self.model: Model | None = None
        self.version = call.version

    def decode(self) -> Job:
        """Parse the body, and find the model if that takes no loading."""
        service, call = self.service, self.call
        if call.name is not None and call.name not in service.models.names():
            service.models.get(call.name)  # An unknown model comes before any fault in the body.
        assert isinstance(call.route, Scoring)
        job, self.encode = call.route.decode(service, call)
        if service.models.trials and self.version is None and call.is_traffic:
            self.version = service.version_for(job)
        self.job, self.model = job, service.models.loaded(job.name, self.version)
        return job

    def prepare(self) -> tuple[Job, Model]:
        """The job and its model, parsing and loading whatever has not been yet."""
        job = self.job or self.decode()
        self.model = self.model or self.service.models.get(job.name, self.version)
        return job, self.model

    def answer(self, job: Job, model: Model, rows: Rows, scores: Scores) -> Answer:
        return _answers([self], job, model, rows, scores)[0]

    def finish(self, room: float = math.inf) -> Answer:
        """Go through the stages that are left, in at most about `room` bytes."""
        try:
            job, model = self.prepare()
            if room < math.inf and self.service.cost(job, model)[1] > room:
                raise too_busy()
            rows = self.service.validate(job, model)
            return self.answer(job, model, rows, model.score(rows))
        except Exception as error:
            return self.refusal(error)

    def refusal(self, error: Exception) -> Answer:
        call, models = self.call, self.service.models
        if isinstance(error, MemoryError):
            error = TooLargeError(
                "The request takes too much memory. Split it, or use `tabserve predict`."
            )
        if not isinstance(error, TabserveError):
            # The error's message is left out, since it may quote a feature's value.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s failed with %s\n%s", call.route.path, type(error).__name__, frames)
            error = HttpError(500, "Internal error.")
        reply = call.route.errors.reply(error)
        name = call.name or ""
        if not call.is_traffic or name not in models.names():
            return Answer(reply)
        model = self.model or models.loaded(name, call.version)
        return Answer(reply, name, model.version if model else "")


def answer_unrecorded(service: Service, call: Call) -> Reply:
    return Work(service, call).finish().reply


def answer_together(works: Sequence[Work]) -> list[Answer] | None:
    """Answer requests of one kind, of a row each, with one validation and one scoring.

    Gives None if any of them fails, so that each can be answered by itself.
    """
    model, jobs = works[0].prepare()[1], [work.job for work in works if work.job]
    try:
        whole = Job(model.name, jobs[0].source.joined([job.source for job in jobs]))
        if any(job.ids or job.new_ids for job in jobs):
            whole.ids = [job.ids[0] if job.ids else None for job in jobs]
            whole.new_ids = [job.new_ids[0] if job.new_ids else "" for job in jobs]
        rows = works[0].service.validate(whole, model)
        return _answers(works, whole, model, rows, model.score(rows))
    except Exception:
        return None


def _answers(
    works: Sequence[Work], job: Job, model: Model, rows: Rows, scores: Scores
) -> list[Answer]:
    """The answer to one request with any number of rows, or to several with a row each."""
    service, is_traffic, count = works[0].service, works[0].call.is_traffic, len(scores.choices)
    is_journalled = is_traffic and service.has_journal
    shown, stored = service.ids(job, model, count, is_journalled) or (None, None)
    scored = Scored(model, rows, scores, shown)
    if len(works) == 1:
        answers = [Answer(works[0].encode(service, works[0].call, job, scored))]
    else:
        answers = [
            Answer(work.encode(service, work.call, work.job or job, own))
            for work, own in zip(works, scored.each(), strict=True)
        ]
    if not is_traffic:
        return answers
    for answer in answers:
        answer.model, answer.version = model.name, model.version
    answers[0].tally = tally(model, rows, scores)
    trial = service.models.trials.get(model.name)
    is_shadowed = trial and trial.share is None and works[0].call.version is None
    if not count or not (is_journalled or is_shadowed):
        return answers
    times = [now()] * count
    if is_journalled and stored:
        column = partial(job.source.column, model)
        answers[0].entry = entry_of(model, rows, scores, stored, times, column)
    if trial and is_shadowed:
        labels = [model.label_names[choice] for choice in scores.choices.tolist()]
        for at, (work, answer) in enumerate(zip(works, answers, strict=True)):
            own = slice(at, at + 1) if len(works) > 1 else slice(None)
            ids = stored[own] if is_journalled and stored else None
            answer.echo = Echo(work.call, trial.version, labels[own], ids, times[own])
    return answers

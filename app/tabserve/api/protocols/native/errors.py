"""Refusals as FastAPI words them: a `detail` that is a sentence, or a list of faults."""

from typing import TypedDict

from tabserve.api.protocols.exchange import Errors, Json
from tabserve.errors import MAX_PROBLEMS, InvalidInputError, Problem, TableError, TabserveError


class Fault(TypedDict):
    loc: list[int | str]
    msg: str
    type: str


class Refusal(TypedDict):
    detail: str | list[Fault]


def _content(error: TabserveError, status: int) -> Json:
    if isinstance(error, TableError):
        return {"detail": [_fault(Problem((), str(error), "csv_invalid"))]}
    if isinstance(error, InvalidInputError):
        return {"detail": [_fault(problem) for problem in error.problems[:MAX_PROBLEMS]]}
    return {"detail": str(error)}


def _fault(problem: Problem) -> Fault:
    loc = problem.loc if problem.loc[:1] in (("body",), ("query",)) else ("body", *problem.loc)
    message = problem.msg if problem.line is None else f"Line {problem.line}: {problem.msg}"
    return Fault(loc=list(loc), msg=message, type=problem.type)


ERRORS = Errors(422, _content, Refusal)

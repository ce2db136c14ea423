"""The options that several commands share."""

import csv
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from tabserve.table.options import ReadOptions

READING = "Reading the table"
RUNNING = "Running"

Name = Annotated[str, Argument(help="The model's name.")]
TablePath = Annotated[
    Path, Argument(help="A CSV, Excel, Parquet or JSON file, which may be compressed.")
]
Models = Annotated[
    Path | None,
    Option(
        envvar="TABSERVE_MODELS",
        metavar="DIR",
        help="The models folder, instead of ./models and the built-in models.",
    ),
]
Version = Annotated[str | None, Option(help="A stored version other than the current one.")]
AllowPickle = Annotated[
    bool,
    Option(
        "--allow-pickle",
        envvar="TABSERVE_ALLOW_PICKLE",
        help="Allow a model that cannot be compiled to run as a pickle, which runs code.",
    ),
]
NoPromote = Annotated[
    bool, Option("--no-promote", help="Store the version, but leave the current one as it is.")
]
Strict = Annotated[
    bool, Option("--strict", help="Refuse a blank or a category that training never saw.")
]
AsJson = Annotated[bool, Option("--json", help="Print every figure, as JSON.")]
Jobs = Annotated[
    int | None,
    Option(min=1, help="How many cores to use. All, by default.", rich_help_panel=RUNNING),
]
Dask = Annotated[
    str | None,
    Option(
        envvar="TABSERVE_DASK",
        metavar="ADDRESS",
        help="Work on this Dask scheduler's cluster.",
        rich_help_panel=RUNNING,
    ),
]


def _reading_option(kind: Any, *flags: str, **settings: Any) -> Any:
    return Annotated[kind | None, Option(*flags, rich_help_panel=READING, **settings)]


READING_OPTIONS = {
    "columns": _reading_option(str, metavar="A,B,C", help="Names for a table with no header."),
    "header": _reading_option(bool, "--header/--no-header", help="Whether there is a header row."),
    "encoding": _reading_option(str, help="Such as utf-8 or cp1250."),
    "delimiter": _reading_option(str, help="A character, or comma, semicolon, tab or space."),
    "decimal": _reading_option(str, help="The decimal mark: . or ,"),
    "sheet": _reading_option(str, help="Which sheet of a workbook."),
}
Reading = dict[str, Any]
"""Those of the reading options that were given."""


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives together as `reading`."""

    @wraps(command)
    def with_reading(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in READING_OPTIONS}
        given = {name: value for name, value in options.items() if value is not None}
        if "columns" in given:
            given["columns"] = [name.strip() for name in next(csv.reader([given["columns"]]), [])]
        command(reading=given, **arguments)

    own = [each for each in signature(command).parameters.values() if each.name != "reading"]
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in READING_OPTIONS.items()
    ]
    # Typer builds a command's options from its signature.
    with_reading.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
    with_reading.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
    return with_reading


def read_options(reading: Reading) -> ReadOptions:
    from tabserve.inputs.schema import validated
    from tabserve.table.options import ReadOptions

    return validated(ReadOptions, reading, "option")

"""The options that several commands share."""

import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

READING = "Reading the table"
RUNNING = "Running"

Name = Annotated[str, Argument(help="The model's name.")]
TablePath = Annotated[Path, Argument(help="A CSV, Excel or Parquet file.")]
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

Columns = Annotated[
    str | None,
    Option(metavar="A,B,C", help="Names for a table with no header.", rich_help_panel=READING),
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether the first row has names.", rich_help_panel=READING
    ),
]
Encoding = Annotated[str | None, Option(help="Such as utf-8 or cp1250.", rich_help_panel=READING)]
Delimiter = Annotated[
    str | None,
    Option(help="A character, or comma, semicolon, tab or space.", rich_help_panel=READING),
]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=READING)]
Sheet = Annotated[str | None, Option(help="Which sheet of a workbook.", rich_help_panel=READING)]


def reading(parameters: dict[str, Any]) -> dict[str, Any]:
    """The reading options that were given, from among a command's parameters."""
    names = "columns", "header", "encoding", "delimiter", "decimal", "sheet"
    given = {name: parameters[name] for name in names if parameters[name] is not None}
    if "columns" in given:
        given["columns"] = [name.strip() for name in next(csv.reader([given["columns"]]), [])]
    return given

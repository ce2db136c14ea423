"""Turn a table into a classifier API. `load`, `train` and `import_model` each give a model."""

# Some of the types are imported late, and `inspect.signature` would evaluate their names.
from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabserve.python.classifier import Classifier
    from tabserve.python.making import Unpublished

__version__ = "0.2.0"


def load(path: str | PathLike[str], *, allow_pickle: bool = False) -> Classifier:
    """Open `models/<name>` at its live version, or `models/<name>/<version>`.

    A bare name is looked up as the commands do: in `./models`, then among the built-in models.
    """
    from tabserve.python.classifier import open_classifier

    return open_classifier(Path(path), allow_pickle)


def train(
    frame: Any, target: str, *, jobs: int | None = None, quiet: bool = False, **settings: Any
) -> Unpublished:
    """Train on a pandas or polars DataFrame. Any recipe setting is a keyword. It writes nothing."""
    from tabserve.python import making

    return making.train(frame, {"target": target, **settings}, jobs, quiet)


def import_model(
    pipeline: Any,
    sample: Any,
    *,
    target: str | None = None,
    expect: Any = None,
    allow_pickle: bool = False,
    quiet: bool = False,
) -> Unpublished:
    """Compile a fitted classifier, or its file, and check it on a DataFrame of sample rows."""
    from tabserve.python import making

    return making.import_model(pipeline, sample, target, expect, allow_pickle, quiet)

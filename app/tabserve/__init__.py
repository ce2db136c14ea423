"""Turn a table into a classifier API. `tabserve.load` opens a trained model in Python."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tabserve.classifier import Classifier

__version__ = "0.1.0"


def load(path: str | PathLike[str], *, allow_pickle: bool = False) -> "Classifier":
    """Open `models/<name>` at its current version, or `models/<name>/<version>`.

    A bare name is looked up as the commands do: in `./models`, then among the built-in models.
    """
    from tabserve.classifier import open_classifier

    return open_classifier(Path(path), allow_pickle)

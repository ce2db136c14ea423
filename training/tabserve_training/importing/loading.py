"""Opens a model's file or folder: joblib, pickle, skops, MLflow or a booster's own."""

import pickle
import re
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType
from typing import Any

import joblib
from sklearn.exceptions import InconsistentVersionWarning

from tabserve.errors import TabserveError, listed
from tabserve.runtime.former_scipy import accept_former_splines
from tabserve_training.compile.boosters.libraries import LIBRARIES
from tabserve_training.compile.boosters.library import Library
from tabserve_training.importing import mlflow, older
from tabserve_training.importing.contents import contents

# skops builds only what it trusts. The classes of these libraries are trusted here too.
TRUSTED = ("sklearn", "imblearn", "category_encoders", "xgboost", "lightgbm", "catboost")
TRUSTED_NAMES = (
    "collections.OrderedDict",
    "numpy.dtype",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
)
PACKAGES = {"category_encoders": "category-encoders", "imblearn": "imbalanced-learn"} | {
    name: name for name in ("skops", "xgboost", "lightgbm", "catboost", "cloudpickle")
}
# So much of a file shows whether it is a booster's own.
HEAD_BYTES = 200


@dataclass(frozen=True, eq=False)
class Loaded:
    model: Any
    types: dict[str, str] = field(default_factory=dict)
    """The inputs' names and types, where a signature declares them."""
    other_version: str | None = None
    """The scikit-learn that saved it, if that is not the installed one."""


def load(path: Path, *, allow_pickle: bool, allow_other_version: bool) -> Loaded:
    if path.name == "MLmodel":
        path = path.parent
    path, types = mlflow.read_folder(path) if path.is_dir() else (path, {})
    accept_former_splines()
    with warnings.catch_warnings(record=True) as caught, older.former_names():
        warnings.simplefilter("always")
        try:
            model = _read(path, allow_pickle)
        except TabserveError:
            raise
        except Exception as error:  # Unpickling other bytes can fail in any way.
            raise TabserveError(_failure(path, error, _other_version(caught))) from None
    if version := _other_version(caught):
        if not allow_other_version:
            raise TabserveError(f"{path} is refused: {older.route(version)}.")
        older.bring_up_to_date(model)
    _check(path, model)
    return Loaded(model, types, version)


def _read(path: Path, allow_pickle: bool) -> Any:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    for library in LIBRARIES:
        if library.is_file(head):
            return library.as_classifier(_own_file(library, path))
    model = _skops(path, allow_pickle) if zipfile.is_zipfile(path) else joblib.load(path)
    for library in LIBRARIES:
        if type(model).__module__.partition(".")[0] == library.package:
            return library.as_classifier(model)
    return model


def _own_file(library: Library, path: Path) -> Any:
    try:
        return library.read(path)
    except ImportError:
        raise
    except Exception as error:  # Each library has its own errors, which may hold a C++ trace.
        reason = re.sub(r"^.*?\.(cc|cpp|h):\d+: *", "", str(error).partition("\n")[0])
        raise TabserveError(f"{library.package} cannot read {path}: {reason[:200]!r}.") from None


def _other_version(caught: list[warnings.WarningMessage]) -> str | None:
    for each in caught:
        if isinstance(each.message, InconsistentVersionWarning):
            return str(each.message.original_sklearn_version)
    return None


def _skops(path: Path, allow_pickle: bool) -> Any:
    with zipfile.ZipFile(path) as archive:
        if "schema.json" not in archive.namelist():
            raise TabserveError(f"{path} is a zip archive, not a model. Unpack it first.")
    from skops import io

    needed = io.get_untrusted_types(file=path)
    unknown = [name for name in needed if not _is_trusted(name)]
    if unknown and not allow_pickle:
        raise TabserveError(
            f"{path} would run the code of {listed(unknown)}. If you trust it, pass --allow-pickle."
        )
    return io.load(path, trusted=needed)


def _is_trusted(name: str) -> bool:
    if name.partition(".")[0] not in TRUSTED:
        return name in TRUSTED_NAMES
    found = resolve_name(":".join(name.rsplit(".", 1)))
    return isinstance(found, type) and found.__module__.partition(".")[0] in TRUSTED


def _failure(path: Path, error: Exception, version: str | None) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot read {path}: {error.strerror}."
    is_from_script = isinstance(error, AttributeError) and "__main__'" in str(error)
    if is_from_script and (found := re.search(r"attribute '([\w.]+)'", str(error))):
        return _from_script(path, found[1])
    missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else None
    if missing in PACKAGES:
        return f"{path} needs {missing}. Install it: pip install {PACKAGES[missing]}"
    is_code = isinstance(error, ImportError | AttributeError)
    if (is_code and "'sklearn." in str(error)) or (version and not isinstance(error, ImportError)):
        saver = f"scikit-learn {version}" if version else "another scikit-learn"
        return f"{path} was saved with {saver}, and cannot be opened ({error}): {older.REFIT}."
    if is_code:
        return (
            f"{path} needs code that cannot be imported: {error}. Install it or, if it is your "
            "own, put its module's folder on PYTHONPATH."
        )
    return f"{path} is not a joblib, pickle or skops file, nor a booster's saved model ({error!r})."


def _from_script(path: Path, name: str) -> str:
    function = "a named function in place of the lambda" if "<lambda>" in name else name
    imported = "NAME" if "<" in name else name
    return (
        f"{path} needs {name}, which was defined in the script or notebook that saved it. Put "
        f"{function} in a file such as steps.py, write `from steps import {imported}` in the "
        "script, and run it again. Then import the model with PYTHONPATH=. and --allow-pickle."
    )


def _check(path: Path, model: Any) -> None:
    classes = getattr(model, "classes_", None)
    is_multiple = isinstance(classes, list) or getattr(model, "multilabel_", False)
    if classes is None or is_multiple or len(classes) < 2:
        raise TabserveError(
            f"{path} holds a {type(model).__name__}, not a fitted classifier of one target."
        )
    # cloudpickle stores a script's functions as bytecode, which suits only one Python.
    for part in contents(model):
        if isinstance(part, FunctionType | type) and part is not type(None):
            try:
                pickle.dumps(part)
            except pickle.PicklingError, AttributeError:
                raise TabserveError(_from_script(path, part.__qualname__)) from None

"""The models folder: `<name>/<version>/` bundles, and a pointer to each name's current one."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tabserve.errors import NotFoundError, TabserveError, listed, quoted

DEFAULT_FOLDER = Path("models")
POINTER = "current"
TRIAL = "trial"
# What the pointer holds while no version has been promoted.
NO_VERSION = "none"
NAME = re.compile(r"\w[\w.-]{0,63}")
VERSION = re.compile(r"[1-9][0-9]{0,8}")


class Trial(NamedTuple):
    """A second version that is tried on live traffic."""

    version: str
    share: float | None
    """The share of requests that it answers. With None it answers none, and scores in shadow."""

    def describe(self) -> str:
        return "in shadow" if self.share is None else f"on trial with {self.share * 100:g}%"


def search_path(models: Path | None) -> list[Path]:
    """The folders to read, the first winning by name."""
    if models is not None:
        return [models]
    package = Path(__file__).parents[1]
    # A wheel carries the built-in bundles; a checkout keeps them in its own models folder.
    installed = package / "builtin"
    return [DEFAULT_FOLDER, installed if installed.is_dir() else package.parents[1] / "models"]


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise TabserveError(
            f"{quoted(name)} cannot name a model. Use up to 64 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )
    return name


def _children(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return []


def versions(model: Path) -> list[str]:
    return sorted(filter(VERSION.fullmatch, _children(model)), key=int)


def find_models(folders: Sequence[Path]) -> dict[str, Path]:
    found = {
        name: folder / name
        for folder in reversed(folders)
        for name in _children(folder)
        if NAME.fullmatch(name) and versions(folder / name)
    }
    return dict(sorted(found.items()))


def unknown_model(name: str, known: Mapping[str, object]) -> NotFoundError:
    return NotFoundError(f"There is no model {quoted(name)}. The models are: {listed(known)}.")


def find_model(folders: Sequence[Path], name: str) -> Path:
    models = find_models(folders)
    if name not in models:
        raise unknown_model(name, models)
    return models[name]


def history(model: Path) -> list[str]:
    """The current version, then those that were current before it, latest first."""
    try:
        pointed = (model / POINTER).read_text("ascii", errors="replace").split()
    except OSError:
        pointed = []
    if pointed == [NO_VERSION]:
        return []
    return list(filter(VERSION.fullmatch, pointed)) or versions(model)[:1]


def nothing_current(model: Path) -> NotFoundError:
    return NotFoundError(
        f"No version of {model.name!r} is current. Promote one of {listed(versions(model))}."
    )


def find_bundle(model: Path, version: str | None = None) -> Path:
    stored = versions(model)
    if version is None:
        if not history(model):
            raise nothing_current(model)
        version = history(model)[0]
    if version not in stored:
        raise NotFoundError(
            f"Model {model.name!r} has no version {quoted(version)}. "
            f"Its versions are: {listed(stored)}."
        )
    return model / version


@contextmanager
def locked(model: Path) -> Iterator[None]:
    """Keep other writers out of one model's folder. The lock dies with its process."""
    from filelock import FileLock

    model.mkdir(parents=True, exist_ok=True)
    with FileLock(model / ".lock"):
        yield


@contextmanager
def staged(model: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """Write a bundle where no reader looks. Hold the lock: this clears a dead writer's leavings."""
    staging = model / ".staging"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        for name, content in files.items():
            _write(staging / name, content)
        _sync(staging)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def next_version(model: Path) -> str:
    """A number that was never current before."""
    return str(max(map(int, [*versions(model), *history(model)]), default=0) + 1)


def add_version(model: Path, staging: Path) -> str:
    """Publish a staged bundle, in one rename."""
    version = next_version(model)
    staging.rename(model / version)
    _sync(model)
    return version


def adopt(model: Path, source: Path) -> None:
    """Copy a model's current version from a folder that this one is about to hide."""
    bundle = find_bundle(source)
    with staged(model, {path.name: path.read_bytes() for path in bundle.iterdir()}) as staging:
        staging.rename(model / bundle.name)
    set_current(model, bundle.name)


def trial(model: Path) -> Trial | None:
    try:
        version, how = (model / TRIAL).read_text("ascii").split()
        share = None if how == "shadow" else float(how)
    except OSError, ValueError:
        return None
    is_valid = VERSION.fullmatch(version) and (share is None or 0 < share < 1)
    return Trial(version, share) if is_valid else None


def set_trial(model: Path, new: Trial) -> None:
    _replace(model / TRIAL, [f"{new.version} {'shadow' if new.share is None else new.share}"])


def set_current(model: Path, version: str) -> None:
    """This also ends any trial, which was only checked against the version that it ran beside."""
    _point(model, [version, *(other for other in history(model) if other != version)])


def set_none_current(model: Path) -> None:
    """Keep a first version from being served, which it would be with no pointer."""
    _point(model, [NO_VERSION])


def _point(model: Path, lines: Sequence[str]) -> None:
    (model / TRIAL).unlink(missing_ok=True)
    _replace(model / POINTER, lines)


def _replace(path: Path, lines: Sequence[str]) -> None:
    pending = path.with_name(f".{path.name}")
    _write(pending, "".join(f"{line}\n" for line in lines).encode())
    pending.replace(path)
    _sync(path.parent)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

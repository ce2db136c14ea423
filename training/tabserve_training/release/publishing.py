"""Adds a version to the models folder, and makes it the current one if the gate has no doubt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tabserve.bundles import store
from tabserve.bundles.manifest import Manifest
from tabserve.bundles.report import numbered
from tabserve.errors import BundleError, NotFoundError, PickleError, TabserveError
from tabserve.runtime.live import load_live
from tabserve.runtime.model import load_model
from tabserve_training.release import gate
from tabserve_training.release.draft import Draft
from tabserve_training.release.packaging import package


@dataclass(frozen=True)
class Destination:
    """Where a version goes, and how."""

    models: Path | None = None
    """None for `./models`, behind which stand the built-in models."""
    promote: bool = True
    allow_pickle: bool = False
    """Whether a live version that is a pickle may be run, to compare with."""


@dataclass(frozen=True)
class Published:
    path: Path
    manifest: Manifest
    draft: Draft
    objections: list[str]
    """Why it did not become current, if it did not."""


def release(name: str, draft: Draft, destination: Destination) -> Published:
    """Package a draft and publish it."""
    folders = store.search_path(destination.models)
    folder, served = folders[0] / name, store.find_models(folders).get(name)
    if served is not None and draft.is_cross_validated:
        draft = _as_open_as(served, draft)
    return publish(folder, *package(name, draft), destination=destination, served=served)


def publish(
    folder: Path,
    manifest: Manifest,
    files: dict[str, bytes],
    draft: Draft,
    *,
    destination: Destination = Destination(),
    served: Path | None = None,
) -> Published:
    """`served` is the folder that the name is served from, which may be a built-in one."""

    def reasons_against() -> list[str]:
        if not destination.promote:
            return ["it was asked not to be promoted"]
        return _reasons_against(folder, manifest, draft, destination.allow_pickle)

    path, reasons = add_version(folder, files, served, reasons_against)
    return Published(path, manifest, draft, reasons)


def add_version(
    folder: Path, files: dict[str, bytes], served: Path | None, object_to: Callable[[], list[str]]
) -> tuple[Path, list[str]]:
    """Store a version that loads, and make it current unless there are objections."""
    try:
        with store.locked(folder):
            if served is not None and not store.versions(folder):
                store.adopt(folder, served)
            with store.staged(folder, numbered(files, store.next_version(folder))) as staging:
                load_model(staging, allow_pickle=True)
                reasons = object_to()
                if reasons and not store.history(folder):
                    store.set_none_current(folder)
                version = store.add_version(folder, staging)
            if not reasons:
                store.set_current(folder, version)
    except OSError as error:
        raise TabserveError(
            f"Cannot write to {folder}: {error.strerror}. The current version is unchanged."
        ) from None
    return folder / version, reasons


def _reasons_against(
    folder: Path, manifest: Manifest, draft: Draft, allow_pickle: bool
) -> list[str]:
    try:
        live = load_live(folder, allow_pickle=allow_pickle, notify=lambda text: None)
    except PickleError:
        return ["the live version is a pickle, and comparing with it takes --allow-pickle"]
    except NotFoundError, BundleError:
        return []  # A server would have nothing to serve, so there is nothing to protect.
    try:
        return gate.objections(manifest, live.manifest) or gate.doubts(manifest, draft, live)
    except BundleError as error:
        return [f"there is too little evidence: the live version is damaged, as {error}"]


def _as_open_as(served: Path, draft: Draft) -> Draft:
    """More rows can make a rare category common. Callers may still send new ones, as before."""
    try:
        live = load_live(served, notify=lambda text: None)
    except TabserveError:
        return draft
    opened = {feature.name for feature in live.schema.features if feature.open}
    settings = (draft.origin.recipe or {}).get("columns", {})
    features = tuple(
        feature.model_copy(update={"open": True})
        if feature.kind == "category"
        and feature.name in opened
        and "open" not in settings.get(feature.name, {})
        else feature
        for feature in draft.original.schema.features
    )
    schema = draft.original.schema.model_copy(update={"features": features})
    return replace(draft, original=replace(draft.original, schema=schema))

"""The models that are live in one process, kept in step with the models folder."""

import logging
import os
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from tabserve.bundles import store
from tabserve.errors import BundleError, TabserveError
from tabserve.runtime.model import Model, load_model
from tabserve.runtime.trials import check_trial

log = logging.getLogger("tabserve")

# How many versions other than the current ones stay loaded.
SPARE_VERSIONS = 8

Stamp = tuple[object, ...]


class Registry:
    """Loads a bundle fully and only then swaps it in, so readers never need the lock."""

    def __init__(self, folders: Sequence[Path], *, allow_pickle: bool = False) -> None:
        self.folders = folders
        self.allow_pickle = allow_pickle
        self.models: dict[str, Model] = {}
        self.trials: dict[str, store.Trial] = {}
        self.refused: dict[str, str] = {}
        self.refused_trials: dict[str, str] = {}
        self._trial_models: dict[str, Model] = {}
        self._trial_stamps: dict[str, Stamp] = {}
        self._stamps: dict[str, Stamp] = {}
        self._spare: dict[tuple[str, str], tuple[Stamp, Model]] = {}
        self._lock = threading.Lock()

    def refresh(self) -> None:
        with self._lock:
            found = store.find_models(self.folders)
            for name in self._stamps.keys() - found.keys():
                log.info("Model %s was removed", name)
                del self._stamps[name]
                self.models = _without(self.models, name)
                self.refused = _without(self.refused, name)
            for folder in found.values():
                self._follow(folder)
            for name in {*self.models, *self._trial_stamps}:
                self._follow_trial(name)
            # Forget the other versions that have changed, or are not in their model's folder.
            self._spare = {
                key: (stamp, model)
                for key, (stamp, model) in self._spare.items()
                if model.path.parent == found.get(model.name) and stamp == stamp_of(model.path)
            }

    def names(self) -> Collection[str]:
        return self.models

    def loaded(self, name: str, version: str | None) -> Model | None:
        """The model, if it takes no loading."""
        model = self.models.get(name)
        if model is None or version is None or version == model.version:
            return model
        if (on_trial := self._trial_models.get(name)) and on_trial.version == version:
            return on_trial
        spare = self._spare.get((name, version))
        return spare and spare[1]

    def get(self, name: str, version: str | None = None) -> Model:
        if model := self.loaded(name, version):
            return model
        current = self.models.get(name)
        if current is None:
            if reason := self.refused.get(name):
                raise BundleError(reason)
            raise store.unknown_model(name, self.models)
        bundle = store.find_bundle(current.path.parent, version)
        stamp, model = stamp_of(bundle), self._load(bundle)
        with self._lock:
            recent = list(self._spare.items())[1 - SPARE_VERSIONS :]
            self._spare = {**dict(recent), (name, bundle.name): (stamp, model)}
        return model

    def _follow(self, folder: Path) -> None:
        name, history = folder.name, store.history(folder)
        if not history or self._stamps.get(name) == (stamp := stamp_of(folder / history[0])):
            return
        self._stamps[name] = stamp
        self.refused = _without(self.refused, name)
        # A process with nothing to keep serving goes back to what the others must be serving.
        for version in history[:1] if name in self.models else history:
            try:
                model = self._load(folder / version)
            except BundleError as error:
                log.error("%s", error)
                self.refused = {name: str(error), **self.refused}
            else:
                self.models = dict(sorted({**self.models, name: model}.items()))
                log.info("Serving %s version %s (%s)", name, version, model.manifest.engine)
                return

    def _follow_trial(self, name: str) -> None:
        """A version on trial is loaded here even in shadow, so that a bad one is never tried."""
        live = self.models.get(name)
        trial = live and store.trial(live.path.parent)
        stamp: Stamp = ()
        if live and trial and trial.version != live.version:
            stamp = trial, live.key, stamp_of(live.path.with_name(trial.version))
        if stamp == self._trial_stamps.get(name, ()):
            return
        self._trial_stamps[name], model = stamp, None
        self.refused_trials = _without(self.refused_trials, name)
        if live and trial and stamp:
            try:
                model = self._load(live.path.with_name(trial.version))
                check_trial(trial, model, live)
            except TabserveError as error:
                log.error("%s", error)
                self.refused_trials, model = {name: str(error), **self.refused_trials}, None
        if model and trial:
            self._trial_models = {**self._trial_models, name: model}
            self.trials = {**self.trials, name: trial}
            log.info("Model %s has version %s %s", name, trial.version, trial.describe())
        else:
            self.trials = _without(self.trials, name)
            self._trial_models = _without(self._trial_models, name)

    def _load(self, bundle: Path) -> Model:
        model = load_model(bundle, allow_pickle=self.allow_pickle)
        _ = model.seconds_per_row  # Timed here, so that no request waits for it.
        return model


def _without[T](mapping: dict[str, T], name: str) -> dict[str, T]:
    return {key: value for key, value in mapping.items() if key != name}


def stamp_of(bundle: Path) -> Stamp:
    """Changes when a bundle's files do, as while one is being copied in."""
    try:
        stats = {entry.name: entry.stat() for entry in os.scandir(bundle)}
    except OSError:
        return (bundle,)
    return bundle, {name: (stat.st_size, stat.st_ctime_ns) for name, stat in stats.items()}

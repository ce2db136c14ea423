"""The commands that list the stored versions, and choose among them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabserve import __version__
from tabserve.bundles import store
from tabserve.cli import options as o
from tabserve.cli.terminal import notify, show, show_table
from tabserve.errors import BundleError, TabserveError

app = Typer()


@app.command("models")
def list_models(models: o.Models = None) -> None:
    """List the models and their versions."""
    from tabserve.bundles.manifest import read_manifest

    lines: list[tuple[object, ...]] = []
    for name, folder in store.find_models(store.search_path(models)).items():
        roles = dict.fromkeys(store.history(folder)[:1], "current")
        if trial := store.trial(folder):
            roles.setdefault(trial.version, trial.describe())
        for version in store.versions(folder):
            start = name, version, roles.get(version, "")
            try:
                manifest = read_manifest(folder / version)
            except BundleError as error:
                lines.append((*start, "", "", "", "", f"refused: {error}"))
                continue
            scores, source = manifest.evaluation, manifest.provenance
            figures = (scores.accuracy, scores.log_loss) if scores else ("", "")
            estimator = "blend" if " + " in source.estimator else source.estimator.split(" (")[0]
            lines.append((*start, *figures, source.created[:10], manifest.engine, estimator))
    if lines:
        show_table(
            ["model", "version", "", "accuracy", "log_loss", "made", "engine", "estimator"], lines
        )
    else:
        notify("There are no models yet. `tabserve train` makes some.")


@app.command()
def promote(
    name: o.Name,
    version: Annotated[str, Argument(help="The version to serve.")],
    share: Annotated[
        float | None, Option(help="Only let it answer this share of requests, such as 0.1.")
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Only let it score live requests, and answer none.")
    ] = False,
    models: o.Models = None,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Make a stored version the current one, or try it out. This is also how to roll back."""
    if share is not None and shadow:
        raise TabserveError("Give either --share or --shadow.")
    if share is not None and not 0 < share < 1:
        raise TabserveError(
            f"--share lies between 0 and 1, such as 0.1 for a tenth. Got {share:g}. "
            "To end a trial, promote a version without it."
        )
    if share is None and not shadow:
        _make_current(models, name, version, allow_pickle)
    else:
        _start_trial(models, name, store.Trial(version, share), allow_pickle)


def _make_current(models: Path | None, name: str, version: str, allow_pickle: bool) -> None:
    from tabserve.bundles.manifest import is_as_published

    folder = store.find_model(store.search_path(models), name)
    bundle = store.find_bundle(folder, version)
    if not is_as_published(bundle, __version__):
        from tabserve.runtime.model import load_model

        load_model(bundle, allow_pickle=allow_pickle)
    with store.locked(folder):
        store.set_current(folder, version)
    show(f"Version {version} of {name} is now current.")


def _start_trial(models: Path | None, name: str, trial: store.Trial, allow_pickle: bool) -> None:
    from tabserve.cli.opening import open_model
    from tabserve.runtime.trials import check_trial

    version = trial.version
    model = open_model(models, name, version, allow_pickle)
    folder = model.path.parent
    with store.locked(folder):
        live = open_model(models, name, None, allow_pickle)
        if live.version == version:
            raise TabserveError(f"Version {version} of {name} is current. Try another beside it.")
        check_trial(trial, model, live)
        store.set_trial(folder, trial)
    show(f"Version {version} of {name} is now {trial.describe()}, beside version {live.version}.")

"""The project as a new user meets it: a fresh clone, a wheel, a git URL, and the README."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.live import free_port, running
from tests.samples import FLOWER, customers

ROOT = Path(__file__).parents[2]
# Another interpreter can be tried with INSTALL_PYTHON.
PYTHON = os.environ.get("INSTALL_PYTHON", sys.executable)


def sh(*line, cwd=None, **variables):
    result = subprocess.run(
        list(map(str, line)),
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    sh("git", "clone", "-q", ROOT, folder)
    return folder


def test_the_readmes_commands_run_in_a_fresh_clone(clone):
    """The first block starts the server, and the later ones run beside it."""
    first, *later = re.findall(r"```sh\n(.*?)```", (clone / "README.md").read_text(), re.S)
    assert first.strip() == "make run"
    port = free_port()
    sh("make", ".venv/.installed", f"PYTHON={PYTHON}", cwd=clone)
    customers().rename(columns={"outcome": "churn"}).to_csv(clone / "customers.csv", index=False)
    customers(20, seed=1).drop(columns="outcome").to_csv(clone / "new.csv", index=False)
    with running(["make", "run"], port, cwd=clone, TABSERVE_PORT=str(port)) as live:
        blocks = [
            block.replace(":8000", f":{port}")
            for block in later
            if not block.startswith(("make", "docker"))
        ]
        printed = [sh("bash", "-ec", block, cwd=clone) for block in blocks]
        assert json.loads(printed[0])["label"] == "setosa"
        assert live.client.get("/models/iris").json()["engine"] == "compiled"
        assert live.client.get("/models/customers").is_success
    assert (clone / "scored.csv").read_text().count("\n") == 21
    assert "Wrote iris" in sh(
        clone / ".venv/bin/python", "training/train.py", "iris", "--models", "other", cwd=clone
    )


def test_a_wheel_and_a_git_url_work_from_any_folder(clone, tmp_path):
    sh(PYTHON, "-m", "venv", tmp_path / "env")
    pip, tabserve = tmp_path / "env/bin/pip", tmp_path / "env/bin/tabserve"
    sh(pip, "wheel", "--no-deps", "-w", tmp_path, clone)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {
        "tabserve",
        "tabserve_training",
    }
    assert {name.split("/")[2] for name in names if "/builtin/" in name} == {
        "auto-origin",
        "iris",
        "tumor",
    }
    assert not [name for name in names if name.endswith(".joblib")]
    for at, source in enumerate([wheel, f"git+{clone.as_uri()}"]):
        sh(pip, "uninstall", "-y", "tabserve")
        sh(pip, "install", "-c", clone / "constraints.txt", source)
        (folder := tmp_path / f"anywhere-{at}").mkdir()
        port = free_port()
        with running([tabserve, "serve", "--port", port], port, cwd=folder) as live:
            assert (
                live.client.post("/predict", json={"model": "iris", "features": FLOWER}).json()[
                    "label"
                ]
                == "setosa"
            )
            assert all(
                live.client.get(path).is_success for path in ("/", "/docs", "/models/tumor/report")
            )
        sh(tabserve, "train", cwd=folder)
        assert sorted(path.name for path in (folder / "models").iterdir()) == [
            "auto-origin",
            "iris",
            "tumor",
        ]

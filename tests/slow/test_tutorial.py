"""The tutorial's commands run as they are written, and print what it shows."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.live import free_port, running, wait_for

ROOT = Path(__file__).parents[2]
STEP = re.compile(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", re.S)


def words(line):
    return re.findall(r"[A-Za-z_]{2,}", line)


def assert_shown(shown, printed):
    """Each line's first words, in order. Figures, and which candidates win, may change."""
    remaining = iter(words(printed))
    for line in shown.splitlines():
        if not re.match(r"\s*0\.\d", line):
            assert all(word in remaining for word in words(line)[:3]), f"{line}\n\n{printed}"


def test_the_tutorial_leads_from_a_file_to_a_third_version(tmp_path):
    (tmp_path / "training").symlink_to(ROOT / "training")
    port, folder = free_port(), tmp_path
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TABSERVE_PORT": str(port),
    }
    with ExitStack() as stack:
        for commands, shown in STEP.findall((ROOT / "docs" / "tutorial.md").read_text()):
            if commands.startswith("tabserve serve"):
                live = stack.enter_context(running(commands.split(), port, cwd=folder, **variables))
                continue
            result = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", commands.replace(":8000", f":{port}")],
                cwd=folder,
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            assert result.returncode == 0, result.stdout
            assert_shown(shown, result.stdout)
            folder = tmp_path / "tutorial"
        wait_for(lambda: "Serving biopsy version 3" in live.log)
        assert live.client.get("/models/biopsy").json()["rule"]
        measured = live.client.get("/metrics").json()["models"]["biopsy"]["live"]["2"]
    assert (measured["rows"], measured["has_fallen"]) == (510, False)

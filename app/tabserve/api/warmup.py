"""Fills an empty kernel cache from another process, since compiling keeps 40 MB for good."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tabserve.api.bodies import measure_json
from tabserve.api.service import Service
from tabserve.api.settings import Settings
from tabserve.engine.step import start_without_scipy


def fill_kernel_cache() -> None:
    kernel: Any = measure_json  # Only a server uses this one, so it shows whether one has run.
    folder = kernel.stats.cache_path
    if folder and not any(Path(folder).glob(f"*{kernel.__name__}*")):
        subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, check=False)


if __name__ == "__main__":
    start_without_scipy()
    with tempfile.TemporaryDirectory() as counters:
        Service(Settings(allow_pickle=False), Path(counters)).registry.refresh()

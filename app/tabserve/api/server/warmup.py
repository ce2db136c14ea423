"""Fills an empty kernel cache from another process, since compiling keeps 40 MB for good.

Building the container image runs this module too.
"""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from tabserve.api.protocols.bodies import measure_json
from tabserve.api.server.app import create_app
from tabserve.api.settings import Settings


def fill_kernel_cache() -> None:
    kernel: Any = measure_json  # Only a server uses this one, so it shows whether one has run.
    folder = kernel.stats.cache_path
    if folder and not any(Path(folder).glob(f"*{kernel.__name__}*")):
        quiet = subprocess.DEVNULL
        line = [sys.executable, "-P", "-m", __name__, "--with-parent"]
        with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as child:
            child.wait()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # The parent never writes, so this returns when it is gone.
    os._exit(1)


if __name__ == "__main__":
    if "--with-parent" in sys.argv:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    create_app(Settings(allow_pickle=False, journal=None)).close()

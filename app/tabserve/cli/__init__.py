"""The `tabserve` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from tabserve.errors import TabserveError


def main(arguments: Sequence[str] | None = None) -> None:
    # Most objects are those of modules, which are never garbage. Looking through them again and
    # again as they are imported, and once more on the way out, takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Commands share out the cores themselves, so NumPy's threads would only be in the way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tabserve.cli.app import app
    from tabserve.cli.terminal import notify

    # A pipe on Windows may not have every letter of a label.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Stopping by signal then tidies up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="tabserve")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except ModuleNotFoundError as error:
        notify(f"Error: This needs {error.name}, which is not installed.")
        notify("Install tabserve with its dependencies. In a container, use the full image.")
        sys.exit(1)
    except (TabserveError, OSError) as error:
        for line in f"Error: {error}".splitlines():
            notify(line)
        sys.exit(1)

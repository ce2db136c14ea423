"""Integer counters that all of a server's processes share, through memory-mapped files.

Each file has one writer, which holds its lock, so counting takes no synchronisation. A reader
sums the files. A new process takes over the file of a dead one, so totals survive restarts and
files do not pile up. While the folder is full or gone, a process counts in its own memory.

A file is an array of int64: the length in use, then entries of (key words, count, key, values).
"""

import hashlib
import json
import logging
import mmap
import multiprocessing
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from tabserve.inputs.rows import Indices

log = logging.getLogger("tabserve")

Key = tuple[str, ...]

FILE_WORDS = 2**16
PREFIX = "tabserve-metrics"


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except OSError:  # None can be written now, but the usual one may recover.
        return Path(os.environ.get("TMPDIR") or "/tmp")


def _folder(owner: int | None, token: str) -> Path:
    return _temporary_folder() / f"{PREFIX}-{owner}-{token}"


def _family_token() -> str:
    # Processes inherit this random key from the one that spawned them.
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]


def claim_folder() -> tuple[Path, bool]:
    """A folder for this server's counters, and whether this process alone uses it."""
    for stale in _temporary_folder().glob(f"{PREFIX}-*-*") if os.name == "posix" else ():
        try:
            os.kill(int(stale.name.split("-")[2]), 0)
        except ProcessLookupError:  # Its server was killed before it could tidy up.
            shutil.rmtree(stale, ignore_errors=True)
        except PermissionError, ValueError, OverflowError:
            continue
    parent = multiprocessing.parent_process()
    if parent is None:
        return _folder(os.getpid(), secrets.token_hex(8)), True
    return _folder(parent.pid, _family_token()), False


def remove_family_folder() -> None:
    """Remove the folder that this process's workers shared."""
    shutil.rmtree(_folder(os.getpid(), _family_token()), ignore_errors=True)


def _entries(words: Indices) -> Iterator[tuple[Key, Indices]]:
    at, end = 1, int(words[0])
    while at < end:
        start = at + 2 + int(words[at])
        stop = start + int(words[at + 1])
        yield tuple(json.loads(words[at + 2 : start].tobytes())), words[start:stop]
        at = stop


@dataclass(frozen=True, eq=False)
class _Block:
    """Counters that this process writes: a file that it has locked, or else its own memory."""

    words: Indices
    path: Path | None = None
    inode: int = 0
    lock: FileLock | None = None

    def is_shared(self) -> bool:
        try:
            return self.path is not None and self.path.stat().st_ino == self.inode
        except OSError:
            return False

    def release(self) -> None:
        if self.lock:
            self.lock.release()


class Counters:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._owned: dict[Key, Indices] = {}
        self._blocks: list[_Block] = []
        self._changing = threading.RLock()
        self._has_warned = False
        self._add(self._claim(FILE_WORDS))

    def open(self, key: Key, size: int) -> Indices:
        """This process's own counters for a key, to be added to in place until `repair`."""
        name = json.dumps(key).encode()
        name_words = -(-len(name) // 8)
        with self._changing:
            while key not in self._owned:
                words = self._blocks[-1].words
                at = max(int(words[0]), 1)
                start = at + 2 + name_words
                if start + size > len(words):
                    self._add(self._claim(max(FILE_WORDS, 3 + name_words + size)))
                    continue
                words[at : at + 2] = name_words, size
                words[at + 2 : start] = np.frombuffer(name.ljust(name_words * 8), np.int64)
                words[start : start + size] = 0
                words[0] = start + size  # Only now can readers see the entry.
                self._owned[key] = words[start : start + size]
            return self._owned[key]

    def read(self) -> dict[Key, list[Indices]]:
        """Every process's counters, by key."""
        found: dict[Key, list[Indices]] = {}
        with self._changing:
            entries = [
                entry
                for block in self._blocks
                if not block.is_shared()
                for entry in _entries(block.words)
            ]
            for path in self.folder.glob("*.counts"):
                with suppress(OSError, ValueError, IndexError):  # It was removed or cut short.
                    used = np.fromfile(path, np.int64, count=1)[0]
                    words = np.fromfile(path, np.int64, count=max(int(used), 1))
                    words[0] = used
                    entries += list(_entries(words))
        for key, values in entries:
            found.setdefault(key, []).append(values)
        return found

    def repair(self) -> bool:
        """Move the counters that others cannot see into a new file. Says whether any moved."""
        lost = [block for block in self._blocks if not block.is_shared()]
        if not lost:
            return False
        with self._changing:
            entries = [entry for block in lost for entry in _entries(block.words)]
            size = max(FILE_WORDS, sum(int(block.words[0]) for block in lost))
            # Only a new file will do, since a dead process's could hold the same keys.
            fresh = self._claim(size, must_be_new=True)
            if fresh.path is None:
                return False
            self._blocks = [block for block in self._blocks if block not in lost] + [fresh]
            for key, _ in entries:
                self._owned.pop(key, None)
            for key, values in entries:
                self.open(key, len(values))[:] += values
            for block in lost:
                block.release()
        return True

    def close(self) -> None:
        for block in self._blocks:
            block.release()

    def _add(self, block: _Block) -> None:
        self._blocks.append(block)
        for key, values in _entries(block.words):
            self._owned.setdefault(key, values)

    def _claim(self, size: int, must_be_new: bool = False) -> _Block:
        try:
            block = self._claim_file(size, must_be_new)
        except OSError as error:
            if not self._has_warned:
                log.error(
                    "Until %s can be written, /metrics may miss workers: %s", self.folder, error
                )
            self._has_warned = True
            return _Block(np.zeros(size, np.int64))
        self._has_warned = False
        return block

    def _claim_file(self, size: int, must_be_new: bool) -> _Block:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and self.folder.lstat().st_uid != os.getuid():
            raise PermissionError("it belongs to another user")
        for slot in count():
            path = self.folder / f"{slot}.counts"
            lock = FileLock(path.with_suffix(".lock"), thread_local=False)
            if must_be_new and path.exists():
                continue
            with suppress(Timeout):
                lock.acquire(blocking=False)
                break
        try:
            with path.open("a+b") as file:
                # Real zeros take their room now. A sparse file on a full disk means SIGBUS later.
                file.write(bytes(max(size * 8 - file.tell(), 0)))
                file.flush()
                words = np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)
                return _Block(words, path, os.fstat(file.fileno()).st_ino, lock)
        except OSError:
            with suppress(OSError):
                if not np.fromfile(path, np.int64, count=1).any():
                    path.unlink()
            lock.release()
            raise

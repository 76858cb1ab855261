"""Syncs, evicts, removes and compares the files of a race."""

import hashlib
import os
from pathlib import Path

import numpy as np

from .runners import Array
from .track import Check, close_to_first


def sync(path: Path, evict: bool = False) -> Path:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if evict:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def save(path: Path, y: Array) -> Path:
    np.save(path, y)
    return sync(path)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def discard(path: Path) -> None:
    """Removes a result, and waits for the disk, so that the next runner inherits no work."""
    path.unlink(missing_ok=True)
    os.sync()


def agreement() -> Check:
    """Holds each result's sample of rows to the first result's."""
    return close_to_first(lambda path: np.load(path, mmap_mode="r")[::997], rtol=1e-3, atol=1e-3)

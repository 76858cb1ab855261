"""Temporary folders that last for as long as any process uses them."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from . import _native
from ._forking import FORK_LOCK


class TemporaryFolder:
    """A folder that is removed when this object is collected. Its pickle holds its files."""

    def __init__(self, parent: Any) -> None:
        self.parent = parent
        if parent is not None:
            os.makedirs(parent, exist_ok=True)
        with FORK_LOCK:
            if parent is None:
                parent = _native.prefer_disk(tempfile.gettempdir())
            self.path = Path(tempfile.mkdtemp(prefix="spmill-", dir=parent)).absolute()
        self.finalizer: Any = weakref.finalize(self, remove_if_owner, self.path, os.getpid())

    def share_with_forks(self) -> None:
        """Keeps the folder until this process and its forked children have all let go of it.

        Each child inherits the writing end of a pipe, so the reading end sees the end of the file only once
        every process has closed that or has died.
        """
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self.finalizer.detach()
        self.finalizer = weakref.finalize(self, release, self.path, reader, writer)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.parent, {file.name: file.read_bytes() for file in self.path.iterdir() if file.is_file()})


def restore(parent: Any, files: dict[str, bytes]) -> TemporaryFolder:
    folder = TemporaryFolder(parent)
    for name, content in files.items():
        (folder.path / name).write_bytes(content)
    return folder


def remove_if_owner(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


#: The folders that this process has let go of while another still used them, each with its pipe.
STILL_IN_USE: dict[Path, int] = {}


def release(path: Path, reader: int, writer: int) -> None:
    os.close(writer)
    STILL_IN_USE[path] = reader
    remove_unused()


@atexit.register
def remove_unused() -> None:
    """Removes the folders that nobody uses. A child may end without cleaning up, so its parent looks again."""
    for path in list(STILL_IN_USE):
        # Taking the entry out keeps two threads from closing one pipe.
        if (reader := STILL_IN_USE.pop(path, None)) is None:
            continue
        try:
            os.read(reader, 1)
        except BlockingIOError:
            STILL_IN_USE[path] = reader
        else:
            os.close(reader)
            shutil.rmtree(path, ignore_errors=True)

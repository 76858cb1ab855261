"""Gives a written vector NumPy's shape. The engine keeps a folded axis, with a length of 1, where NumPy drops it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

#: For each format with a shape: where the length of its header lies, and how the header spells the shape.
FORMATS: dict[str, tuple[slice, bytes, Callable[[tuple[int, ...]], str]]] = {
    ".npy": (slice(8, 10), rb"'shape': (\([\d, ]*\))", repr),
    ".safetensors": (slice(0, 8), rb'"shape": ?(\[[\d, ]*\])', lambda shape: json.dumps(shape, separators=(",", ":"))),
}


def drop_axes(path: Path, axes_of: Callable[[tuple[int, ...]], tuple[int, ...]]) -> None:
    """Shortens the shape in a file's header. No value moves, and doing it twice changes nothing.

    The file keeps its size and its time, by which its job knows it for its own.
    """
    length, pattern, spell = FORMATS[path.suffix.lower()]
    before = path.stat()
    with open(path, "r+b", buffering=0) as file:
        header = file.read(int.from_bytes(file.read(length.stop)[length], "little"))
        found = re.search(pattern, header)
        assert found, "the engine has just written this header"
        held = tuple(map(int, re.findall(rb"\d+", found[1])))
        if axes_of(held) != held:
            os.pwrite(file.fileno(), spell(axes_of(held)).encode().ljust(len(found[1])), length.stop + found.start(1))
            os.utime(file.fileno(), ns=(before.st_atime_ns, before.st_mtime_ns))

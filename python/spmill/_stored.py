"""A sparse matrix in an `.spm` file, and the check that the file is still the same."""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native

# This bounds what is read from a file that is no longer a store. A real index is far shorter.
LONGEST_INDEX = 16 << 20


@dataclass(frozen=True)
class Stored:
    """An `.spm` file, as it was when it was opened."""

    path: Path
    shape: tuple[int, int]
    nnz: int
    dtype: str | None
    fingerprint: int
    has_ids: bool = False

    @staticmethod
    def open(path: Any) -> Stored:
        info = json.loads(_native.info(_native.Job({"inputs": {"x": path}})))
        dtype = info["dtype"] if info["weighted"] else None
        has_ids = "row_ids" in info or "col_ids" in info
        return Stored(Path(path).absolute(), tuple(info["shape"]), info["nnz"], dtype, fingerprint_of(path), has_ids)

    def bytes_in_memory(self) -> int:
        """Returns the most that a copy takes while it is read, when even an unweighted one has weights."""
        return 12 * (self.shape[0] + 1) + self.nnz * (12 if self.dtype == "f64" else 8)

    def check_unchanged(self) -> None:
        """Raises if the file is now another matrix, of which the shape and any cached transpose would be wrong."""
        if fingerprint_of(self.path) != self.fingerprint:
            raise ValueError(f"{self.path} has changed since this matrix was opened; open it again with spmill.sparse")


def fingerprint_of(path: Any) -> int:
    """Returns a checksum of a store's index, which ends the file and covers the checksums of all its blocks."""
    with open(path, "rb", buffering=0) as file:
        end = file.seek(-8, os.SEEK_END)
        length = min(int.from_bytes(file.read(8), "little"), end, LONGEST_INDEX)
        return zlib.crc32(os.pread(file.fileno(), length, end - length))

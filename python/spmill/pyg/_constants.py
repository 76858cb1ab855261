"""Makes inputs of a plan from a model's weights, and from the other arrays that a translation works out."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._arrays import Array
from .._lazy_array import Lazy, lazy
from .._options import PathLike

Constant: TypeAlias = Callable[[Array], Lazy]


def in_memory(array: Array) -> Lazy:
    """Copies the array, so that the plan is not changed by further training."""
    return lazy(np.array(array, order="C"), kind="dense")


@contextlib.contextmanager
def beside(out: PathLike) -> Iterator[Constant]:
    """Keeps the arrays in files beside an output for a while, since only a job on files resumes.

    A job knows an input by its path, size and time. So a file is named after its contents, and always has one time.
    """
    folder = Path(out).with_name(f".{Path(out).name}.weights")

    def in_file(array: Array) -> Lazy:
        array = np.ascontiguousarray(array)
        digest = hashlib.blake2b(f"{array.shape}{array.dtype}".encode() + array.tobytes(), digest_size=12)
        np.save(path := folder / f"w{digest.hexdigest()}.npy", array)
        os.utime(path, (0, 0))
        return lazy(path, kind="dense")

    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield in_file
    finally:
        shutil.rmtree(folder, ignore_errors=True)

"""Products that one matrix computes again and again, which go from the arrays to the kernels with no job."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, allocate
from ._call import Call
from ._compressed import Compressed
from ._dtypes import NAMES
from ._keywords import RESOURCE_OPTIONS, Keys
from ._overlap import is_on_heap

#: The product at which a matrix is prepared. A store must first be read into memory, so it waits longer.
PREPARING_CALL, LOADING_CALL = 2, 4


class Repeated:
    """What a matrix keeps for its products under the options that it was last given."""

    def __init__(self, options: Keys) -> None:
        self.options = dict(options)
        self.calls = 0
        self.prepared: _native.Prepared | None = None

    @staticmethod
    def takes(options: Keys) -> bool:
        """Returns whether the options are only resources, with values that cannot change."""
        constant = (str, int, float, PurePath, type(None))
        return RESOURCE_OPTIONS.issuperset(options) and all(isinstance(value, constant) for value in options.values())

    def count_call(self, load: Callable[[], Compressed], stored_bytes: int) -> None:
        """Prepares the matrix when that is due. Only a store has `stored_bytes`, which it takes in memory."""
        self.calls += 1
        if self.calls != (LOADING_CALL if stored_bytes else PREPARING_CALL):
            return
        # The job that runs instead reports whatever is wrong.
        with contextlib.suppress(ValueError, OSError, MemoryError):
            settings = _native.Job(Call(self.options).settings())
            if 2 * stored_bytes <= _native.Prepared.allowance(settings):
                self.prepared = _native.Prepared(load().checked, settings, stored_bytes)

    def multiply(self, rows: int, x: Array, reduce: Any, out: Any) -> Any:
        """Returns the product with a vector or a matrix, or `None` if a job must compute it."""
        if self.prepared is None:
            return None
        if out is None:
            if x.dtype.kind != "f" or x.dtype not in NAMES or not x.flags.c_contiguous:
                return None
            out = allocate([rows, *x.shape[1:]], NAMES[x.dtype])[0]
        elif type(out) is not np.ndarray or not (out.base is None or is_on_heap(out)):
            # It may map the same file as `x`, which only a job checks.
            return None
        return out if self.prepared.multiply(x, "sum" if reduce is None else reduce, out) else None

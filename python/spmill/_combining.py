"""The `matmul`, `add` and `mul` of two sparse matrices that have been converted."""

from __future__ import annotations

from typing import Any

from ._call import Call
from ._compressed import Compressed
from ._keywords import Keys
from ._matrix import Matrix
from ._operands import grown_together
from ._results import M, run_to_compressed, run_to_store


def combine(op: str, a: Matrix, b: Matrix, call: Call, **keys: Any) -> Compressed:
    """Computes the result in memory."""
    a, b = grown_together(a, b)
    return run_to_compressed(call, bind_pair(call, op, a, b) | keys, [a, b])


def combine_as(cls: type[M], op: str, a: Matrix, b: Matrix, call: Call, **keys: Any) -> M:
    """Does what `combine` does. If either matrix has ids, the result is in a temporary store, which keeps them."""
    if not (a._has_ids() or b._has_ids()):
        return cls(combine(op, a, b, call, **keys))
    return run_to_store(cls, call, bind_pair(call, op, *grown_together(a, b)) | keys)


def bind_pair(call: Call, op: str, a: Matrix, b: Matrix) -> Keys:
    """Makes two matrices inputs of the call, and returns the step that reads them."""
    a._bind(call, "a")
    b._bind(call, "b")
    return {"name": op, "op": op, "a": "a", "b": "b"}

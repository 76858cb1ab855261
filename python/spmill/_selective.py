"""The `mask` and the `exclude` of a product that keeps only some entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._call import Call
from ._compressed import Compressed
from ._keywords import Keys
from ._matrix import Matrix
from ._operands import bind, header, operand

#: The keys of `matmul` that name a sparse matrix.
PATTERNS = ("mask", "exclude")


def bind_patterns(call: Call, selection: Keys, left: Any, right: Any) -> Keys:
    """Makes the `mask` and `exclude` of a product inputs of the call, and returns the step's keys."""
    keys = dict(selection)
    for name in (name for name in PATTERNS if name in selection):
        pattern = operand(call, selection[name], {}, as_graph=True)
        if isinstance(pattern, Matrix) and pattern._grows and not pattern._has_ids():
            pattern = with_shape(pattern, header(call, left).shape[0], header(call, right).shape[-1], name)
        bind(call, name, pattern)
        keys[name] = name
    return keys


def with_shape(edges: Matrix, rows: int, columns: int, name: str) -> Matrix:
    """Returns a list of edges that has no size of its own in the shape of a product."""
    if rows == columns:
        return edges._grown_to(rows)
    listed = edges._in_memory()
    offsets = np.pad(listed.offsets, (0, max(rows - listed.shape[0], 0)), "edge")[: rows + 1]
    if offsets[-1] < edges.nnz or (edges.nnz and listed.columns.max() >= columns):
        raise ValueError(f"`{name}` has an edge outside the product, which is {rows} x {columns}; a target is a row")
    return Matrix(Compressed((rows, columns), offsets, listed.columns, None))

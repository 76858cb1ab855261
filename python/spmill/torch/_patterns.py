"""A sparse operand as a pattern, which is converted once, and values, which change as a model learns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _compressed
from .._arrays import Array, describe
from .._call import Call
from .._compressed import Compressed
from .._sparse import SparseMatrix, sparse


class Pattern:
    """Where the entries are. If the matrix has weights of its own, they are constants."""

    def __init__(self, matrix: SparseMatrix, order: Array | None = None) -> None:
        self.matrix, self.order = matrix, None if order is None else torch.from_numpy(order)

    @functools.cached_property
    def turned(self) -> tuple[Compressed, Tensor]:
        """Its transpose, and which entry each of those is."""
        data = self.matrix._in_memory()
        numbered = Compressed(data.shape, data.offsets, data.columns, np.arange(len(data.columns), dtype=np.float64))
        turned = SparseMatrix(numbered, options={"quiet": True}).T._in_memory()
        return Compressed(turned.shape, turned.offsets, turned.columns, None), torch.from_numpy(turned.weights).long()

    def bind(self, call: Call, name: str, values: Tensor | None, with_transpose: bool = False) -> None:
        data = self.matrix._data
        if not isinstance(data, Compressed):
            return self.matrix._bind(call, name)
        matrix = data.checked if values is None else data.checked.reweighted(describe(values.contiguous()))
        if with_transpose and values is None:
            matrix = matrix.with_transpose(self.matrix.T._in_memory().checked)
        elif with_transpose and values is not None:
            turned, entries = self.turned
            matrix = matrix.with_transpose(turned.checked.reweighted(describe(values.index_select(0, entries))))
        call.operands[name] = matrix


# By the tensor that owns the indices, with a stamp that changes if they do.
KNOWN = WeakIdKeyDictionary()


def split(matrix: Any) -> tuple[Pattern, Tensor | None]:
    """Its pattern and, on the CPU, its values in that order."""
    if not (_compressed.is_torch_sparse(matrix) or _compressed.is_sparse_tensor(matrix)):
        if not isinstance(matrix, SparseMatrix) and not _compressed.is_scipy(matrix):
            raise TypeError(f"a sparse matrix is wanted here, not a {type(matrix).__name__}; see spmill.sparse")
        return Pattern(sparse(matrix)), None
    rows, columns, values = _compressed.torch_parts(matrix)
    if _compressed.is_torch_sparse(matrix):
        owner, stamp = columns, (tuple(matrix.sparse_sizes()), rows.data_ptr(), version(rows), version(columns))
    else:
        owner, stamp = matrix, (tuple(matrix.shape), len(columns), version(matrix), version(columns))
    known_stamp, pattern = KNOWN.get(owner, (None, None))
    if known_stamp != stamp:
        data, order = _compressed.torch_pattern(matrix, rows, columns)
        pattern = Pattern(SparseMatrix(data, options={"quiet": True}), order)
        KNOWN[owner] = stamp, pattern
    if values is None:
        return pattern, None
    if values.dim() != 1:
        raise ValueError(f"an entry has one value, but these have the shape {tuple(values.shape)}")
    return pattern, values.cpu() if pattern.order is None else values.cpu()[pattern.order]


def version(tensor: Tensor) -> int:
    """The count of changes in place, which is not kept under inference mode."""
    return 0 if tensor.is_inference() else int(tensor._version)

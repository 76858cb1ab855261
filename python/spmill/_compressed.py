"""Compressed rows, from the sparse matrices of other libraries and back. Nothing here imports them."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import NAMES, Array, describe, is_tensor


@dataclass(eq=False)
class Compressed:
    """Rows that are in order, in the types that the engine takes."""

    shape: tuple[int, int]
    offsets: Array
    columns: Array
    weights: Array | None

    @functools.cached_property
    def checked(self) -> _native.Csr:
        arrays = (array for array in (self.offsets, self.columns, self.weights) if array is not None)
        return _native.Csr(self.shape, [(array, NAMES[array.dtype], False) for array in arrays])

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressed, (self.shape, self.offsets, self.columns, self.weights)

    @staticmethod
    def made(parts: Any) -> Compressed:
        """From what the engine returns."""
        (rows, width), offsets, columns, weights = parts
        return Compressed((rows, width), np.asarray(offsets), np.asarray(columns), np.asarray(weights))

    def rows(self) -> Array:
        """Each entry's row."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.offsets))


def is_scipy(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_torch_sparse(value: object) -> bool:
    return "torch_sparse" in sys.modules and isinstance(value, sys.modules["torch_sparse"].SparseTensor)


def is_sparse_tensor(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def is_foreign(value: object) -> bool:
    return is_scipy(value) or is_sparse_tensor(value) or is_torch_sparse(value)


def as_weights(values: Any) -> Array:
    """A copy, as f32 if that holds their type exactly and else as f64."""
    array = describe(values.float() if is_tensor(values) and values.element_size() < 4 else values)[0]
    if array.ndim != 1:
        raise ValueError(f"an entry has one weight, but these have the shape {array.shape}")
    return np.array(array, np.result_type(array.dtype, np.float32))


def pattern(shape: Any, offsets: Array, columns: Array) -> tuple[Compressed, Array | None]:
    """A checked copy with no weights and, if any row had to be sorted, the order of the entries in it."""
    rows, width = map(int, shape)
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise ValueError(f"the columns run from {columns.min()} to {columns.max()}, which is outside {rows} x {width}")
    if len(offsets) != rows + 1 or offsets[0] != 0 or offsets[-1] != len(columns) or (np.diff(offsets) < 0).any():
        raise ValueError(f"{rows} rows need {rows + 1} offsets, which rise from 0 to {len(columns)}")
    narrow = len(columns) < 2**31
    made = Compressed((rows, width), offsets.astype(np.int32 if narrow else np.int64), columns.astype(np.uint32), None)
    starts_a_row = np.zeros(len(columns) + 1, bool)
    starts_a_row[offsets] = True
    if (starts_a_row[1:-1] | (columns[1:] >= columns[:-1])).all():
        return made, None
    order = np.lexsort((columns, made.rows()))
    made.columns = made.columns[order]
    return made, order


def offsets_of(rows: Array, count: int) -> Array:
    """From each entry's row, in order."""
    return np.searchsorted(rows, np.arange(count + 1))


def torch_parts(matrix: Any) -> tuple[Any, Any, Any]:
    """A sparse tensor's row offsets (or rows, if it is COO), columns and values, which keep their gradient."""
    if is_torch_sparse(matrix):
        offsets, columns, values = matrix.csr()
        return offsets, columns, values
    if matrix.dim() != 2 or matrix.dense_dim():
        raise ValueError(f"a sparse tensor must have two sparse axes and no others, not {tuple(matrix.shape)}")
    if matrix.layout == sys.modules["torch"].sparse_csr:
        return matrix.crow_indices(), matrix.col_indices(), matrix.values()
    matrix = (matrix if matrix.is_sparse else matrix.to_sparse_coo()).coalesce()
    rows, columns = matrix.indices()
    return rows, columns, matrix.values()


def torch_pattern(matrix: Any, rows: Any, columns: Any) -> tuple[Compressed, Array | None]:
    """As `pattern`, from the first two of `torch_parts`."""
    rows, columns = describe(rows)[0], describe(columns)[0]
    if is_torch_sparse(matrix):
        return pattern(matrix.sparse_sizes(), rows, columns)
    is_compressed = matrix.layout == sys.modules["torch"].sparse_csr
    return pattern(matrix.shape, rows if is_compressed else offsets_of(rows, matrix.shape[0]), columns)


def from_foreign(matrix: Any) -> Compressed:
    """A copy. Repeats mean what they do in their own library: only torch_sparse's stay apart."""
    if is_scipy(matrix):
        if matrix.ndim != 2:
            raise ValueError(f"a sparse matrix has two axes, not {matrix.shape}")
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        (made, order), values = pattern(matrix.shape, matrix.indptr, matrix.indices), matrix.data
    else:
        rows, columns, values = torch_parts(matrix)
        made, order = torch_pattern(matrix, rows, columns)
    if values is not None:
        made.weights = as_weights(values) if order is None else as_weights(values)[order]
    return made


def from_weighted_edges(edges: Array, values: Any, square: bool) -> Compressed:
    """Of the least size that holds them. An edge `source target` is `A[target, source]`."""
    weights = as_weights(values)
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iu" or edges.size != 2 * len(weights):
        raise ValueError(f"{len(weights)} weights need integer edges of (2, {len(weights)}), not {edges.shape}")
    sources, targets = edges if len(edges) == 2 else edges.T
    if edges.min(initial=0) < 0 or edges.max(initial=0) >= 2**32 - 1:
        raise ValueError(f"ids run from 0 to 2**32 - 2, but these run from {edges.min()} to {edges.max()}")
    shape = [int(ends.max()) + 1 if ends.size else 0 for ends in ([edges] * 2 if square else [targets, sources])]
    order = np.lexsort((sources, targets))
    made, _ = pattern(shape, offsets_of(targets[order], shape[0]), sources[order])
    made.weights = weights[order]
    return made


def to_scipy(matrix: Compressed) -> Any:
    import scipy.sparse

    weights = np.ones(len(matrix.columns), np.float32) if matrix.weights is None else matrix.weights.copy()
    index = np.int32 if max(*matrix.shape, len(weights)) < 2**31 else np.int64
    return scipy.sparse.csr_array((weights, matrix.columns.astype(index), matrix.offsets.astype(index)), matrix.shape)


def to_torch(matrix: Compressed, values: Any, model: Any) -> Any:
    """With `values` for its weights, as a tensor of the model's class, layout and device."""
    import torch

    is_tensor_class = not is_torch_sparse(model)
    device = model.device if is_tensor_class else model.device()
    offsets, columns = (torch.from_numpy(x.astype(np.int64)).to(device) for x in (matrix.offsets, matrix.columns))
    values = None if values is None else values.to(device)
    if not is_tensor_class:
        parts = {"rowptr": offsets, "col": columns, "value": values}
        return type(model)(**parts, sparse_sizes=matrix.shape, is_sorted=True, trust_data=True)
    if model.layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(offsets, columns, values, matrix.shape, check_invariants=False)
    indices = torch.stack([torch.from_numpy(matrix.rows()).to(device), columns])
    made = torch.sparse_coo_tensor(indices, values, matrix.shape, check_invariants=False, is_coalesced=True)
    return made if model.is_sparse else made.to_sparse(layout=model.layout)

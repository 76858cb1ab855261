"""Converts the sparse matrices of SciPy, torch and torch_sparse to CSR and back.

Importing this module imports none of them. Their flags, such as `is_coalesced`, `is_sorted` and
`has_canonical_format`, are only their owner's claims, so the indices themselves are always read.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ._arrays import describe
from ._compressed import (
    Compressed,
    Indices,
    as_weights,
    compress_rows,
    expand_offsets,
    from_entries,
    is_ascending,
    pattern_if_sorted,
    pattern_of,
)
from ._tensors import is_tensor


def is_scipy(value: object) -> bool:
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and bool(issparse(value))


def is_torch_sparse(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch_sparse"), "SparseTensor", ()))


def is_sparse_tensor(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def is_foreign(value: object) -> bool:
    """Returns whether this is a sparse matrix of another library."""
    return is_scipy(value) or is_sparse_tensor(value) or is_torch_sparse(value)


def from_foreign(matrix: Any) -> Compressed:
    """Copies a matrix. Repeated entries are summed, except in torch_sparse, which keeps them apart."""
    if is_scipy(matrix):
        return from_scipy(matrix)
    if is_torch_sparse(matrix):
        return from_entries(torch_sparse_indices(matrix), matrix.storage.value(), merge_repeats=False)
    return from_entries(*tensor_entries(matrix), merge_repeats=True)


def from_scipy(matrix: Any) -> Compressed:
    if matrix.ndim != 2:
        raise ValueError(f"a sparse matrix has two axes, not {matrix.shape}")
    shape = int(matrix.shape[0]), int(matrix.shape[1])
    if matrix.format == "csr":
        indices, values = Indices(shape, matrix.indptr, matrix.indices, is_compressed=True), matrix.data
    else:
        listed = matrix.tocoo(copy=False)
        indices, values = Indices(shape, listed.row, listed.col), listed.data
    weights = as_weights(values)
    if pattern := pattern_if_sorted(indices, allow_repeats=False):
        return pattern.with_weights(weights)
    # SciPy sorts faster than NumPy does. It sums repeats in the values' own type, so it is given floats.
    wide = weights if values.dtype == np.float32 else weights.astype(np.float64, copy=False)
    positions = indices.row_of_each_entry(), indices.columns
    merged = sys.modules["scipy.sparse"].coo_array((wide, positions), shape).tocsr()
    return pattern_of(shape, merged.indptr, merged.indices).with_weights(merged.data.astype(weights.dtype))


def torch_sparse_indices(matrix: Any) -> Indices:
    """Returns views of a `SparseTensor`'s indices. It may hold its rows, their offsets, or both."""
    storage, (height, width) = matrix.storage, matrix.sparse_sizes()
    columns = describe(storage.col())[0]
    if not storage.has_row():
        return Indices((height, width), describe(storage.rowptr())[0], columns, is_compressed=True)
    rows = describe(storage.row())[0]
    offsets = describe(storage.rowptr())[0] if storage.has_rowptr() else None
    # No offsets can describe rows that are out of order, so only sorted rows can contradict them.
    if offsets is not None and is_ascending(rows) and not np.array_equal(offsets, compress_rows(rows, height)):
        raise ValueError("this SparseTensor's `row` and `rowptr` disagree, as when one is changed; build it again")
    return Indices((height, width), rows, columns)


def tensor_entries(matrix: Any) -> tuple[Indices, Any]:
    """Returns views of a sparse tensor's indices and values, as they are stored and with no gradient."""
    if matrix.dim() != 2 or matrix.dense_dim():
        raise ValueError(f"a sparse tensor must have two sparse axes and no others, not {tuple(matrix.shape)}")
    torch, matrix, (height, width) = sys.modules["torch"], matrix.detach(), matrix.shape
    if matrix.layout == torch.sparse_csr:
        offsets, columns = describe(matrix.crow_indices())[0], describe(matrix.col_indices())[0]
        return Indices((height, width), offsets, columns, is_compressed=True), matrix.values()
    if matrix.layout == torch.sparse_csc:
        offsets, rows = describe(matrix.ccol_indices())[0], describe(matrix.row_indices())[0]
        return Indices((height, width), rows, expand_offsets(offsets, width, len(rows))), matrix.values()
    listed = matrix if matrix.is_sparse else matrix.to_sparse_coo()
    rows, columns = describe(listed._indices())[0]
    return Indices((height, width), rows, columns), listed._values()


def component_arrays(matrix: Any) -> list[Any]:
    """Returns the dense arrays or tensors in which another library's sparse matrix is stored."""
    if is_scipy(matrix):
        # A dictionary of keys has no arrays, and each other format has some of these.
        names = [] if matrix.format == "dok" else ["data", "indices", "indptr", "row", "col"]
        return [getattr(matrix, name) for name in names if hasattr(matrix, name)]
    if is_torch_sparse(matrix):
        storage = matrix.storage
        parts = [storage.value(), storage.col(), storage._row, storage._rowptr]
        return [part for part in parts if part is not None]
    torch, matrix = sys.modules["torch"], matrix.detach()
    if matrix.is_sparse:
        return [matrix._values(), matrix._indices()]
    if matrix.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [matrix.values(), matrix.crow_indices(), matrix.col_indices()]
    return [matrix.values(), matrix.ccol_indices(), matrix.row_indices()]


def to_scipy(matrix: Compressed) -> Any:
    import scipy.sparse

    weights = np.ones(len(matrix.columns), np.float32) if matrix.weights is None else matrix.weights.copy()
    index = np.int32 if max(*matrix.shape, len(weights)) < 2**31 else np.int64
    return scipy.sparse.csr_array((weights, matrix.columns.astype(index), matrix.offsets.astype(index)), matrix.shape)


def to_tensor(pattern: Compressed, values: Any, layout: Any) -> Any:
    """Builds a tensor on the device of `values`, from a pattern that has no repeats."""
    torch = sys.modules["torch"]
    if layout == torch.sparse_csr:
        offsets, columns = index_tensor(pattern.offsets, values.device), index_tensor(pattern.columns, values.device)
        return torch.sparse_csr_tensor(offsets, columns, values, pattern.shape, check_invariants=False)
    indices = as_index(pattern, values.device)
    listed = torch.sparse_coo_tensor(indices, values, pattern.shape, check_invariants=False, is_coalesced=True)
    if layout == torch.sparse_coo:
        return listed
    return listed.to_dense() if layout == torch.strided else listed.to_sparse(layout=layout)


def to_torch_sparse(pattern: Compressed, values: Any, model: Any) -> Any:
    """Builds a `SparseTensor` of the model's class, on its device. `values` may be `None`."""
    device = model.device()
    return type(model)(
        rowptr=index_tensor(pattern.offsets, device),
        col=index_tensor(pattern.columns, device),
        value=None if values is None else values.to(device),
        sparse_sizes=pattern.shape,
        is_sorted=True,
        trust_data=True,
    )


def to_class_of(model: Any, matrix: Compressed) -> Any:
    """Converts a matrix with weights to the class, layout and device of another library's matrix."""
    if is_scipy(model):
        return type(model)(to_scipy(matrix))
    values = sys.modules["torch"].from_numpy(matrix.weights)
    if is_torch_sparse(model):
        return to_torch_sparse(matrix, values, model)
    return to_tensor(matrix, values.to(model.device), model.layout)


def index_tensor(ids: Any, device: Any) -> Any:
    return sys.modules["torch"].from_numpy(ids.astype(np.int64)).to(device)


def as_index(pattern: Compressed, device: Any) -> Any:
    """Returns a tensor of the entries' rows and then their columns."""
    return sys.modules["torch"].stack([index_tensor(ids, device) for ids in (pattern.rows(), pattern.columns)])

"""A sparse matrix as plain tensors, which is the only form that torch's compiler can follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from .._interop import is_torch_sparse

#: Under `coo`, `rows` has each entry's row, and under `csr` each row's offset.
#: Under `handle`, `rows` and `columns` are one tensor, which stands for a converted pattern.
Layout = Literal["coo", "csr", "handle"]


@dataclass
class Entries:
    """A matrix's entries, in any order. Repeats stay apart."""

    rows: Tensor
    columns: Tensor
    values: Tensor | None
    shape: tuple[int, int]
    layout: Layout = "coo"


def is_edge_index(value: object) -> bool:
    """Returns whether this is an `EdgeIndex` of PyTorch Geometric, without importing that."""
    return isinstance(value, Tensor) and hasattr(type(value), "get_sparse_size")


def from_index(index: Tensor, values: Tensor | None, height: int, width: int) -> Entries:
    """Reads a tensor that has the entries' rows and then their columns."""
    if index.dim() != 2 or index.shape[0] != 2 or index.is_floating_point():
        raise ValueError(f"an index has integers in the shape (2, entries), not {index.dtype} in {tuple(index.shape)}")
    if values is not None and values.shape[:1] != index.shape[1:]:
        raise ValueError(f"the index has {index.shape[1]} entries, but the values have the shape {tuple(values.shape)}")
    plain = index._data if is_edge_index(index) else index
    return Entries(plain[0], plain[1], values, (height, width))


def from_edge_index(edges: Any, values: Tensor | None = None, width: int | None = None) -> Entries:
    """Reads an `EdgeIndex` as its `matmul` does. It has `width` columns if it states no number of its own."""
    # The compiler follows this attribute, but no method of a tensor's subclass.
    rows, columns = edges._sparse_size
    if columns is None:
        columns = edges.get_sparse_size(1) if width is None or edges.is_undirected else width
    return from_index(edges, values, edges.get_sparse_size(0) if rows is None else rows, columns)


def transposed(entries: Entries) -> Entries:
    assert entries.layout == "coo"
    return Entries(entries.columns, entries.rows, entries.values, (entries.shape[1], entries.shape[0]))


def from_sparse_tensor(matrix: Any) -> Entries:
    """Reads a `SparseTensor` of torch_sparse."""
    storage, (height, width) = matrix.storage, matrix.sparse_sizes()
    if storage.has_row():
        return Entries(storage.row(), storage.col(), storage.value(), (height, width))
    return Entries(storage.rowptr(), storage.col(), storage.value(), (height, width), "csr")


def listed(matrix: Any) -> Entries | None:
    """Returns the entries of a matrix that holds them in plain tensors, and `None` for any other."""
    if isinstance(matrix, Entries):
        return matrix
    if is_edge_index(matrix):
        return from_edge_index(matrix)
    return from_sparse_tensor(matrix) if is_torch_sparse(matrix) else None


def gives_no_values(op: str, b: Any, left_values: Tensor | None, right_values: Tensor | None) -> bool:
    """Returns whether this is a `SparseTensor`'s product with another, `b`, where neither has values.

    As in torch_sparse, such a result has none either.
    """
    return op == "matmul" and is_torch_sparse(b) and left_values is None and right_values is None

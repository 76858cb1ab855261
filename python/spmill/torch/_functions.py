"""Products, sums and intersections, under the names and arguments that torch_sparse and DGL give them."""

from __future__ import annotations

from typing import Any, overload

import torch
from torch import Tensor

from .._interop import is_foreign
from .._keywords import device_name
from .._options import Reduce
from .._overlap import overlap
from .._tracing import untraced
from ._chunked import check_count, check_shape
from ._entries import from_index
from ._products import by_dense, by_sparse, masked_product, product, sparse_product


def sampled_matmul(a: Any, b: Any, mask: Any) -> Any:
    """Returns `a @ b` at exactly the entries of the sparse `mask`, whose values are ignored.

    The factors are both dense or both sparse. The result of dense ones has the class and the layout of `mask`, or
    is a COO tensor if `mask` is not of torch. Their axes after the first two are heads.
    """
    return masked_product(a, b, mask, None, {})


def matmul(src: Any, other: Any, reduce: Reduce | None = "sum", *, mask: Any = None) -> Any:
    """Returns `src @ other`, for a dense or a sparse `other`. `reduce` is `sum` (or `add`), `mean`, `min` or `max`.

    With a `mask`, it is `sampled_matmul`.
    """
    if mask is not None:
        return masked_product(src, other, mask, reduce, {})
    return product(src, other, reduce, {})


def chunked_sp_matmul(
    adj: Any,
    x: Tensor,
    num_chunks: int,
    reduce: Reduce | None = "add",
    device: Any = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Returns `adj @ x`, in `num_chunks` row blocks of `adj` and as many column blocks of `x`.

    It is computed on `device`, which by default is a GPU if that would gain, and returns to that of `x`.
    """
    check_count(num_chunks)
    if out is not None:
        refuse_overlap(out, adj, x)
    if isinstance(device, int):
        device = f"cuda:{device}"
    elif str(device) == "cuda":
        # To torch this is one GPU, and to the engine it would be all of them.
        device = x.device if x.is_cuda else f"cuda:{torch.cuda.current_device() if torch.cuda.is_available() else 0}"
    options = {"row_chunks": num_chunks, "col_chunks": num_chunks, "device": device_name(device)}
    y = by_dense(adj, x, reduce, options)[0]
    if out is None:
        return y
    check_shape(out, y.shape)
    return out.copy_(y)


@untraced
def refuse_overlap(out: Tensor, adj: Any, x: Tensor) -> None:
    if overlap(out, x):
        raise ValueError("`out` overlaps `x`, every row of which any block may read; give it memory of its own")
    if is_foreign(adj) and overlap(out, adj):
        raise ValueError("`out` overlaps the values or the indices of `adj`; give it memory of its own")


@overload
def spmm(src: Any, other: Tensor, reduce: Reduce | None = "sum") -> Tensor: ...
@overload
def spmm(index: Tensor, value: Tensor | None, m: int, n: int, matrix: Tensor) -> Tensor: ...
def spmm(*arguments: Any, **keywords: Any) -> Tensor:
    """Returns `src @ other` for a dense `other`, whose axes before the last two are a batch.

    In the second form, the sparse matrix has the shape `(m, n)`, and `value[i]` at row `index[0, i]` and column
    `index[1, i]`.
    """
    form: Any = spmm_of_index if len(arguments) + len(keywords) > 3 else spmm_of_matrix
    return form(*arguments, **keywords)


def spmm_of_matrix(src: Any, other: Tensor, reduce: Reduce | None = "sum") -> Tensor:
    return by_dense(src, other, reduce, {})[0]


def spmm_of_index(index: Tensor, value: Tensor | None, m: int, n: int, matrix: Tensor) -> Tensor:
    if value is not None and value.dtype != matrix.dtype:
        # torch_sparse multiplies these two, so the result has the wider type.
        matrix = matrix.to(torch.promote_types(value.dtype, matrix.dtype))
    return spmm_of_matrix(from_index(index, value, m, n), matrix)


def spmm_sum(src: Any, other: Tensor) -> Tensor:
    """Returns the sum, over each row's entries, of the value times a row of `other`."""
    return spmm_of_matrix(src, other, "sum")


def spmm_add(src: Any, other: Tensor) -> Tensor:
    """Is another name for `spmm_sum`."""
    return spmm_of_matrix(src, other, "sum")


def spmm_mean(src: Any, other: Tensor) -> Tensor:
    """Returns `spmm_sum`, with each row divided by its count of entries. An empty row gives 0."""
    return spmm_of_matrix(src, other, "mean")


def spmm_min(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's least term, and its entry's position. An empty row gives 0 and the count of entries."""
    return by_dense(src, other, "min", {})


def spmm_max(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's greatest term, and its entry's position. An empty row gives 0 and the count of entries."""
    return by_dense(src, other, "max", {})


@overload
def spspmm(src: Any, other: Any, reduce: Reduce | None = "sum") -> Any: ...
@overload
def spspmm(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> tuple[Tensor, Tensor | None]: ...
def spspmm(*arguments: Any, **keywords: Any) -> Any:
    """Returns `src @ other` for a sparse `other`. A mean, a minimum or a maximum raises `NotImplementedError`.

    In the second form, the matrices have the shapes `(m, k)` and `(k, n)`, and the result is an index and its values.
    Entries may be in any order, so `coalesced` changes nothing.
    """
    form: Any = spspmm_of_indices if len(arguments) + len(keywords) > 3 else spspmm_of_matrices
    return form(*arguments, **keywords)


def spspmm_of_matrices(src: Any, other: Any, reduce: Reduce | None = "sum") -> Any:
    return sparse_product(src, other, reduce, {})


def spspmm_of_indices(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> tuple[Tensor, Tensor | None]:
    index, values = by_sparse("matmul", from_index(indexA, valueA, m, k), from_index(indexB, valueB, k, n), {})
    return index, None if valueA is None and valueB is None else values


def spspmm_sum(src: Any, other: Any) -> Any:
    """Returns `spspmm(src, other)`."""
    return spspmm_of_matrices(src, other)


def spspmm_add(src: Any, other: Any) -> Any:
    """Returns `spspmm(src, other)`."""
    return spspmm_of_matrices(src, other)


def sp_add(a: Any, b: Any) -> Any:
    """Returns `a + b`, on the union of their patterns. Parallel entries are merged."""
    return by_sparse("add", a, b, {})


def sp_mul(a: Any, b: Any) -> Any:
    """Returns `a * b` entry by entry, on the intersection of their patterns. Parallel entries are an error."""
    return by_sparse("mul", a, b, {})

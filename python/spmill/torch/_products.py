"""Products, sums and intersections, under the names and arguments that torch_sparse and DGL give them."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .. import _compressed
from .._arrays import is_tensor
from .._call import Keys
from .._compressed import Compressed
from .._sparse import SparseMatrix
from ._autograd import ByDense, BySparse
from ._chunked import fitting, overlap
from ._patterns import Pattern, split


def reduction(reduce: str | None) -> str:
    if reduce not in (None, "sum", "add", "mean", "min", "max"):
        raise ValueError(f"unknown reduction `{reduce}`; use one of: sum, add, mean, min, max")
    return "sum" if reduce is None or reduce == "add" else reduce


def real_for(dtype: torch.dtype) -> torch.dtype:
    """What values of this type are computed in."""
    if dtype.is_complex:
        raise TypeError(f"a matrix holds real numbers, not {dtype}")
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64


def by_dense(src: Any, other: Tensor, reduce: str | None, options: Keys) -> tuple[Tensor, Tensor | None]:
    reduce = reduction(reduce)
    if not is_tensor(other) or other.layout != torch.strided:
        raise TypeError(f"a dense tensor is wanted here, not this {type(other).__name__}")
    (pattern, values), real, x = split(src), real_for(other.dtype), other.cpu()
    if pattern.matrix._grows and x.dim():
        pattern = Pattern(pattern.matrix._sized(x.shape[-2:][0]))
    values = None if values is None else values.to(real)
    y, arg = ByDense.apply(values, x if x.is_floating_point() else x.to(real), pattern, reduce, options)
    if arg is not None and pattern.order is not None:
        arg = torch.cat([pattern.order, torch.tensor([len(pattern.order)])])[arg]
    y = y.to(other.device) if x.is_floating_point() else y.to(other)
    return y, None if arg is None else arg.to(other.device)


def by_sparse(op: str, a: Any, b: Any, options: Keys) -> Any:
    (first, left), (second, right) = split(a), split(b)
    if first.matrix._grows or second.matrix._grows:
        sized = first.matrix._sized(second.matrix.shape[0]), second.matrix._sized(first.matrix.shape[1])
        first, second = map(Pattern, sized)
    constants = [torch.float64 for pattern in (first, second) if pattern.matrix.dtype.itemsize == 8]
    dtypes = [values.dtype for values in (left, right) if values is not None] + constants
    dtype = functools.reduce(torch.promote_types, dtypes or [torch.float32])
    made: list[Compressed] = []
    operands = (None if values is None else values.to(real_for(dtype)) for values in (left, right))
    values = BySparse.apply(*operands, (op, first, second, real_for(dtype), options), made)

    if _compressed.is_torch_sparse(a) or _compressed.is_sparse_tensor(a):
        is_a_pattern = op == "matmul" and left is None and right is None and _compressed.is_torch_sparse(b)
        return _compressed.to_torch(made[0], None if is_a_pattern else values.to(dtype), a)
    if values.requires_grad:
        raise TypeError(f"the result would be a {type(a).__name__}, which has no gradient; make that a sparse tensor")
    result = Compressed(made[0].shape, made[0].offsets, made[0].columns, values.numpy())
    return SparseMatrix(result) if isinstance(a, SparseMatrix) else type(a)(_compressed.to_scipy(result))


def sparse_product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if reduction(reduce) != "sum":
        raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
    return by_sparse("matmul", src, other, options)


def product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if isinstance(other, SparseMatrix) or _compressed.is_foreign(other):
        return sparse_product(src, other, reduce, options)
    if not is_tensor(other):
        raise ValueError(f"`other` must be a tensor or a sparse matrix, not a {type(other).__name__}")
    return by_dense(src, other, reduce, options)[0]


def matmul(src: Any, other: Any, reduce: str | None = "sum") -> Any:
    """`src @ other`, for a dense or a sparse `other`. `reduce` is `sum` (or `add`), `mean`, `min` or `max`."""
    return product(src, other, reduce, {})


def chunked_sp_matmul(
    adj: Any, x: Tensor, num_chunks: int, reduce: str | None = "add", device: Any = None, *, out: Tensor | None = None
) -> Tensor:
    """`adj @ x`, in `num_chunks` row blocks of `adj` and as many column blocks of `x`.

    It is computed on `device`, which by default is a GPU if that would gain, and returns to that of `x`.
    """
    if num_chunks < 1:
        raise ValueError(f"`num_chunks` is at least 1, not {num_chunks}")
    if out is not None and overlap(out, x):
        raise ValueError("`out` overlaps `x`, every row of which any block may read; give it memory of its own")
    device = f"cuda:{device}" if isinstance(device, int) else device
    options = {"row_chunks": num_chunks, "col_chunks": num_chunks, "device": device}
    y = by_dense(adj, x, reduce, options)[0]
    return y if out is None else fitting(out, y.shape).copy_(y)


def spmm(src: Any, other: Tensor, reduce: str | None = "sum") -> Tensor:
    """`src @ other` for a dense `other`, whose axes before the last two are a batch."""
    return by_dense(src, other, reduce, {})[0]


def spmm_sum(src: Any, other: Tensor) -> Tensor:
    """The sum, over each row's entries, of the value times a row of `other`."""
    return spmm(src, other, "sum")


def spmm_add(src: Any, other: Tensor) -> Tensor:
    """As `spmm_sum`."""
    return spmm(src, other, "sum")


def spmm_mean(src: Any, other: Tensor) -> Tensor:
    """That sum, over the row's count of entries. An empty row gives 0."""
    return spmm(src, other, "mean")


def spmm_min(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """The least of those terms, and the position of its entry. An empty row gives 0, and the count of entries."""
    return by_dense(src, other, "min", {})


def spmm_max(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest of those terms, and the position of its entry. An empty row gives 0, and the count of entries."""
    return by_dense(src, other, "max", {})


def spspmm(src: Any, other: Any, reduce: str | None = "sum") -> Any:
    """`src @ other` for a sparse `other`. A mean, a minimum or a maximum raises `NotImplementedError`."""
    return sparse_product(src, other, reduce, {})


def spspmm_sum(src: Any, other: Any) -> Any:
    """As `spspmm`."""
    return spspmm(src, other)


def spspmm_add(src: Any, other: Any) -> Any:
    """As `spspmm`."""
    return spspmm(src, other)


def sp_add(a: Any, b: Any) -> Any:
    """`a + b`, on the union of their patterns. Parallel entries are merged."""
    return by_sparse("add", a, b, {})


def sp_mul(a: Any, b: Any) -> Any:
    """`a * b` entry by entry, on the intersection of their patterns. Parallel entries are an error."""
    return by_sparse("mul", a, b, {})

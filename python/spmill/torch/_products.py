"""Products, sums and intersections, under the names and arguments that torch_sparse and DGL give them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._call import Keys
from .._compressed import Compressed
from .._dtypes import is_tensor
from .._interop import is_foreign, is_sparse_tensor, is_torch_sparse, to_class_of, to_torch_sparse
from .._matrix import Matrix
from .._operands import row_count
from .._overlap import overlap
from .._selective import with_shape
from ._autograd import SparseOperation, SparseValues, Spmm
from ._chunked import check_shape
from ._patterns import Operand, Pattern, sparse_operand
from ._sampled import SampledForm, SampledValues
from ._values import BuildTensor


def reduction(reduce: str | None) -> str:
    if reduce not in (None, "sum", "add", "mean", "min", "max"):
        raise ValueError(f"unknown reduction `{reduce}`; use one of: sum, add, mean, min, max")
    return "sum" if reduce is None or reduce == "add" else reduce


def working_type(dtype: torch.dtype) -> torch.dtype:
    """Returns the type in which values of this type are computed."""
    if dtype.is_complex:
        raise TypeError(f"a matrix holds real numbers, not {dtype}")
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64


def as_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts a result to its operands' type. It raises where an integer would wrap around."""
    if not dtype.is_floating_point and dtype != torch.bool and values.numel():
        least, greatest, limits = values.min().item(), values.max().item(), torch.iinfo(dtype)
        if not limits.min - 1 < least <= greatest < limits.max + 1:
            raise ValueError(
                f"the result runs from {least:g} to {greatest:g}, which {dtype} cannot hold; "
                "convert the operands to a wider type"
            )
    return values.to(dtype)


def by_dense(src: Any, other: Tensor, reduce: str | None, options: Keys) -> tuple[Tensor, Tensor | None]:
    """Returns the product with a dense tensor and, under `min` and `max`, its arg."""
    reduce = reduction(reduce)
    if not is_tensor(other) or other.layout != torch.strided:
        raise TypeError(f"a dense tensor is wanted here, not this {type(other).__name__}")
    a, working = sparse_operand(src), working_type(other.dtype)
    if other.dim():
        a = a.grown_to(row_count(other.shape))
    x = other if other.is_floating_point() else other.to(working)
    values = None if a.values is None else a.values.to(x.device, working)
    y, arg = Spmm.apply(values, x, a.pattern, reduce, options)
    if arg is not None and a.reordering is not None:
        # The caller counts entries in the order of its own list, whose length marks an empty row.
        arg = torch.from_numpy(np.append(a.reordering.sources, len(a.reordering.targets))).to(arg.device)[arg]
    if not other.is_floating_point():
        y = as_type(y, other.dtype)
    return y, arg


def result_type(operands: list[Operand]) -> torch.dtype:
    """Returns the type of the values of a result of two sparse operands."""
    dtypes = [each.dtype for each in operands if each.dtype is not None]
    constants = [each.pattern.matrix for each in operands if each.dtype is None]
    dtype = functools.reduce(torch.promote_types, dtypes or [torch.float32])
    if any(matrix.dtype == np.float64 for matrix in constants):
        return torch.promote_types(dtype, torch.float64)
    if not dtype.is_floating_point and any(matrix._has_weights() for matrix in constants):
        return torch.promote_types(dtype, torch.float32)
    return dtype


def mask_pattern(mask: Any, rows: int, columns: int) -> Pattern:
    """Returns the pattern, in memory, of the mask of a product that has this shape."""
    pattern = sparse_operand(mask).pattern
    matrix = with_shape(pattern.matrix, rows, columns, "mask") if pattern.matrix._grows else pattern.matrix
    return pattern if matrix._data is pattern.matrix._in_memory() else Pattern(Matrix(matrix._in_memory()))


def as_tensor(values: Tensor, pattern: Compressed, layout: torch.layout) -> Any:
    """Builds a sparse tensor at the entries of a mask, which another library may list more than once."""
    if np.any((np.diff(pattern.columns) == 0) & (np.diff(pattern.rows()) == 0)):
        raise ValueError("`mask` has an entry more than once, which a sparse tensor cannot hold; coalesce it")
    return BuildTensor.apply(values, pattern, layout)


def by_sparse(op: str, a: Any, b: Any, options: Keys, mask: Any = None) -> Any:
    """Returns the `matmul`, `add` or `mul` of two sparse matrices, in the class of the first."""
    left, right = sparse_operand(a), sparse_operand(b)
    left, right = left.grown_to(right.pattern.matrix.shape[0]), right.grown_to(left.pattern.matrix.shape[1])
    dtype = result_type([left, right])
    operation = SparseOperation(op, (left.pattern, right.pattern), working_type(dtype), options)
    if mask is not None:
        operation.mask = mask_pattern(mask, left.pattern.matrix.shape[0], right.pattern.matrix.shape[1])
    operands = [None if each.values is None else each.values.to("cpu", operation.dtype) for each in (left, right)]
    values = SparseValues.apply(*operands, operation)

    if is_sparse_tensor(a):
        build = BuildTensor.apply if mask is None else as_tensor
        return build(as_type(values, dtype).to(a.device), operation.result, a.layout)
    if is_torch_sparse(a):
        # As in torch_sparse, the product of two matrices that have no values has none.
        has_no_values = op == "matmul" and is_torch_sparse(b) and left.values is None and right.values is None
        has_no_values = has_no_values and mask is None
        return to_torch_sparse(operation.result, None if has_no_values else as_type(values, dtype), a)
    if values.requires_grad:
        raise TypeError(f"the result would be a {type(a).__name__}, which has no gradient; make that a sparse tensor")
    result = operation.result.with_weights(values.numpy())
    return type(a)(result) if isinstance(a, Matrix) else to_class_of(a, result)


def sparse_product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if reduction(reduce) != "sum":
        raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
    return by_sparse("matmul", src, other, options)


def product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if isinstance(other, Matrix) or is_foreign(other):
        return sparse_product(src, other, reduce, options)
    if not is_tensor(other):
        raise ValueError(f"`other` must be a tensor or a sparse matrix, not a {type(other).__name__}")
    return by_dense(src, other, reduce, options)[0]


def is_dense(value: Any) -> bool:
    return is_tensor(value) and value.layout == torch.strided


def masked_product(a: Any, b: Any, mask: Any, reduce: str | None, options: Keys) -> Any:
    if reduction(reduce) != "sum":
        raise NotImplementedError(f"a product with a `mask` has only the sum, not the {reduce}")
    if not is_dense(a) and not is_dense(b):
        return by_sparse("matmul", a, b, options, mask)
    if not (is_dense(a) and is_dense(b) and a.dim() == b.dim() == 2):
        raise ValueError("`mask` is for a product of two sparse matrices, or of two dense tensors of two axes")
    pattern, dtype = mask_pattern(mask, a.shape[0], b.shape[1]), torch.promote_types(a.dtype, b.dtype)
    factors = (factor.to("cpu", working_type(dtype)) for factor in (a, b))
    values = as_type(SampledValues.apply(*factors, SampledForm(pattern, options)), dtype)
    entries = pattern.matrix._in_memory().with_weights(None)
    if is_torch_sparse(mask):
        return to_torch_sparse(entries, values, mask)
    return as_tensor(values.to(a.device), entries, mask.layout if is_sparse_tensor(mask) else torch.sparse_coo)


def sampled_matmul(a: Any, b: Any, mask: Any) -> Any:
    """Returns `a @ b` at exactly the entries of the sparse `mask`, whose values are ignored.

    The factors are both dense or both sparse. The result of dense ones has the class and the layout of `mask`, or
    is a COO tensor if `mask` is not of torch.
    """
    return masked_product(a, b, mask, None, {})


def matmul(src: Any, other: Any, reduce: str | None = "sum", *, mask: Any = None) -> Any:
    """Returns `src @ other`, for a dense or a sparse `other`. `reduce` is `sum` (or `add`), `mean`, `min` or `max`.

    With a `mask`, it is `sampled_matmul`.
    """
    if mask is not None:
        return masked_product(src, other, mask, reduce, {})
    return product(src, other, reduce, {})


def chunked_sp_matmul(
    adj: Any, x: Tensor, num_chunks: int, reduce: str | None = "add", device: Any = None, *, out: Tensor | None = None
) -> Tensor:
    """Returns `adj @ x`, in `num_chunks` row blocks of `adj` and as many column blocks of `x`.

    It is computed on `device`, which by default is a GPU if that would gain, and returns to that of `x`.
    """
    if num_chunks < 1:
        raise ValueError(f"`num_chunks` is at least 1, not {num_chunks}")
    if out is not None and overlap(out, x):
        raise ValueError("`out` overlaps `x`, every row of which any block may read; give it memory of its own")
    if out is not None and is_foreign(adj) and overlap(out, adj):
        raise ValueError("`out` overlaps the values or the indices of `adj`; give it memory of its own")
    if isinstance(device, int):
        device = f"cuda:{device}"
    elif str(device) == "cuda":
        # To torch this is one GPU, and to the engine it would be all of them.
        device = x.device if x.is_cuda else f"cuda:{torch.cuda.current_device() if torch.cuda.is_available() else 0}"
    options = {"row_chunks": num_chunks, "col_chunks": num_chunks, "device": device}
    y = by_dense(adj, x, reduce, options)[0]
    if out is None:
        return y
    check_shape(out, y.shape)
    return out.copy_(y)


def spmm(src: Any, other: Tensor, reduce: str | None = "sum") -> Tensor:
    """Returns `src @ other` for a dense `other`, whose axes before the last two are a batch."""
    return by_dense(src, other, reduce, {})[0]


def spmm_sum(src: Any, other: Tensor) -> Tensor:
    """Returns the sum, over each row's entries, of the value times a row of `other`."""
    return spmm(src, other, "sum")


def spmm_add(src: Any, other: Tensor) -> Tensor:
    """Is another name for `spmm_sum`."""
    return spmm(src, other, "sum")


def spmm_mean(src: Any, other: Tensor) -> Tensor:
    """Returns `spmm_sum`, with each row divided by its count of entries. An empty row gives 0."""
    return spmm(src, other, "mean")


def spmm_min(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's least term, and its entry's position. An empty row gives 0 and the count of entries."""
    return by_dense(src, other, "min", {})


def spmm_max(src: Any, other: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's greatest term, and its entry's position. An empty row gives 0 and the count of entries."""
    return by_dense(src, other, "max", {})


def spspmm(src: Any, other: Any, reduce: str | None = "sum") -> Any:
    """Returns `src @ other` for a sparse `other`. A mean, a minimum or a maximum raises `NotImplementedError`."""
    return sparse_product(src, other, reduce, {})


def spspmm_sum(src: Any, other: Any) -> Any:
    """Returns `spspmm(src, other)`."""
    return spspmm(src, other)


def spspmm_add(src: Any, other: Any) -> Any:
    """Returns `spspmm(src, other)`."""
    return spspmm(src, other)


def sp_add(a: Any, b: Any) -> Any:
    """Returns `a + b`, on the union of their patterns. Parallel entries are merged."""
    return by_sparse("add", a, b, {})


def sp_mul(a: Any, b: Any) -> Any:
    """Returns `a * b` entry by entry, on the intersection of their patterns. Parallel entries are an error."""
    return by_sparse("mul", a, b, {})

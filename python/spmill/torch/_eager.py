"""Products, sums and intersections of operands whose memory can be read, with no operator of torch's in between."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compressed import Compressed
from .._interop import as_index, is_sparse_tensor, is_torch_sparse, to_class_of, to_torch_sparse
from .._keywords import Keys
from .._matrix import Matrix
from .._selective import with_shape
from .._shapes import row_count
from .._tracing import untraced
from ._autograd import SparseOperation, SparseValues, Spmm
from ._entries import Entries, gives_no_values, is_edge_index
from ._heads import dense_by_head, each_head, joined, sampled_by_head
from ._patterns import Operand, Pattern, sparse_operand
from ._sampled import SampledForm, SampledValues
from ._types import as_type, working_type
from ._values import BuildTensor


@untraced
def by_dense(src: Any, other: Tensor, reduce: str, options: Keys) -> tuple[Tensor, Tensor | None]:
    """Returns the product with a dense tensor and, under `min` and `max`, its arg."""
    a = sparse_operand(src)
    if a.values is None or a.values.dim() == 1:
        return one_product(a, other, reduce, options)
    return dense_by_head(lambda values, x: one_product(replace(a, values=values), x, reduce, options), a.values, other)


def one_product(a: Operand, other: Tensor, reduce: str, options: Keys) -> tuple[Tensor, Tensor | None]:
    working = working_type(other.dtype)
    if other.dim():
        a = a.grown_to(row_count(other.shape))
    x = other if other.is_floating_point() else other.to(working)
    values = None if a.values is None else a.values.to(x.device, working)
    y, arg = Spmm.apply(values, x, a.pattern, reduce, options)
    if not other.is_floating_point():
        y = as_type(y, other.dtype)
    return y, a.listed_arg(arg)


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


def as_edge_index(pattern: Compressed, model: Any) -> Any:
    index = as_index(pattern, model.device).to(model.dtype)
    return type(model)(index, sparse_size=pattern.shape, sort_order="row")


@untraced
def by_sparse(op: str, a: Any, b: Any, options: Keys, mask: Any = None) -> Any:
    """Returns the `matmul`, `add` or `mul` of two sparse matrices, in the class of the first.

    Where that class holds only an index, the result is an index and its values.
    """
    left, right = sparse_operand(a), sparse_operand(b)
    left, right = left.grown_to(right.pattern.matrix.shape[0]), right.grown_to(left.pattern.matrix.shape[1])
    dtype = result_type([left, right])
    operation = SparseOperation(op, (left.pattern, right.pattern), working_type(dtype), options)
    if mask is not None:
        operation.mask = mask_pattern(mask, left.pattern.matrix.shape[0], right.pattern.matrix.shape[1])
    operands = [None if each.values is None else each.values.to("cpu", operation.dtype) for each in (left, right)]
    heads, pairs = each_head(*operands)
    values = joined([SparseValues.apply(*pair, operation) for pair in pairs], heads)

    if is_sparse_tensor(a):
        build = BuildTensor.apply if mask is None else as_tensor
        return build(as_type(values, dtype).to(a.device), operation.result, a.layout)
    if is_torch_sparse(a):
        has_no_values = mask is None and gives_no_values(op, b, left.values, right.values)
        return to_torch_sparse(operation.result, None if has_no_values else as_type(values, dtype), a)
    if is_edge_index(a):
        return as_edge_index(operation.result, a), as_type(values, dtype).to(a.device)
    if isinstance(a, Entries):
        return as_index(operation.result, a.columns.device), as_type(values, dtype).to(a.columns.device)
    if values.requires_grad or heads:
        lack = "heads" if heads else "gradient"
        raise TypeError(f"the result would be a {type(a).__name__}, which has no {lack}; make that a sparse tensor")
    result = operation.result.with_weights(values.numpy())
    return type(a)(result) if isinstance(a, Matrix) else to_class_of(a, result)


@untraced
def sampled(a: Tensor, b: Tensor, mask: Any, options: Keys) -> Any:
    """Returns the product of two dense tensors at the entries of a mask."""
    pattern, dtype = mask_pattern(mask, a.shape[0], b.shape[1]), torch.promote_types(a.dtype, b.dtype)
    factors, form = (factor.to("cpu", working_type(dtype)) for factor in (a, b)), SampledForm(pattern, options)
    values = as_type(sampled_by_head(lambda left, right: SampledValues.apply(left, right, form), *factors), dtype)
    entries = pattern.matrix._in_memory().with_weights(None)
    if is_torch_sparse(mask):
        return to_torch_sparse(entries, values, mask)
    return as_tensor(values.to(a.device), entries, mask.layout if is_sparse_tensor(mask) else torch.sparse_coo)

"""Checks a product's operands, and sends it to the engine directly or, under a trace, through an operator."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._interop import is_foreign, is_torch_sparse
from .._keywords import Keys
from .._matrix import Matrix
from .._shapes import row_count
from .._tracing import is_traced
from . import _eager, _traced
from ._entries import Entries, from_edge_index, is_edge_index


def reduction(reduce: str | None) -> str:
    if reduce not in (None, "sum", "add", "mean", "min", "max"):
        raise ValueError(f"unknown reduction `{reduce}`; use one of: sum, add, mean, min, max")
    return "sum" if reduce is None or reduce == "add" else reduce


def is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not is_edge_index(value)


def by_dense(src: Any, other: Tensor, reduce: str | None, options: Keys) -> tuple[Tensor, Any]:
    """Returns the product with a dense tensor and, under `min` and `max`, its arg."""
    reduce = reduction(reduce)
    if not is_dense(other):
        raise TypeError(f"a dense tensor is wanted here, not this {type(other).__name__}")
    if is_edge_index(src) and other.dim():
        src = from_edge_index(src, width=row_count(other.shape))
    if is_traced() and (results := _traced.by_dense(src, other, reduce, options)) is not None:
        return results
    return _eager.by_dense(src, other, reduce, options)


def by_sparse(op: str, a: Any, b: Any, options: Keys) -> Any:
    """Returns the `matmul`, `add` or `mul` of two sparse matrices."""
    if is_traced() and not options and (result := _traced.by_sparse(op, a, b)) is not None:
        return result
    return _eager.by_sparse(op, a, b, options)


def sparse_product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if reduction(reduce) != "sum":
        raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
    return by_sparse("matmul", src, other, options)


def product(src: Any, other: Any, reduce: str | None, options: Keys) -> Any:
    if is_dense(other):
        return by_dense(src, other, reduce, options)[0]
    if not (isinstance(other, (Matrix, Entries)) or is_foreign(other) or is_edge_index(other)):
        raise ValueError(f"`other` must be a tensor or a sparse matrix, not a {type(other).__name__}")
    return sparse_product(src, other, reduce, options)


def masked_product(a: Any, b: Any, mask: Any, reduce: str | None, options: Keys) -> Any:
    if reduction(reduce) != "sum":
        raise NotImplementedError(f"a product with a `mask` has only the sum, not the {reduce}")
    if not is_dense(a) and not is_dense(b):
        return _eager.by_sparse("matmul", a, b, options, mask)
    if not (is_dense(a) and is_dense(b) and a.dim() == b.dim() >= 2 and a.shape[2:] == b.shape[2:]):
        raise ValueError(
            "`mask` is for a product of two sparse matrices, or of two dense tensors of two axes and the same heads"
        )
    if is_traced() and not options and is_torch_sparse(mask) and a.dtype == b.dtype and a.is_floating_point():
        return _traced.sampled(a, b, mask)
    return _eager.sampled(a, b, mask, options)

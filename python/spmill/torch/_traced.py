"""Products under `torch.compile` and `torch.func`, as calls of the operators.

The compiler must be able to follow all the code here. A function returns `None` for operands that it cannot follow.
"""

from __future__ import annotations

import copy
import ctypes
from typing import Any

import torch
from torch import Tensor

from .._interop import is_torch_sparse
from .._keywords import Keys
from .._matrix import Matrix
from .._shapes import row_count
from .._tracing import is_compiling, is_wrapped, outside_transforms
from ._autograd import A
from ._entries import Entries, gives_no_values, listed
from ._heads import dense_by_head, each_head, joined, sampled_by_head
from ._operators import Derivative, Product, SparseResult, arguments_of
from ._patterns import Pattern, handle_of, sparse_operand


class Handle:
    """What a `SparseMatrix` keeps once it is traced. It means nothing elsewhere, so it pickles as `None`."""

    def __init__(self, matrix: Matrix) -> None:
        # The matrix will own this handle, so the pattern has a copy, which leads in no circle.
        self.tensor = handle_of(Pattern(copy.copy(matrix)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def attach_handle(address: int) -> bool:
    """Gives a handle to the matrix that has this `id`, which its caller holds. The compiler passes only constants."""
    matrix = ctypes.cast(address, ctypes.py_object).value
    if getattr(matrix, "_handle", None) is None:
        with outside_transforms():
            matrix._handle = Handle(matrix)
    return True


# The compiler runs a function with this mark instead of following it. Its decorator would import the compiler.
vars(attach_handle)["_dynamo_marked_constant"] = True


def entries_of(src: Any, other_rows: int) -> Entries | None:
    if not isinstance(src, Matrix):
        return listed(src)
    attach_handle(id(src))
    handle, grows = src._handle.tensor, src._grows and other_rows > src.shape[1]  # type: ignore[attr-defined]
    return Entries(handle, handle, None, (other_rows, other_rows) if grows else src.shape, "handle")


def with_values(entries: Entries, values: Tensor | None) -> tuple[Any, ...]:
    """Returns an operator's arguments for a matrix that has these values."""
    return arguments_of(Entries(entries.rows, entries.columns, values, entries.shape, entries.layout))


def by_dense(src: Any, other: Tensor, reduce: str, options: Keys) -> tuple[Tensor, Tensor | None] | None:
    unwritable = [each for each in options.values() if each is not None and not isinstance(each, (str, int, float))]
    if not other.dim() or "dtype" in options or unwritable:
        return None
    if (a := entries_of(src, row_count(other.shape))) is not None:
        return entries_by_dense(a, other, reduce, options)
    return None if is_compiling() else converted_by_dense(src, other, reduce, options)


def converted_by_dense(src: Any, other: Tensor, reduce: str, options: Keys) -> tuple[Tensor, Tensor | None]:
    """Multiplies by a sparse tensor or a SciPy matrix, which to `torch.func` is a constant."""
    if is_wrapped(src):
        raise NotImplementedError(
            "torch.func cannot follow a sparse tensor's values; use spmm(index, value, m, n, matrix) or a SparseTensor"
        )
    with outside_transforms():
        operand = sparse_operand(src)
        handle = handle_of(operand.pattern)
    a = Entries(handle, handle, operand.values, operand.pattern.matrix.shape, "handle")
    y, arg = entries_by_dense(a, other, reduce, options)
    return y, operand.listed_arg(arg)


def entries_by_dense(a: Entries, other: Tensor, reduce: str, options: Keys) -> tuple[Tensor, Tensor | None]:
    def product(values: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor | None]:
        y, arg = Product.call(*with_values(a, values), x, reduce, f"{options}")
        return y, arg if reduce in ("min", "max") else None

    if a.values is None or a.values.dim() == 1:
        return product(a.values, other)
    return dense_by_head(product, a.values, other)


def by_sparse(op: str, a: Any, b: Any) -> Any:
    left, right = listed(a), listed(b)
    if left is None or right is None or not (left is a or is_torch_sparse(a)):
        return None
    heads, pairs = each_head(left.values, right.values)
    results = [SparseResult.call(*with_values(left, one), *with_values(right, other), op) for one, other in pairs]
    index, values = results[0][1], joined([values for values, _ in results], heads)
    if left is a:
        return index, values
    has_no_values = gives_no_values(op, b, left.values, right.values)
    # The constructor asks whether there are entries, which a trace cannot know, so they are put in afterwards.
    nothing, shape = index.new_empty(0), (left.shape[0], right.shape[1])
    result = type(a)(row=nothing, col=nothing, sparse_sizes=shape, is_sorted=True)
    storage = result.storage
    storage._row, storage._col, storage._value = index[0], index[1], None if has_no_values else values
    return result


def sampled(a: Tensor, b: Tensor, mask: Any) -> Any:
    """This is the gradient of a mask's values, if `a` is the upstream gradient of its product with `b.T`."""
    entries = listed(mask)
    assert entries is not None
    arguments, no_arg = with_values(entries, a.new_zeros(entries.columns.shape)), a.new_empty(0, dtype=torch.int64)
    values = sampled_by_head(
        lambda left, right: Derivative.call(*arguments, right.T, left, no_arg, A, "sum", "{}"), a, b
    )
    return mask.set_value(values, layout="coo")

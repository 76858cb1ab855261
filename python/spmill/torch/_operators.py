"""The custom operators, which take a sparse matrix as the tensors and the layout of its `Entries`.

Their `options` are a dictionary in Python's notation, since a schema has no dictionaries.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compressed import compress_rows, pattern_of
from .._shapes import row_axis
from . import _eager
from ._autograd import UPSTREAM, A, B, SparseOperation, SpmmForm, gradient_options
from ._entries import Entries
from ._patterns import Operand, from_entries
from ._registry import Axes, Gradients, Operator, Wanted
from ._types import working_type

#: These are the arguments that give one matrix.
MATRIX = "Tensor {0}rows, Tensor {0}columns, Tensor? {0}values, SymInt {0}height, SymInt {0}width, str {0}layout"
PAIR = f"{MATRIX.format('a_')}, {MATRIX.format('b_')}"

#: These are the position of the values among a matrix's arguments, and the count of those arguments.
VALUES, AFTER_MATRIX = 2, 6


def arguments_of(matrix: Entries) -> tuple[Any, ...]:
    return matrix.rows, matrix.columns, matrix.values, *matrix.shape, matrix.layout


def take_matrix(arguments: Sequence[Any]) -> tuple[Entries, Sequence[Any]]:
    """Returns the matrix with which the arguments begin, and the rest of them."""
    rows, columns, values, height, width, layout, *rest = arguments
    return Entries(rows, columns, values, (height, width), layout), rest


def as_listed(gradient: Tensor, operand: Operand, values: Tensor) -> Tensor:
    """Brings the gradient of an operand's sorted values to the order, the type and the device of its listed ones."""
    if operand.reordering is not None:
        gradient = gradient[torch.from_numpy(operand.reordering.targets)]
    return gradient.to(values)


class Product(Operator, name="spmm"):
    """A sparse-by-dense product and its arg, which is empty unless the reduction is `min` or `max`."""

    schema = f"({MATRIX.format('')}, Tensor x, str reduce, str options) -> (Tensor, Tensor)"

    @staticmethod
    def compute(*arguments: Any) -> tuple[Tensor, Tensor]:
        a, (x, reduce, options) = take_matrix(arguments)
        y, arg = _eager.by_dense(a, x, reduce, ast.literal_eval(options))
        return y, x.new_empty(0, dtype=torch.int64) if arg is None else arg

    @staticmethod
    def fake(*arguments: Any) -> tuple[Tensor, Tensor]:
        a, (x, reduce, _) = take_matrix(arguments)
        shape = list(x.shape)
        shape[row_axis(x.shape)] = a.shape[0]
        return x.new_empty(shape), x.new_empty(shape if reduce in ("min", "max") else 0, dtype=torch.int64)

    @staticmethod
    def backward(arguments: list[Any], results: list[Any], upstreams: Sequence[Tensor], wanted: Wanted) -> Gradients:
        a, (x, reduce, options) = take_matrix(arguments)
        return {
            argument: Derivative.call(*arguments_of(a), x, upstreams[0], results[1], position, reduce, options)
            for position, argument in enumerate(Derivative.OPERANDS[:UPSTREAM])
            if wanted[argument]
        }

    @classmethod
    def vmap(cls, size: int, axes: Axes, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Multiplies a batch of dense operands at once. Vectors become the columns of a matrix."""
        if any(axis is not None for axis in axes[:AFTER_MATRIX]):
            return super().vmap(size, axes, arguments)
        a, (x, reduce, options) = take_matrix(arguments)
        axis = 1 if x.dim() == 2 else 0
        results = cls.registered(*arguments_of(a), x.movedim(axes[AFTER_MATRIX], axis), reduce, options)
        return results, (axis, axis if reduce in ("min", "max") else None)


class Derivative(Operator, name="spmm_derivative"):
    """One partial derivative of the form of `spmm`. Of the operand at `position`, only the shape and the type count."""

    schema = (
        f"({MATRIX.format('')}, Tensor x, Tensor upstream, Tensor arg, int position, str reduce, str options) -> Tensor"
    )

    #: The form's three operands are these arguments.
    OPERANDS = (VALUES, AFTER_MATRIX, AFTER_MATRIX + 1)

    @staticmethod
    def compute(*arguments: Any) -> Tensor:
        given, (x, upstream, arg, position, reduce, options) = take_matrix(arguments)
        a = from_entries(given).grown_to(given.shape[1])
        winners = a.sorted_arg(arg) if reduce in ("min", "max") else None
        form = SpmmForm(a.pattern, reduce, winners, gradient_options(ast.literal_eval(options)))
        weights = None if a.values is None else a.values.to(x.device, working_type(x.dtype))
        result = form.partial(position, [weights, x, upstream])
        return as_listed(result, a, given.values) if position == A else result.contiguous()

    @staticmethod
    def fake(*arguments: Any) -> Tensor:
        *_, position, _, _ = arguments
        model = arguments[Derivative.OPERANDS[position]]
        return model.new_empty(model.shape)

    @staticmethod
    def backward(arguments: list[Any], results: list[Any], upstreams: Sequence[Tensor], wanted: Wanted) -> Gradients:
        *before, own, reduce, options = arguments
        before[Derivative.OPERANDS[own]] = upstreams[0]
        return {
            argument: Derivative.call(*before, position, reduce, options)
            for position, argument in enumerate(Derivative.OPERANDS)
            if wanted[argument] and position != own
        }


def take_pair(arguments: Sequence[Any]) -> tuple[tuple[Entries, Entries], Sequence[Any]]:
    a, rest = take_matrix(arguments)
    b, rest = take_matrix(rest)
    return (a, b), rest


class SparseResult(Operator, name="spspmm"):
    """The values and the index of the `matmul`, `add` or `mul` of two sparse matrices."""

    schema = f"({PAIR}, str op) -> (Tensor, Tensor)"

    #: The two matrices' values are these arguments.
    SIDES = (VALUES, AFTER_MATRIX + VALUES)

    @staticmethod
    def compute(*arguments: Any) -> Any:
        (a, b), [op] = take_pair(arguments)
        return _eager.by_sparse(op, a, b, {})[::-1]

    @staticmethod
    def fake(*arguments: Any) -> tuple[Tensor, Tensor]:
        (a, b), _ = take_pair(arguments)
        dtypes = [each.values.dtype for each in (a, b) if each.values is not None] or [torch.float32]
        count = torch.library.get_ctx().new_dynamic_size()
        index = a.columns.new_empty((2, count), dtype=torch.int64)
        return index.new_empty(count, dtype=torch.promote_types(dtypes[0], dtypes[-1])), index

    @staticmethod
    def backward(arguments: list[Any], results: list[Any], upstreams: Sequence[Tensor], wanted: Wanted) -> Gradients:
        return {
            argument: SparseGradient.call(*arguments, results[1], upstreams[0], side)
            for side, argument in enumerate(SparseResult.SIDES)
            if wanted[argument]
        }

    @classmethod
    def vmap(cls, size: int, axes: Axes, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Members that differ only in their values share the index."""
        if any(axis is not None for position, axis in enumerate(axes) if position not in cls.SIDES):
            raise NotImplementedError("vmap cannot map over the index of a sparse result, whose size would vary")
        (values, index), _ = super().vmap(size, axes, arguments)
        return (values, index[0]), (0, None)


class SparseGradient(Operator, name="spspmm_gradient"):
    """The gradient of the values on one side of `spspmm`."""

    schema = f"({PAIR}, str op, Tensor index, Tensor upstream, int side) -> Tensor"

    @staticmethod
    def compute(*arguments: Any) -> Tensor:
        given, (op, index, upstream, side) = take_pair(arguments)
        left, right = operands = [from_entries(each) for each in given]
        operation = SparseOperation(op, (left.pattern, right.pattern), working_type(upstream.dtype), {})
        (rows, columns), shape = index.cpu().numpy(), (given[A].shape[0], given[B].shape[1])
        operation.result = pattern_of(shape, compress_rows(rows, shape[0]), columns)
        tensors = [
            None if each is None else each.to("cpu", operation.dtype) for each in (left.values, right.values, upstream)
        ]
        return as_listed(operation.partial(side, tensors), operands[side], given[side].values)

    @staticmethod
    def fake(*arguments: Any) -> Tensor:
        values = arguments[SparseResult.SIDES[arguments[-1]]]
        return values.new_empty(values.shape)

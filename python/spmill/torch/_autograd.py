"""The engine's products as nodes of torch's graph, with derivatives of every order.

A product y = f(a, b) is linear in each operand, so the scalar <upstream, f(a, b)> is a *multilinear form* of
a, b and upstream. The product and its two gradients are that form's three partial derivatives. Each of those is
linear in the other two operands, and its gradients are partial derivatives of the same form again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import Function

from .._arrays import allocate, describe, like
from .._call import Call
from .._compressed import Compressed
from .._gpu_products import take_gpu_of
from .._interop import index_tensor
from .._keywords import Keys
from .._matrix import Matrix
from .._shapes import row_axis
from .._tracing import untraced
from . import _on_gpu
from ._patterns import Pattern

# These are the positions of a form's operands.
A, B, UPSTREAM = range(3)


class MismatchError(ValueError, RuntimeError):
    """Says that operands do not go together. spmill raises `ValueError` for that, and torch_sparse `RuntimeError`."""


def with_threads(options: Keys) -> Keys:
    return {"threads": torch.get_num_threads(), **options}


def gradient_options(options: Keys) -> Keys:
    """A gradient has other axes and another type than its product, so it takes neither's options."""
    return {name: each for name, each in options.items() if not name.endswith("_chunks") and name != "dtype"}


def new_call(options: Keys) -> Call:
    return Call(with_threads(options), notes=False)


def prepared_product(matrix: Matrix, x: Tensor, reduce: str, options: Keys) -> Tensor | None:
    """Returns a product under the matrix's own weights, or `None` if a job must compute it."""
    if not x.is_cpu or x.dtype == torch.bfloat16:
        return None
    y = matrix._multiply_prepared(describe(x)[0], reduce, None, with_threads(options))
    return None if y is None else torch.from_numpy(y)


def run_step(call: Call, step: Keys, results: Keys) -> list[Any]:
    try:
        return call.run(call.job({"name": "y", "a": "a", "b": "b", **step}), results)[1]
    except ValueError as error:
        raise MismatchError(str(error).removeprefix("step `y`: ")) from None


def run_dense_step(call: Call, step: Keys, model: Tensor) -> Tensor:
    """Runs a step whose result has the model's shape, type and device."""
    result = torch.empty(model.shape, dtype=model.dtype, device="cpu")
    run_step(call, step, {"y": describe(result)})
    return result.to(model.device)


def run_sparse_step(call: Call, op: str, dtype: torch.dtype, **keys: Any) -> Compressed:
    [result] = run_step(call, {"op": op, **keys}, {"y": "f64" if dtype == torch.float64 else "f32"})
    return Compressed.from_result(result)


def gradient_step(of: str, position: int) -> Keys:
    return {"op": "gradient", "of": of, "wrt": "a" if position == A else "b", "upstream": "upstream"}


class Form(Protocol):
    def partial(self, position: int, operands: Sequence[Any]) -> Tensor:
        """Returns the derivative with respect to one operand, of which only the shape and the type are used."""


class Partial(Function):
    """One partial derivative of a form."""

    @staticmethod
    def forward(ctx: Any, form: Form, position: int, *operands: Tensor | None) -> Tensor:
        ctx.form, ctx.position = form, position
        ctx.save_for_backward(*operands)
        return form.partial(position, operands)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Any:
        operands = list(ctx.saved_tensors)
        operands[ctx.position] = upstream
        return None, None, *partials(ctx.form, operands, ctx.needs_input_grad[2:])


def partials(form: Form, operands: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor | None]:
    """Returns the form's derivative with respect to each operand that is wanted, and `None` for the others."""

    def partial(position: int) -> Tensor:
        if not torch.is_grad_enabled():
            return form.partial(position, operands)
        # The form is linear in this operand, so the derivative does not depend on it.
        others = [each.detach() if index == position else each for index, each in enumerate(operands)]
        return Partial.apply(form, position, *others)

    return [partial(position) if is_wanted else None for position, is_wanted in enumerate(wanted)]


@dataclass
class SpmmForm:
    """The form of a sparse-by-dense product. Under `min` and `max`, only the terms that `arg` names count."""

    pattern: Pattern
    reduce: str
    arg: Tensor | None
    options: Keys

    def partial(self, position: int, operands: Sequence[Any]) -> Tensor:
        values, x, upstream = operands
        if position == UPSTREAM and self.arg is not None:
            return self.winning_terms(self.arg, values, x).to(upstream.dtype)
        if _on_gpu.suits(x, self.pattern) and (result := self.partial_on_gpu(position, operands)) is not None:
            return result
        if position == B and values is None and (result := self.by_prepared_transpose(upstream)) is not None:
            return result
        call = new_call(self.options)
        self.pattern.bind(call, "a", values, with_transpose=position == B and self.arg is None)
        call.operands["b"] = describe(x)
        if position == UPSTREAM:
            return run_dense_step(call, {"op": "matmul", "reduce": self.reduce}, upstream)
        call.operands["upstream"] = describe(upstream.contiguous())
        step = {**gradient_step("matmul", position), "reduce": self.reduce}
        if self.arg is not None:
            call.operands["arg"], step["arg"] = describe(self.arg), "arg"
        return run_dense_step(call, step, operands[position])

    def by_prepared_transpose(self, upstream: Tensor) -> Tensor | None:
        """The gradient of the dense operand is a product with the transpose, which is kept with the matrix."""
        matrix = self.pattern.matrix
        if self.arg is not None or not isinstance(matrix._data, Compressed) or not upstream.is_cpu:
            return None
        if self.reduce == "mean":
            # A job has the same bits only where it scales in the type of `upstream`.
            if upstream.dim() != 2 or upstream.element_size() < matrix.dtype.itemsize:
                return None
            upstream = upstream * self.pattern.mean_scales(upstream)
        return prepared_product(matrix.T, upstream.contiguous(), "sum", self.options)

    def partial_on_gpu(self, position: int, operands: Sequence[Any]) -> Tensor | None:
        values, x, upstream = operands
        if position == A:
            return _on_gpu.value_gradient(self.pattern, x, upstream, self.arg, self.reduce, self.options)
        if position == B:
            return _on_gpu.operand_gradient(self.pattern, values, upstream, self.arg, self.reduce, self.options)
        results = _on_gpu.product(self.pattern, values, x, self.reduce, self.options)
        return None if results is None else results[0]

    def winning_terms(self, arg: Tensor, values: Tensor | None, x: Tensor) -> Tensor:
        """Returns the term of the product that `arg` names for each element, and 0 in empty rows."""
        matrix = self.pattern.matrix._in_memory()
        if not (nnz := len(matrix.columns)):
            return x.new_zeros(arg.shape)
        entries = arg.clamp(max=nnz - 1)
        terms = x.gather(row_axis(x.shape), index_tensor(matrix.columns, x.device)[entries])
        if values is not None or matrix.weights is not None:
            weights = torch.from_numpy(matrix.weights).to(x.device) if values is None else values
            terms = terms * weights[entries]
        return terms.where(arg < nnz, 0)


def product_on_host(
    pattern: Pattern, values: Tensor | None, x: Tensor, reduce: str, options: Keys
) -> tuple[Tensor, Tensor | None]:
    """Returns a product and any arg. Tensors on a GPU pass through the host."""
    has_arg = reduce in ("min", "max")
    if values is None and not has_arg and (y := prepared_product(pattern.matrix, x, reduce, options)) is not None:
        return y, None
    take_gpu_of(options, x)
    call = new_call(options)
    pattern.bind(call, "a", values)
    call.operands["b"] = describe(x)
    targets = dict.fromkeys(["y", "y.arg"] if has_arg else ["y"], allocate)
    results = run_step(call, {"op": "matmul", "reduce": reduce}, targets)
    return like(x, results[0]), like(x, results[1]) if has_arg else None


class Spmm(Function):
    """Multiplies a sparse matrix by a dense one. It returns the product and, under `min` and `max`, the arg."""

    @staticmethod
    def forward(ctx: Any, values: Tensor | None, x: Tensor, pattern: Pattern, reduce: str, options: Keys) -> Any:
        results = _on_gpu.product(pattern, values, x, reduce, options) if _on_gpu.suits(x, pattern) else None
        y, arg = results or product_on_host(pattern, values, x, reduce, options)
        if arg is not None:
            ctx.mark_non_differentiable(arg)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, x, arg)
        ctx.pattern, ctx.reduce = pattern, reduce
        ctx.options = gradient_options(options)
        return y, arg

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor | None, _: None) -> Any:
        if upstream is None:
            return None, None, None, None, None
        values, x, arg = ctx.saved_tensors
        form = SpmmForm(ctx.pattern, ctx.reduce, arg, ctx.options)
        return *partials(form, [values, x, upstream], ctx.needs_input_grad[:2]), None, None, None


@dataclass
class SparseOperation:
    """The `matmul`, `mul` or `add` of two sparse matrices. The first two are forms of their values."""

    op: str
    patterns: tuple[Pattern, Pattern]
    dtype: torch.dtype
    options: Keys
    #: The only entries of a product that are computed.
    mask: Pattern | None = None
    #: The pattern of the result, which the forward pass sets.
    result: Compressed = field(init=False)

    def bind(self, left: Tensor | None, right: Tensor | None) -> Call:
        call = new_call(self.options)
        self.patterns[A].bind(call, "a", left)
        self.patterns[B].bind(call, "b", right)
        return call

    def compute(self, left: Tensor | None, right: Tensor | None) -> Compressed:
        call = self.bind(left, right)
        if self.mask is None:
            return run_sparse_step(call, self.op, self.dtype)
        self.mask.bind(call, "mask", None)
        return run_sparse_step(call, self.op, self.dtype, mask="mask")

    def partial(self, position: int, operands: Sequence[Any]) -> Tensor:
        left, right, upstream = operands
        if position == UPSTREAM:
            return torch.from_numpy(self.compute(left, right).weights)
        call = self.bind(left, right)
        call.operands["upstream"] = self.result.checked.reweighted(describe(upstream.contiguous()))
        return run_dense_step(call, gradient_step(self.op, position), operands[position])


@dataclass
class SummandForm:
    """The form of one side of a sparse sum. Its two operands are that side's values and the upstream gradient."""

    addition: SparseOperation
    side: int

    def partial(self, position: int, operands: Sequence[Any]) -> Tensor:
        values, upstream = operands
        if position == 0:
            sides = [values, None] if self.side == A else [None, values]
            return self.addition.partial(self.side, [*sides, upstream])
        # Adding zeros on the sum's pattern moves the values to their places in it.
        call = new_call(self.addition.options)
        self.addition.patterns[self.side].bind(call, "a", values)
        call.operands["b"] = self.addition.result.checked.reweighted(describe(upstream.new_zeros(upstream.shape)))
        return torch.from_numpy(run_sparse_step(call, "add", self.addition.dtype).weights)


class SparseValues(Function):
    """Runs an operation on two sparse matrices. It returns the result's values, and sets `operation.result`."""

    @staticmethod
    def forward(ctx: Any, left: Tensor | None, right: Tensor | None, operation: SparseOperation) -> Tensor:
        result = operation.compute(left, right)
        operation.result = result.with_weights(None)
        ctx.save_for_backward(left, right)
        ctx.operation = operation
        return torch.from_numpy(result.weights)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Any:
        operation, operands, wanted = ctx.operation, ctx.saved_tensors, ctx.needs_input_grad[:2]
        if operation.op != "add":
            return *partials(operation, [*operands, upstream], wanted), None
        [of_left] = partials(SummandForm(operation, A), [operands[A], upstream], [wanted[A]])
        [of_right] = partials(SummandForm(operation, B), [operands[B], upstream], [wanted[B]])
        return of_left, of_right, None

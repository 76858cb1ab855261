"""The product of two dense tensors at the entries of a sparse pattern, which is known as SDDMM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from .._arrays import describe
from .._keywords import Keys
from .._tracing import untraced
from ._autograd import UPSTREAM, A, new_call, partials, run_dense_step, run_sparse_step
from ._patterns import Pattern


@dataclass
class SampledForm:
    """The form of a sampled product. The upstream gradient is a sparse matrix G on the pattern, so the gradient
    of `a` is G times the transpose of `b`, and that of `b` is the transpose of Gᵀ times `a`."""

    pattern: Pattern
    options: Keys

    def partial(self, position: int, operands: Sequence[Any]) -> Tensor:
        a, b, upstream = operands
        call = new_call(self.options)
        if position == UPSTREAM:
            call.operands["a"], call.operands["b"] = describe(a), describe(b)
            self.pattern.bind(call, "mask", None)
            return torch.from_numpy(run_sparse_step(call, "matmul", a.dtype, mask="mask").weights)
        if position == A:
            self.pattern.bind(call, "a", upstream)
            call.operands["b"] = describe(b.T)
            return run_dense_step(call, {"op": "matmul"}, a)
        transposed, positions = self.pattern.transpose()
        call.operands["a"] = transposed.checked.reweighted(describe(upstream.index_select(0, positions)))
        call.operands["b"] = describe(a)
        return run_dense_step(call, {"op": "matmul"}, b.T).T


class SampledValues(Function):
    """Returns the values of a sampled product, in the order of the pattern's entries."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, form: SampledForm) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.form = form
        return form.partial(UPSTREAM, [a, b, None])

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return *partials(ctx.form, [*ctx.saved_tensors, upstream], ctx.needs_input_grad[:2]), None

"""The engine's steps, and their gradients, as nodes of torch's graph. Every tensor here is on the CPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from .._arrays import allocate, describe, like
from .._call import Call, Keys
from .._compressed import Compressed
from ._patterns import Pattern


class MismatchError(ValueError, RuntimeError):
    """Operands that do not go together. spmill raises the first for those, and torch_sparse the second."""


def begin(options: Keys) -> Call:
    return Call({"threads": torch.get_num_threads(), **options}, notes=False)


def compute(call: Call, step: Keys, results: Keys) -> list[Any]:
    try:
        return call.run(call.job({"name": "y", "a": "a", "b": "b", **step}), results)[1]
    except ValueError as error:
        raise MismatchError(str(error).removeprefix("step `y`: ")) from None


def gradient(call: Call, wrt: str, model: Tensor, **keys: Any) -> Tensor:
    step = {"op": "gradient", "wrt": wrt, "upstream": "upstream", **keys}
    result = torch.empty(model.shape, dtype=model.dtype)
    compute(call, step, {"y": describe(result)})
    return result


class ByDense(Function):
    """Returns the product, and its arg or nothing."""

    @staticmethod
    def forward(ctx: Any, values: Tensor | None, x: Tensor, a: Pattern, reduce: str, options: Keys) -> Any:
        call = begin(options)
        a.bind(call, "a", values)
        call.operands["b"] = describe(x)
        results = dict.fromkeys(["y", "y.arg"] if reduce in ("min", "max") else ["y"], allocate)
        y, *arg = (like(x, made) for made in compute(call, {"op": "matmul", "reduce": reduce}, results))
        ctx.mark_non_differentiable(*arg)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, x, *arg)
        # The forward chunks are of other axes than a gradient has.
        kept = {name: value for name, value in options.items() if not name.endswith("_chunks") and name != "dtype"}
        ctx.step = a, reduce, kept
        return y, arg[0] if arg else None

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor | None, _: None) -> Any:
        (values, x, *arg), (a, reduce, options) = ctx.saved_tensors, ctx.step
        if upstream is None:
            return None, None, None, None, None
        call, (of_values, of_x) = begin(options), ctx.needs_input_grad[:2]
        a.bind(call, "a", values, with_transpose=of_x and not arg)
        tensors = zip(("b", "upstream", "arg"), (x, upstream.contiguous(), *arg), strict=False)
        call.operands |= {name: describe(tensor) for name, tensor in tensors}
        keys = {"of": "matmul", "reduce": reduce, "arg": "arg" if arg else None}
        d_values = gradient(call, "a", values, **keys) if of_values else None
        return d_values, gradient(call, "b", x, **keys) if of_x else None, None, None, None


class BySparse(Function):
    """Returns the result's values, and puts its pattern in `made`."""

    @staticmethod
    def forward(ctx: Any, left: Tensor | None, right: Tensor | None, step: Any, made: list[Compressed]) -> Tensor:
        op, a, b, real, options = step
        call = begin(options)
        a.bind(call, "a", left)
        b.bind(call, "b", right)
        result = Compressed.made(compute(call, {"op": op}, {"y": "f64" if real == torch.float64 else "f32"})[0])
        made.append(Compressed(result.shape, result.offsets, result.columns, None))
        ctx.save_for_backward(left, right)
        ctx.step, ctx.result = step, made[0]
        return torch.from_numpy(result.weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (left, right), (op, a, b, _, options) = ctx.saved_tensors, ctx.step
        call = begin(options)
        a.bind(call, "a", left)
        b.bind(call, "b", right)
        call.operands["upstream"] = ctx.result.checked.reweighted(describe(upstream.contiguous()))
        sides = zip("ab", (left, right), ctx.needs_input_grad, strict=False)
        return *(gradient(call, wrt, own, of=op) if wanted else None for wrt, own, wanted in sides), None, None

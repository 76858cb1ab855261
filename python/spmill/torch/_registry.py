"""Registers a function as a custom operator, with all that torch's compiler and its transforms ask of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from .._tracing import HAS_OPERATORS, is_compiling

#: For each argument or result, the axis that `vmap` maps over, if there is one.
Axes = Sequence[int | None]
#: For each argument, whether it needs a gradient.
Wanted = Sequence[bool]
#: Some arguments' gradients, by their positions.
Gradients = dict[int, Tensor]


class Operator:
    """A subclass defines the operator `spmill::name`, and has no instances.

    It has a `schema` and the static methods `compute` and `fake`, which gives empty results of the right shapes and
    types. It may replace `backward` and `vmap`.
    """

    schema: str
    compute: Callable[..., Any]
    fake: Callable[..., Any]
    registered: Callable[..., Any]
    transformable: Any

    def __init_subclass__(cls, name: str) -> None:
        if not HAS_OPERATORS:
            return
        operator = torch.library.custom_op(f"spmill::{name}", cls.compute, mutates_args=(), schema=cls.schema)
        operator.register_fake(cls.fake)
        operator.register_vmap(lambda info, axes, *arguments: cls.vmap(info.batch_size, axes, arguments))

        def backward(ctx: Any, *upstreams: Tensor) -> Any:
            saved = iter(ctx.saved_tensors)
            kept = [next(saved) if each is Tensor else each for each in ctx.kept]
            count = len(ctx.needs_input_grad)
            found = cls.backward(kept[:count], kept[count:], upstreams, ctx.needs_input_grad)
            return tuple(found.get(position) for position in range(count))

        class Transformable(Function):
            """`torch.func.grad` does not take an operator's own derivative, so this repeats it."""

            generate_vmap_rule = True
            forward = staticmethod(lambda *arguments: operator(*arguments))
            setup_context = staticmethod(keep)

        Transformable.backward = staticmethod(backward)
        operator.register_autograd(backward, setup_context=keep)
        cls.registered, cls.transformable = getattr(torch.ops.spmill, name).default, Transformable

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        if not is_compiling() and torch._C._are_functorch_transforms_active():
            return cls.transformable.apply(*arguments)
        return cls.registered(*arguments)

    @staticmethod
    def backward(arguments: list[Any], results: list[Any], upstreams: Sequence[Tensor], wanted: Wanted) -> Gradients:
        """Returns the gradients that are wanted. Of the results, it is given only those that are integers."""
        raise NotImplementedError("under torch.func, a sparse result has only a first derivative")

    @classmethod
    def vmap(cls, size: int, axes: Axes, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Runs the operator for each member of a batch."""

        def member(index: int) -> list[Any]:
            pairs = zip(arguments, axes, strict=True)
            return [each if axis is None else each.select(axis, index) for each, axis in pairs]

        results = [cls.registered(*member(index)) for index in range(size)]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), (0,) * len(results[0])


def keep(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    """Saves the arguments and the integer results. The class `Tensor` marks the place of each saved tensor."""
    results = [None if each.is_floating_point() else each for each in (output if type(output) is tuple else [output])]
    everything = [*inputs, *results]
    ctx.save_for_backward(*(each for each in everything if isinstance(each, Tensor)))
    ctx.kept = [Tensor if isinstance(each, Tensor) else each for each in everything]

"""A sparse-by-dense product of CUDA tensors, and its gradients, with the bits that the CPU gives.

Each function returns `None` if the work must pass through the host instead.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .. import _gpu_arrays as arrays
from .._compressed import Compressed
from .._gpu_products import REAL, attempt, enqueue, kept
from .._keywords import Keys
from .._shapes import row_axis, row_count
from .._stored import Stored
from ._patterns import Pattern
from ._types import working_type


def suits(x: Tensor, pattern: Pattern) -> bool:
    """Returns whether the kernels take this operand. Mistakes and empty products are left to the host."""
    is_full = x.dim() > 0 and x.numel() > 0 and pattern.matrix.nnz > 0
    if not (is_full and arrays.is_on_gpu(x) and row_count(x.shape) == pattern.matrix.shape[1]):
        return False
    return arrays.tensor_type(x) in REAL


def flat(tensor: Tensor) -> Tensor:
    """Returns a contiguous matrix, in which those of a batch lie side by side."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dim() != 2:
        tensor = tensor.movedim(row_axis(tensor.shape), 0).reshape(row_count(tensor.shape), -1)
    return tensor.contiguous()


def shaped_like(model: Tensor, matrix: Tensor) -> Tensor:
    """Undoes `flat`, for a matrix that has the model's columns and any number of rows."""
    if model.dim() == 2:
        return matrix
    axis = row_axis(model.shape)
    unflat = matrix.reshape(len(matrix), *model.shape[:axis], *model.shape[axis + 1 :]).movedim(0, axis)
    # Autograd forbids later changes to a result that is a view.
    return unflat.clone(memory_format=torch.contiguous_format)


def launch(kernel: str, data: Compressed | Stored, reduce: str, options: Keys, **tensors: Tensor | None) -> bool:
    """Enqueues a kernel, and returns whether it could. The first tensor gives the type and the width."""
    views = {role: arrays.view_of(tensor) for role, tensor in tensors.items() if tensor is not None}
    place = next(iter(views.values()))

    def compute() -> bool:
        enqueue(kernel, data, reduce, place, options, **{role: view.address for role, view in views.items()})
        return True

    return bool(attempt(place, options, compute))


def contiguous(values: Tensor | None) -> Tensor | None:
    return None if values is None else values.detach().resolve_neg().contiguous()


def product(
    pattern: Pattern, values: Tensor | None, x: Tensor, reduce: str, options: Keys
) -> tuple[Tensor, Tensor | None] | None:
    """Returns the product and, under `min` and `max`, its arg."""
    operand, data = flat(x), pattern.matrix._data
    y = operand.new_empty(data.shape[0], operand.shape[1])
    arg = torch.empty_like(y, dtype=torch.int64) if reduce in ("min", "max") else None
    if not launch("multiply", data, reduce, options, x=operand, weights=contiguous(values), arg=arg, out=y):
        return None
    return shaped_like(x, y), None if arg is None else shaped_like(x, arg)


def value_gradient(
    pattern: Pattern, x: Tensor, upstream: Tensor, arg: Tensor | None, reduce: str, options: Keys
) -> Tensor | None:
    result, winners = x.new_empty(pattern.matrix.nnz, dtype=working_type(x.dtype)), None if arg is None else flat(arg)
    tensors = {"x": flat(x), "upstream": flat(upstream), "arg": winners, "out": result}
    return result if launch("weight_gradient", pattern.matrix._data, reduce, options, **tensors) else None


def operand_gradient(
    pattern: Pattern, values: Tensor | None, upstream: Tensor, arg: Tensor | None, reduce: str, options: Keys
) -> Tensor | None:
    """Returns the gradient of the dense operand, by a pass over the transpose."""
    matrix, gradient, weights, positions = pattern.matrix, flat(upstream), None, None
    if values is not None or arg is not None:
        positions = kept(
            matrix._data, ("positions", upstream.device), lambda: pattern.transpose()[1].to(upstream.device)
        )
    if values is None or positions is None:
        transpose = matrix.T._data
    else:
        transpose, weights = pattern.transpose()[0], values.detach().index_select(0, positions)
    if reduce == "mean":
        scales = pattern.mean_scales(gradient)
        gradient = gradient.to(scales.dtype) * scales

    result = gradient.new_empty(matrix.shape[1], gradient.shape[1])
    if arg is None:
        is_done = launch("multiply", transpose, "sum", options, x=gradient, weights=weights, out=result)
    else:
        tensors = {"upstream": gradient, "weights": weights, "arg": flat(arg), "positions": positions, "out": result}
        is_done = launch("operand_gradient", transpose, reduce, options, **tensors)
    return shaped_like(upstream, result.to(upstream.dtype)) if is_done else None

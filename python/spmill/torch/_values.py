"""Moves values out of torch's sparse tensors and into them, with derivatives of every order.

Torch's own ways to do this trust `is_coalesced`, sum repeats in the values' type, read the indices again in the
backward pass, and drop second derivatives in silence. Here, reading the values at a pattern and building a
tensor from them are each the other's gradient.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from .._arrays import Array, describe
from .._compressed import Compressed, Indices, Reordering, as_weights, sort_entries, sort_keys
from .._interop import index_tensor, tensor_entries, to_tensor
from .._tracing import untraced


def without_blocks(tensor: Tensor) -> Tensor:
    return tensor.to_sparse_coo() if tensor.layout in (torch.sparse_bsr, torch.sparse_bsc) else tensor


def stored_entries(tensor: Tensor) -> tuple[Indices, Tensor]:
    """Returns a sparse tensor's indices and values as they are stored. The values may have an axis of heads."""
    if not tensor.dense_dim() or tensor.dim() - tensor.dense_dim() != 2:
        return tensor_entries(tensor)
    listed = tensor.detach().to_sparse_coo()
    rows, columns = describe(listed._indices())[0]
    return Indices((tensor.shape[0], tensor.shape[1]), rows, columns), listed._values()


def sorted_weights(values: Tensor, reordering: Reordering | None) -> Array:
    """Copies values as f32 or f64, in their pattern's order and with repeats summed."""
    if values.dim() > 1:
        return np.stack([sorted_weights(head, reordering) for head in values.unbind(-1)], axis=-1)
    weights = as_weights(values)
    return weights if reordering is None else reordering.apply(weights)


class ReadValues(Function):
    """The base of the functions that return a tensor's values at a pattern, on the CPU, as f32 or f64."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        tensor, ctx.pattern = inputs[:2]
        ctx.layout, ctx.device, ctx.dtype = tensor.layout, tensor.device, tensor.dtype

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gradient = BuildTensor.apply(upstream.to(ctx.device, ctx.dtype), ctx.pattern, ctx.layout)
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


class SortedValues(ReadValues):
    """Reads a sparse tensor's values at its own pattern, whose `reordering` is known."""

    @staticmethod
    def forward(tensor: Tensor, pattern: Compressed, reordering: Reordering | None) -> Tensor:
        return torch.from_numpy(sorted_weights(stored_entries(tensor)[1], reordering))


class ValuesAt(ReadValues):
    """Reads any tensor, dense or sparse, at a pattern. It gives 0 where the tensor has no entry."""

    @staticmethod
    def forward(tensor: Tensor, pattern: Compressed) -> Tensor:
        if tensor.layout == torch.strided:
            rows, columns = (index_tensor(ids, tensor.device) for ids in (pattern.rows(), pattern.columns))
            return torch.from_numpy(sorted_weights(tensor[rows, columns], None))
        indices, stored = stored_entries(tensor)
        own, reordering = sort_entries(indices, merge_repeats=True)
        weights = sorted_weights(stored, reordering)
        if np.array_equal(own.offsets, pattern.offsets) and np.array_equal(own.columns, pattern.columns):
            return torch.from_numpy(weights)
        keys = sort_keys(pattern.rows(), pattern.columns), sort_keys(own.rows(), own.columns)
        _, wanted, found = np.intersect1d(*keys, assume_unique=True, return_indices=True)
        values = np.zeros((len(pattern.columns), *weights.shape[1:]), weights.dtype)
        values[wanted] = weights[found]
        return torch.from_numpy(values)


class BuildTensor(Function):
    """Builds a tensor of some layout from a pattern and its values."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Compressed, layout: torch.layout) -> Tensor:
        ctx.pattern, ctx.device, ctx.dtype = pattern, values.device, values.dtype
        if layout in (torch.sparse_csr, torch.sparse_csc):
            ctx.save_for_backward(values)
        with_heads = replace(pattern, shape=pattern.shape + values.shape[1:])
        return to_tensor(with_heads, values.clone(memory_format=torch.contiguous_format), layout)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gradient = ValuesAt.apply(without_blocks(upstream), ctx.pattern).to(ctx.device, ctx.dtype)
        if torch.is_grad_enabled() and ctx.saved_tensors and may_have_lost_history(upstream):
            gradient = RefuseDerivative.apply(gradient, *ctx.saved_tensors)
        return gradient, None, None


def may_have_lost_history(gradient: Tensor) -> bool:
    """Returns whether any term of a gradient is untracked, as that from a CSR tensor's `values()` always is."""

    def is_untracked(node: Any) -> bool:
        if node is None:
            return True
        return node.name().startswith("AddBackward") and any(is_untracked(term) for term, _ in node.next_functions)

    if gradient.layout == torch.strided:
        return False
    return not gradient.requires_grad if gradient.is_leaf else is_untracked(gradient.grad_fn)


class RefuseDerivative(Function):
    """Passes a gradient on, and raises if it is differentiated.

    It also takes the `values` that the gradient belongs to, so that it lies on every path to their inputs.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, values: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        raise RuntimeError(
            "torch has no second derivative through the values of a CSR or CSC result; "
            "pass a COO tensor or a SparseTensor as the first operand"
        )

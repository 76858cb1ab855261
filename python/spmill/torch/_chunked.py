"""Row-wise work on a tensor that is too large for the device, a block of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._transfers import downloaded, uploaded


def general_chunk_forward(
    l: Callable[[Tensor], Tensor],
    x: Tensor,
    num_chunks: int,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`l(x)`, in `num_chunks` blocks along the first axis, for any `l` that treats those apart.

    It is computed on the device of `l`'s weights, and returns to that of `x`. `out` may be `x`.
    """
    module = getattr(l, "__self__", l)
    weights = [*module.parameters(), *module.buffers()] if isinstance(module, torch.nn.Module) else []
    return in_blocks(l, [x], weights, weights[0].device if weights else x.device, num_chunks, out)


def chunked_matmul(w: Tensor, x: Tensor, num_chunks: int, *, out: Tensor | None = None) -> Tensor:
    """`x @ w`, in `num_chunks` row blocks of `x`.

    It is computed on the device of `w`, and returns to that of `x`. `out` may be `x`.
    """
    if x.dim() < 2 or w.dim() > 2:
        return in_blocks(lambda whole: whole @ w, [x], [w], w.device, min(num_chunks, 1), out)
    return in_blocks(lambda block: block @ w, [x], [w], w.device, num_chunks, out)


def chunk_element_mul(x: Tensor, w: Tensor | float, num_chunks: int, *, out: Tensor | None = None) -> Tensor:
    """`x * w` with broadcasting, in `num_chunks` row blocks.

    It is computed on the device of `w`, and returns to that of `x`. `out` may be `x`.
    """
    if not isinstance(w, Tensor):
        return in_blocks(lambda block: block * w, [x], [], x.device, num_chunks, out)
    shape = torch.broadcast_shapes(x.shape, w.shape)
    x = x.expand(shape) if x.dim() else x
    if x.dim() and w.dim() == len(shape) and len(w) > 1:
        return in_blocks(torch.mul, [x, w], [], w.device, num_chunks, out)
    return in_blocks(lambda block: block * w, [x], [w], w.device, num_chunks, out)


def overlap(a: Tensor, b: Tensor) -> bool:
    """Whether any value of one is in the other's memory."""
    if a.device != b.device or not (a.numel() and b.numel()):
        return False

    class Places:
        """A tensor's addresses as an array that is never read, for NumPy to reason about."""

        def __init__(self, tensor: Tensor) -> None:
            size = tensor.element_size()
            layout = {"shape": tuple(tensor.shape), "strides": tuple(size * step for step in tensor.stride())}
            self.__array_interface__ = {
                "version": 3,
                "data": (tensor.data_ptr(), True),
                "typestr": f"|V{size}",
                **layout,
            }

    return bool(np.shares_memory(np.asarray(Places(a)), np.asarray(Places(b))))


def coincide(a: Tensor, b: Tensor) -> bool:
    """Whether each row of one is the same row of the other."""
    return bool((a.data_ptr(), a.shape, a.stride(), a.dtype) == (b.data_ptr(), b.shape, b.stride(), b.dtype))


def in_blocks(
    compute: Callable[..., Tensor],
    operands: Sequence[Tensor],
    weights: Sequence[Tensor],
    device: torch.device,
    count: int,
    out: Tensor | None,
) -> Tensor:
    """Cuts each of the operands alike. Every block reads all of the weights."""
    if count < 1:
        raise ValueError(f"`num_chunks` is at least 1, not {count}")
    x, shared = operands[0], [operand for operand in operands if out is not None and overlap(out, operand)]
    if out is not None and (any(overlap(out, w) for w in weights) or not all(coincide(out, x) for x in shared)):
        raise ValueError("`out` overlaps values that a later block reads; it may be `x` itself, or apart from all")
    count = min(count, len(x)) if x.dim() else 1
    blocks: Iterable[Sequence[Tensor]] = [operands]
    if count > 1:
        blocks = zip(*(operand.split(even(len(x), count)) for operand in operands), strict=True)
    if shared and torch.is_grad_enabled():
        # A gradient may need the values that `out` replaces.
        blocks = ([part.clone() for part in block] for block in blocks)
    results = downloaded((compute(*block) for block in uploaded(blocks, device)), x.device)
    first = next(results)
    if count > 1 and not first.requires_grad:
        return filled(out, len(x), itertools.chain([first], results))
    whole = torch.cat([first, *results]) if count > 1 else first
    return whole if out is None else fitting(out, whole.shape).copy_(whole)


def even(rows: int, count: int) -> list[int]:
    return [rows // count + (index < rows % count) for index in range(count)]


def fitting(out: Tensor, shape: Any) -> Tensor:
    if out.shape != shape:
        raise ValueError(f"the result has the shape {tuple(shape)}, but `out` has {tuple(out.shape)}")
    return out


def filled(out: Tensor | None, rows: int, results: Iterator[Tensor]) -> Tensor:
    """With no gradient to keep, each block goes straight to its place."""
    start = 0
    for block in results:
        shape = (rows, *block.shape[1:])
        out = torch.empty(shape, dtype=block.dtype, device=block.device) if out is None else fitting(out, shape)
        if not block.dim() or start + len(block) > rows:
            break
        out[start : start + len(block)] = block
        start += len(block)
    if start != rows or out is None:
        raise ValueError("the function must give one row for each row that it takes")
    return out

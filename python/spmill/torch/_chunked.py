"""Row-wise work on a tensor that is too large for the device, a block of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._overlap import coincide, overlap
from .._tracing import untraced
from ._transfers import downloaded, uploaded


def general_chunk_forward(
    l: Callable[[Tensor], Tensor],
    x: Tensor,
    num_chunks: int,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Returns `l(x)`, in `num_chunks` blocks along the first axis. `l` must treat each row independently.

    It is computed on the device of `l`'s weights, and returns to that of `x`. `out` may be `x`.
    """
    module = getattr(l, "__self__", l)
    weights = [*module.parameters(), *module.buffers()] if isinstance(module, torch.nn.Module) else []
    return in_blocks(l, [x], weights, weights[0].device if weights else x.device, num_chunks, out)


def chunked_matmul(w: Tensor, x: Tensor, num_chunks: int, *, out: Tensor | None = None) -> Tensor:
    """Returns `x @ w`, in `num_chunks` row blocks of `x`.

    It is computed on the device of `w`, and returns to that of `x`. `out` may be `x`.
    """
    if x.dim() < 2 or w.dim() > 2:
        return in_blocks(lambda whole: whole @ w, [x], [w], w.device, min(num_chunks, 1), out)
    return in_blocks(lambda block: block @ w, [x], [w], w.device, num_chunks, out)


def chunk_element_mul(x: Tensor, w: Tensor | float, num_chunks: int, *, out: Tensor | None = None) -> Tensor:
    """Returns `x * w` with broadcasting, in `num_chunks` row blocks.

    It is computed on the device of `w`, and returns to that of `x`. `out` may be `x`.
    """
    if not isinstance(w, Tensor):
        return in_blocks(lambda block: block * w, [x], [w], x.device, num_chunks, out)
    shape = torch.broadcast_shapes(x.shape, w.shape)
    x = x.expand(shape) if x.dim() else x
    if x.dim() and w.dim() == len(shape) and len(w) > 1:
        return in_blocks(torch.mul, [x, w], [], w.device, num_chunks, out)
    return in_blocks(lambda block: block * w, [x], [w], w.device, num_chunks, out)


def in_blocks(
    compute: Callable[..., Tensor],
    operands: Sequence[Tensor],
    weights: Sequence[Any],
    device: torch.device,
    count: int,
    out: Tensor | None,
) -> Tensor:
    """Applies `compute` to `count` row blocks of the operands. Every block reads all of the weights."""
    check_count(count)
    x = operands[0]
    is_in_place = out is not None and check_aliasing(out, operands, weights)
    count = min(count, len(x)) if x.dim() else 1
    blocks: Iterable[Sequence[Tensor]] = [operands]
    if count > 1:
        blocks = zip(*(operand.split(block_sizes(len(x), count)) for operand in operands), strict=True)
    if is_in_place and torch.is_grad_enabled():
        # A gradient may need the values that `out` replaces.
        blocks = ([part.clone() for part in block] for block in blocks)
    results = downloaded((compute(*block) for block in uploaded(blocks, device)), x.device)
    first = next(results)
    if count > 1 and not first.requires_grad:
        return write_blocks(out, len(x), itertools.chain([first], results))
    whole = torch.cat([first, *results]) if count > 1 else first
    if out is None:
        return whole
    check_shape(out, whole.shape)
    return out.copy_(whole)


@untraced
def check_aliasing(out: Tensor, operands: Sequence[Tensor], weights: Sequence[Any]) -> bool:
    """Returns whether `out` is one of the operands, row for row. Any other overlap is an error."""
    shared = [operand for operand in operands if overlap(out, operand)]
    if any(overlap(out, weight) for weight in weights) or not all(coincide(out, operand) for operand in shared):
        raise ValueError("`out` overlaps values that a later block reads; it may be `x` itself, or apart from all")
    return bool(shared)


def block_sizes(rows: int, count: int) -> list[int]:
    return [rows // count + (index < rows % count) for index in range(count)]


def check_count(chunks: int) -> None:
    if chunks < 1:
        raise ValueError(f"`num_chunks` is at least 1, not {chunks}")


def check_shape(out: Tensor, shape: Any) -> None:
    if out.shape != shape:
        raise ValueError(f"the result has the shape {tuple(shape)}, but `out` has {tuple(out.shape)}")


def write_blocks(out: Tensor | None, rows: int, results: Iterator[Tensor]) -> Tensor:
    """Writes each block to its rows of the result as it arrives, so that the blocks are never all held."""
    start = 0
    for block in results:
        shape = (rows, *block.shape[1:])
        if out is None:
            out = torch.empty(shape, dtype=block.dtype, device=block.device)
        check_shape(out, shape)
        if not block.dim() or start + len(block) > rows:
            break
        out[start : start + len(block)] = block
        start += len(block)
    if start != rows or out is None:
        raise ValueError("the function must give one row for each row that it takes")
    return out

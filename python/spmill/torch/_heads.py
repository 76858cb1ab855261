"""Values with trailing axes, which DGL uses for heads. Each head is computed by itself, on the one pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Heads = tuple[int, ...]


def apart(tensor: Tensor, axes: int) -> Sequence[Tensor]:
    """Returns each head of a tensor whose heads follow its first `axes` axes."""
    if 0 in tensor.shape[axes:]:
        raise ValueError(f"there must be at least one head, but this tensor has the shape {tuple(tensor.shape)}")
    return tuple(tensor.flatten(axes).movedim(-1, 0).contiguous().unbind())


def joined(results: Sequence[Tensor], heads: Heads) -> Tensor:
    return torch.stack(results, -1).unflatten(-1, heads) if heads else results[0]


def each_head(left: Tensor | None, right: Tensor | None) -> tuple[Heads, list[tuple[Any, Any]]]:
    """Returns the heads of two matrices' values, and each head's pair. A side that has no heads serves them all."""
    of_left, of_right = (() if values is None else tuple(values.shape[1:]) for values in (left, right))
    if not of_left and not of_right:
        return (), [(left, right)]
    if of_left and of_right and of_left != of_right:
        raise ValueError(f"the matrices' values have different heads: {of_left} and {of_right}")
    count = len(apart(left if of_left else right, 1))
    lefts, rights = apart(left, 1) if of_left else [left] * count, apart(right, 1) if of_right else [right] * count
    return of_left or of_right, list(zip(lefts, rights, strict=True))


def dense_by_head(
    product: Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]], values: Tensor, x: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Multiplies values of (entries, heads) by `x` of (rows, columns, heads) or of (rows, heads)."""
    heads = tuple(values.shape[1:])
    axes = x.dim() - len(heads)
    if axes not in (1, 2) or tuple(x.shape[axes:]) != heads:
        raise ValueError(
            f"values of {tuple(values.shape)} need a dense operand of (rows, columns, {str(list(heads))[1:-1]}), "
            f"not {tuple(x.shape)}"
        )
    results = [product(*head) for head in zip(apart(values, 1), apart(x, axes), strict=True)]
    args = [arg for _, arg in results if arg is not None]
    return joined([y for y, _ in results], heads), joined(args, heads) if args else None


def sampled_by_head(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Returns the values of a sampled product of two tensors, whose axes after the first two are heads."""
    if a.dim() == 2:
        return product(a, b)
    return joined([product(*head) for head in zip(apart(a, 2), apart(b, 2), strict=True)], tuple(a.shape[2:]))

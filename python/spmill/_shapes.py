"""Finds the rows and columns in the shape of a vector, of a matrix, or of a batch of matrices."""

from __future__ import annotations

from collections.abc import Sequence


def row_axis(shape: Sequence[int]) -> int:
    return max(len(shape) - 2, 0)


def row_count(shape: Sequence[int]) -> int:
    return int(shape[-2] if len(shape) > 1 else shape[0])


def width_of(shape: Sequence[int]) -> int:
    return shape[-1] if len(shape) > 1 else 1

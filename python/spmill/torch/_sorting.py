"""Sorts and transposes patterns with torch's sort, which is several times as fast as NumPy's stable one."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .._arrays import Array
from .._compressed import Compressed, Indices, Reordering, pattern_if_sorted, pattern_of, sort_entries


def stable_order(keys: Array) -> Tensor:
    return torch.from_numpy(keys).argsort(stable=True)


def offsets_of(rows: Array, height: int) -> Array:
    """Returns each row's offset, given each entry's row in any order."""
    return np.concatenate([[0], np.bincount(rows, minlength=height).cumsum()])


def sorted_pattern(indices: Indices, merge_repeats: bool) -> tuple[Compressed, Reordering | None]:
    """Does what `sort_entries` does."""
    height, width = indices.shape
    if merge_repeats or height * width >= 2**63:
        return sort_entries(indices, merge_repeats)
    if pattern := pattern_if_sorted(indices, allow_repeats=True):
        return pattern, None
    rows = indices.row_of_each_entry().astype(np.int64, copy=False)
    sources = stable_order(rows * width + indices.columns).numpy()
    targets = np.empty_like(sources)
    targets[sources] = np.arange(len(sources))
    return pattern_of(indices.shape, offsets_of(rows, height), indices.columns[sources]), Reordering(sources, targets)


def transposed_pattern(matrix: Compressed) -> tuple[Compressed, Tensor]:
    """Returns the transposed pattern and, for each of its entries, that entry's position in the matrix."""
    (height, width), columns = matrix.shape, matrix.columns.astype(np.int64)
    positions = stable_order(columns)
    return pattern_of((width, height), offsets_of(columns, width), matrix.rows()[positions.numpy()]), positions

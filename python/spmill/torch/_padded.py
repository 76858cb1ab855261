"""Rows grouped by degree and padded, so that dense code can take a group at a time."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arrays import describe
from .._tracing import untraced


@untraced
def padded_index(
    rowptr: Tensor, col: Tensor, rowcount: Tensor, binptr: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, list[int], list[int]]:
    """Groups rows into the bins `binptr[b] <= degree < binptr[b + 1]`, and pads each to its bin's longest with -1.

    An empty bin has sizes of 0, a row of degree 0 is all padding, and a row whose degree is in no bin is left out.

    Returns:
        `node_perm`, `row_perm`, `col_perm`, a mask of the padding, and each bin's `node_size` and `edge_size`.
    """
    given = [torch.as_tensor(each) for each in (rowptr, col, rowcount, binptr)]
    if any(each.is_floating_point() and each.numel() for each in given):
        raise TypeError("offsets, columns, degrees and the bounds of bins are integers")
    offsets, columns, degrees, bins = (each.to("cpu", torch.int64).contiguous() for each in given)
    if not torch.equal(degrees, offsets.diff()):
        raise ValueError("`rowcount` must be the number of entries that `rowptr` gives each row")
    arrays, (node_size, edge_size) = _native.padded_index([describe(each) for each in (offsets, columns, bins)])
    node_perm, row_perm, col_perm, mask = (torch.from_numpy(np.asarray(each)).to(given[1].device) for each in arrays)
    return node_perm, row_perm, col_perm, mask, node_size, edge_size


def padded_index_select(x: Tensor, col_perm: Tensor, fill_value: float | Tensor = 0.0) -> Tensor:
    """Returns the rows `col_perm` of `x`, with `fill_value` where that is -1. It stays on the device of `x`."""
    index = col_perm.to(x.device).reshape(-1)
    if len(index) and not -1 <= index.min() <= index.max() < len(x):
        raise ValueError(f"`col_perm` runs from {index.min()} to {index.max()}, but there are {len(x)} rows")
    fill = torch.as_tensor(fill_value, dtype=x.dtype, device=x.device).expand(1, *x.shape[1:])
    return torch.cat([fill, x]).index_select(0, index + 1).reshape(*col_perm.shape, *x.shape[1:])

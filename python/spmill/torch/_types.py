"""The types in which results are computed, and those in which they are returned."""

from __future__ import annotations

import torch
from torch import Tensor


def working_type(dtype: torch.dtype) -> torch.dtype:
    """Returns the type in which values of this type are computed."""
    if dtype.is_complex:
        raise TypeError(f"a matrix holds real numbers, not {dtype}")
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64


def as_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts a result to its operands' type. It raises where an integer would wrap around."""
    if not dtype.is_floating_point and dtype != torch.bool and values.numel():
        least, greatest, limits = values.min().item(), values.max().item(), torch.iinfo(dtype)
        if not limits.min - 1 < least <= greatest < limits.max + 1:
            raise ValueError(
                f"the result runs from {least:g} to {greatest:g}, which {dtype} cannot hold; "
                "convert the operands to a wider type"
            )
    return values.to(dtype)

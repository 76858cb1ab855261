"""The types in which results are computed, and those in which they are returned."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from ._patterns import Operand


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


def result_type(operands: list[Operand]) -> torch.dtype:
    """Returns the type of the values of a result of two sparse operands."""
    dtypes = [each.dtype for each in operands if each.dtype is not None]
    constants = [each.pattern.matrix for each in operands if each.dtype is None]
    dtype = functools.reduce(torch.promote_types, dtypes or [torch.float32])
    if any(matrix.dtype == np.float64 for matrix in constants):
        return torch.promote_types(dtype, torch.float64)
    if not dtype.is_floating_point and any(matrix._has_weights() for matrix in constants):
        return torch.promote_types(dtype, torch.float32)
    return dtype

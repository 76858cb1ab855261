"""Operands for benchmarks, from the Deep Learning Matrix Collection."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .._interop import from_foreign, to_scipy
from .._matrix import Matrix
from ._functions import matmul

OPERATIONS = ("sparse@sparse", "sparse@dense", "sparse@vector")


def load_dlmc_dataset(
    dataset_path: str | os.PathLike[str],
    operation: Literal["sparse@sparse", "sparse@dense", "sparse@vector"],
    hidden_size: int,
    sparsity: str | float,
    device: Any,
    requires_grad: bool,
    n_limit: float = math.inf,
) -> Iterator[dict[str, Any]]:
    """Loads pairs of operands from the first `n_limit` of `dataset_path/sparsity/**/*.smtx`, with normal f64 values.

    In sorted order, files with `hidden_size` columns pair with files with `hidden_size` rows. The second gives
    `y` its pattern under `sparse@sparse`, its shape under `sparse@dense`, and its length under `sparse@vector`.

    Yields:
        `x` (COO) and `y`; their dense copies `dx` and `dy`; on the CPU, their SciPy or NumPy copies `sx` and
        `sy`; and with `requires_grad`, a `sparse_grad_output` for `x @ y` and its dense copy `grad_output`.
    """
    if operation not in OPERATIONS:
        raise ValueError(f"unknown operation `{operation}`; use one of: {', '.join(OPERATIONS)}")
    if not (folder := Path(dataset_path, str(sparsity))).is_dir():
        raise FileNotFoundError(f"there is no folder {folder}; give the one that holds a folder for each sparsity")
    paths = sorted(folder.rglob("*.smtx"))
    if n_limit < len(paths):
        paths = paths[: int(n_limit)]
    shapes = {path: shape_of(path) for path in paths}
    lefts = [path for path, (_, columns) in shapes.items() if columns == int(hidden_size)]
    rights = [path for path, (rows, _) in shapes.items() if rows == int(hidden_size)]

    def right_operand(path: Path) -> Tensor:
        if operation == "sparse@sparse":
            return with_normal_values(path)
        return torch.randn(shapes[path][: 2 if operation == "sparse@dense" else 1], dtype=torch.float64)

    pairs = zip(lefts, rights, strict=False)
    return (
        benchmark_case(with_normal_values(x), right_operand(y), torch.device(device), requires_grad) for x, y in pairs
    )


def shape_of(path: Path) -> list[int]:
    with path.open("rb") as file:
        fields = file.readline(200).replace(b",", b" ").split()
    if len(fields) != 3 or not all(field.isdigit() for field in fields):
        raise ValueError(f"{path}: line 1 must be `rows, columns, entries`; copy the file again")
    return [int(field) for field in fields[:2]]


def with_normal_values(path: Path) -> Tensor:
    pattern = Matrix._convert(path, {"quiet": True})._in_memory()
    indices = torch.from_numpy(np.stack([pattern.rows(), pattern.columns]))
    values = torch.randn(indices.shape[1], dtype=torch.float64)
    return torch.sparse_coo_tensor(indices, values, pattern.shape, check_invariants=False).coalesce()


def benchmark_case(x: Tensor, y: Tensor, device: torch.device, requires_grad: bool) -> dict[str, Any]:
    tensors = {"x": x, "y": y, "dx": x.to_dense(), "dy": y.to_dense().clone()}
    case = {name: tensor.detach().to(device).requires_grad_(requires_grad) for name, tensor in tensors.items()}
    if device.type == "cpu":
        case["sx"], case["sy"] = (
            to_scipy(from_foreign(m)).tocoo() if m.is_sparse else m.numpy().copy() for m in (x, y)
        )
    if requires_grad:
        upstream = matmul(x, y)
        (upstream.values() if upstream.is_sparse else upstream).normal_()
        case["sparse_grad_output"], case["grad_output"] = upstream.to(device), upstream.to_dense().to(device)
    return case

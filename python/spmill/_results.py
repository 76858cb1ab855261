"""Runs a job of one step, and returns its result as an array, a matrix or an opened file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ._arrays import PATHS, allocate, like
from ._call import Call
from ._compressed import Compressed
from ._keywords import Keys
from ._matrix import TEMPORARY_STORE, Matrix
from ._operands import has_ids, header
from ._temporary import TemporaryFolder

M = TypeVar("M", bound=Matrix)


def run_to_dense(call: Call, step: Keys, out: Any, model: Any) -> Any:
    """Runs a step whose dense result fills the array `out`. Without that, the result is made like the model."""
    _, [result] = call.run(call.job(step), {step["name"]: allocate if out is None else call.output(out)})
    return like(model, result) if out is None else out


def run_to_sparse(call: Call, step: Keys, operands: list[Any], out: Any, matrix_class: type[Matrix]) -> Any:
    """Runs a step whose sparse result goes to the path `out`, or else to memory.

    If an operand has ids, it goes to a temporary store instead of memory, since only a store keeps them.
    """
    if out is not None:
        if not isinstance(out, PATHS):
            raise TypeError("the result is sparse, so `out` can only be a path")
        return run_to_file(call, step, out, matrix_class)
    if any(map(has_ids, operands)):
        return run_to_store(matrix_class, call, step)
    return matrix_class(run_to_compressed(call, step, operands))


def run_to_compressed(call: Call, step: Keys, operands: list[Any]) -> Compressed:
    """Runs a step whose sparse result is in memory. Unless the call names a type, it is of f64 if an operand is."""
    asked = call.dtype()
    is_wide = asked.endswith("64") if asked else any(header(call, each).is_f64 for each in operands)
    _, [result] = call.run(call.job(step), {step["name"]: "f64" if is_wide else "f32"})
    return Compressed.from_result(result)


def run_to_store(cls: type[M], call: Call, step: Keys) -> M:
    """Runs a step whose sparse result goes to a temporary store."""
    folder = TemporaryFolder(call.options.get("scratch"))
    call.write(step, folder.path / TEMPORARY_STORE)
    return cls._in_folder(folder, call.resources())


def run_to_file(call: Call, step: Keys, path: Any, matrix_class: type[Matrix]) -> Any:
    call.write(step, path)
    return open_result(path, call.options, matrix_class)


def open_result(path: Any, options: Keys, matrix_class: type[Matrix]) -> Any:
    """Returns a result's file as a memmap or a sparse matrix if its format allows that, and else its path."""
    suffix = None if options.get("format") else Path(path).suffix.lower()
    if suffix == ".npy":
        return np.load(path, mmap_mode="r")
    return matrix_class._convert(path, {}) if suffix == ".spm" else Path(path)

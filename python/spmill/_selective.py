"""The products that keep only some entries, and the operations on a sparse matrix's entries."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import PATHS
from ._call import Call
from ._compressed import Compressed
from ._keywords import Keys
from ._matrix import Matrix, run_to_store
from ._operands import File, bind, has_ids, operand

#: The keys of `matmul` that name a sparse matrix.
PATTERNS = ("mask", "exclude")


def header(call: Call, value: Any) -> tuple[tuple[int, ...], bool]:
    """Returns an operand's shape, and whether it is of f64."""
    if isinstance(value, File):
        keys = value.keys() if value.is_sparse() else {"kind": "dense", **value.keys()}
        info = json.loads(_native.info(_native.Job({**call.settings(), "inputs": {"x": keys}})))
        return tuple(info["shape"]), info["dtype"] == "f64"
    array = value if isinstance(value, Matrix) else value[0]
    return array.shape, array.dtype == np.float64


def bind_patterns(call: Call, selection: Keys, left: Any, right: Any) -> Keys:
    """Makes the `mask` and `exclude` of a product inputs of the call, and returns the step's keys."""
    keys = dict(selection)
    for name in (name for name in PATTERNS if name in selection):
        pattern = operand(call, selection[name], {}, as_graph=True)
        if isinstance(pattern, Matrix) and pattern._grows and not pattern._has_ids():
            pattern = with_shape(pattern, header(call, left)[0][0], header(call, right)[0][-1], name)
        bind(call, name, pattern)
        keys[name] = name
    return keys


def with_shape(edges: Matrix, rows: int, columns: int, name: str) -> Matrix:
    """Returns a list of edges that has no size of its own in the shape of a product."""
    if rows == columns:
        return edges._grown_to(rows)
    listed = edges._in_memory()
    offsets = np.pad(listed.offsets, (0, max(rows - listed.shape[0], 0)), "edge")[: rows + 1]
    if offsets[-1] < edges.nnz or (edges.nnz and listed.columns.max() >= columns):
        raise ValueError(f"`{name}` has an edge outside the product, which is {rows} x {columns}; a target is a row")
    return Matrix(Compressed((rows, columns), offsets, listed.columns, None))


def bind_vectors(call: Call, a: Matrix | File, vectors: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Makes a matrix and the vectors of its expression inputs of the call.

    Returns the matrix's name, which no vector has, and all the operands.
    """
    operands = {name: operand(call, vector, {}, as_graph=False) for name, vector in vectors.items()}
    if isinstance(a, Matrix) and a._grows and operands and not a._has_ids():
        a = a._grown_to(max(header(call, next(iter(operands.values())))[0]))
    own_name = "a"
    while own_name in operands:
        own_name += "_"
    operands[own_name] = a
    for name, each in operands.items():
        bind(call, name, each)
    return own_name, list(operands.values())


def run_to_sparse(call: Call, step: Keys, operands: list[Any], out: Any, matrix_class: type[Matrix]) -> Any:
    """Runs a step whose result is sparse, and returns that unless it goes to the path `out`.

    If an operand has ids, the result is in a temporary store, which keeps them.
    """
    if out is not None:
        if not isinstance(out, PATHS):
            raise TypeError("the result is sparse, so `out` can only be a path")
        call.run(call.job({**step, "output": out}), {})
        return None
    if any(map(has_ids, operands)):
        return run_to_store(matrix_class, call, step)
    asked = call.dtype()
    is_wide = asked.endswith("64") if asked else any(header(call, each)[1] for each in operands)
    _, [result] = call.run(call.job(step), {step["name"]: "f64" if is_wide else "f32"})
    return matrix_class(Compressed.from_result(result))

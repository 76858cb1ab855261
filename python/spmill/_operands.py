"""Whatever users pass, as the inputs of a job."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from . import _compressed, _native
from ._arrays import PATHS, describe
from ._call import Call, Keys
from ._sparse import SparseMatrix, sparse


class File:
    """A path, and the keys that say how it is read."""

    def __init__(self, path: Any, reading: Keys, as_graph: bool) -> None:
        self.keys, self.as_graph = {"path": path, **reading}, as_graph

    def is_sparse(self) -> bool:
        return _native.sketch(_native.Job({"inputs": {"x": self.keys}}), self.as_graph)[0]


def operand(call: Call, value: Any, reading: Keys, as_graph: bool) -> Any:
    """A `File`, a `SparseMatrix`, or the description of a dense array.

    As in a file, integers in pairs are edges where a graph is expected, unless `kind` says otherwise.
    """
    if type(value) is not np.ndarray:
        if isinstance(value, SparseMatrix) and not reading:
            return value
        if isinstance(value, PATHS):
            return File(value, reading, as_graph)
        if isinstance(value, SparseMatrix) or _compressed.is_foreign(value):
            return sparse(value, **reading, **call.resources())
    described = array, name, mapped = describe(value)
    if not (as_graph or reading):
        return described
    in_pairs = name[0] in "iu" and array.ndim == 2 and 2 in array.shape
    kind = reading.get("kind", "edges" if in_pairs and as_graph else "dense")
    if kind != "dense" or reading.keys() - {"kind", "transpose"}:
        return sparse(value, **reading, **call.resources())
    return (array.T, name, mapped) if reading.get("transpose") else described


def bind(call: Call, name: str, operand: Any) -> None:
    """A sparse matrix must be kept until the call is over."""
    if type(operand) is tuple:
        call.operands[name] = operand
    elif isinstance(operand, File):
        call.files[name] = operand.keys
    else:
        operand._bind(call, name)


def is_sparse(operand: Any) -> bool:
    return type(operand) is not tuple and (isinstance(operand, SparseMatrix) or operand.is_sparse())


def sized(call: Call, graph: Any, features: Any) -> Any:
    """Edges with no size of their own take the features' count of rows."""
    if not (isinstance(graph, SparseMatrix) and graph._grows):
        return graph
    if isinstance(features, File):
        keys = features.keys if features.is_sparse() else {"kind": "dense", **features.keys}
        axes = json.loads(_native.info(_native.Job({**call.settings(), "inputs": {"x": keys}})))["shape"]
    else:
        axes = features.shape if isinstance(features, SparseMatrix) else features[0].shape
    return graph._sized(axes[-2:][0])


def indices(call: Call, name: str, chosen: Any) -> Any:
    """Some rows, as a plan names them. Arrays and files among them become inputs."""
    if chosen is None or isinstance(chosen, str) and ":" in chosen and not chosen.strip("0123456789:"):
        return chosen
    if isinstance(chosen, (range, slice)):
        start, stop, step = chosen.start or 0, chosen.stop, chosen.step
        if step in (None, 1) and start >= 0 and (stop is None or stop >= start):
            return f"{start}:{'' if stop is None else stop}"
        if type(chosen) is slice:
            raise ValueError(f"`{name}` takes a slice that goes up by 1 and has no negative end; list the ids")
    if isinstance(chosen, (list, tuple)) and not all(
        isinstance(member, (int, np.integer, np.bool_)) for member in chosen
    ):
        return [indices(call, f"{name}_{number}", member) for number, member in enumerate(chosen, 1)]
    if isinstance(chosen, PATHS):
        call.files[name] = {"path": chosen}
    else:
        call.operands[name] = describe(chosen if np.ndim(chosen) else [int(chosen)])
    return name

"""Turns whatever users pass into values."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import numpy as np

from .. import _native
from .._arrays import PATHS
from .._call import Call
from .._keywords import Keys
from .._matrix import Matrix
from .._operands import File, is_in_pairs, operand, refuse_gradients
from .._stored import Stored
from .._tables import as_table
from .checking import checked
from .nodes import INPUT, Held, Node
from .sizes import matrix_input
from .values import Deferred, Value

#: The keys that name a table of nodes, and those that describe a file which is raw or is not there yet.
NODE_TABLES, DESCRIBING = ("source_ids", "target_ids"), ("dtype", "nnz")
GIVING_IDS = ("id", "relabel", *NODE_TABLES)


def value_of(source: Any, keys: Keys | None = None) -> Value:
    """Returns a lazy value as it is, and anything else as an input that is read with these keys."""
    if isinstance(source, Deferred):
        if keys:
            raise TypeError(f"`{next(iter(keys))}` says how a file or an array is read, and this is a Lazy already")
        return source._value
    if is_number(source):
        return Value(input_of(np.array([source]), {}), 0)
    return Value.of(input_of(source, keys or {}))


def is_number(source: Any) -> bool:
    is_array = isinstance(source, (np.ndarray, np.generic))
    return source.ndim == 0 and source.dtype.kind in "biuf" if is_array else isinstance(source, (int, float))


def graph_of(source: Any) -> Node:
    """Returns an operand where a graph is expected, so that a table or an array of pairs is read as edges."""
    if not isinstance(source, (Deferred, Value)):
        return input_of(source, {}, as_graph=True)
    node = (source if isinstance(source, Value) else source._value).node
    if node.op != INPUT or node.is_sparse or not node.may_be_edges:
        return node
    if "path" in node.keys:
        return checked(Node(INPUT, {**node.keys, "kind": "edges"}, has_ids=node.has_ids))
    return input_of(node.keys["held"].source, {}, as_graph=True)


def input_of(source: Any, keys: Keys, as_graph: bool = False) -> Node:
    refuse_gradients([source])
    is_table = isinstance(source, PATHS) or as_table(source, keys, as_graph) is not None
    if not is_table and (spare := [key for key in (*NODE_TABLES, *DESCRIBING) if key in keys]):
        hint = "; convert it with astype" if spare == ["dtype"] else ""
        raise TypeError(f"`{spare[0]}` is a key of a file, and this is a {type(source).__name__}{hint}")
    call = Call({})
    given = operand(call, source, keys, as_graph)
    if isinstance(given, File):
        # A frame has been written to a temporary file, which the call keeps.
        return file_input(given, Held(None, call, source) if call.kept_alive else None)
    if isinstance(given, Matrix):
        if isinstance(given._data, Stored) and given._folder is None and not given._grows:
            given._data.check_unchanged()
            return file_input(File(given._data.path, {}, True), None)
        return matrix_input(given, source)
    array, dtype, _ = given
    held = Held((array.ctypes.data, array.shape, array.strides, dtype), given, source)
    node = checked(Node(INPUT, {"held": held}))
    node.may_be_edges = not keys and is_in_pairs(array, dtype)
    return node


def file_input(file: File, temporary: Held | None) -> Node:
    paths = [os.fspath(path) for path in (file.path if isinstance(file.path, (list, tuple)) else [file.path])]
    keys = {**file.reading, "path": paths if paths[1:] else paths[0]}
    keys |= {key: value_of(keys[key]).node for key in NODE_TABLES if key in keys}
    has_ids = any(keys.get(key, False) is not False for key in GIVING_IDS) or any(map(is_store_with_ids, paths))
    kinds = possible_kinds(keys)
    if kinds:
        is_edges = "edges" in kinds and (file.as_graph or "dense" not in kinds or looks_like_edges(keys))
        keys["kind"] = "edges" if is_edges else "dense"
    node = checked(Node(INPUT, {**keys, "held": temporary}, has_ids=has_ids))
    node.may_be_edges = "edges" in kinds
    return node


def is_store_with_ids(path: str) -> bool:
    return path.lower().endswith(".spm") and os.path.isfile(path) and Stored.open(path).has_ids


def possible_kinds(keys: Keys) -> list[str]:
    """Lists what a file may be taken for, if a plan would leave that to the step that reads it.

    A lazy value is sparse or dense from the start, so such a file is given its `kind`.
    """
    if keys.keys() & {"kind", *DESCRIBING, *NODE_TABLES}:
        return []
    job, is_sparse = _native.Job({"inputs": {"x": keys}}), {}
    for kind in ("edges", "dense"):
        # If it can be read in neither way, the check of the input says why.
        with contextlib.suppress(ValueError):
            is_sparse[kind] = _native.read_header(job, kind == "edges")[0]
    kinds = [kind for kind in is_sparse if is_sparse[kind] == (kind == "edges")]
    return kinds if len(kinds) == len(is_sparse) else []


def looks_like_edges(keys: Keys) -> bool:
    """Returns whether a file is a table of two columns of integers, with or without a third column."""

    def as_values(**more: Any) -> Any:
        return checked(Node(INPUT, {**keys, "kind": "dense", **more})).info

    try:
        width = as_values().shape[1]
        return width in (2, 3) and as_values(columns=[0, 1]).dtype[0] in "iu"
    except ValueError:
        # An array has no columns to choose, and stays an array, as in NumPy.
        return False

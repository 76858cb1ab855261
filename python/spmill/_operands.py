"""Turns whatever users pass into the inputs of a job."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import PATHS, Array, describe
from ._call import Call
from ._interop import is_foreign, is_torch_sparse
from ._keywords import Keys
from ._matrix import Matrix
from ._shapes import row_count
from ._tables import Table, as_table, has_strings, is_frame, table
from ._tensors import is_tensor


class File:
    """A path or a list of them, and the keys that say how it is read."""

    def __init__(self, path: Any, reading: Keys, as_graph: bool) -> None:
        self.path, self.reading, self.as_graph = path, reading, as_graph

    def keys(self) -> Keys:
        return {"path": self.path, **self.reading}

    def is_sparse(self) -> bool:
        return _native.read_header(_native.Job({"inputs": {"x": self.keys()}}), self.as_graph)[0]


def operand(call: Call, value: Any, reading: Keys, as_graph: bool) -> Any:
    """Returns a `File`, a `Matrix`, or the description of a dense array.

    As in a file, integers in pairs are edges where a graph is expected, unless `kind` says otherwise.
    """
    if isinstance(value, Matrix):
        return Matrix._convert(value, reading | call.resources()) if reading else value
    # Plain arrays skip the other tests, which would be a noticeable part of a small product's time.
    is_plain = type(value) is np.ndarray
    if not is_plain and isinstance(value, PATHS):
        return File(value, reading, as_graph)
    if not is_plain and (tabular := as_table(value, reading, as_graph)):
        keys = tabular.input(call)
        return File(keys.pop("path"), keys, as_graph)
    call.sources.append(value)
    if not is_plain and is_foreign(value):
        return Matrix._convert(value, reading | call.resources())
    described = array, name, mapped = describe(value)
    if not (as_graph or reading):
        return described
    kind = reading.get("kind", "edges" if as_graph and is_in_pairs(array, name) else "dense")
    if kind != "dense" or reading.keys() - {"kind", "transpose"}:
        return Matrix._convert(value, reading | call.resources())
    return (array.T, name, mapped) if reading.get("transpose") else described


def is_in_pairs(array: Array, dtype: str) -> bool:
    """Returns whether an array holds pairs of integers, which may be edges."""
    return dtype[0] in "iu" and array.ndim == 2 and 2 in array.shape


def bind(call: Call, name: str, operand: Any) -> None:
    """Makes an operand the input `name` of a call."""
    if type(operand) is tuple:
        call.operands[name] = operand
    elif isinstance(operand, File):
        call.files[name] = operand.keys()
    else:
        operand._bind(call, name)


def is_sparse(operand: Any) -> bool:
    return type(operand) is not tuple and (isinstance(operand, Matrix) or operand.is_sparse())


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_f64: bool


def header(call: Call, operand: Any) -> Header:
    """Describes an operand. A file that does not state its shape is read through."""
    if isinstance(operand, File):
        info = call.info(operand.keys() if operand.is_sparse() else {"kind": "dense", **operand.keys()})
        return Header(tuple(info["shape"]), info["dtype"] == "f64")
    array = operand if isinstance(operand, Matrix) else operand[0]
    return Header(array.shape, array.dtype == np.float64)


def grown_to_features(call: Call, graph: Any, features: Any) -> Any:
    """Returns the graph, with as many nodes as the features have rows if it has no size of its own."""
    if not (isinstance(graph, Matrix) and graph._grows):
        return graph
    if graph._has_ids() and has_ids(features):
        return graph
    return graph._grown_to(row_count(header(call, features).shape))


def grown_together(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    """Returns two matrices, each as large as the other if it has no size of its own, unless ids match them."""
    if a._has_ids() and b._has_ids():
        return a, b
    return a._grown_to(b.shape[0]), b._grown_to(a.shape[1])


def has_ids(operand: Any) -> bool:
    """Returns whether an operand is known to have ids, by which it is matched with another that has them."""
    if isinstance(operand, File):
        return operand.reading.get("id") is not None
    return isinstance(operand, Matrix) and operand._has_ids()


def is_range_text(chosen: Any) -> bool:
    return isinstance(chosen, str) and ":" in chosen and not chosen.strip("0123456789:")


def is_list_of_choices(chosen: Any) -> bool:
    """Returns whether a choice of rows joins several others, as a list of positions or of booleans does not."""
    if not isinstance(chosen, (list, tuple)):
        return False
    return not all(isinstance(each, (int, np.integer, np.bool_)) for each in chosen)


def row_selection(call: Call, name: str, chosen: Any) -> Any:
    """Returns a choice of rows as a plan spells it. Arrays and files in it become inputs of the call."""
    if chosen is None or is_range_text(chosen):
        return chosen
    if isinstance(chosen, (range, slice)):
        start, stop, step = chosen.start or 0, chosen.stop, chosen.step
        if step in (None, 1) and start >= 0 and (stop is None or stop >= start):
            return f"{start}:{'' if stop is None else stop}"
        if type(chosen) is slice:
            raise ValueError(f"`{name}` takes a slice that goes up by 1 and has no negative end; list the ids")
    if is_list_of_choices(chosen):
        return [row_selection(call, f"{name}_{number}", each) for number, each in enumerate(chosen, 1)]
    if isinstance(chosen, PATHS):
        call.files[name] = {"path": chosen}
    elif isinstance(chosen, Table) or has_strings(chosen):
        call.files[name] = table(chosen).input(call)
    elif is_frame(chosen) and (tabular := as_table(chosen, {}, as_graph=False)):
        call.files[name] = tabular.input(call)
    else:
        call.operands[name] = describe(chosen if np.ndim(chosen) else [int(chosen)])
        call.sources.append(chosen)
    return name


def has_gradient(value: Any) -> bool:
    """Returns whether autograd tracks a value, in either its backward or its forward mode."""
    if type(value) is np.ndarray or isinstance(value, Matrix):
        return False
    tensor = value.storage.value() if is_torch_sparse(value) else value
    if not is_tensor(tensor):
        return False
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return tensor.layout == torch.strided and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def refuse_gradients(values: Iterable[Any]) -> None:
    if any(map(has_gradient, values)):
        raise ValueError("no gradient flows through this; detach the tensors, or use spmill.torch")

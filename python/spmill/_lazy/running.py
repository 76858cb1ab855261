"""Computes lazy values, in one job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import PATHS, allocate, like
from .._call import Call
from .._compressed import Compressed
from .._gpu_arrays import is_on_gpu
from .._gpu_products import take_gpu_of
from .._interop import is_foreign, to_class_of
from .._keywords import Keys, refuse_shard
from .._matrix import TEMPORARY_STORE, Matrix
from .._results import open_result
from .._temporary import TemporaryFolder
from .._tensors import is_tensor
from .inlining import inlined
from .nodes import INPUT, Node, in_order
from .plan import Plan, name_of
from .sizes import imported_once
from .steps import step as new_step
from .values import Value

#: The formats that tell a vector from a column.
WITH_AXES = (".npy", ".safetensors")


@dataclass
class Result:
    """A value that a job computes, and where it goes."""

    value: Value
    #: A path, an array to fill, or `None` if it is returned.
    out: Any
    #: The step that makes it.
    step: Node
    #: The folder of its store, if it is returned and has ids.
    folder: TemporaryFolder | None = None

    def wished_name(self) -> str:
        return name_of(self.out) if isinstance(self.out, PATHS) else "result"


class Job:
    """The plan for some values, each with its `out`, and the call that runs it."""

    def __init__(self, wanted: Sequence[tuple[Value, Any]], options: Keys, name: str | None = None) -> None:
        refuse_shard(options)
        nodes = [as_written(value, out) for value, out in wanted]
        self.in_memory = [node for node in in_order(nodes) if node.op == INPUT and "held" in node.keys]
        take_gpu_of(options, *self._sources(sparse=False))
        self.call = Call(options)
        steps = own_steps(inlined(imported_once(nodes)), is_rounded=self.call.dtype() is not None)
        self.results = [Result(value, out, step) for (value, out), step in zip(wanted, steps, strict=True)]
        self.plan = Plan(steps, self.call, {result.step: name or result.wished_name() for result in self.results})
        self.targets: Keys = {}
        for result in self.results:
            self._direct(result)

    def toml(self) -> str:
        for node in self.in_memory:
            kind = type(node.keys["held"].source).__name__
            raise ValueError(
                f"a plan names only files, and this reads a {kind} in memory; save that, and give its path"
            )
        return self.plan.job().to_toml()

    def explain(self) -> Keys:
        return self.call.forecast(self.plan.job(), self.targets)

    def run(self, matrix_class: type[Matrix]) -> list[Any]:
        """Returns the results. A sparse one that has no other class gets `matrix_class`."""
        made = dict(zip(self.targets, self.call.run(self.plan.job(), self.targets)[1], strict=True))
        return [self._finish(result, made.get(self.plan.names[result.step]), matrix_class) for result in self.results]

    def _sources(self, sparse: bool) -> list[Any]:
        return [node.keys["held"].source for node in self.in_memory if node.is_sparse == sparse]

    def _direct(self, result: Result) -> None:
        """Tells a result's step where to write."""
        step, value, get = self.plan.steps[result.step], result.value, self.call.options.get
        step["dtype"] = self.call.dtype() or step.get("dtype")
        if isinstance(result.out, PATHS):
            step.update(output=result.out, format=get("format"), with_ids=get("with_ids") or None)
        elif not value.is_sparse:
            self.targets[step["name"]] = allocate if result.out is None else self._array_for(value, result.out)
        elif result.out is not None:
            raise TypeError("the result is sparse, so `out` can only be a path")
        elif value.node.has_ids:
            # Only a store holds ids.
            result.folder = TemporaryFolder(get("scratch"))
            step["output"] = result.folder.path / TEMPORARY_STORE
        else:
            self.targets[step["name"]] = "f64" if (step["dtype"] or value.dtype).endswith("64") else "f32"

    def _array_for(self, value: Value, out: Any) -> Any:
        """Describes the caller's array with the axes that the engine writes."""
        array, dtype, is_mapped = self.call.output(out)
        if value.drops_axes:
            if array.shape != value.shape():
                raise ValueError(f"`out` has the shape {array.shape}, but the result has {value.shape()}")
            array = array[:, None] if value.is_upright else array[None]
        return array, dtype, is_mapped

    def _finish(self, result: Result, made: Any, matrix_class: type[Matrix]) -> Any:
        value, out = result.value, result.out
        if isinstance(out, PATHS):
            opened = open_result(out, self.call.options, matrix_class)
            # A file has at least one axis, so a scalar lies in it as a vector of one value.
            return opened.reshape(()) if isinstance(opened, np.ndarray) and not value.ndim else opened
        if out is not None:
            return out
        if result.folder is not None:
            return matrix_class._in_folder(result.folder, self.call.resources())
        if value.is_sparse:
            model, matrix = next(iter(self._sources(sparse=True)), None), Compressed.from_result(made)
            if is_foreign(model):
                return to_class_of(model, matrix)
            return matrix_class(matrix, options=self.call.resources())
        dense, (array, dtype, _) = self._sources(sparse=False), made
        model = next(iter([*filter(is_on_gpu, dense), *filter(is_tensor, dense)]), None)
        array = like(model, (array.reshape(value.axes_of(array.shape)), dtype, False))
        return array[()] if model is None and not value.ndim else array


def as_written(value: Value, out: Any) -> Node:
    """Returns the node that gives a value's file NumPy's axes. An array in memory is only viewed with those."""
    has_axes = isinstance(out, PATHS) and Path(out).suffix.lower() in WITH_AXES
    is_matrix = len(value.node.info.shape) > 1
    return new_step("convert", x=value.node, vector=True) if has_axes and is_matrix and value.drops_axes else value.node


def own_steps(nodes: Sequence[Node], is_rounded: bool) -> list[Node]:
    """Returns a step for each result that writes just that. If results are rounded, no other step reads it."""
    read = {operand for node in in_order(nodes) for operand in node.operands} if is_rounded else set()
    steps: list[Node] = []
    for node in nodes:
        while not node.is_step or node.op == "propagate" or node in read or node in steps:
            node = Node("convert", {"x": node}, node.info)
        steps.append(node)
    return steps

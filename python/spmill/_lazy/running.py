"""Computes lazy values, in one job."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._arrays import PATHS, allocate, like
from .._call import Call, Keys
from .._compressed import Compressed
from .._dtypes import is_tensor
from .._gpu_arrays import is_on_gpu
from .._gpu_products import take_gpu_of
from .._interop import is_foreign, to_class_of
from .._matrix import TEMPORARY_STORE, Matrix
from .._product import open_result, refuse_shard
from .._temporary import TemporaryFolder
from .headers import drop_axes
from .inlining import inlined
from .nodes import INPUT, Node, in_order
from .plan import Plan, name_of
from .sizes import imported_once
from .values import Value


class Job:
    """Some values, each with the path or the array that it goes to, or with `None` if it is returned."""

    def __init__(self, wanted: Sequence[tuple[Value, Any]], options: Keys, name: str | None = None) -> None:
        refuse_shard(options)
        self.values, self.outs = [value for value, _ in wanted], [out for _, out in wanted]
        inputs = (node for node in in_order(value.node for value in self.values) if node.op == INPUT)
        self.sources = [node.keys["held"].source for node in inputs if "held" in node.keys]
        take_gpu_of(options, *self.sources)
        self.call = Call(options)
        self.roots = self._own_steps(inlined(imported_once([value.node for value in self.values])))
        names = [name or (name_of(out) if isinstance(out, PATHS) else "result") for out in self.outs]
        self.plan = Plan(self.roots, self.call, dict(zip(self.roots, names, strict=True)))
        self.folders: dict[Node, TemporaryFolder] = {}
        self.targets: Keys = {}
        for root, value, out in zip(self.roots, self.values, self.outs, strict=True):
            self._direct(root, value, out)

    def _own_steps(self, nodes: Sequence[Node]) -> list[Node]:
        """Returns a step for each result that writes one file, and whose rounding no other step sees."""
        read = {operand for node in in_order(nodes) for operand in node.operands} if self.call.dtype() else set()
        roots: list[Node] = []
        for node in nodes:
            root = node
            if not node.is_step or node.op == "propagate" or node in read:
                root = Node("convert", {"x": node}, node.info)
            while root in roots:
                root = Node("convert", {"x": root}, node.info)
            roots.append(root)
        return roots

    def _direct(self, root: Node, value: Value, out: Any) -> None:
        """Says where a step's result goes."""
        step, get = self.plan.steps[root], self.call.options.get
        step["dtype"] = self.call.dtype() or step.get("dtype")
        if isinstance(out, PATHS):
            step.update(output=out, format=get("format"), with_ids=get("with_ids") or None)
        elif out is not None and value.is_sparse:
            raise TypeError("the result is sparse, so `out` can only be a path")
        elif out is not None:
            array, dtype, is_mapped = self.call.output(out)
            if value.drops_axes and array.shape != value.shape():
                raise ValueError(f"`out` has the shape {array.shape}, but the result has {value.shape()}")
            held = array[(..., *[None] * (len(root.info.shape) - value.ndim))] if value.is_upright else array
            self.targets[step["name"]] = held[(None,) * (len(root.info.shape) - held.ndim)], dtype, is_mapped
        elif not value.is_sparse:
            self.targets[step["name"]] = allocate
        elif value.node.has_ids:
            # Only a store holds ids.
            self.folders[root] = TemporaryFolder(get("scratch"))
            step["output"] = self.folders[root].path / TEMPORARY_STORE
        else:
            self.targets[step["name"]] = "f64" if (step["dtype"] or value.dtype).endswith("64") else "f32"

    def toml(self) -> str:
        if self.sources:
            kind = type(self.sources[0]).__name__
            raise ValueError(
                f"a plan names only files, and this reads a {kind} in memory; save that, and give its path"
            )
        return self.plan.job().to_toml()

    def explain(self) -> Keys:
        return self.call.forecast(self.plan.job(), self.targets)

    def run(self, matrix_class: type[Matrix]) -> list[Any]:
        """Returns the results. A sparse one that has no other class gets `matrix_class`."""
        made = dict(zip(self.targets, self.call.run(self.plan.job(), self.targets)[1], strict=True))
        results = zip(self.roots, self.values, self.outs, strict=True)
        return [
            self._result(root, value, out, made.get(self.plan.names[root]), matrix_class)
            for root, value, out in results
        ]

    def _result(self, root: Node, value: Value, out: Any, made: Any, matrix_class: type[Matrix]) -> Any:
        if isinstance(out, PATHS):
            if value.drops_axes and not self.call.options.get("format"):
                drop_axes(Path(out), value.axes_of)
            return open_result(out, self.call.options, matrix_class)
        if out is not None:
            return out
        if root in self.folders:
            return matrix_class._in_folder(self.folders[root], self.call.resources())
        if value.is_sparse:
            model = next((each for each in self.sources if is_foreign(each) or isinstance(each, Matrix)), None)
            matrix = Compressed.from_result(made)
            return (
                to_class_of(model, matrix) if is_foreign(model) else matrix_class(matrix, options=self.call.resources())
            )
        array, dtype, _ = made
        dense = (each for each in self.sources if not is_foreign(each))
        model = next((each for each in dense if is_tensor(each) or is_on_gpu(each)), None)
        result = like(model, (array.reshape(value.axes_of(array.shape)), dtype, False))
        return result[()] if model is None and not value.ndim else result

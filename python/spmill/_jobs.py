"""`matmul`, `propagate`, `run` and `explain`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _compressed, _native
from ._arrays import PATHS, allocate, describe_out, is_tensor, like
from ._call import READING, Call, Keys, take
from ._compressed import Compressed
from ._operands import File, bind, indices, is_sparse, operand, sized
from ._sparse import SparseMatrix, combine, sparse

PROPAGATION = ("recipe", "norm", "self_loops", "teleport", "clamp", "weights", "keep")


def matmul(a: Any, x: Any, reduce: str | None = None, *, out: Any = None, rows: Any = None, **options: Any) -> Any:
    """Multiplies two matrices, each of them sparse or dense, in memory or in a file.

    Args:
        a: A path, a `SparseMatrix`, anything that `spmill.sparse` takes, or a dense array or tensor.
        x: The same. A 1-D array gives a 1-D result, and axes before the last two are a batch.
        reduce: For sparse by dense: `sum` (the default), `mean`, `min` or `max`.
        out: A path, or a contiguous array, which is filled in place and sets the result's type.
        rows: The rows to compute: ids, a mask, a range, a path, or a list of those.
        **options: The command line's, such as `memory`, `device`, `threads`, `dtype`, `row_chunks`,
            `arg_output`, `overwrite` and `quiet`. Those such as `undirected` say how `a` is read.

    Returns:
        A dense result is a tensor if the dense operand is, and else an array. A sparse one has the class of
        `a`. With `out`: that array, a read-only memmap of an `.npy`, a `SparseMatrix` of an `.spm`, or the path.
    """
    refuse_shard(options)
    if "torch" in sys.modules and (has_gradient(x) or has_gradient(a)):
        if out is not None or rows is not None or not (isinstance(a, SparseMatrix) or _compressed.is_foreign(a)):
            raise ValueError("gradients flow only through a sparse `a`, with no `out` or `rows`; detach the tensors")
        from .torch._products import product

        return product(a, x, reduce, options)
    reading, step = (take(options, READING), take(options, ["arg_output"])) if options else ({}, {})
    call = Call(options)
    left, right = operand(call, a, reading, True), operand(call, x, {}, False)
    step["reduce"], step["rows"] = reduce, None if rows is None else indices(call, "rows", rows)
    both_sparse = is_sparse(right) and is_sparse(left)
    if both_sparse and not isinstance(out, PATHS):
        if out is not None:
            raise TypeError("the product of two sparse matrices is sparse, so `out` can only be a path")
        pair = [converted(call, each) for each in (left, right)]
        return of_class(a, combine("matmul", pair[0], pair[1], call, **step))
    if both_sparse and not isinstance(left, File) and not isinstance(right, File):
        right = right._sized(left.shape[1])
    bind(call, "a", left := sized(call, left, right))
    bind(call, "x", right)
    step.update(name="matmul", op="matmul", a="a", b="x")
    if isinstance(out, PATHS):
        call.run(call.job({**step, "output": out}), {})
        return opened(out, options)
    _, [made] = call.run(call.job(step), {"matmul": allocate if out is None else describe_out(out, [a, x])})
    return like(x if type(right) is tuple else a, made) if out is None else out


def propagate(
    graph: Any, x: Any, hops: int, *, out: Any = None, rows: Any = None, fixed: Any = None, **options: Any
) -> dict[int | str, Any]:
    """Spreads features over a graph for some hops.

    Args:
        graph: A path, a `SparseMatrix`, or anything that `spmill.sparse` takes.
        x: The features: a path, an array, a memmap or a tensor.
        hops: The number of hops.
        out: A folder for `hop_1.npy` and so on. Without it the results are in memory.
        rows: The rows to keep: ids, a mask, a range, a path, or a list of those.
        fixed: Rows that are reset to `x` after each hop.
        **options: The command line's, such as `recipe`, `norm`, `self_loops`, `teleport`, `clamp`,
            `weights`, `keep` and `memory`. Those such as `undirected` say how `graph` is read.

    Returns:
        Each kept hop by its number and, with `weights`, their weighted sum as `"sum"`. They are tensors if
        `x` is, read-only memmaps under `out`, and else arrays.
    """
    refuse_gradients([graph, x])
    refuse_shard(options)
    reading, step = take(options, READING), {name: options.pop(name, None) for name in PROPAGATION}
    if not isinstance(step["keep"], (str, type(None))):
        step["keep"] = ",".join(map(str, np.atleast_1d(step["keep"])))
    call = Call(options)
    features = operand(call, x, {}, False)
    bind(call, "graph", graph := sized(call, operand(call, graph, reading, True), features))
    bind(call, "x", features)
    step |= {"rows": indices(call, "rows", rows), "fixed": indices(call, "fixed", fixed)}
    job = call.job(
        {"name": "propagate", "op": "propagate", "graph": "graph", "x": "x", "hops": hops, "output": out, **step}
    )
    kept = {"sum" if hop is None else hop: "propagate" if hop is None else f"propagate[{hop}]" for hop in job.kept()}
    if out is not None:
        written = {Path(path).stem: path for path in json.loads(call.run(job, {})[0].json())["outputs"]}
        return {key: opened(written[f"hop_{key}" if key != "sum" else "sum"], options) for key in kept}
    _, made = call.run(job, dict.fromkeys(kept.values(), allocate))
    return {key: like(x, each) for key, each in zip(kept, made, strict=True)}


def run(plan: str | os.PathLike[str] | Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """Runs a plan, and returns its report.

    Args:
        plan: A TOML file, or a dict with the same keys. A dict's inputs may also be arrays, tensors and
            sparse matrices, and a step's `output` may be an array to fill.
        **options: The command line's, which override the plan's. `inputs={name: ...}` replaces inputs,
            and `shard="0/4"` does one share of the job.
    """
    return whole_plan(plan, options, explain=False)


def explain(plan: str | os.PathLike[str] | Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """As `run`, but only checks the plan, and returns the report that it is expected to give."""
    return whole_plan(plan, options, explain=True)


def whole_plan(plan: Any, options: Keys, explain: bool) -> dict[str, Any]:
    job, call, results = checked_plan(plan, options)
    report: dict[str, Any] = json.loads(call.run(job, results, explain)[0].json())
    return report


def checked_plan(plan: Any, options: Keys) -> tuple[_native.Job, Call, dict[str, Any]]:
    """A plan's job under the options, the call that has its operands, and its results in memory."""
    given, results = dict(options.pop("inputs", None) or {}), {}
    call = Call(options)
    if isinstance(plan, Mapping):
        plan = {**plan, "inputs": dict(plan.get("inputs", {})), "step": [dict(step) for step in plan.get("step", [])]}
        held = [name for name, value in plan["inputs"].items() if not isinstance(value, (*PATHS, Mapping))]
        given = {name: plan["inputs"].pop(name) for name in held} | given
        for step in plan["step"]:
            if not isinstance(step.get("output", ""), (*PATHS, type(None))):
                results[step.get("name", "")] = describe_out(step.pop("output"), list(given.values()))
    job = _native.Job(plan)
    refuse_gradients(given.values())
    graphs, paths = job.graphs(), job.paths()
    operands = {name: operand(call, value, {}, name in graphs) for name, value in given.items()}
    for graph, features in job.products():
        if graph in operands and (features in operands or features in paths):
            operands[graph] = sized(call, operands[graph], operands.get(features) or File(paths[features], {}, False))
    for name, each in operands.items():
        bind(call, name, each)
    job = job.under(_native.Job({**call.settings(), "inputs": call.files}), call.dtype(), options.get("format"))
    return job, call, results


def has_gradient(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, SparseMatrix):
        return False
    wanted = value.requires_grad() if _compressed.is_torch_sparse(value) else is_tensor(value) and value.requires_grad
    return bool(wanted and sys.modules["torch"].is_grad_enabled())


def refuse_gradients(values: Any) -> None:
    if any(map(has_gradient, values)):
        raise ValueError("no gradient flows through this; detach the tensors, or use spmill.torch")


def refuse_shard(options: Keys) -> None:
    if options and "shard" in options:
        raise TypeError("a shard may end with no result to return; give `shard` to spmill.run")


def converted(call: Call, operand: Any) -> SparseMatrix:
    if not isinstance(operand, File):
        return sparse(operand)
    keys = dict(operand.keys)
    return sparse(keys.pop("path"), **keys, **call.resources())


def of_class(model: Any, matrix: Compressed) -> Any:
    if _compressed.is_scipy(model):
        return type(model)(_compressed.to_scipy(matrix))
    if _compressed.is_foreign(model):
        return _compressed.to_torch(matrix, sys.modules["torch"].from_numpy(matrix.weights), model)
    return SparseMatrix(matrix)


def opened(path: Any, options: Keys) -> Any:
    suffix = None if options.get("format") else Path(path).suffix.lower()
    return np.load(path, mmap_mode="r") if suffix == ".npy" else sparse(path) if suffix == ".spm" else Path(path)

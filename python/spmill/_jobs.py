"""`matmul`, `map_entries`, `propagate`, `run`, `explain` and `info`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import numpy as np

from ._arrays import Array, allocate, like
from ._call import Call
from ._gpu_products import take_gpu_of
from ._keywords import READING, RESOURCES, SPREADING, Keys, dtype_name, refuse_shard, refuse_unknown, take
from ._map_entries import map_entries_step
from ._operands import bind, grown_to_features, operand, refuse_gradients, row_selection
from ._options import (
    HopOptions,
    InfoOptions,
    PathLike,
    PlanOptions,
    ProductOptions,
    ReadOptions,
    Reduce,
    Report,
    spelt_out,
)
from ._plans import prepare_plan
from ._product import forecast_product, multiply
from ._results import open_result
from ._sparse import SparseMatrix

PROPAGATION = (*sorted(SPREADING), "keep")


@overload
def matmul(
    a: Any,
    x: Any,
    reduce: Reduce | None = None,
    *,
    out: Any = None,
    rows: Any = None,
    explain: Literal[True],
    **options: Unpack[ProductOptions],
) -> Report: ...
@overload
def matmul(
    a: SparseMatrix | PathLike,
    x: Array,
    reduce: Reduce | None = None,
    *,
    rows: Any = None,
    **options: Unpack[ReadOptions],
) -> Array: ...
@overload
def matmul(
    a: Any,
    x: Any,
    reduce: Reduce | None = None,
    *,
    out: Any = None,
    rows: Any = None,
    explain: bool = False,
    **options: Unpack[ProductOptions],
) -> Any: ...
@spelt_out
def matmul(
    a: Any,
    x: Any,
    reduce: Reduce | None = None,
    *,
    out: Any = None,
    rows: Any = None,
    explain: bool = False,
    **options: Unpack[ProductOptions],
) -> Any:
    """Multiplies two matrices, each of them sparse or dense, in memory or in a file.

    Args:
        a: A path, a `SparseMatrix`, anything that `spmill.sparse` takes, a dense array or tensor, or a table.
        x: The same. A 1-D array gives a 1-D result, and axes before the last two are a batch.
        reduce: For sparse by dense: `sum` (the default), `mean`, `min` or `max`.
        out: A path, or a contiguous array, which is filled in place and sets the result's type.
        rows: The rows to compute: positions, a mask, a range, a path, ids as an array of strings or a
            `spmill.table`, or a list of those.
        explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
        **options: The command line's, such as `memory`, `device`, `threads`, `dtype`, `row_chunks`,
            `arg_output`, `overwrite` and `quiet`. Those such as `undirected` say how `a` is read.
            If both operands are sparse or both are dense, these keep a part of the product, in this order:
            `mask` and `exclude`, which are sparse matrices; `diagonal`, which is `"drop"` or `"only"`;
            `threshold`; and `top_k`.

    Returns:
        A dense result is a tensor if the dense operand is, on its GPU if it is on one, and else an array. A sparse
        one has the class of `a`, or is a `SparseMatrix` if `a` is dense. With `out`: that array, a read-only memmap
        of an `.npy`, a `SparseMatrix` of an `.spm`, or the path.
    """
    keys: Any = options
    keys["out"], keys["rows"] = out, rows
    return forecast_product(a, x, reduce, keys) if explain else multiply(a, x, reduce, keys, SparseMatrix)


@spelt_out
def map_entries(
    a: Any,
    expr: str | None = None,
    *,
    where: str | None = None,
    top_k: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    out: Any = None,
    explain: bool = False,
    **options: Unpack[ReadOptions],
) -> Any:
    """Returns `spmill.sparse(a).map_entries(expr, ...)`. Options such as `undirected` say how `a` is read."""
    keys: Any = options
    reading, call = take(keys, READING), Call(keys)
    if explain:
        step, _ = map_entries_step(call, operand(call, a, reading, as_graph=True), expr, where, top_k, inputs or {})
        return call.forecast_step(step, out, is_sparse=True)
    matrix = SparseMatrix._convert(a, reading | call.resources())
    return matrix.map_entries(expr, where=where, top_k=top_k, inputs=inputs, out=out, **keys)


@overload
def propagate(
    graph: Any,
    x: Any,
    hops: int,
    *,
    out: PathLike | None = None,
    rows: Any = None,
    fixed: Any = None,
    explain: Literal[False] = False,
    **options: Unpack[HopOptions],
) -> dict[int | str, Any]: ...
@overload
def propagate(
    graph: Any,
    x: Any,
    hops: int,
    *,
    out: PathLike | None = None,
    rows: Any = None,
    fixed: Any = None,
    explain: Literal[True],
    **options: Unpack[HopOptions],
) -> Report: ...
@spelt_out
def propagate(
    graph: Any,
    x: Any,
    hops: int,
    *,
    out: PathLike | None = None,
    rows: Any = None,
    fixed: Any = None,
    explain: bool = False,
    **options: Unpack[HopOptions],
) -> dict[Any, Any]:
    """Spreads features over a graph for some hops.

    Args:
        graph: A path, a `SparseMatrix`, or anything that `spmill.sparse` takes.
        x: The features: a path, an array, a memmap, a tensor, a frame or a `spmill.table`.
        hops: The number of hops or, with `tol`, the most.
        out: A folder for `hop_1.npy` and so on. Without it the results are in memory.
        rows: The rows to keep, in any form that `matmul` takes.
        fixed: Rows that are reset to `x` after each hop.
        explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
        **options: The command line's, such as `recipe`, `norm`, `self_loops`, `teleport`, `clamp`,
            `weights`, `keep`, `hop_dtype`, `tol` and `memory`. Those such as `undirected` say how `graph` is read.

    Returns:
        Each kept hop by its number and, with `weights`, their weighted sum as `"sum"`. With `tol`, only
        `"last"`. They are tensors if `x` is, read-only memmaps under `out`, and else arrays.
    """
    refuse_gradients([graph, x])
    given: Keys = dict(options)
    refuse_shard(given)
    reading, step = take(given, READING), {name: given.pop(name, None) for name in PROPAGATION}
    if not isinstance(step["keep"], (str, type(None))):
        step["keep"] = ",".join(map(str, np.atleast_1d(step["keep"])))
    step["hop_dtype"] = dtype_name(step["hop_dtype"])
    take_gpu_of(given, x)
    call = Call(given)
    features = operand(call, x, {}, as_graph=False)
    adjacency = operand(call, graph, reading, as_graph=True)
    bind(call, "graph", grown_to_features(call, adjacency, features))
    bind(call, "x", features)
    step |= {"rows": row_selection(call, "rows", rows), "fixed": row_selection(call, "fixed", fixed)}
    step |= {"name": "propagate", "op": "propagate", "graph": "graph", "x": "x", "hops": hops, "output": out}
    job = call.job(step)
    own_key = "sum" if step["tol"] is None else "last"
    keys: list[int | str] = [own_key if hop is None else hop for hop in job.kept_hops()]
    names = ["propagate" if key == own_key else f"propagate[{key}]" for key in keys]
    targets = dict.fromkeys(names if out is None else [], allocate)

    if explain:
        return call.forecast(job, targets)
    report, results = call.run(job, targets)
    if out is None:
        return {key: like(x, result) for key, result in zip(keys, results, strict=True)}
    written = {Path(path).stem.removeprefix("hop_"): path for path in json.loads(report.json())["outputs"]}
    return {key: open_result(written[str(key)], given, SparseMatrix) for key in keys}


@spelt_out
def run(plan: PathLike | Mapping[str, Any], *, explain: bool = False, **options: Unpack[PlanOptions]) -> Report:
    """Runs a plan, and returns its report.

    Args:
        plan: A TOML file, or a dict with the same keys. A dict's inputs may also be arrays, tensors, frames,
            tables and sparse matrices, and a step's `output` may be an array to fill.
        explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
        **options: The command line's, which override the plan's. `inputs={name: ...}` replaces inputs,
            and `shard="0/4"` does one share of the job.
    """
    job, call, results = prepare_plan(plan, dict(options))
    return call.report(job, results, explain)


@spelt_out
def explain(plan: PathLike | Mapping[str, Any], **options: Unpack[PlanOptions]) -> Report:
    """Checks a plan, and returns the report that `run` is expected to give. It takes the same arguments."""
    return run(plan, explain=True, **options)


@spelt_out
def info(path: PathLike | Sequence[PathLike], **options: Unpack[InfoOptions]) -> dict[str, Any]:
    """Says what a file holds, as `spmill info --json` does.

    An array or a store answers from its header, and any other file is read through.

    Args:
        path: A file, a folder, a pattern, or a list of those.
        **options: How it is read, such as `undirected` and `kind`, and what that may use, such as `memory`.
    """
    refuse_unknown(options, frozenset(InfoOptions.__annotations__))
    keys: Keys = dict(options)
    call = Call(take(keys, RESOURCES))
    return call.info({"path": path, **take(keys, READING), "dtype": dtype_name(keys.get("dtype"))})

"""`pagerank` and `svd`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Unpack, overload

from ._arrays import PATHS, allocate, like
from ._call import Call
from ._gpu_products import take_gpu_of
from ._keywords import READING, Keys, refuse_shard, take
from ._operands import bind, grown_to_features, operand, refuse_gradients
from ._options import PathLike, ReadOptions, Report, spelt_out
from ._results import open_result, run_to_dense, run_to_file
from ._sparse import SparseMatrix

FACTORS = ("u", "s", "vt")


@spelt_out
def pagerank(
    graph: Any,
    personalize: Any = None,
    *,
    teleport: float | None = None,
    tol: float | None = None,
    hops: int | None = None,
    out: Any = None,
    explain: bool = False,
    **options: Unpack[ReadOptions],
) -> Any:
    """Ranks a graph's nodes by the share of its time that a random walk spends at each.

    Args:
        graph: A path, a `SparseMatrix`, or anything that `spmill.sparse` takes. The entry `A[i, j]` of a
            matrix is an edge from `j` to `i`, so a matrix from NetworkX needs `transpose=True`.
        personalize: Weights for the nodes that teleports lead to. Each column gives a column of ranks.
        teleport: The chance of a teleport at each hop, which is 1 less the damping factor. The default is 0.15.
        tol: A column stops once a hop changes it by less than this in all. The default is 1e-8.
        hops: The most hops. The default is 1000, and reaching it gives a `RuntimeWarning`.
        out: A path, or a contiguous array to fill.
        explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
        **options: The command line's, such as `memory`. Those such as `undirected` say how `graph` is read.

    Returns:
        Ranks of float64 that sum to 1: a vector, unless `personalize` is a matrix.
    """
    refuse_gradients([graph, personalize])
    keys: Keys = dict(options)
    refuse_shard(keys)
    reading = take(keys, READING)
    take_gpu_of(keys, personalize)
    call = Call(keys)
    step = {"name": "pagerank", "op": "pagerank", "graph": "graph", "teleport": teleport, "tol": tol, "hops": hops}
    adjacency = operand(call, graph, reading, as_graph=True)
    if personalize is not None:
        weights = operand(call, personalize, {}, as_graph=False)
        adjacency, step["personalize"] = grown_to_features(call, adjacency, weights), "personalize"
        bind(call, "personalize", weights)
    bind(call, "graph", adjacency)
    if explain:
        return call.forecast_step(step, out)
    if isinstance(out, PATHS):
        return run_to_file(call, step, out, SparseMatrix)
    return run_to_dense(call, step, out, personalize)


@overload
def svd(
    a: Any,
    rank: int,
    *,
    center: bool = False,
    tol: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    explain: Literal[False] = False,
    **options: Unpack[ReadOptions],
) -> tuple[Any, Any, Any]: ...
@overload
def svd(
    a: Any,
    rank: int,
    *,
    center: bool = False,
    tol: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    explain: Literal[True],
    **options: Unpack[ReadOptions],
) -> Report: ...
@spelt_out
def svd(
    a: Any,
    rank: int,
    *,
    center: bool = False,
    tol: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    explain: bool = False,
    **options: Unpack[ReadOptions],
) -> tuple[Any, Any, Any] | Report:
    """Finds the largest singular values of a matrix, and their vectors.

    Args:
        a: A sparse or dense matrix, in any form that `matmul` takes.
        rank: The number of singular values.
        center: Whether each column's mean is taken off first, as in PCA. A sparse matrix stays sparse.
        tol: The relative error of the singular values, as far as it can be estimated. The default is 1e-4.
        seed: The seed of the random start. The default is 0.
        out: A folder for `u.npy`, `s.npy` and `vt.npy`. Without it the results are in memory.
        explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
        **options: The command line's, such as `memory` and `dtype`. Those such as `shape` say how `a` is read.

    Returns:
        `(u, s, vt)`, with `s` falling. They are read-only memmaps under `out`, tensors if `a` is a dense one,
        and else arrays.
    """
    refuse_gradients([a])
    keys: Keys = dict(options)
    refuse_shard(keys)
    reading = take(keys, READING)
    take_gpu_of(keys, a)
    call = Call(keys)
    matrix = operand(call, a, reading, as_graph=True)
    bind(call, "a", matrix)
    step = {"name": "svd", "op": "svd", "a": "a", "rank": rank, "center": center or None, "tol": tol, "seed": seed}
    job = call.job({**step, "output": out})
    targets = {f"svd.{factor}": allocate for factor in FACTORS if out is None}
    if explain:
        return call.forecast(job, targets)
    _, made = call.run(job, targets)
    if out is None:
        u, s, vt = (like(a if type(matrix) is tuple else None, factor) for factor in made)
        return u, s, vt
    files = {Path(path).stem: path for path in job.output_files()}
    u, s, vt = (open_result(files[factor], keys, SparseMatrix) for factor in FACTORS)
    return u, s, vt

"""`pagerank` and `svd`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ._arrays import PATHS, allocate, like
from ._call import READING, Call, take
from ._gpu_products import take_gpu_of
from ._operands import bind, grown_to_features, operand, refuse_gradients
from ._product import open_result, refuse_shard
from ._sparse import SparseMatrix

FACTORS = ("u", "s", "vt")


def pagerank(
    graph: Any,
    personalize: Any = None,
    *,
    teleport: float | None = None,
    tol: float | None = None,
    hops: int | None = None,
    out: Any = None,
    **options: Any,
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
        **options: The command line's, such as `memory`. Those such as `undirected` say how `graph` is read.

    Returns:
        Ranks of float64 that sum to 1: a vector, unless `personalize` is a matrix.
    """
    refuse_gradients([graph, personalize])
    refuse_shard(options)
    reading = take(options, READING)
    take_gpu_of(options, personalize)
    call = Call(options)
    step = {"name": "pagerank", "op": "pagerank", "graph": "graph", "teleport": teleport, "tol": tol, "hops": hops}
    adjacency = operand(call, graph, reading, as_graph=True)
    if personalize is not None:
        weights = operand(call, personalize, {}, as_graph=False)
        adjacency, step["personalize"] = grown_to_features(call, adjacency, weights), "personalize"
        bind(call, "personalize", weights)
    bind(call, "graph", adjacency)
    if isinstance(out, PATHS):
        call.run(call.job({**step, "output": out}), {})
        return open_result(out, options, SparseMatrix)
    _, [ranks] = call.run(call.job(step), {"pagerank": allocate if out is None else call.output(out)})
    return like(personalize, ranks) if out is None else out


def svd(
    a: Any,
    rank: int,
    *,
    center: bool = False,
    tol: float | None = None,
    seed: int | None = None,
    out: Any = None,
    **options: Any,
) -> tuple[Any, Any, Any]:
    """Finds the largest singular values of a matrix, and their vectors.

    Args:
        a: A sparse or dense matrix, in any form that `matmul` takes.
        rank: The number of singular values.
        center: Whether each column's mean is taken off first, as in PCA. A sparse matrix stays sparse.
        tol: The relative error of the singular values, as far as it can be estimated. The default is 1e-4.
        seed: The seed of the random start. The default is 0.
        out: A folder for `u.npy`, `s.npy` and `vt.npy`. Without it the results are in memory.
        **options: The command line's, such as `memory` and `dtype`. Those such as `shape` say how `a` is read.

    Returns:
        `(u, s, vt)`, with `s` falling. They are read-only memmaps under `out`, tensors if `a` is a dense one,
        and else arrays.
    """
    refuse_gradients([a])
    refuse_shard(options)
    reading = take(options, READING)
    take_gpu_of(options, a)
    call = Call(options)
    matrix = operand(call, a, reading, as_graph=True)
    bind(call, "a", matrix)
    step = {"name": "svd", "op": "svd", "a": "a", "rank": rank, "center": center or None, "tol": tol, "seed": seed}
    job = call.job({**step, "output": out})
    if out is None:
        _, made = call.run(job, {f"svd.{factor}": allocate for factor in FACTORS})
        u, s, vt = (like(a if type(matrix) is tuple else None, factor) for factor in made)
        return u, s, vt
    call.run(job, {})
    files = {Path(path).stem: path for path in job.output_files()}
    u, s, vt = (open_result(files[factor], options, SparseMatrix) for factor in FACTORS)
    return u, s, vt

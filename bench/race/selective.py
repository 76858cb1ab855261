"""Products that keep only some entries, in memory: sparse and dense top-k, and a sparse product under a mask."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import spmill

from .algebra import square_fits
from .inputs import normal
from .runners import from_graphblas, optional, sample_of, to_graphblas
from .track import OURS, Result, Runner, Track

SPARSE_TOP_K, DENSE_TOP_K = 20, 10
CHECKED_ROWS = 100

# Torch is given its best of these counts of rows at a time.
TORCH_BLOCKS = (128, 1024)


def as_scipy(result: Any) -> sp.csr_matrix:
    """Reads any runner's sparse result. This is not timed."""
    if isinstance(result, spmill.SparseMatrix):
        return result.to_scipy()
    return result if sp.issparse(result) else from_graphblas(result)


def sparse_top_k(track: Track, a: sp.csr_matrix, b: sp.csr_matrix) -> dict[str, float]:
    """Only spmill sorts each row by column, and says which of equal values it keeps."""
    left, right = spmill.sparse(a), spmill.sparse(b)
    runners: dict[str, Runner] = {OURS: lambda: left.matmul(right, top_k=SPARSE_TOP_K, threads=track.threads)}
    for name in ("sparse_dot_topn", "sp_matmul_rs"):
        if peer := optional(name):
            runners[name] = functools.partial(peer.sp_matmul_topn, a, b, SPARSE_TOP_K, n_threads=track.threads)
    rows = sample_of(a.shape[0], CHECKED_ROWS)
    full = a[rows].astype(np.float64) @ b

    def check(name: str, result: Any) -> None:
        for got, whole in zip(sp.csr_matrix(as_scipy(result))[rows], full, strict=True):
            assert np.allclose(np.sort(got.data), np.sort(whole.data)[-SPARSE_TOP_K:], rtol=1e-4), f"{name} disagrees"

    return track.take_turns(runners, check)


def masked(track: Track, a: sp.csr_matrix, mask: sp.csr_matrix) -> dict[str, float]:
    """The square of `a` under a mask. Only spmill stores the zeros where there are no terms."""
    ours, pattern = spmill.sparse(a), spmill.sparse(mask)
    runners: dict[str, Runner] = {OURS: lambda: ours.matmul(ours, mask=pattern, threads=track.threads)}
    if gb := optional("graphblas"):
        theirs, structure = to_graphblas(a), to_graphblas(mask)
        runners["GraphBLAS"] = lambda: theirs.mxm(theirs, gb.semiring.plus_times).new(mask=structure.S).wait()
    rows = sample_of(a.shape[0], CHECKED_ROWS)
    want = (a[rows].astype(np.float64) @ a).multiply(mask[rows] != 0)

    def check(name: str, result: Any) -> None:
        assert abs(as_scipy(result)[rows] - want).max() <= 1e-4 * abs(want).max(), f"{name} disagrees"

    return track.take_turns(runners, check)


def graphs(track: Track, given: Iterator[tuple[str, sp.csr_matrix]]) -> Iterator[Result]:
    """Each graph's best two-step neighbours, and its square at its own entries and at random pairs."""
    for name, a in given:
        if not square_fits(a):
            continue
        yield Result("selective", f"{name}, top {SPARSE_TOP_K}", sparse_top_k(track, a, a), group="sparse top-k")
        ends = np.random.default_rng(4).choice(a.indices, (2, a.shape[0]))
        pairs = sp.csr_matrix((np.ones(a.shape[0], np.float32), tuple(ends)), a.shape)
        for what, mask in [("its entries", a), ("pairs", pairs)]:
            yield Result("selective", f"{name}, at {what}", masked(track, a, mask), group="masked")


def dense_top_k(track: Track, users: int, items: int, width: int) -> Result:
    x, y = normal(users, width, 0), normal(items, width, 1)
    runners: dict[str, Runner] = {
        OURS: lambda: spmill.matmul(x, y.T, top_k=DENSE_TOP_K, device="cpu", threads=track.threads)
    }
    if torch := optional("torch"):
        left, right = torch.from_numpy(x), torch.from_numpy(y).T

        def in_blocks(rows: int) -> Any:
            scores = torch.empty(rows, items)
            products = (torch.matmul(block, right, out=scores[: len(block)]) for block in left.split(rows))
            return [product.topk(DENSE_TOP_K) for product in products]

        runners |= {f"torch, {rows} rows": functools.partial(in_blocks, rows) for rows in TORCH_BLOCKS}
    rows = sample_of(users, CHECKED_ROWS)
    want = np.sort(x[rows].astype(np.float64) @ y.T)[:, -DENSE_TOP_K:]

    def check(name: str, result: Any) -> None:
        values = result.to_scipy().data if name == OURS else np.concatenate([block.values for block in result])
        assert np.allclose(np.sort(values.reshape(users, -1)[rows]), want, rtol=1e-4), f"{name} disagrees"

    case = f"{users} by {items} vectors of {width}, top {DENSE_TOP_K}"
    return Result("top-k", case, track.take_turns(runners, check), group="dense top-k")


def embeddings(track: Track) -> Iterator[Result]:
    for users, items, width in [(16_000, 91_599, 64), (16_000, 30_000, 256), (100_000, 5_000, 32)]:
        yield dense_top_k(track, users // track.shrink, items, width)

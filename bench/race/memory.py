"""The races in memory."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .inputs import aligned, features, generated, mesh, prepared, real_graphs, real_matrices
from .runners import MAKERS, Problem, as_array, sample_of
from .track import OURS, Result, Track

WIDTHS = [1, 16, 47, 100, 128, 256]


def race(track: Track, problem: Problem) -> dict[str, float]:
    """Times everyone who offers the product, and holds each to an f64 answer on a sample of rows."""
    a, x = problem.a, problem.x
    rows = sample_of(a.shape[0], 300)
    want, bound = np.zeros((2, len(rows), x.shape[1]))
    for index, row in enumerate(rows):
        entries = slice(*a.indptr[row : row + 2])
        terms = a.data[entries, None].astype(np.float64) * x[a.indices[entries]]
        if len(terms):
            want[index] = getattr(terms, problem.reduce)(axis=0)
            bound[index] = np.abs(terms).sum(axis=0) * (1e-2 if x.dtype == np.float16 else 1e-5)

    def check(name: str, result: Any) -> None:
        agrees = np.abs(as_array(result)[rows] - want) <= bound + 1e-6
        if name != OURS and x.dtype == np.float16:
            # A peer may keep its running sum in f16, which loses a long row's later terms.
            agrees = agrees[np.diff(a.indptr)[rows] <= 32]
        assert agrees.all(), f"{name} disagrees"

    runners = {name: runner for name, make in MAKERS.items() if (runner := make(track, problem))}
    return track.take_turns(runners, check)


def kernel(track: Track) -> Iterator[Result]:
    """The large graph at 128 columns, against the peers and against the speed of memory."""
    a = generated(track, "power-law", 2_000_000, weighted=True)
    x = features(a.shape[1], 128)
    on_a_boundary = aligned((len(x), 128), x.dtype)
    on_a_boundary[:] = x
    for case, problem in [
        ("NumPy's arrays", Problem(a, x)),
        ("aligned arrays", Problem(a, on_a_boundary, allocate=aligned)),
    ]:
        seconds = race(track, problem)
        share = a.nnz * x[0].nbytes / seconds[OURS] / track.limits["memory scan"]
        yield Result("kernel", f"power-law, 128 columns, {case}", seconds, {"gathers, of the scan rate": share})


def widths(track: Track, real: Path | None) -> Iterator[Result]:
    """f32 sums on the caller's own arrays."""

    def graphs() -> Iterator[tuple[str, sp.csr_matrix, bool, str]]:
        yield "power-law", generated(track, "power-law", 1_000_000, True), True, "power-law"
        yield "power-law, unweighted", generated(track, "power-law", 500_000, False), False, "power-law"
        yield "uniform", generated(track, "uniform", 500_000, True), True, "uniform and mesh"
        yield "mesh", mesh(500_000 // track.shrink), True, "uniform and mesh"
        for name, a in itertools.chain(real_graphs(real), real_matrices(real)) if real else ():
            yield name, a, True, "real"

    for name, a, weighted, group in graphs():
        for width in WIDTHS:
            seconds = race(track, Problem(a, features(a.shape[1], width), weighted))
            yield Result("memory", f"{name}, width {width}", seconds, group=group + ", width 1" * (width == 1))


def call(track: Track, cora: Path | None) -> Iterator[Result]:
    """A product so small that the cost of the call shows: Cora, or a graph of its size, by 16 columns."""
    pairs = np.loadtxt(cora / "edges.txt", np.int32) if cora else np.random.default_rng(0).integers(0, 2708, (5278, 2))
    a = sp.coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), shape=(2708, 2708))
    seconds = race(track, Problem(prepared(a + a.T, weighted=True), features(2708, 16)))
    lead = {"torch_sparse": seconds["torch_sparse"] / seconds[OURS]} if "torch_sparse" in seconds else {}
    yield Result("call", f"{'Cora' if cora else 'a random graph of that size'}, width 16", seconds, dict(lead))


def variants(track: Track) -> Iterator[Result]:
    """The other reductions, and f16."""
    a = generated(track, "power-law", 500_000, weighted=True)
    for reduce, dtype in [("mean", np.float32), ("min", np.float32), ("max", np.float32), ("sum", np.float16)]:
        name = "f16" if dtype is np.float16 else reduce
        for width in (16, 100):
            seconds = race(track, Problem(a, features(a.shape[1], width, dtype), reduce=reduce))
            yield Result("variants", f"power-law, {name}, width {width}", seconds, group=name)

"""PageRank and the truncated SVD, in memory and at equal accuracy."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as solvers
import spmill

from .inputs import open_text
from .runners import Array, optional
from .track import OURS, Result, Runner, Track

DAMPING, RANK = 0.85, 64

#: The most that a runner's ranks may be wrong in all, and that a singular value may be wrong of itself.
RANKS_ERROR, VALUES_ERROR = 1e-8, 1e-4


def cheapest(run: Any, settings: list[Any], is_accurate: Any) -> Runner:
    """Binds a peer to the first of its settings that is accurate enough, or else to the last."""
    setting = next((setting for setting in settings[:-1] if is_accurate(run(setting))), settings[-1])
    return functools.partial(run, setting)


def pagerank(track: Track, name: str, a: sp.csr_matrix) -> Result:
    """Each runner has its own form of the graph before it starts."""
    nodes, ours = a.shape[0], spmill.sparse(a, unweighted=True)
    system = sp.eye(nodes) - DAMPING * a.multiply(1 / np.maximum(a.sum(0), 1))
    want = solvers.bicgstab(system.tocsr(), np.ones(nodes), rtol=1e-12)[0]

    def error(ranks: Any) -> float:
        return float(abs(np.asarray(ranks) - want / want.sum()).sum())

    def is_accurate(ranks: Any) -> bool:
        return error(ranks) <= RANKS_ERROR

    def run(tol: float) -> Any:
        return spmill.pagerank(ours, tol=tol, device="cpu", threads=track.threads)

    tols = [1e-8, 3e-9, 1e-9]
    runners = {OURS: cheapest(run, tols, is_accurate)}
    if igraph := optional("igraph"):
        graph = igraph.Graph(nodes, np.stack(a.nonzero()[::-1], 1), directed=True)
        runners["igraph"] = lambda: graph.pagerank(damping=DAMPING)
    if ranking := optional("sknetwork.ranking"):
        edges = sp.csr_matrix(a.T)

        def by(solver: str, tol: float) -> Any:
            return ranking.PageRank(DAMPING, solver, n_iter=1000, tol=tol).fit_predict(edges)

        for solver in ("piteration", "bicgstab"):
            runners[f"scikit-network, {solver}"] = cheapest(functools.partial(by, solver), tols, is_accurate)
    errors: dict[str, float | str] = {}

    def check(runner: str, ranks: Any) -> None:
        errors[f"error of {runner}"] = f"{error(ranks):.1e}"
        assert runner != OURS or is_accurate(ranks), "spmill disagrees"

    return Result("pagerank", name, track.take_turns(runners, check), errors)


def svd(track: Track, name: str, a: sp.csr_matrix) -> Result:
    ours = spmill.sparse(a)
    want = np.sort(solvers.svds(a.astype(np.float64), RANK, tol=1e-4, rng=0, return_singular_vectors=False))

    def is_accurate(factors: tuple[Array, Array, Array]) -> bool:
        return bool(abs(np.sort(factors[1]) / want - 1).max() <= VALUES_ERROR)

    runners: dict[str, Runner] = {
        OURS: lambda: spmill.svd(ours, RANK, tol=VALUES_ERROR, device="cpu", threads=track.threads),
        "SciPy svds": cheapest(lambda tol: solvers.svds(a, RANK, tol=tol, rng=0), [0.3, 0.1, 0.01], is_accurate),
    }
    if extmath := optional("sklearn.utils.extmath"):

        def randomized(steps: int) -> Any:
            return extmath.randomized_svd(a, RANK, n_oversamples=RANK // 2, n_iter=steps, random_state=0)

        runners["scikit-learn"] = cheapest(randomized, [4, 7, 10, 14, 20, 28], is_accurate)

    def check(runner: str, factors: Any) -> None:
        assert runner != OURS or is_accurate(factors), "spmill disagrees"

    seconds = track.take_turns(runners, check)
    leads = {peer: time / seconds[OURS] for peer, time in seconds.items() if peer != OURS}
    return Result("svd", f"{name}, rank {RANK}", seconds, dict(leads))


def generated(track: Track, nodes: int, entries: int) -> sp.csr_matrix:
    return sp.csr_matrix(sp.load_npz(track.graph("power-law", nodes, entries, ".npz")) != 0, dtype=np.float32)


def rankings(track: Track, real: Path | None) -> Iterator[Result]:
    """A generated graph, and each SciPy `.npz` in the folder."""
    yield pagerank(track, "power-law", generated(track, 1_000_000, 10_000_000).astype(np.float64))
    for path in sorted(real.glob("*.npz")) if real else ():
        yield pagerank(track, path.stem, sp.csr_matrix(sp.load_npz(path) != 0, dtype=np.float64))


def factorings(track: Track, lists: Path | None) -> Iterator[Result]:
    """A generated graph, and a file in which each line is a user and then that user's items."""
    yield svd(track, "power-law", generated(track, 100_000, 1_000_000))
    if lists:
        with open_text(lists) as lines:
            pairs = [(int(user), int(item)) for user, *items in map(str.split, lines) for item in items]
        ones = np.ones(len(pairs), np.float32)
        yield svd(track, lists.name.split(".")[0], sp.csr_matrix((ones, tuple(np.array(pairs).T))))

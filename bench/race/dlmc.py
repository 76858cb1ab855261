"""Pruned weights by a dense matrix, by a vector and by other pruned weights, forward and backward."""

from collections.abc import Iterator
from pathlib import Path

import scipy.sparse as sp

from . import algebra, backward
from .inputs import features, prepared
from .memory import race
from .runners import Problem, optional
from .track import Result, Track


def products(track: Track, folder: Path | None, sparsity: str | None, hidden_size: int | None) -> Iterator[Result]:
    """A dense operand is as wide as the hidden size (256 unless given), and a sparse one is the transpose."""
    has_autograd = optional("torch_sparse")
    for path in sorted(folder.rglob("*.smtx")) if folder else ():
        if sparsity not in (None, *path.parts):
            continue
        track.spmill("export", path, "-o", track.work / "dlmc.npz")
        a = prepared(sp.load_npz(track.work / "dlmc.npz"), weighted=True)
        if not a.nnz or hidden_size not in (None, a.shape[1]):
            continue
        name = f"{a.shape[0]} x {a.shape[1]}, {a.nnz} entries"
        for group, width in [("DLMC by dense", hidden_size or 256), ("DLMC by vector", 1)]:
            case = f"{name}, width {width}"
            yield Result("dlmc", case, race(track, Problem(a, features(a.shape[1], width))), group=group)
            if has_autograd:
                seconds = backward.by_dense(track, a, width, "sum")
                yield Result("dlmc", f"{case}, and back", seconds, group=f"{group}, and backward")
        left, right = sorted([a, sp.csr_matrix(a.T)], key=lambda factor: factor.shape[0])
        yield Result("dlmc", f"{name}, by sparse", algebra.race(track, "matmul", left, right), group="DLMC by sparse")
        if has_autograd:
            seconds = backward.by_sparse(track, left, right)
            yield Result("dlmc", f"{name}, by sparse, and back", seconds, group="DLMC by sparse, and backward")

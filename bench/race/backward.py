"""A product and the gradients of both its operands, against autograd."""

import warnings
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_size_t, c_void_p
from typing import Any

import numpy as np
import scipy.sparse as sp

from . import algebra
from .dense import Matrix, normal
from .runners import Array, as_sparse_tensor, optional, pointer, sparse_view
from .track import OURS, Result, Runner, Track


def matrices(*arrays: Array) -> Any:
    return (Matrix * len(arrays))(*(Matrix(pointer(x), len(x), x.size // max(len(x), 1)) for x in arrays))


def agreement() -> Callable[[str, Any], None]:
    """Holds each runner's gradients to the first's. A maximum's may go to another entry on a near tie."""
    first: list[Array] = []

    def check(name: str, gradients: Any) -> None:
        arrays = [np.array(gradient).ravel() for gradient in gradients]
        first.extend(arrays[len(first) :])
        for got, want in zip(arrays, first, strict=True):
            assert np.isclose(got, want, rtol=1e-3, atol=1e-4 * np.abs(want).max()).mean() > 0.9999, f"{name} disagrees"

    return check


def autograd(forward: Callable[[], Any], leaves: list[Any], g: Any) -> Runner:
    def run() -> list[Any]:
        gradients = optional("torch").autograd.grad(forward(), leaves, g)
        return [each.coalesce().values() if each.is_sparse else each for each in gradients]

    return run


def by_dense(track: Track, a: sp.csr_matrix, width: int, reduce: str) -> dict[str, float]:
    """Each side keeps what it has worked out about the transpose, as it would from epoch to epoch."""
    x, g, turned = normal(a.shape[1], width, 1), normal(a.shape[0], width, 2), sp.csr_matrix(a.T)
    y, arg, da, dx = np.zeros_like(g), np.zeros(g.shape, np.int64), np.zeros_like(a.data), np.zeros_like(x)
    library, view, transpose = track.library, sparse_view(track, a), sparse_view(track, turned)
    library.spmill_with_transpose.restype = library.spmill_training_step.restype = c_bool
    assert library.spmill_with_transpose(view, transpose)
    arguments = (reduce.encode(), view, matrices(x, g, y, da, dx), pointer(arg), c_size_t(track.threads))

    def ours() -> list[Array]:
        assert library.spmill_training_step(*arguments)
        return [da, dx]

    runners: dict[str, Runner] = {OURS: ours}
    if torch_sparse := optional("torch_sparse"):
        torch, tensor = optional("torch"), as_sparse_tensor(a, weighted=True).fill_cache_().requires_grad_()
        leaves = [tensor.storage.value(), torch.from_numpy(x).requires_grad_()]
        runners["torch_sparse"] = autograd(lambda: torch_sparse.matmul(tensor, leaves[1], reduce), leaves, torch.from_numpy(g))
    return track.take_turns(runners, agreement())


def by_sparse(track: Track, a: sp.csr_matrix, b: sp.csr_matrix) -> dict[str, float]:
    """torch_sparse hands this product to torch, so torch is the peer."""
    g = (a @ b).sorted_indices()
    g.data = normal(g.nnz, 1, 2).ravel()
    forward, gradients = algebra.spmill(track, "matmul", a, b), [np.zeros_like(a.data), np.zeros_like(b.data)]
    views = [sparse_view(track, m) for m in (a, b, g)]
    track.library.spmill_sparse_gradients.restype = c_bool

    def ours() -> list[Array]:
        forward()
        given = (c_void_p * 3)(*(view.value for view in views))
        assert track.library.spmill_sparse_gradients(given, matrices(*gradients), c_size_t(track.threads))
        return gradients

    runners: dict[str, Runner] = {OURS: ours}
    with warnings.catch_warnings(action="ignore"):
        if torch := optional("torch"):
            *leaves, upstream = (
                torch.sparse_coo_tensor(np.array(m.tocoo().coords), m.data, m.shape).coalesce() for m in (a, b, g)
            )
            leaves = [leaf.requires_grad_() for leaf in leaves]
            runners["torch COO"] = autograd(lambda: torch.sparse.mm(*leaves), leaves, upstream)
        return track.take_turns(runners, agreement())


def graphs(track: Track, given: Iterator[tuple[str, sp.csr_matrix]]) -> Iterator[Result]:
    for name, a in given:
        for reduce, width in [("sum", 16), ("sum", 128), ("mean", 64), ("max", 64)]:
            seconds = by_dense(track, a, width, reduce)
            yield Result("backward", f"{name}, {reduce}, width {width}", seconds, group="forward and backward")

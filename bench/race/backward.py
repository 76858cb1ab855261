"""A product and the gradients of both its operands, against autograd."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .inputs import normal
from .runners import Array, as_sparse_tensor, optional
from .track import OURS, Check, Result, Runner, Track


def agreement() -> Check:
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
    """Both sides take one `SparseTensor`, and keep what they have worked out about its transpose."""
    torch, tensor = optional("torch"), as_sparse_tensor(a, weighted=True).fill_cache_().requires_grad_()
    x, g = (torch.from_numpy(normal(rows, width, seed)) for seed, rows in enumerate(a.shape[::-1]))
    leaves = [tensor.storage.value(), x.requires_grad_()]
    modules = {OURS: optional("spmill.torch"), "torch_sparse": optional("torch_sparse")}
    runners = {name: autograd(partial(each.matmul, tensor, x, reduce), leaves, g) for name, each in modules.items()}
    return track.take_turns(runners, agreement())


def by_sparse(track: Track, a: sp.csr_matrix, b: sp.csr_matrix) -> dict[str, float]:
    """torch_sparse hands this product to torch, so torch is the peer."""
    torch, g = optional("torch"), (a @ b).sorted_indices()
    g.data = normal(g.nnz, 1, 2).ravel()
    with warnings.catch_warnings(action="ignore"):
        *leaves, upstream = (
            torch.sparse_coo_tensor(np.array(m.tocoo().coords), m.data, m.shape).coalesce() for m in (a, b, g)
        )
        leaves = [leaf.requires_grad_() for leaf in leaves]
        products = {OURS: optional("spmill.torch").matmul, "torch COO": torch.sparse.mm}
        runners = {name: autograd(partial(each, *leaves), leaves, upstream) for name, each in products.items()}
        return track.take_turns(runners, agreement())


def graphs(track: Track, given: Iterator[tuple[str, sp.csr_matrix]]) -> Iterator[Result]:
    for name, a in given if optional("torch_sparse") else ():
        for reduce, width in [("sum", 16), ("sum", 128), ("mean", 64), ("max", 64)]:
            seconds = by_dense(track, a, width, reduce)
            yield Result("backward", f"{name}, {reduce}, width {width}", seconds, group="forward and backward")

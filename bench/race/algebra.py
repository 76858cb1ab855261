"""Sparse by sparse, `add` and `mul`, in memory. Every runner makes a new result, with sorted rows."""

import ctypes
import operator
import os
import warnings
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import spmill

from .runners import MKL_AS_IT_IS, Array, from_graphblas, mkl_handle, optional, sample_of, to_graphblas
from .track import OURS, Result, Runner, Track

# A product with more terms than this is left out: the peers must hold it several times.
MOST_TERMS = 400_000_000


@dataclass
class Foreign:
    """A result in a library's own memory, which is freed with this."""

    read: Callable[[], sp.csr_matrix]


def square_fits(a: sp.csr_matrix) -> bool:
    return bool(np.diff(a.indptr)[a.indices].sum() <= MOST_TERMS)


def csr_at(shape: tuple[int, int], addresses: Any) -> sp.csr_matrix:
    def array(address: int, dtype: Any, count: int) -> Array:
        return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)

    offsets = array(addresses[0], np.int32, shape[0] + 1)
    columns, weights = array(addresses[1], np.int32, offsets[-1]), array(addresses[2], np.float32, offsets[-1])
    return sp.csr_matrix((weights, columns, offsets), shape)


def ours(track: Track, op: str, a: sp.csr_matrix, b: sp.csr_matrix) -> Runner:
    left, right = spmill.sparse(a), spmill.sparse(b)

    def run() -> Foreign:
        method = {"matmul": left.matmul, "add": left.add, "mul": left.mul}[op]
        return Foreign(method(right, threads=track.threads).to_scipy)

    return run


def mkl(track: Track, op: str, a: sp.csr_matrix, b: sp.csr_matrix) -> Runner | None:
    if op == "mul" or "MKL_RT" not in os.environ:
        return None
    library = ctypes.CDLL(os.environ["MKL_RT"])
    left, right = mkl_handle(library, a), mkl_handle(library, b)

    def run() -> Foreign:
        made = c_void_p()
        if op == "add":
            assert library.mkl_sparse_s_add(MKL_AS_IT_IS, left, ctypes.c_float(1), right, byref(made)) == 0
        else:
            assert library.mkl_sparse_spmm(MKL_AS_IT_IS, left, right, byref(made)) == 0
        library.mkl_sparse_order(made)

        def read() -> sp.csr_matrix:
            sizes, (starts, ends, columns, weights) = [c_int() for _ in range(3)], [c_void_p() for _ in range(4)]
            library.mkl_sparse_s_export_csr(made, *map(byref, [*sizes, starts, ends, columns, weights]))
            return csr_at((a.shape[0], b.shape[1]), [starts.value, columns.value, weights.value])

        result = Foreign(read)
        weakref.finalize(result, library.mkl_sparse_destroy, c_void_p(made.value))
        return result

    return run


def graphblas(track: Track, op: str, a: sp.csr_matrix, b: sp.csr_matrix) -> Runner | None:
    if not (gb := optional("graphblas")):
        return None
    left, right = to_graphblas(a), to_graphblas(b)
    method = {"matmul": left.mxm, "add": left.ewise_add, "mul": left.ewise_mult}[op]
    arithmetic = {"matmul": gb.semiring.plus_times, "add": gb.binary.plus, "mul": gb.binary.times}[op]

    def run() -> Foreign:
        made = method(right, arithmetic).new().wait()
        return Foreign(lambda: from_graphblas(made))

    return run


def scipy(track: Track, op: str, a: sp.csr_matrix, b: sp.csr_matrix) -> Runner:
    compute = {"matmul": operator.matmul, "add": operator.add, "mul": sp.csr_matrix.multiply}[op]

    def run() -> Foreign:
        made = compute(a, b)
        if op == "matmul":
            made.sort_indices()
        return Foreign(lambda: made)

    return run


MAKERS = {OURS: ours, "MKL": mkl, "GraphBLAS": graphblas, "SciPy": scipy}


def race(track: Track, op: str, a: sp.csr_matrix, b: sp.csr_matrix) -> dict[str, float]:
    """Times everyone who offers the operation, and holds each to an f64 answer on a sample of rows."""
    rows = sample_of(a.shape[0], 300)
    left = a[rows].astype(np.float64)
    want = left @ b if op == "matmul" else left + b[rows] if op == "add" else left.multiply(b[rows])
    want.sort_indices()

    def check(name: str, result: Foreign) -> None:
        got = result.read()[rows]
        got.eliminate_zeros()
        assert np.array_equal(got.indices, want.indices), f"{name} has another pattern"
        assert np.allclose(got.data, want.data, rtol=1e-4), f"{name} disagrees"

    with warnings.catch_warnings(action="ignore"):
        runners = {name: runner for name, make in MAKERS.items() if (runner := make(track, op, a, b))}
    return track.take_turns(runners, check)


def graphs(track: Track, given: Iterator[tuple[str, sp.csr_matrix]]) -> Iterator[Result]:
    """Each graph's square, and its sum and product with a copy in which half the entries have moved."""
    for name, a in given:
        if square_fits(a):
            yield Result("algebra", f"{name}, squared", race(track, "matmul", a, a), group="sparse by sparse")
        b, random = a.copy(), np.random.default_rng(3)
        moved = random.random(b.nnz) < 0.5
        b.indices[moved] = random.permutation(b.indices[moved])
        b = sp.csr_matrix(b.tocoo())
        for op in ("add", "mul"):
            yield Result("algebra", f"{name}, {op}", race(track, op, a, b), group=op)

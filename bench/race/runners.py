"""Each library's in-memory product, in its best form: converted once, 32-bit, into a reused output.

A runner is made from a problem, or declines it with None. What it returns becomes an array in `as_array`,
outside the timing.
"""

import ctypes
import functools
import importlib
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import spmill
from numpy.typing import NDArray

from .track import OURS, Runner, Track

Array = NDArray[Any]

#: By this call spmill has tried every layout of a matrix, as MKL has when its handle is optimised.
CALLS_TO_SETTLE = 34

#: MKL's code for an operand that is not transposed.
MKL_AS_IT_IS = 10


@dataclass
class Problem:
    """`a` is f32 CSR with sorted int32 indices. If it is not `weighted`, its values are all 1."""

    a: sp.csr_matrix
    x: Array
    weighted: bool = True
    reduce: Any = "sum"
    allocate: Callable[[tuple[int, int], Any], Array] = np.empty

    def output(self) -> Array:
        y = self.allocate((self.a.shape[0], self.x.shape[1]), self.x.dtype)
        y.fill(0)
        return y

    @property
    def plain(self) -> bool:
        return self.reduce == "sum" and self.x.dtype == np.float32


@functools.cache
def optional(module: str) -> Any:
    """A peer's module, or None, with a word about it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        print(f"skipping {module}: {error}", file=sys.stderr)
        return None


def pointer(array: Array) -> c_void_p:
    return array.ctypes.data_as(c_void_p)


class Handle(c_void_p):
    """MKL's name for a matrix. Unlike its base, it can have a finalizer."""


def mkl_handle(library: ctypes.CDLL, a: sp.csr_matrix) -> Handle:
    handle, arrays = Handle(), map(pointer, (a.indptr, a.indptr[1:], a.indices, a.data))
    assert library.mkl_sparse_s_create_csr(byref(handle), 0, *a.shape, *arrays) == 0
    weakref.finalize(handle, library.mkl_sparse_destroy, c_void_p(handle.value))
    return handle


def ours(track: Track, p: Problem) -> Runner:
    a, y, threads = spmill.sparse(p.a, unweighted=not p.weighted), p.output(), track.threads

    def run() -> Any:
        return spmill.matmul(a, p.x, p.reduce, out=y, device="cpu", threads=threads)

    for _ in range(CALLS_TO_SETTLE):
        run()
    return run


def mkl(track: Track, p: Problem) -> Runner | None:
    if not p.plain or not (module := optional("sparse_dot_mkl")):
        return None
    x, y = (p.x.ravel(), p.output().ravel()) if p.x.shape[1] == 1 else (p.x, p.output())
    return lambda: module.dot_product_mkl(p.a, x, out=y, out_scalar=0)


class Descriptor(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


def mkl_inspected(track: Track, p: Problem) -> Runner | None:
    """MKL's own interface, with a handle that is kept, and optimised for many calls like this one."""
    if not p.plain or not p.a.nnz or "MKL_RT" not in os.environ:
        return None
    library, y, width = ctypes.CDLL(os.environ["MKL_RT"]), p.output(), p.x.shape[1]
    a, general, row_major = mkl_handle(library, p.a), Descriptor(20, 0, 0), 101
    arguments: tuple[Any, ...] = (MKL_AS_IT_IS, c_float(1), a, general)
    if width == 1:
        library.mkl_sparse_set_mv_hint(a, MKL_AS_IT_IS, general, 1000)
        call, arguments = library.mkl_sparse_s_mv, (*arguments, pointer(p.x), c_float(0), pointer(y))
    else:
        library.mkl_sparse_set_mm_hint(a, MKL_AS_IT_IS, general, row_major, width, 1000)
        call = library.mkl_sparse_s_mm
        arguments = (*arguments, row_major, pointer(p.x), width, width, c_float(0), pointer(y), width)
    library.mkl_sparse_optimize(a)

    def run() -> Array:
        assert call(*arguments) == 0
        return y

    return run


def torch_csr(track: Track, p: Problem) -> Runner | None:
    if not (torch := optional("torch")):
        return None
    x, y = torch.from_numpy(p.x), torch.from_numpy(p.output())
    with warnings.catch_warnings(action="ignore"):
        arrays = map(torch.from_numpy, (p.a.indptr, p.a.indices, p.a.data.astype(p.x.dtype, copy=False)))
        a = torch.sparse_csr_tensor(*arrays, p.a.shape)
    if not p.plain:
        return lambda: torch.sparse.mm(a, x, {"min": "amin", "max": "amax"}.get(p.reduce, p.reduce))
    if x.shape[1] == 1:
        x, y = x.ravel(), y.ravel()
        return lambda: torch.addmv(y, a, x, beta=0, out=y)
    return lambda: torch.addmm(y, a, x, beta=0, out=y)


def as_sparse_tensor(a: sp.csr_matrix, weighted: bool, dtype: Any = np.float32) -> Any:
    torch = optional("torch")
    offsets, columns = (torch.from_numpy(array).long() for array in (a.indptr, a.indices))
    value = torch.from_numpy(a.data.astype(dtype, copy=False)) if weighted else None
    make = optional("torch_sparse").SparseTensor
    return make(rowptr=offsets, col=columns, value=value, sparse_sizes=a.shape, is_sorted=True, trust_data=True)


def torch_sparse(track: Track, p: Problem) -> Runner | None:
    if not (module := optional("torch_sparse")):
        return None
    a, x = as_sparse_tensor(p.a, p.weighted, p.x.dtype), optional("torch").from_numpy(p.x)
    return lambda: module.matmul(a, x, p.reduce)


def to_graphblas(a: sp.csr_matrix) -> Any:
    return optional("graphblas").Matrix.from_csr(a.indptr, a.indices, a.data, ncols=a.shape[1])


def from_graphblas(a: Any) -> sp.csr_matrix:
    return sp.csr_matrix(a.to_csr()[::-1], a.shape)


def graphblas(track: Track, p: Problem) -> Runner | None:
    if p.reduce == "mean" or p.x.dtype != np.float32 or not (gb := optional("graphblas")):
        return None
    a = gb.Matrix.from_csr(p.a.indptr, p.a.indices, p.a.data if p.weighted else np.float32(1), ncols=p.a.shape[1])
    add = "plus" if p.reduce == "sum" else p.reduce
    semiring = getattr(gb.semiring, f"{add}_{'times' if p.weighted else 'second'}")
    if p.x.shape[1] == 1:
        x, y, multiply = gb.Vector.from_dense(p.x.ravel()), gb.Vector(np.float32, p.a.shape[0]), a.mxv
    else:
        x, y, multiply = gb.Matrix.from_dense(p.x), gb.Matrix(np.float32, p.a.shape[0], p.x.shape[1]), a.mxm

    def run() -> Any:
        y.update(multiply(x, semiring))
        return y.wait()

    return run


def scipy(track: Track, p: Problem) -> Runner | None:
    return (lambda: p.a @ p.x) if p.plain else None


MAKERS: dict[str, Callable[[Track, Problem], Runner | None]] = {
    OURS: ours,
    "MKL": mkl,
    "MKL, inspected": mkl_inspected,
    "torch CSR": torch_csr,
    "torch_sparse": torch_sparse,
    "GraphBLAS": graphblas,
    "SciPy": scipy,
}


def as_array(result: Any) -> Array:
    array = result.to_dense(fill_value=0) if type(result).__module__.startswith("graphblas") else np.asarray(result)
    return array.reshape(len(array), -1)


def sample_of(rows: int, draws: int) -> Array:
    """The rows at which results are checked."""
    return np.unique(np.random.default_rng(0).integers(0, rows, draws))

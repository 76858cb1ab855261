"""A sparse matrix that has been converted once."""

from __future__ import annotations

import functools
import json
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _compressed, _native
from ._arrays import PATHS, describe, save
from ._call import READING, Call, Keys, take
from ._compressed import Compressed

# A store of up to this size is read into memory, where a call on it costs less.
SMALL_STORE = 8 << 20


class Folder:
    """A temporary folder that lasts as long as this does, in the process that made it."""

    def __init__(self, parent: Any) -> None:
        if parent is None:
            parent = _native.prefer_disk(tempfile.gettempdir())
        os.makedirs(parent, exist_ok=True)
        self.path, owner = Path(tempfile.mkdtemp(prefix="spmill-", dir=parent)).absolute(), os.getpid()
        weakref.finalize(self, self.remove, self.path, owner)

    @staticmethod
    def remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)


@dataclass
class Stored:
    """An `.spm` file."""

    path: Path
    shape: tuple[int, int]
    nnz: int
    dtype: str | None

    @staticmethod
    def at(path: Any) -> Stored:
        info = json.loads(_native.info(_native.Job({"inputs": {"x": path}})))
        return Stored(
            Path(path).absolute(), tuple(info["shape"]), info["nnz"], info["dtype"] if info["weighted"] else None
        )


class SparseMatrix:
    """A sparse matrix, in memory or in a store, that never changes. Only `spmill.sparse` makes one."""

    # NumPy leaves `array @ matrix` to us.
    __array_ufunc__ = None

    def __init__(self, data: Compressed | Stored, *, grows: bool = False, options: Keys | None = None) -> None:
        self._data, self._grows, self._options = data, grows, options or {}
        self._folder: Folder | None = None
        self._grown: SparseMatrix | None = None
        #: Where `relabel` saved the ids: one file, or those of the sources and of the targets.
        self.id_files: list[Path] = []

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and columns. Edges with no size of their own grow to that of the features that they meet."""
        return self._data.shape

    @property
    def nnz(self) -> int:
        """Its stored entries, zeros and parallel ones included."""
        return self._data.nnz if isinstance(self._data, Stored) else len(self._data.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its weights: float32, unless they are float64."""
        data = self._data
        wide = data.dtype == "f64" if isinstance(data, Stored) else getattr(data.weights, "itemsize", 4) == 8
        return np.dtype(np.float64 if wide else np.float32)

    @functools.cached_property
    def T(self) -> SparseMatrix:
        """Its transpose, which is built once."""
        return sparse(self, transpose=True, **self._options)

    def matmul(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """As `spmill.matmul(self, other, reduce)`."""
        from ._jobs import matmul

        return matmul(self, other, reduce, **options)

    def spmm(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """As `matmul`, with a dense matrix."""
        return self.matmul(other, reduce, **options)

    def spspmm(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """As `matmul`, with a sparse matrix. The sum is the only reduction."""
        if reduce in ("mean", "min", "max"):
            raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
        return self.matmul(sparse(other), reduce, **options)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def __rmatmul__(self, other: Any) -> Any:
        from ._jobs import matmul

        return matmul(other, self, kind=None if _compressed.is_foreign(other) else "dense")

    def add(self, other: Any, **options: Any) -> SparseMatrix:
        """The sum with another sparse matrix, on the union of their patterns. So is `a + b`."""
        return SparseMatrix(combine("add", self, sparse(other), Call(options)))

    def mul(self, other: Any, **options: Any) -> SparseMatrix:
        """The product entry by entry, on the intersection of their patterns. So is `a * b`."""
        return SparseMatrix(combine("mul", self, sparse(other), Call(options)))

    def __add__(self, other: Any) -> SparseMatrix:
        return self.add(other) if isinstance(other, SparseMatrix) else NotImplemented

    def __mul__(self, other: Any) -> SparseMatrix:
        return self.mul(other) if isinstance(other, SparseMatrix) else NotImplemented

    def to_scipy(self) -> Any:
        """A copy in memory, as a `csr_array`. Parallel entries stay apart."""
        return _compressed.to_scipy(self._in_memory())

    def to_torch(self) -> Any:
        """A copy in memory, as a CSR tensor. Parallel entries are summed, since torch has none."""
        import torch

        nothing = Compressed(self.shape, np.zeros(self.shape[0] + 1, np.int64), np.zeros(0, np.uint32), None)
        merged = combine("add", self, SparseMatrix(nothing), Call({}, notes=False))
        return _compressed.to_torch(merged, torch.from_numpy(merged.weights), torch.eye(1).to_sparse_csr())

    def __repr__(self) -> str:
        place = f"in {self._data.path}" if isinstance(self._data, Stored) else "in memory"
        return f"<spmill.SparseMatrix of {self.shape[0]} x {self.shape[1]}, with {self.nnz} entries {place}>"

    def _bind(self, call: Call, name: str) -> None:
        if isinstance(self._data, Stored):
            call.files[name] = {"path": self._data.path}
        else:
            call.operands[name] = self._data.checked

    def _sized(self, nodes: int) -> SparseMatrix:
        """As it meets features of so many rows."""
        if not self._grows or nodes <= self.shape[1]:
            return self
        grown, data = self._grown, self._data
        if grown is not None and grown.shape[1] == nodes:
            return grown
        if isinstance(data, Stored):
            grown = sparse(self, shape=(nodes, nodes), offset=(0, 0), **self._options)
        else:
            offsets = np.pad(data.offsets, (0, nodes - data.shape[0]), "edge")
            grown = SparseMatrix(Compressed((nodes, nodes), offsets, data.columns, data.weights), options=self._options)
        self._grown = grown
        return grown

    def _in_memory(self) -> Compressed:
        if isinstance(self._data, Compressed):
            return self._data
        call = Call(dict(self._options), notes=False)
        self._bind(call, "x")
        job = call.job({"name": "copy", "op": "convert", "x": "x"})
        made = Compressed.made(call.run(job, {"copy": self._data.dtype or "f32"})[1][0])
        made.weights = made.weights if self._data.dtype else None
        if len(made.columns) < 2**31:
            made.offsets = made.offsets.astype(np.int32)
        return made


def combine(op: str, a: SparseMatrix, b: SparseMatrix, call: Call, **keys: Any) -> Compressed:
    """`matmul`, `add` or `mul`, in memory."""
    a, b = a._sized(b.shape[0]), b._sized(a.shape[1])
    a._bind(call, "a")
    b._bind(call, "b")
    widest = np.result_type(a.dtype, b.dtype).name
    dtype = "f64" if str(call.dtype() or widest).endswith("64") else "f32"
    return Compressed.made(call.run(call.job({"name": op, "op": op, "a": "a", "b": "b", **keys}), {op: dtype})[1][0])


def sparse(matrix: Any, /, weights: Any = None, *, out: Any = None, **options: Any) -> SparseMatrix:
    """Converts a sparse matrix once, for any number of products.

    Args:
        matrix: A path to any sparse file or edge list; a SciPy, torch or torch_sparse matrix; or an
            `edge_index` of (2, E), in which the edge `source target` becomes `A[target, source]`.
            What is in memory is copied, so later changes to it do not show.
        weights: One for each edge of an `edge_index`.
        out: An `.spm` file to keep it in. Otherwise a large file is imported to a temporary one, under
            `scratch` or the system's folder for those, which goes when the matrix does.
        **options: How it is read (`undirected`, `transpose`, `nodes`, `shape`, `relabel`, `unweighted`,
            `duplicates`, ...), and what the import may use (`memory`, `threads`, `scratch`, ...).
    """
    reading, codec = take(options, READING), options.pop("codec", None)
    call = Call(options)
    kept, changes = call.resources(), bool(reading or out or codec or options.get("dtype"))
    call.settings()
    if weights is not None:
        if isinstance(matrix, (*PATHS, SparseMatrix)) or _compressed.is_foreign(matrix):
            raise TypeError("`weights` go with an edge_index; a file names its column with `weight`")
        matrix = SparseMatrix(
            _compressed.from_weighted_edges(describe(matrix)[0], weights, "shape" not in reading),
            grows=True,
            options=kept,
        )
    elif _compressed.is_foreign(matrix):
        matrix = SparseMatrix(_compressed.from_foreign(matrix), options=kept)
    elif isinstance(matrix, PATHS) and Path(matrix).suffix.lower() == ".spm":
        matrix = SparseMatrix(Stored.at(matrix), options=kept)
    if isinstance(matrix, SparseMatrix) and not changes:
        return matrix
    if out is not None and Path(out).suffix.lower() != ".spm":
        raise ValueError(f"{out}: a matrix is kept in a store, whose name ends in .spm")

    return imported(matrix, reading, call, out, codec)


def imported(matrix: Any, reading: Keys, call: Call, out: Any, codec: str | None) -> SparseMatrix:
    """Through the importer, to a store."""
    folder, kept = Folder(call.options.get("scratch")), call.resources()
    if isinstance(matrix, SparseMatrix) and matrix._grows and {"nodes", "shape"} & reading.keys():
        reading = {"offset": (0, 0), **reading}
    call.files["x"] = {"path": as_file(matrix, folder.path, kept), **reading}
    call.stand_in = None if isinstance(matrix, PATHS) else str(call.files["x"]["path"])
    with call.renaming():
        is_sparse, grows = _native.sketch(_native.Job({"inputs": call.files}), True)
    if not is_sparse:
        call.files["x"]["kind"] = reading.get("kind", "sparse")
    path = folder.path / "matrix.spm" if out is None else out
    with call.renaming():
        report, _ = call.run(
            call.job({"name": "import", "op": "convert", "x": "x", "output": path, "codec": codec}), {}
        )
    grows |= isinstance(matrix, SparseMatrix) and matrix._grows and not {"nodes", "shape"} & reading.keys()

    made = SparseMatrix(Stored.at(path), grows=grows, options=kept)
    made.id_files = [Path(file) for file in json.loads(report.json())["outputs"][1:]]
    for given in folder.path.glob("given.*"):
        given.unlink()
    if out is None and (os.path.getsize(path) <= SMALL_STORE or not on_disk(matrix)):
        made._data = made._in_memory()
        path.unlink()
    made._folder = folder if out is None and (made.id_files or path.exists()) else None
    return made


def on_disk(matrix: Any) -> bool:
    return (
        isinstance(matrix._data, Stored)
        if isinstance(matrix, SparseMatrix)
        else isinstance(matrix, (*PATHS, np.memmap))
    )


def as_file(matrix: Any, folder: Path, options: Keys) -> Any:
    """Keys that say how to read a matrix are the importer's, and that reads files."""
    if isinstance(matrix, PATHS):
        return matrix
    if not isinstance(matrix, SparseMatrix):
        array, name, _ = describe(matrix)
        save(folder / "given.npy", describe(matrix.float())[0] if name == "bf16" else array)
        return folder / "given.npy"
    if isinstance(matrix._data, Stored):
        return matrix._data.path
    call = Call(options, notes=False)
    matrix._bind(call, "x")
    call.run(call.job({"name": "copy", "op": "convert", "x": "x", "output": folder / "given.spm"}), {})
    return folder / "given.spm"

"""A sparse matrix that has been converted once, and the conversion itself."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import _native
from ._arrays import PATHS, Array, describe, describe_for_import, save
from ._call import Call
from ._compressed import Compressed, from_weighted_edges
from ._interop import from_foreign, is_foreign
from ._keywords import READING, Keys, take
from ._memory_import import import_in_memory
from ._repeated import Repeated
from ._stored import Stored
from ._tables import Table, as_table
from ._temporary import TemporaryFolder

# A store of up to this size is read into memory, where a call on it costs less.
SMALL_STORE = 8 << 20


TEMPORARY_STORE = "matrix.spm"


class Matrix:
    """The storage of a `SparseMatrix`, which adds the arithmetic. It is in memory or in a store, and never changes."""

    def __init__(self, data: Compressed | Stored, *, grows: bool = False, options: Keys | None = None) -> None:
        self._data = data
        #: Whether it is an edge list with no stated size, which takes that of the features.
        self._grows = grows
        #: The resources for converting it again, as its transpose needs.
        self._options = options or {}
        #: The folder of its temporary store and of its files of ids, if it has those.
        self._folder: TemporaryFolder | None = None
        self._grown: Self | None = None
        self._transpose: Self | None = None
        self._repeated: Repeated | None = None
        #: The ids of each axis that has been asked for them.
        self._ids: dict[int, Array | None] = {}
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
        if isinstance(self._data, Stored):
            return np.dtype(np.float64 if self._data.dtype == "f64" else np.float32)
        return np.dtype(np.float32) if self._data.weights is None else self._data.weights.dtype

    @property
    def row_ids(self) -> Array | None:
        """The id of each row, as `str` objects or as integers, or `None` if the rows have none."""
        return self._ids_of(0)

    @property
    def col_ids(self) -> Array | None:
        """The id of each column, in the same way."""
        return self._ids_of(1)

    def _has_ids(self) -> bool:
        """Only a store holds ids, so a matrix that has any is never moved to memory."""
        return isinstance(self._data, Stored) and self._data.has_ids

    def _ids_of(self, axis: int) -> Array | None:
        if axis not in self._ids:
            self._ids[axis] = self._read_ids(axis)
        return self._ids[axis]

    def _read_ids(self, axis: int) -> Array | None:
        if not self._has_ids():
            return None
        call = Call(dict(self._options))
        self._bind(call, "x")
        found = _native.saved_ids(call.input_job(call.files["x"]), axis)
        if not isinstance(found, tuple):
            return None if found is None else np.asarray(found)
        ids, integers = found
        return np.array([int(each) if integers else each.decode(errors="surrogateescape") for each in ids], object)

    @property
    def T(self) -> Self:
        """Its transpose, which is built once."""
        if self._transpose is None:
            self._transpose = self._convert(self, {"transpose": True, **self._options})
        return self._transpose

    def __copy__(self) -> Self:
        """A copy shares the storage, which never changes, and keeps it alive."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), id_files=list(self.id_files))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> Keys:
        return {**vars(self), "_grown": None, "_transpose": None, "_repeated": None, "_ids": {}}

    def __setstate__(self, state: Keys) -> None:
        """Points an unpickled matrix at its own copies of any temporary files."""
        vars(self).update(state, _transpose=None, _repeated=None, _ids={})
        if self._folder is None:
            return
        self.id_files = [self._folder.path / file.name for file in self.id_files]
        if isinstance(self._data, Stored):
            self._data = replace(self._data, path=self._folder.path / self._data.path.name)
            self._folder.share_with_forks()

    def _has_weights(self) -> bool:
        return (self._data.dtype if isinstance(self._data, Stored) else self._data.weights) is not None

    def _multiply_prepared(self, x: Array, reduce: str | None, out: Any, options: Keys) -> Any:
        """Returns its product with a plain array, or `None` if a job must compute that."""
        if not 0 < x.ndim < 3:
            return None
        data, repeated = self._data, self._repeated
        if repeated is None or repeated.options != options:
            if not Repeated.takes(options):
                return None
            repeated = self._repeated = Repeated(options)
        if self._grows and (grown := self._grown_to(len(x))) is not self:
            return grown._multiply_prepared(x, reduce, out, options)
        if repeated.prepared is None:
            repeated.count_call(self._in_memory, data.bytes_in_memory() if isinstance(data, Stored) else 0)
        elif isinstance(data, Stored):
            data.check_unchanged()
        return repeated.multiply(data.shape[0], x, reduce, out)

    def _bind(self, call: Call, name: str) -> None:
        """Makes it the input `name` of a call."""
        if self._repeated and self._repeated.prepared and call.options.get("memory") is not None:
            # The job may use all of that budget.
            self._repeated = None
        if isinstance(self._data, Stored):
            self._data.check_unchanged()
            call.files[name] = {"path": self._data.path}
            call.kept_alive.append(self)
        else:
            call.operands[name] = self._data.checked

    def _as_path(self, call: Call) -> Any:
        """Returns a store that holds it for as long as the call lasts."""
        folder = TemporaryFolder(call.options.get("scratch"))
        call.kept_alive += [self, folder]
        return as_file(self, folder.path, call.resources())

    def _grown_to(self, nodes: int) -> Self:
        """Returns it at the size that it takes beside features of so many rows."""
        if not self._grows or nodes <= self.shape[1]:
            return self
        grown, data = self._grown, self._data
        if grown is not None and grown.shape[1] == nodes:
            return grown
        if isinstance(data, Stored):
            grown = self._convert(self, {"shape": (nodes, nodes), "offset": (0, 0), **self._options})
        else:
            offsets = np.pad(data.offsets, (0, nodes - data.shape[0]), "edge")
            grown = type(self)(Compressed((nodes, nodes), offsets, data.columns, data.weights), options=self._options)
        self._grown = grown
        return grown

    def _in_memory(self) -> Compressed:
        if isinstance(self._data, Compressed):
            return self._data
        call = Call(dict(self._options), notes=False)
        self._bind(call, "x")
        job = call.job({"name": "copy", "op": "convert", "x": "x"})
        _, [result] = call.run(job, {"copy": self._data.dtype or "f32"})
        loaded = Compressed.from_result(result).narrowed()
        return loaded if self._data.dtype else loaded.with_weights(None)

    @classmethod
    def _in_folder(cls, folder: TemporaryFolder, options: Keys) -> Self:
        """Opens the store that a job has written in a temporary folder, and keeps that folder."""
        matrix = cls(Stored.open(folder.path / TEMPORARY_STORE), options=options)
        folder.share_with_forks()
        matrix._folder = folder
        return matrix

    @classmethod
    def _convert(cls, source: Any, options: Keys, weights: Any = None, out: Any = None) -> Self:
        """Does the work of `spmill.sparse`, and consumes the `options`."""
        reading, codec = take(options, READING), options.pop("codec", None)
        call = Call(options)
        call.settings()  # This refuses unknown options before any work.
        resources, matrix = call.resources(), source
        if isinstance(source, (list, tuple)) and any(isinstance(each, Matrix) for each in source):
            source = [each._as_path(call) if isinstance(each, Matrix) else each for each in source]
        if tabular := as_table(source, reading, as_graph=True):
            source = matrix = tabular
        if weights is not None:
            if isinstance(source, (*PATHS, Matrix, Table)) or is_foreign(source):
                raise TypeError("`weights` go with an edge_index; a file names its column with `weight`")
            edges = from_weighted_edges(describe(source)[0], weights, square="shape" not in reading)
            matrix = cls(edges, grows=True, options=resources)
        elif is_foreign(source):
            matrix = cls(from_foreign(source), options=resources)
        elif isinstance(source, PATHS) and Path(source).suffix.lower() == ".spm":
            matrix = cls(Stored.open(source), options=resources)
        if isinstance(matrix, cls) and not (reading or out or codec or options.get("dtype")):
            return matrix
        if out is not None and Path(out).suffix.lower() != ".spm":
            raise ValueError(f"{out}: a matrix is kept in a store, whose name ends in .spm")
        call.sources += [
            each for each in (source, weights) if each is not None and not isinstance(each, (Matrix, Table))
        ]
        return cls._import(matrix, reading, call, out, codec)

    @classmethod
    def _import(cls, source: Any, reading: Keys, call: Call, out: Any, codec: str | None) -> Self:
        """Runs the engine's importer. It works in memory if it can, and else writes `out` or a temporary store."""
        resources = call.resources()
        was_unsized = isinstance(source, Matrix) and source._grows
        gets_a_size = "nodes" in reading or "shape" in reading
        if was_unsized and gets_a_size:
            reading = {"offset": (0, 0), **reading}

        def grows(is_unsized: bool, shape: tuple[int, int]) -> bool:
            # Edges that turn out to be rectangular, as users by items do, have found a size of their own.
            return (is_unsized or (was_unsized and not gets_a_size)) and shape[0] == shape[1]

        if out is None and codec is None and not is_on_disk(source):
            given = source._in_memory() if isinstance(source, Matrix) else source
            if imported := import_in_memory(given, reading, call):
                data, is_unsized = imported
                return cls(data, grows=grows(is_unsized, data.shape), options=resources)

        folder = TemporaryFolder(call.options.get("scratch"))
        if isinstance(source, Table):
            call.files["x"] = source.input(call)
        else:
            source_path = as_file(source, folder.path, resources)
            call.files["x"] = {"path": source_path, **reading}
            call.temporary_path = None if isinstance(source, PATHS) else str(source_path)
        store = folder.path / TEMPORARY_STORE if out is None else out
        with call.hiding_temporary_path():
            is_sparse, is_unsized = _native.read_header(_native.Job({"inputs": call.files}), True)
            if not is_sparse:
                call.files["x"].setdefault("kind", "sparse")
            job = call.job({"name": "import", "op": "convert", "x": "x", "output": store, "codec": codec})
            report, _ = call.run(job, {})

        stored = Stored.open(store)
        has_one_numbering = call.files["x"].get("relabel") != "separate"
        matrix = cls(stored, grows=grows(is_unsized, stored.shape) and has_one_numbering, options=resources)
        matrix.id_files = [Path(file) for file in json.loads(report.json())["outputs"][1:]]
        if out is not None:
            return matrix
        for given in folder.path.glob("given.*"):
            given.unlink()
        if not matrix._has_ids() and (os.path.getsize(store) <= SMALL_STORE or not is_on_disk(source)):
            matrix._data = matrix._in_memory()
            store.unlink()
            matrix._folder = folder if matrix.id_files else None
        else:
            folder.share_with_forks()
            matrix._folder = folder
        return matrix


def is_on_disk(source: Any) -> bool:
    if isinstance(source, Matrix):
        return isinstance(source._data, Stored)
    return isinstance(source, (*PATHS, np.memmap, Table))


def as_file(source: Any, folder: Path, options: Keys) -> Any:
    """Returns a path for the importer, which reads only files. What is in memory is written to `folder`."""
    if isinstance(source, PATHS):
        return source
    if not isinstance(source, Matrix):
        save(folder / "given.npy", describe_for_import(source)[0])
        return folder / "given.npy"
    if isinstance(source._data, Stored):
        source._data.check_unchanged()
        return source._data.path
    call = Call(options, notes=False)
    source._bind(call, "x")
    call.write({"name": "copy", "op": "convert", "x": "x"}, folder / "given.spm")
    return folder / "given.spm"

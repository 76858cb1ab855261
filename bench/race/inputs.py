"""The graphs and the features that several races run on, generated or read from the user's files."""

import gzip
import math
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from .on_disk import sync
from .runners import Array
from .track import Track

#: The size of the graph in the races on files.
STORE_NODES, STORE_ENTRIES = 2_000_000, 30_000_000

#: The ids that are drawn at a time.
PIECE = 4_000_000


def open_text(path: Path) -> IO[str]:
    return gzip.open(path, "rt") if path.suffix == ".gz" else path.open()


def normal(rows: int, columns: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)


def features(rows: int, width: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(1).random((rows, width), np.float32).astype(dtype, copy=False)


def prepared(a: Any, weighted: bool) -> sp.csr_matrix:
    """With repeats merged, since not every peer takes them."""
    a = sp.csr_matrix(a, dtype=np.float32)
    a.sum_duplicates()
    a.data[:] = np.random.default_rng(2).random(a.nnz, np.float32) if weighted else 1
    return a


def generated(track: Track, kind: str, nodes: int, weighted: bool) -> sp.csr_matrix:
    return prepared(sp.load_npz(track.graph(kind, nodes, 15 * nodes, ".npz")), weighted)


def mesh(nodes: int) -> sp.csr_matrix:
    """A cube's seven-point stencil."""
    line = sp.diags([1.0, 1.0, 1.0], [-1, 0, 1], shape=(round(nodes ** (1 / 3)),) * 2)
    return prepared(sp.kronsum(sp.kronsum(line, line), line), weighted=True)


def real_graphs(folder: Path) -> Iterator[tuple[str, sp.csr_matrix]]:
    """Each edge list in the folder, made undirected. Ids may be any text, and are numbered in order."""
    for path in sorted(path for path in folder.iterdir() if path.is_file() and path.suffix != ".npz"):
        with open_text(path) as lines:
            fields = [line.replace(",", " ").split()[:2] for line in lines if line.strip() and line[0] != "#"]
        numeric = fields[1][0].isdigit()
        pairs = np.array(fields[numeric and not fields[0][0].isdigit() :], dtype=np.int64 if numeric else str)
        ids, numbers = np.unique(pairs, return_inverse=True)
        a = sp.coo_matrix((np.ones(len(pairs)), tuple(numbers.reshape(-1, 2).T)), shape=(len(ids), len(ids)))
        yield path.name.split(".")[0], prepared(a + a.T, weighted=True)


def real_matrices(folder: Path) -> Iterator[tuple[str, sp.csr_matrix]]:
    """Each SciPy `.npz` in the folder, as it is, and then without the locality that its ids give it."""
    for path in sorted(folder.glob("*.npz")):
        a = prepared(sp.load_npz(path), weighted=True)
        yield path.stem, a
        order = np.random.default_rng(0).permutation(a.shape[0])
        yield f"{path.stem}, shuffled", prepared(a[order][:, order], weighted=True)


def aligned(shape: tuple[int, int], dtype: Any) -> Array:
    """An array as spmill makes its own buffers: on a page boundary, and on huge pages."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def smaller_graphs(track: Track, real: Path | None) -> Iterator[tuple[str, sp.csr_matrix]]:
    """Those whose squares fit in memory, or nearly."""
    for kind, nodes, entries in [
        ("power-law", 100_000, 600_000),
        ("power-law", 500_000, 5_000_000),
        ("uniform", 500_000, 4_000_000),
    ]:
        yield (
            f"{kind}, {entries} entries",
            prepared(sp.load_npz(track.graph(kind, nodes, entries, ".npz")), weighted=True),
        )
    yield "mesh", mesh(500_000 // track.shrink)
    yield from real_graphs(real) if real else ()


def power_law_edges(track: Track, nodes: int, edges: int) -> Path:
    """A (2, E) array of int64 whose degrees have the exponent 2.5, with shuffled ids."""
    nodes, edges = nodes // track.shrink, edges // track.shrink
    random, path = np.random.default_rng(0), track.work / f"edges-{edges}.npy"
    if path.exists():
        return path
    ids = random.permutation(nodes)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (2, edges)})
        for first in range(0, 2 * edges, PIECE):
            ids[(random.random(min(PIECE, 2 * edges - first)) ** 3 * nodes).astype(np.int64)].tofile(file)
    return sync(path)


def features_file(track: Track, nodes: int, width: int) -> Path:
    rows = nodes // track.shrink
    return track.generate(f"x-{rows}-{width}.npy", "normal", "--shape", f"{rows},{width}")


def store_and_features(track: Track, times: int, width: int) -> tuple[Path, Path]:
    x = features_file(track, times * STORE_NODES, width)
    return track.graph("power-law", times * STORE_NODES, times * STORE_ENTRIES, ".spm"), x

"""The races from a list of edges to a sparse matrix."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .files import budget, sync
from .track import OURS, Result, Track

NODES, EDGES = 1_000_000, 30_000_000
PIECE = 4_000_000


def edge_array(track: Track, times: int) -> Path:
    """A (2, E) array of int64 whose degrees have the exponent 2.5, with shuffled ids."""
    nodes, edges = times * NODES // track.shrink, times * EDGES // track.shrink
    random, path = np.random.default_rng(0), track.work / f"edges-{edges}.npy"
    ids = random.permutation(nodes)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (2, edges)})
        for first in range(0, 2 * edges, PIECE):
            ids[(random.random(min(PIECE, 2 * edges - first)) ** 3 * nodes).astype(np.int64)].tofile(file)
    return sync(path)


def undirected(track: Track, edges: Path, codec: str = "raw") -> dict[str, Any]:
    return track.spmill(
        "import", edges, "-o", track.work / f"{codec}.spm", "--undirected", "--codec", codec, *budget(track)
    )


def arrays(track: Track) -> Iterator[Result]:
    """An array of edges to an undirected store, synced, against SciPy with everything in memory.

    Then each codec's size, and its time in a product with the store cached and with it on the disk.
    """
    path, reports = edge_array(track, 1), []
    nodes = NODES // track.shrink

    def scipy() -> sp.csr_array:
        sources, targets = np.load(path)
        size = max(sources.max(), targets.max()) + 1
        a = sp.csr_array((np.ones(len(sources), np.float32), (targets, sources)), shape=(size, size))
        return a + a.T

    def check(name: str, a: sp.csr_array) -> None:
        if name != OURS:
            track.spmill("export", track.work / "raw.spm", "-o", track.work / "ours.npz")
            ours = sp.load_npz(track.work / "ours.npz")
            assert np.array_equal(ours.indptr, a.indptr) and np.array_equal(ours.indices, a.indices), "SciPy disagrees"
            (track.work / "ours.npz").unlink()
            entries.append(a.nnz)

    entries: list[int] = []
    seconds = track.take_turns({OURS: lambda: reports.append(undirected(track, path)), "SciPy": scipy}, check, os.sync)
    case = f"{EDGES // track.shrink} edges, {' '.join(budget(track))}"
    yield Result("import", case, seconds, {"peak MiB": reports[-1]["peak_memory_bytes"] / 2**20})

    x, y = track.generate(f"x-{nodes}-16.npy", "normal", "--shape", f"{nodes},16"), track.work / "y.npy"
    for codec in ("raw", "zstd"):
        taken, store = undirected(track, path, codec)["seconds"], track.work / f"{codec}.spm"
        figures: dict[str, float | str] = {"bytes an entry": store.stat().st_size / entries[0]}
        for name, evict in [("cached", False), ("from the disk", True)]:
            times = []
            for _ in range(3):
                sync(store, evict)
                times.append(track.spmill("matmul", store, x, "-o", y, *budget(track))["seconds"])
            figures[f"seconds for 16 columns, {name}"] = min(times)
        yield Result("import", f"--codec {codec}", {OURS: taken}, figures)
    path.unlink()


def growth(track: Track) -> Iterator[Result]:
    """The same import at ten times the nodes and edges."""
    times = []
    for scale in (1, 10):
        path = edge_array(track, scale)
        start = time.perf_counter()
        peak = undirected(track, path)["peak_memory_bytes"] / 2**20
        times.append(time.perf_counter() - start)
        path.unlink()
        case = f"{scale * EDGES // track.shrink} edges, {' '.join(budget(track))}"
        yield Result("growth", case, {OURS: times[-1]}, {"peak MiB": peak, "times the first": times[-1] / times[0]})
    (track.work / "raw.spm").unlink()

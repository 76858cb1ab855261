"""The races from a list of edges to a sparse matrix."""

import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from .inputs import features_file, power_law_edges
from .measures import Report, peak
from .on_disk import sync
from .runners import optional
from .track import OURS, Check, Result, Runner, Track

NODES, EDGES = 1_000_000, 30_000_000
LINES_AT_ONCE = 500_000
COLUMNS = ["source", "target", "weight"]


def edge_array(track: Track, times: int) -> Path:
    return power_law_edges(track, times * NODES, times * EDGES)


def undirected(track: Track, edges: Path, codec: str = "raw") -> Report:
    return track.spmill(
        "import", edges, "-o", track.work / f"{codec}.spm", "--undirected", "--codec", codec, *track.budget()
    )


def same_entries(track: Track, store: Path) -> Check:
    """Holds each peer's matrix to the store, with the store's repeats summed."""

    def check(name: str, theirs: Any) -> None:
        if name != OURS:
            track.spmill("export", store, "-o", track.work / "ours.npz")
            ours = sp.load_npz(track.work / "ours.npz")
            (track.work / "ours.npz").unlink()
            ours.sum_duplicates()
            assert np.array_equal(ours.indptr, theirs.indptr) and np.array_equal(ours.indices, theirs.indices), name

    return check


def arrays(track: Track) -> Iterator[Result]:
    """An array of edges to an undirected store, synced, against SciPy with everything in memory.

    Then each codec's size, and its time in a product with the store cached and with it on the disk.
    """
    path, reports = edge_array(track, 1), []
    entries = []

    def in_memory() -> sp.csr_array:
        sources, targets = np.load(path)
        size = max(sources.max(), targets.max()) + 1
        a = sp.csr_array((np.ones(len(sources), np.float32), (targets, sources)), shape=(size, size))
        a = a + a.T
        entries.append(a.nnz)
        return a

    runners = {OURS: lambda: reports.append(undirected(track, path)), "SciPy": in_memory}
    seconds = track.take_turns(runners, same_entries(track, track.work / "raw.spm"), os.sync)
    case = f"{EDGES // track.shrink} edges, {' '.join(track.budget())}"
    yield Result("import", case, seconds, peak(reports[-1]))

    x, y = features_file(track, NODES, 16), track.work / "y.npy"
    for codec in ("raw", "zstd"):
        taken, store = undirected(track, path, codec)["seconds"], track.work / f"{codec}.spm"
        figures: dict[str, float | str] = {"bytes an entry": store.stat().st_size / entries[0]}
        for name, evict in [("cached", False), ("from the disk", True)]:
            times = []
            for _ in range(3):
                sync(store, evict)
                times.append(track.spmill("matmul", store, x, "-o", y, *track.budget())["seconds"])
            figures[f"seconds for 16 columns, {name}"] = min(times)
        yield Result("import", f"--codec {codec}", {OURS: taken}, figures)
    path.unlink()


def growth(track: Track) -> Iterator[Result]:
    """The same import at ten times the nodes and edges."""
    times = []
    for scale in (1, 10):
        path = edge_array(track, scale)
        start = time.perf_counter()
        report = undirected(track, path)
        times.append(time.perf_counter() - start)
        path.unlink()
        case = f"{scale * EDGES // track.shrink} edges, {' '.join(track.budget())}"
        yield Result("growth", case, {OURS: times[-1]}, {**peak(report), "times the first": times[-1] / times[0]})
    (track.work / "raw.spm").unlink()


def text(track: Track) -> Iterator[Result]:
    """From text to compressed rows: for spmill a synced store, and for the peers a matrix in memory."""
    nodes, store = NODES // track.shrink, track.work / "text.spm"
    a = sp.load_npz(track.graph("power-law", NODES, EDGES // 2, ".npz")).tocoo()
    a.sum_duplicates()
    random = np.random.default_rng(0)
    order = random.permutation(a.nnz)
    a = sp.coo_array((random.random(a.nnz, np.float32), (a.row[order], a.col[order])), a.shape)
    pyarrow, csv = optional("pyarrow"), optional("pyarrow.csv")

    def read_csv(path: Path) -> sp.csr_array:
        types = {"source": pyarrow.int32(), "target": pyarrow.int32()}
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))
        weights = table["weight"].to_numpy() if table.num_columns > 2 else np.ones(a.nnz, np.float32)
        return sp.csr_array((weights, (table["target"].to_numpy(), table["source"].to_numpy())), shape=a.shape)

    def race(path: Path, peer: str, read: Runner, *options: object) -> Result:
        runners = {OURS: lambda: track.spmill("import", sync(path), "-o", store, *options), peer: read}
        seconds = track.take_turns(runners, same_entries(track, store), os.sync)
        rate = path.stat().st_size / seconds[OURS] / 1e6
        path.unlink()
        return Result("text", f"{a.nnz} entries, {path.name}", seconds, {"MB/s": rate}, "text")

    for name, field, columns in [("unweighted", "pattern", 2), ("weighted", "real", 3)]:
        market, edges = track.work / f"{name}.mtx", track.work / f"{name}.csv"
        scipy.io.mmwrite(market, a, field=field)
        yield race(market, "mmread", functools.partial(lambda path: scipy.io.mmread(path).tocsr(), market))
        if pyarrow:
            pyarrow.set_cpu_count(track.threads)
            csv.write_csv(pyarrow.table([a.col, a.row, a.data][:columns], COLUMNS[:columns]), edges)
            yield race(edges, "pyarrow, then SciPy", functools.partial(read_csv, edges), "--nodes", nodes)


def ids(track: Track) -> Iterator[Result]:
    """Ten million distinct strings, each at both ends of an edge, to a store and its map."""
    count, path, store = 10_000_000 // track.shrink, track.work / "ids.csv", track.work / "ids.spm"
    ends = np.stack([np.random.default_rng(seed).permutation(count) for seed in (0, 1)], 1)
    with path.open("w") as file:
        for first in range(0, count, LINES_AT_ONCE):
            file.writelines(
                f"user-{a:x}@mail,user-{b:x}@mail\n" for a, b in ends[first : first + LINES_AT_ONCE].tolist()
            )
    memory = track.memory(256)
    report = track.spmill("import", sync(path), "-o", store, "--relabel", "--memory", memory)
    with Path(f"{store}.ids.csv").open() as names:
        assert sum(1 for _ in names) == 1 + count, "some ids are lost"
    path.unlink()
    yield Result("ids", f"{count} strings, --memory {memory}", {OURS: report["seconds"]}, peak(report))

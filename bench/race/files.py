"""The races from file to synced file."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from .inputs import STORE_ENTRIES, STORE_NODES, store_and_features
from .measures import Report, summary
from .on_disk import agreement, digest, discard, save, sync
from .runners import as_sparse_tensor, optional
from .track import OURS, Result, Runner, Track


def product(track: Track) -> Iterator[Result]:
    """One product, with the inputs in the file cache for everyone. Only spmill has a budget."""
    (store, x), npz = store_and_features(track, 1, 128), track.graph("power-law", STORE_NODES, STORE_ENTRIES, ".npz")
    y, reports = track.work / "y.npy", []

    def ours() -> Path:
        reports.append(track.spmill("matmul", store, x, "-o", y, *track.budget()))
        return y

    def earlier(program: Path) -> Path:
        track.spmill("matmul", store, x, "-o", y, *track.budget(), program=program)
        return y

    def slices() -> Path:
        torch, a, mapped = optional("torch"), as_sparse_tensor(sp.load_npz(npz), False), np.load(x, mmap_mode="r")
        out = np.lib.format.open_memmap(y, "w+", mapped.dtype, mapped.shape)
        for first in range(0, 128, 16):
            out[:, first : first + 16] = a @ torch.from_numpy(mapped[:, first : first + 16].copy())
        out.flush()
        return sync(y)

    def chunk_loop() -> Path:
        torch, a = optional("torch"), as_sparse_tensor(sp.load_npz(npz), False)
        panels, step = torch.from_numpy(np.load(x)).chunk(8, dim=1), -(-a.size(0) // 8)
        blocks = (a[first : first + step] for first in range(0, a.size(0), step))
        return save(y, torch.cat([torch.cat([block @ panel for panel in panels], 1) for block in blocks]).numpy())

    runners: dict[str, Runner] = {OURS: ours}
    runners |= {name: partial(earlier, program) for name, program in track.earlier.items()}
    if mkl := optional("sparse_dot_mkl"):
        runners["MKL, all in memory"] = lambda: save(y, mkl.dot_product_mkl(sp.load_npz(npz), np.load(x)))
    runners["SciPy, all in memory"] = lambda: save(y, sp.load_npz(npz) @ np.load(x))
    if optional("torch_sparse"):
        runners |= {"mapped slices": slices, "chunk loop": chunk_loop}

    seconds = track.take_turns(runners, agreement(), lambda: discard(y))
    share = x.stat().st_size / track.limits["disk write"] / seconds[OURS]
    y.unlink()
    yield Result("files", " ".join(track.budget()), seconds, {**summary(reports[-1]), "writes, of the disk": share})


def cold_job(track: Track, files: tuple[Path, Path], hops: int) -> list[object]:
    out = track.work / "hops"
    return ["propagate", *files, "-o", out, "--hops", hops, "--keep", "last", *track.budget(), "--page-cache", 0]


def cold_hops(track: Track, files: tuple[Path, Path], hops: int, *options: str) -> tuple[float, Report, bytes]:
    """Hops with nothing cached before or during the run. Returns the time, the report and a digest."""
    out = track.work / "hops"
    for path in files:
        sync(path, evict=True)
    os.sync()
    job = cold_job(track, files, hops)
    start = time.perf_counter()
    report = track.spmill(*job, *options)
    seconds = time.perf_counter() - start
    bits = digest(out / f"hop_{hops}.npy")
    shutil.rmtree(out)
    return seconds, report, bits


def planner(track: Track) -> Iterator[Result]:
    """The planner's schedule against the best one for each other number of panels, with no file cache.

    Schedules that the planner expects to take over twice as long as its own are not run.
    """
    for times, width, count in [(1, 128, 3), (10, 16, 1)]:
        files = store_and_features(track, times, width)
        ours, report, bits = cold_hops(track, files, count)
        job = cold_job(track, files, count)
        chosen = track.spmill(*job, "--explain")
        seconds = {OURS: ours}
        for panels in (1, 2, 4, 8, 16, 32):
            forced = ["--col-chunks", str(panels)]
            forecast = track.spmill(*job, "--explain", *forced)
            other = summary(forecast)["chunks"] != summary(chosen)["chunks"]
            if panels <= width and other and forecast["seconds"] < 2 * chosen["seconds"]:
                taken, forced_report, forced_bits = cold_hops(track, files, count, *forced)
                assert forced_bits == bits, f"{forced} changed the bits"
                seconds[str(summary(forced_report)["chunks"])] = taken
        case = f"{times * STORE_NODES // track.shrink} nodes, {width} columns, {count} hops"
        yield Result("planner", case, seconds, summary(report))


def small(track: Track, cora: Path | None) -> Iterator[Result]:
    """Two hops of SGC. The whole command runs against SciPy in this interpreter."""
    x, out = track.work / "small.npy", track.work / "small"
    if cora:
        edges, name = cora / "edges.txt", "Cora"
        np.save(x, sp.load_npz(cora / "features.npz").toarray())
    else:
        edges, name = track.work / "small.txt", "a random graph of Cora's size"
        np.savetxt(edges, np.random.default_rng(0).integers(0, 2708, (10_858, 2)), "%d")
        np.save(x, np.random.default_rng(0).random((2708, 1433), np.float32))

    def ours() -> Path:
        options = ["--hops", 2, "--keep", "last", "--undirected", "--self-loops", "add"]
        track.spmill("propagate", edges, x, "-o", out, *options)
        return out / "hop_2.npy"

    def scipy() -> Path:
        y, pairs = np.load(x), np.loadtxt(edges, np.int32)
        a = sp.csr_matrix((np.ones(len(pairs), np.float32), tuple(pairs.T)), shape=(len(y), len(y)))
        a = (a + a.T).sign() + sp.eye(len(y), dtype=np.float32)
        scales = sp.diags(np.asarray(a.sum(1)).ravel() ** -0.5)
        s = scales @ a @ scales
        return save(track.work / "scipy.npy", s @ (s @ y))

    yield Result("small", name, track.take_turns({OURS: ours, "SciPy": scipy}, agreement(), rounds=10))

"""The races from file to synced file."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .runners import Array, as_sparse_tensor, optional
from .track import OURS, Result, Runner, Track

NODES, ENTRIES = 2_000_000, 30_000_000


def inputs(track: Track, times: int, width: int) -> tuple[Path, Path]:
    rows = times * NODES // track.shrink
    x = track.generate(f"x-{rows}-{width}.npy", "normal", "--shape", f"{rows},{width}")
    return track.graph("power-law", times * NODES, times * ENTRIES, ".spm"), x


def budget(track: Track) -> list[str]:
    """An eighth of X, as far as a small X allows."""
    return ["--memory", f"{max(128 // track.shrink, 32)}MiB"]


def sync(path: Path, evict: bool = False) -> Path:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if evict:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def save(path: Path, y: Array) -> Path:
    np.save(path, y)
    return sync(path)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def agreement() -> Callable[[str, Path], None]:
    """Holds each result's sample of rows to the first result's."""
    samples: list[Array] = []

    def check(name: str, path: Path) -> None:
        samples.append(np.array(np.load(path, mmap_mode="r")[::997]))
        assert np.allclose(samples[-1], samples[0], rtol=1e-3, atol=1e-3), f"{name} disagrees"

    return check


def product(track: Track) -> Iterator[Result]:
    """One product, with the inputs in the file cache for everyone. Only spmill has a budget."""
    (store, x), npz = inputs(track, 1, 128), track.graph("power-law", NODES, ENTRIES, ".npz")
    y, reports = track.work / "y.npy", []

    def ours() -> Path:
        reports.append(track.spmill("matmul", store, x, "-o", y, *budget(track)))
        return y

    def earlier(program: Path) -> Path:
        track.spmill("matmul", store, x, "-o", y, *budget(track), program=program)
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

    def settle() -> None:
        y.unlink(missing_ok=True)
        os.sync()

    seconds = track.take_turns(runners, agreement(), settle)
    share = x.stat().st_size / track.limits["disk write"] / seconds[OURS]
    y.unlink()
    yield Result("files", " ".join(budget(track)), seconds, {**summary(reports[-1]), "writes, of the disk": share})


def summary(report: dict[str, Any]) -> dict[str, float | str]:
    counts = " x ".join(str(report["steps"][0][f"{axis}_chunks"]) for axis in ("row", "col", "inner"))
    return {"chunks": counts, "peak MiB": report["peak_memory_bytes"] / 2**20}


def cold_hops(track: Track, files: tuple[Path, Path], hops: int, *options: str) -> tuple[float, dict[str, Any], bytes]:
    """Hops with nothing cached before or during the run. Returns the time, the report and a digest."""
    out = track.work / "hops"
    for path in files:
        sync(path, evict=True)
    os.sync()
    job = ["propagate", *files, "-o", out, "--hops", hops, "--keep", "last", *budget(track), "--page-cache", 0]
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
        files = inputs(track, times, width)
        ours, report, bits = cold_hops(track, files, count)
        job = ["propagate", *files, "-o", track.work / "hops", "--hops", count, "--keep", "last", *budget(track)]
        chosen = track.spmill(*job, "--page-cache", 0, "--explain")
        seconds = {OURS: ours}
        for panels in (1, 2, 4, 8, 16, 32):
            forced = ["--col-chunks", str(panels)]
            forecast = track.spmill(*job, "--page-cache", 0, "--explain", *forced)
            other = summary(forecast)["chunks"] != summary(chosen)["chunks"]
            if panels <= width and other and forecast["seconds"] < 2 * chosen["seconds"]:
                taken, forced_report, forced_bits = cold_hops(track, files, count, *forced)
                assert forced_bits == bits, f"{forced} changed the bits"
                seconds[str(summary(forced_report)["chunks"])] = taken
        case = f"{times * NODES // track.shrink} nodes, {width} columns, {count} hops"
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

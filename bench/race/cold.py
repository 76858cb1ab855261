"""The races out of core: nothing is in the page cache before or during a run."""

import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .inputs import features_file, power_law_edges, store_and_features
from .measures import Report, processor_seconds, summary
from .on_disk import digest, sync
from .track import OURS, Result, Track

#: The nodes, the edges and the labelled nodes of ogbn-papers100M.
PAPERS = (111_059_956, 1_615_685_872, 1_546_782)


def race(track: Track, job: Sequence[object], files: Sequence[Path], rounds: int) -> tuple[dict[str, float], Report]:
    """Runs a job of hops with this spmill and any earlier one, which must give the same bytes.

    Returns each one's best time, and the report of our best run. Our last result is left in `hops`.
    """
    out, reports, digests = track.work / "hops", [], []

    def run(program: Path) -> Path:
        report = track.spmill(*job, "-o", out, "--page-cache", 0, program=program)
        if program == track.program:
            reports.append(report)
        return out

    def evict() -> None:
        shutil.rmtree(out, ignore_errors=True)
        for path in files:
            sync(path, evict=True)
        os.sync()

    def check(name: str, folder: Path) -> None:
        digests.append([digest(path) for path in sorted(folder.glob("*.npy"))])
        assert digests[-1] == digests[0], f"{name} gives other bytes"

    programs = {**track.earlier, OURS: track.program}
    runners = {name: partial(run, program) for name, program in programs.items()}
    return track.take_turns(runners, check, evict, rounds), min(reports, key=lambda report: report["seconds"])


def figures(track: Track, report: Report, x_bytes: int) -> dict[str, float | str]:
    disk = report["disk_read"] / track.limits["disk read"] + report["disk_written"] / track.limits["disk write"]
    return {
        **summary(report),
        "read, times X": report["disk_read"] / x_bytes,
        "written, times X": report["disk_written"] / x_bytes,
        "time, times the disk's": report["seconds"] / max(disk, 1e-9),
        "system's share": report["system_seconds"] / processor_seconds(report),
    }


def hops(track: Track) -> Iterator[Result]:
    """Three hops of a store, of which the last is kept, in an eighth of the size of X."""
    store, x = store_and_features(track, 1, 128)
    job = ["propagate", store, x, "--hops", 3, "--keep", "last", *track.budget()]
    seconds, report = race(track, job, [store, x], rounds=3)
    shutil.rmtree(track.work / "hops")
    yield Result("disk", f"three hops, {' '.join(track.budget())}", seconds, figures(track, report, x.stat().st_size))


def papers_inputs(track: Track, fraction: int) -> tuple[Path, Path, list[object]]:
    """The edges and the features of a `fraction` of ogbn-papers100M's shape, and the options of its job."""
    nodes, edges, labelled = (count // fraction for count in PAPERS)
    edge_array, x = power_law_edges(track, nodes, edges), features_file(track, nodes, 128)
    rows = track.work / "labelled.npy"
    np.save(rows, np.random.default_rng(0).choice(nodes // track.shrink, labelled // track.shrink, replace=False))
    memory = track.memory(16 * 1024 // fraction)
    return edge_array, x, ["--undirected", "--hops", 3, "--keep", "0-3", "--rows", rows, "--memory", memory]


def papers(track: Track, fraction: int) -> Iterator[Result]:
    """SGC's hops 0 to 3 of the labelled rows, from an array of edges. Then the same with hops in f16."""
    edges, x, options = papers_inputs(track, fraction)
    job, last = ["propagate", edges, x, *options], track.work / "hops" / "hop_3.npy"

    with track.calibrated():
        forecast = track.spmill(*job, "-o", track.work / "hops", "--page-cache", 0, "--explain")

    seconds, report = race(track, job, [edges, x], rounds=2)
    measured = {
        **figures(track, report, x.stat().st_size),
        "time, times the forecast": seconds[OURS] / forecast["seconds"],
    }
    yield Result("papers", f"1/{fraction} of papers100M, --memory {options[-1]}", seconds, measured)

    exact = np.load(last)
    narrow, report = race(track.without_earlier(), [*job, "--hop-dtype", "f16"], [edges, x], rounds=2)
    error = float(np.linalg.norm(np.load(last) - exact) / np.linalg.norm(exact))
    measured = {**figures(track, report, x.stat().st_size), "relative error": error}
    shutil.rmtree(last.parent)
    yield Result("papers", "the same, --hop-dtype f16", {**narrow, "f32 hops": seconds[OURS]}, measured)


def papers_deflated(track: Track, fraction: int) -> Iterator[Result]:
    """The same job from one deflated `.npz`, which is how OGB ships its large graphs."""
    edges, x, options = papers_inputs(track, fraction)
    archive, x_bytes = track.work / "data.npz", x.stat().st_size
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
        for name, path in {"edge_index": edges, "node_feat": x}.items():
            members.write(path, f"{name}.npy")
            path.unlink()
    job = ["propagate", f"{archive}:edge_index", f"{archive}:node_feat", *options]
    seconds, report = race(track, job, [archive], rounds=1)
    archive.unlink()
    shutil.rmtree(track.work / "hops")
    yield Result(
        "deflated", f"1/{fraction} of papers100M, --memory {options[-1]}", seconds, figures(track, report, x_bytes)
    )

"""A daily pipeline's two costs: adding edges to a store, and matching features to it by id."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .importing import EDGES, NODES
from .inputs import power_law_edges
from .measures import peak, processor_seconds
from .on_disk import sync
from .runners import optional
from .track import OURS, Result, Track

MATCHED = 10_000_000
PIECE = 1_000_000


def write_table(path: Path, rows: int, columns: Callable[[slice], dict[str, Any]]) -> Path:
    """Writes Parquet a piece at a time."""
    pyarrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")
    with parquet.ParquetWriter(path, pyarrow.table(columns(slice(0, 1))).schema) as writer:
        for first in range(0, rows, PIECE):
            writer.write(pyarrow.table(columns(slice(first, first + PIECE))))
    return sync(path)


def names(numbers: NDArray[np.int64]) -> Any:
    pyarrow, compute = optional("pyarrow"), optional("pyarrow.compute")
    return compute.binary_join_element_wise("user", pyarrow.array(numbers).cast(pyarrow.string()), "-")


def write_edges(path: Path, ends: NDArray[np.int64], ids: Callable[[Any], Any]) -> Path:
    return write_table(path, ends.shape[1], lambda rows: {"source": ids(ends[0, rows]), "target": ids(ends[1, rows])})


def adding(track: Track, kind: str, ids: Callable[[Any], Any], *options: str) -> Result:
    """Adds 1% more edges to a store, against importing them all afresh."""
    ends = np.load(power_law_edges(track, NODES, EDGES + EDGES // 100), mmap_mode="r")
    count, options = EDGES // track.shrink, (*options, "--duplicates", "first")
    old = write_edges(track.work / "old.parquet", ends[:, :count], ids)
    new = write_edges(track.work / "new.parquet", ends[:, count:], ids)
    store, added, fresh = (track.work / f"{name}.spm" for name in ("old", "added", "fresh"))
    track.spmill("import", old, "-o", store, *options)
    reports: dict[str, list[dict[str, Any]]] = {OURS: [], "a fresh import": []}
    runners = {
        OURS: lambda: reports[OURS].append(track.spmill("import", store, new, "-o", added, *options)),
        "a fresh import": lambda: reports["a fresh import"].append(
            track.spmill("import", old, new, "-o", fresh, *options)
        ),
    }
    seconds = track.take_turns(runners, lambda _name, _result: None, os.sync)
    # The two number their nodes differently, and so have other bytes but as many.
    assert added.stat().st_size == fresh.stat().st_size, "the stores differ"
    for path in (old, new, store, added, fresh):
        path.unlink()
    ours, theirs = (min(map(processor_seconds, own)) for own in reports.values())
    case = f"1% added to {count} edges, {kind}"
    return Result("daily", case, seconds, {"share of the fresh import's processor time": ours / theirs})


def matching(track: Track) -> Result:
    """Multiplies a ring of nodes by features that come in another order."""
    count, store, y = MATCHED // track.shrink, track.work / "ring.spm", track.work / "y.npy"
    ring, order = np.arange(count), np.random.default_rng(0).permutation(count)
    edges = write_edges(track.work / "ring.parquet", np.stack([ring, np.roll(ring, -1)]), names)
    features = write_table(
        track.work / "features.parquet", count, lambda rows: {"user": names(order[rows]), "number": order[rows] + 0.0}
    )
    memory = track.memory(256)
    track.spmill("import", edges, "-o", store, "--relabel", "--memory", memory)
    report = track.spmill("matmul", store, features, "--id", "user", "-o", y, "--memory", memory)
    with Path(f"{store}.ids.csv").open() as ids:
        numbers = np.fromiter((line.removeprefix("user-") for line in ids if line != "id\n"), np.int64)
    assert np.array_equal(np.load(y).ravel(), (numbers - 1) % count), "some node has another's features"
    for path in (edges, features, store, y):
        path.unlink()
    figures = {**peak(report), "processor seconds": processor_seconds(report)}
    return Result("daily", f"features for {count} string ids, --memory {memory}", {OURS: report["seconds"]}, figures)


def day(track: Track) -> Iterator[Result]:
    if optional("pyarrow"):
        yield adding(track, "string ids", names, "--relabel")
        yield adding(track, "numbered nodes", np.asarray)
        yield matching(track)

"""What checkpoints cost and save, and what shards gain."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .inputs import features_file
from .on_disk import digest
from .track import OURS, Result, Track


def hops(track: Track, width: int, count: int, memory: int) -> list[Any]:
    """The command of a job on 1M nodes and 30M entries, which keeps its last hop."""
    x = features_file(track, 1_000_000, width)
    graph, budget = track.graph("power-law", 1_000_000, 30_000_000, ".spm"), track.memory(memory)
    job = ["propagate", graph, x, "-o", track.work / "hops", "--hops", count, "--keep", "last", "--memory", budget]
    return [track.program, *map(str, job), "--device", "cpu", "--quiet"]


def start(command: list[Any], **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)


def kills(track: Track) -> Iterator[Result]:
    """Thirty hops, killed again and again at 30% of a clean run's time, and then interrupted at moments all through it."""
    job, out = [*hops(track, 256, 30, 192), "--threads", str(track.threads)], track.work / "hops"
    began = time.perf_counter()
    assert start(job).wait() == 0
    clean, right = time.perf_counter() - began, digest(out / "hop_30.npy")

    shutil.rmtree(out)
    began, count = time.perf_counter(), 0
    while True:
        run = start(job)
        try:
            # The least time is for a job too short to keep anything.
            assert run.wait(max(0.3 * clean, 2.0)) == 0
            break
        except subprocess.TimeoutExpired:
            run.kill()
            run.wait()
            count += 1
            assert count < 30, "the job makes no headway"
    seconds = {OURS: time.perf_counter() - began, "a clean run": clean}
    assert digest(out / "hop_30.npy") == right, "resuming changed the bits"

    shutil.rmtree(out)
    waits = []
    for share in (0.01, 0.03, 0.1, 0.2, 0.3):
        run = start(job, stderr=subprocess.DEVNULL)
        time.sleep(share * clean)
        began = time.perf_counter()
        run.send_signal(signal.SIGTERM)
        run.wait()
        waits.append(time.perf_counter() - began)
    shutil.rmtree(out, ignore_errors=True)
    yield Result("kills", "thirty hops", seconds, {"kills": count, "seconds to stop, at most": max(waits)})


def shards(track: Track) -> Iterator[Result]:
    """Two shards on a core each, against one process on one core."""
    job, out, cores = (
        [*hops(track, 128, 10, 2048), "--threads", "1"],
        track.work / "hops",
        sorted(os.sched_getaffinity(0)) * 2,
    )
    digests = set()

    def on_cores(*options: list[str]) -> Path:
        runs = [start(["taskset", "-c", str(core), *job, *each]) for each, core in zip(options, cores, strict=False)]
        assert not any(run.wait() for run in runs)
        return out / "hop_10.npy"

    runners = {OURS: lambda: on_cores(["--shard", "0/2"], ["--shard", "1/2"]), "one process": lambda: on_cores([])}
    seconds = track.take_turns(
        runners, lambda _, path: digests.add(digest(path)), lambda: shutil.rmtree(out, ignore_errors=True)
    )
    assert len(digests) == 1, "shards changed the bits"
    shutil.rmtree(out)
    yield Result("shards", "two shards of ten hops", seconds)

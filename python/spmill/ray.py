"""Runs a plan on a Ray cluster, whose nodes all see its files under the same paths.

    report = spmill.ray.run("plan.toml", shards=8, memory="16GiB")

It needs the extra `spmill[ray]`.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import tempfile
import time
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

try:
    import ray
except ModuleNotFoundError as error:
    raise ImportError("spmill.ray needs Ray; install it with `pip install 'spmill[ray]'`") from error

from . import _native
from ._call import Call
from ._options import PathLike, PlanOptions, Report, spelt_out
from ._plans import prepare_plan

__all__ = ["run"]

TOTALS = ("bytes_read", "bytes_written", "bytes_uploaded", "bytes_downloaded")

#: Tasks exchange only paths, so a local cluster gets the smallest object store that Ray allows.
OBJECT_STORE_BYTES = 80 << 20

SHARE_FILES = "keep the inputs and outputs on a file system that the caller and all nodes mount at the same path"


@spelt_out
def run(plan: PathLike | Mapping[str, Any], shards: int, *, retries: int = 3, **options: Unpack[PlanOptions]) -> Report:
    """Runs a plan a stage at a time, and returns one report.

    It uses the cluster that `ray.init` has connected to, or else the one that `RAY_ADDRESS` names, or else
    starts a local one for the call.

    Args:
        plan: A TOML file, or a dict with the same keys. Every input and output is a path.
        shards: The number of tasks that share each sparse-by-dense product.
        retries: How often Ray runs a lost task again. It goes on from its checkpoint.
        **options: As for `spmill.run`. Each task has `memory`, `threads` and `device` to itself, and asks Ray
            for them. By default it has an even share of the cluster, and a GPU if the cluster has any.
    """
    began = time.perf_counter()
    job, call, results = prepare_plan(plan, dict(options))
    if call.operands or results:
        raise TypeError("only paths travel to a cluster; give every input and output as one")
    if unused := [name for name in ("shard", "trace", "picture") if options.get(name)]:
        raise TypeError(f"`{unused[0]}` is for one process; give it to spmill.run")
    if not isinstance(shards, int) or shards < 1:
        raise ValueError(f"`shards` is a count from 1, not {shards!r}")
    with cluster(), shared_files(job) as files:
        requested, resources = task_resources(shards, *job.resources())
        plan_text = job.with_overrides(_native.Job({"resources": resources}), None, None, False).to_toml()
        task = ray.remote(**requested, max_retries=retries)(run_shard)
        replacing = {name: bool(options.get(name)) for name in ("overwrite", "update")}

        def run_stage(indices: list[int], prepares: bool) -> list[Report]:
            return wait_for(
                [task.remote(plan_text, files, replacing, prepares, f"{each}/{shards}") for each in indices]
            )

        # A plan has at most a stage for each step, and a stage is repeated only if a part was damaged.
        stages_left = len(tomllib.loads(plan_text)["step"]) + max(retries, 1)
        # One task does what is not divided, such as importing, and says which shards are wanted next.
        reports = run_stage([0], prepares=True)
        while not reports[-1]["complete"]:
            if not (missing := reports[-1]["missing_shards"]):
                raise FileExistsError("another run is at work on this job; wait for that to end")
            if not stages_left:
                raise OSError(f"the shards {missing} have run, but their parts are still missing; {SHARE_FILES}")
            stages_left -= 1
            reports += run_stage(missing, prepares=False)
            reports += run_stage([0], prepares=True)

    for output in reports[-1]["outputs"]:
        if not os.path.exists(output):
            raise FileNotFoundError(f"a worker wrote {output}, but the caller cannot see it; {SHARE_FILES}")
    report = merge_reports(reports) | {"seconds": time.perf_counter() - began}
    if path := options.get("report"):
        Path(path).write_text(json.dumps(report, indent=2) + "\n")
    return report


@contextlib.contextmanager
def cluster() -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        ray.init(address=address, include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES)
    else:
        ray.init(address=address)
    try:
        yield
    finally:
        ray.shutdown()


@dataclass
class SharedFiles:
    """What a worker must see if it has the caller's files, and not others under the same paths."""

    working_folder: str
    #: The size and the time of change of each input file.
    stamps: dict[Path, tuple[int, int]]
    #: New, empty files that the caller has made where the outputs go.
    markers: list[Path]

    def check(self) -> None:
        if not os.path.isdir(self.working_folder):
            raise FileNotFoundError(f"a worker does not have the working folder {self.working_folder}; {SHARE_FILES}")
        for marker in self.markers:
            if not marker.exists():
                raise FileNotFoundError(f"a worker's {marker.parent} is not the caller's folder; {SHARE_FILES}")
        for path, stamp in self.stamps.items():
            if not path.exists() or stamp_of(path) != stamp:
                raise OSError(f"a worker's {path} is not the file that the caller had at the start; {SHARE_FILES}")


def stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, int(status.st_mtime)


@contextlib.contextmanager
def shared_files(job: _native.Job) -> Iterator[SharedFiles]:
    """Stamps the inputs, and keeps a marker in each folder of outputs while the job runs."""
    paths = [path for own in job.input_paths().values() for path in own]
    inputs = [Path(file).absolute() for path in paths for file in _native.input_files(path)]
    # A missing input is left to the job, whose error names its place in the plan.
    files = SharedFiles(os.getcwd(), {path: stamp_of(path) for path in inputs if path.exists()}, [])
    folders = {nearest_folder(Path(output).absolute()) for output in job.output_files()}
    with contextlib.ExitStack() as markers:
        for folder in folders:
            if os.access(folder, os.W_OK):
                marker = markers.enter_context(tempfile.NamedTemporaryFile(prefix=".spmill-ray-", dir=folder))
                files.markers.append(Path(marker.name))
        yield files


def nearest_folder(path: Path) -> Path:
    """Returns the innermost folder above a path that exists already."""
    return next(folder for folder in path.parents if folder.is_dir())


def wait_for(tasks: list[Any]) -> list[Report]:
    try:
        # If one fails, the others go on: their parts are kept, and cancelling a task just as it
        # ends can abort this process.
        ray.wait(tasks, num_returns=len(tasks))
    except KeyboardInterrupt:
        _, unfinished = ray.wait(tasks, num_returns=len(tasks), timeout=0)
        for task in unfinished:
            ray.cancel(task)
        raise
    return list(ray.get(tasks))


def task_resources(
    shards: int, memory: int | None, threads: int | None, device: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns what a task asks Ray for, and the same amounts as the resources of its job."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    device = device or "auto"
    if device.startswith("cuda:"):
        raise ValueError(f"Ray chooses each task's GPU; use device='cuda', not {device!r}")
    gpus = int(device != "cpu" and (device != "auto" or any(node.get("GPU") for node in nodes)))
    # A cluster that scales up may have no node yet that could run a task.
    nodes = [node for node in nodes if node.get("GPU", 0) >= gpus] or [{"CPU": 1, "GPU": 1, "memory": 4 << 30}]
    shards_per_node = math.ceil(shards / len(nodes))
    concurrent = [min(shards_per_node, max(node["GPU" if gpus else "CPU"], 1)) for node in nodes]

    def share(name: str) -> int:
        return max(int(min(node[name] / count for node, count in zip(nodes, concurrent, strict=True))), 1)

    threads, memory = threads or share("CPU"), memory or share("memory") // 2
    return {"num_cpus": threads, "num_gpus": gpus, "memory": memory}, {"threads": threads, "memory": memory}


def run_shard(plan_text: str, files: SharedFiles, replacing: dict[str, bool], prepares: bool, shard: str) -> Report:
    """Runs one shard on a worker. One that `prepares` does everything except its share of a product."""
    files.check()
    with contextlib.chdir(files.working_folder):
        call = Call({"quiet": True, "shard": shard, **replacing})
        call.prepares = prepares
        return call.report(_native.Job(tomllib.loads(plan_text)), {})


def merge_reports(reports: list[Report]) -> Report:
    """Returns the last report, with the total traffic, the greatest peak, and the slowest run of each step."""
    steps: dict[str, Report] = {}
    for step in (step for report in reports for step in report["steps"]):
        if step["seconds"] >= steps.setdefault(step["name"], step)["seconds"]:
            steps[step["name"]] = step
    return {
        **reports[-1],
        **{name: sum(report[name] for report in reports) for name in TOTALS},
        "peak_memory_bytes": max(report["peak_memory_bytes"] for report in reports),
        "up_to_date": reports[0]["up_to_date"],
        "resumed": any(report["resumed"] for report in reports),
        "steps": list(steps.values()),
    }

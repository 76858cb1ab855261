"""Runs a plan on a Ray cluster, whose nodes all see its files under the same paths.

    report = spmill.ray.run("plan.toml", shards=8, memory="16GiB")

It needs the extra `spmill[ray]`.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

try:
    import ray
except ModuleNotFoundError as error:
    raise ImportError("spmill.ray needs Ray; install it with `pip install 'spmill[ray]'`") from error

from . import _native
from ._call import Call
from ._jobs import checked_plan

__all__ = ["run"]

Report = dict[str, Any]

TOTALS = ("bytes_read", "bytes_written", "bytes_uploaded", "bytes_downloaded")

#: Only paths travel, so a local cluster gets the least store for objects that Ray allows.
OBJECT_STORE_BYTES = 80 << 20


def run(plan: str | os.PathLike[str] | Mapping[str, Any], shards: int, *, retries: int = 3, **options: Any) -> Report:
    """Runs a plan a stage at a time, and returns one report.

    It uses the cluster that `ray.init` has connected to, or else starts a local one for the call.

    Args:
        plan: A TOML file, or a dict with the same keys. Every input and output is a path.
        shards: The number of tasks that share each sparse-by-dense product.
        retries: How often Ray runs a lost task again. It goes on from its checkpoint.
        **options: As for `spmill.run`. Each task has `memory`, `threads` and `device` to itself, and asks Ray
            for them. By default it has an even share of the cluster, and a GPU if the cluster has any.
    """
    began, (job, call, results) = time.perf_counter(), checked_plan(plan, options)
    if call.operands or results:
        raise TypeError("only paths travel to a cluster; give every input and output as one")
    if unused := [name for name in ("shard", "trace", "picture") if options.get(name)]:
        raise TypeError(f"`{unused[0]}` is for one process; give it to spmill.run")
    if not isinstance(shards, int) or shards < 1:
        raise ValueError(f"`shards` is a count from 1, not {shards!r}")
    with cluster():
        asked, resources = demand(shards, *job.demand())
        text = job.under(_native.Job({"resources": resources}), None, None).text()
        task = ray.remote(**asked, max_retries=retries)(work)

        def stage(indices: list[int], prepares: bool) -> list[Report]:
            given = (text, os.getcwd(), bool(options.get("overwrite")), prepares)
            tasks = [task.remote(*given, f"{index}/{shards}") for index in indices]
            try:
                # If one fails, the others go on: their parts are kept, and cancelling a task just as it
                # ends can abort this process.
                ray.wait(tasks, num_returns=len(tasks))
            except KeyboardInterrupt:
                for each in ray.wait(tasks, num_returns=len(tasks), timeout=0)[1]:
                    ray.cancel(each)
                raise
            return list(ray.get(tasks))

        # One task does what is not divided, such as importing, and says which shards are wanted next.
        reports = stage([0], True)
        while not reports[-1]["complete"]:
            if not (missing := reports[-1]["missing_shards"]):
                raise FileExistsError("another run is at work on this job; wait for that to end")
            reports += stage(missing, False)
            reports += stage([0], True)

    report = joined(reports) | {"seconds": time.perf_counter() - began}
    if path := options.get("report"):
        Path(path).write_text(json.dumps(report, indent=2) + "\n")
    return report


@contextlib.contextmanager
def cluster() -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    ray.init(address="local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES)
    try:
        yield
    finally:
        ray.shutdown()


def demand(
    shards: int, memory: int | None, threads: int | None, device: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a task asks Ray for, and the same as the resources of its job."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    device = device or "auto"
    if device.startswith("cuda:"):
        raise ValueError(f"Ray chooses each task's GPU; use device='cuda', not {device!r}")
    gpus = int(device != "cpu" and (device != "auto" or any(node.get("GPU") for node in nodes)))
    # A cluster that scales up may have no node yet that could run a task.
    nodes = [node for node in nodes if node.get("GPU", 0) >= gpus] or [{"CPU": 1, "GPU": 1, "memory": 4 << 30}]
    abreast = [min(-(-shards // len(nodes)), max(node["GPU" if gpus else "CPU"], 1)) for node in nodes]

    def share(name: str) -> int:
        return max(int(min(node[name] / count for node, count in zip(nodes, abreast, strict=True))), 1)

    threads, memory = threads or share("CPU"), memory or share("memory") // 2
    return {"num_cpus": threads, "num_gpus": gpus, "memory": memory}, {"threads": threads, "memory": memory}


def work(text: str, folder: str, overwrite: bool, prepares: bool, shard: str) -> Report:
    """One shard's run, on a worker. One that `prepares` does all but a shard's share of a product."""
    with contextlib.chdir(folder):
        call = Call({"quiet": True, "overwrite": overwrite, "shard": shard})
        call.prepares = prepares
        report: Report = json.loads(call.run(_native.Job(tomllib.loads(text)), {})[0].json())
        return report


def joined(reports: list[Report]) -> Report:
    """The last report, with the traffic of all, the greatest peak, and each step as it ran where it took longest."""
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

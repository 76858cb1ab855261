"""Real Ray clusters, which stay on the loopback interface and report to nobody."""

import os
import signal
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import spmill

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")


def plan(out):
    steps = [
        {"name": "scaled", "op": "map", "expr": "x / row_l2(x)"},
        {"name": "hops", "op": "propagate", "graph": "g", "x": "scaled", "hops": 30, "keep": "2", "output": out},
        {"name": "mixed", "op": "map", "expr": "hops + hops[2]"},
        {"name": "mean", "op": "matmul", "a": "g", "b": "mixed", "reduce": "mean", "output": f"{out}/mean.npy"},
    ]
    return {"inputs": {"g": {"path": "edges.csv", "undirected": True}, "x": "x.npy"}, "step": steps}


@pytest.fixture(autouse=True)
def inputs_and_one_machines_results(random):
    np.savetxt("edges.csv", random.integers(0, 2000, (30_000, 2)), "%d", ",")
    np.save("x.npy", random.standard_normal((2000, 24), np.float32))
    spmill.run(plan("alone"))


def in_a_process(function):
    """Ray reads its settings as it is imported, and its threads do not suit the tests that fork."""
    # Without this file, Ray asks the clouds' metadata services where it is, even if it reports nothing.
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    quiet = {"HOME": os.getcwd(), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # With reports off, it still sends word that they are off, unless it has nowhere to send it.
    quiet["RAY_USAGE_STATS_REPORT_URL"] = ""
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    subprocess.run([sys.executable, __file__, function.__name__], env=inherited | quiet, check=True, timeout=600)
    for name in ("hop_2.npy", "mean.npy"):
        assert Path("out", name).read_bytes() == Path("alone", name).read_bytes()
    assert {path.suffix for path in Path("out/.spmill").iterdir()} == {".job"}


def kill_a_shard(killed):
    """Waits until shard 2 has a checkpoint, and kills the worker that holds its lock."""
    while not (found := list(Path("out/.spmill").glob("*.2of3-0.work/checkpoint"))):
        time.sleep(0.002)
    inode = found[0].with_name("lock").stat().st_ino
    [pid] = [int(line.split()[4]) for line in Path("/proc/locks").read_text().splitlines() if f":{inode} " in line]
    os.kill(pid, signal.SIGKILL)
    killed.append(pid)


def on_two_nodes():
    import ray
    from ray.cluster_utils import Cluster

    os.environ["SPMILL_CHECKPOINT_SECONDS"] = "0"
    cluster, killed = Cluster(), []
    try:
        for _ in range(2):
            node = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
            cluster.add_node(**node, include_dashboard=False)
        ray.init(address=cluster.address)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
        threading.Thread(target=kill_a_shard, args=(killed,), daemon=True).start()
        report = spmill.ray.run(plan("out"), shards=3, memory="64MiB", report="report.json")
        assert killed and report["resumed"] and report["complete"] and Path("report.json").exists()
        assert [step["name"] for step in report["steps"]] == ["scaled", "hops", "mixed", "mean"]
        assert report["outputs"] == ["out/hop_2.npy", "out/mean.npy"] and ray.is_initialized()

        assert spmill.ray.run(plan("out"), shards=2)["up_to_date"]
        with pytest.raises(FileExistsError, match="overwrite"):
            spmill.ray.run(plan("out"), shards=2, dtype="f64")
    finally:
        ray.shutdown()
        cluster.shutdown()


def on_its_own_cluster():
    import ray

    with pytest.raises(TypeError, match="only paths"):
        spmill.ray.run(plan("out"), shards=2, inputs={"x": np.load("x.npy")})
    assert spmill.ray.run(plan("out"), shards=2)["complete"] and not ray.is_initialized()


def test_two_nodes_give_one_machines_bytes_though_a_worker_is_killed():
    in_a_process(on_two_nodes)


def test_without_a_cluster_it_starts_one():
    in_a_process(on_its_own_cluster)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

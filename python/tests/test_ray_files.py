"""`spmill.ray.run` where workers do not see the caller's files. A stand-in for Ray runs each task in this process."""

import contextlib
import importlib
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import spmill

PLAN = {
    "inputs": {"a": "edges.npy", "x": "x.npy"},
    "step": [{"name": "y", "op": "matmul", "a": "a", "b": "x", "output": "out/y.npy"}],
}


class StandInRay:
    def __init__(self):
        self.addresses, self.on_worker = [], contextlib.nullcontext

    def is_initialized(self):
        return False

    def init(self, address, **_):
        self.addresses.append(address)

    def shutdown(self):
        pass

    def nodes(self):
        return [{"Alive": True, "Resources": {"CPU": 1, "memory": 1 << 30}}]

    def remote(self, **_):
        return lambda function: SimpleNamespace(remote=lambda *arguments: self.on_worker_run(function, arguments))

    def on_worker_run(self, function, arguments):
        with self.on_worker():
            return function(*arguments)

    def wait(self, tasks, **_):
        return tasks, []

    def get(self, tasks):
        return tasks


@pytest.fixture
def ray(monkeypatch, tmp_path):
    stand_in = StandInRay()
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    importlib.import_module("spmill.ray")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    np.save("edges.npy", np.array([[0, 1, 2], [1, 2, 0]]))
    np.save("x.npy", np.float32([1, 10, 100]))
    yield stand_in
    del sys.modules["spmill.ray"], spmill.ray


def test_ray_address_chooses_the_cluster(ray, monkeypatch):
    assert spmill.ray.run(PLAN, shards=2)["outputs"] == ["out/y.npy"]
    assert np.load("out/y.npy").tolist() == [100, 1, 10]
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert spmill.ray.run(PLAN, shards=2)["up_to_date"]
    assert ray.addresses == ["local", "127.0.0.1:1"]
    assert not list(Path().rglob(".spmill-ray-*"))


def test_a_result_is_updated(ray):
    spmill.ray.run(PLAN, shards=2)
    np.save("x.npy", np.float64([2, 20, 200]))
    assert not spmill.ray.run(PLAN, shards=2, update=True)["up_to_date"]
    assert np.load("out/y.npy").tolist() == [200, 2, 20]


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("differs", ["output folder", "input"])
def test_a_worker_with_files_of_its_own_is_refused(ray, tmp_path, shards, differs):
    ours, theirs, aside = (tmp_path / name for name in ("work", "theirs", "aside"))
    shutil.copytree(ours, theirs)
    plan = PLAN
    if differs == "input":
        np.save(theirs / "x.npy", np.ones(3))
        plan = {**PLAN, "step": [{**PLAN["step"][0], "output": tmp_path / "y.npy"}]}

    @contextlib.contextmanager
    def with_another_folder_at_the_same_path():
        ours.rename(aside), theirs.rename(ours)
        try:
            yield
        finally:
            ours.rename(theirs), aside.rename(ours)

    ray.on_worker = with_another_folder_at_the_same_path
    with pytest.raises(OSError, match="mount at the same path"):
        spmill.ray.run(plan, shards=shards)
    assert not list(tmp_path.rglob("y.npy"))


def test_parts_that_never_arrive_end_the_job(ray):
    @contextlib.contextmanager
    def losing_what_it_writes():
        yield
        shutil.rmtree("out", ignore_errors=True)

    ray.on_worker = losing_what_it_writes
    with pytest.raises(OSError, match="still missing"):
        spmill.ray.run(PLAN, shards=2)

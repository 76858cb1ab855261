"""What the package does with a GPU."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest


def test_on_the_stand_in_driver(tmp_path):
    library = os.environ.get("SPMILL_TEST_STAND_IN")
    if library is None:
        pytest.skip("SPMILL_TEST_STAND_IN does not name the stand-in driver")
    (tmp_path / "libcuda.so.1").symlink_to(library)
    settings = {"LD_LIBRARY_PATH": tmp_path, "XDG_CACHE_HOME": tmp_path, "FAKE_CUDA_LOG": tmp_path / "log.json"}
    settings["FAKE_CUDA_MEMORY"] = "100000000,100000000"
    tests = Path(__file__).with_name("on_stand_in.py")
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_copies_go_through_a_few_buffers_of_one_size(monkeypatch):
    torch = pytest.importorskip("torch")
    from spmill.torch import _transfers

    pinned = []
    monkeypatch.setattr(_transfers, "BUFFER_BYTES", 24)
    monkeypatch.setattr(_transfers, "pinned_buffer", lambda: pinned.append(torch.empty(24).byte()) or pinned[-1])
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    event = SimpleNamespace(synchronize=lambda: None)
    staging = _transfers.Staging(SimpleNamespace(record_event=lambda: event))
    for source in [torch.randn(7, 9), torch.randn(0, 3), torch.tensor(2.0), torch.arange(50)]:
        there, back = torch.empty_like(source), torch.empty_like(source)
        staging.upload(source, there)
        staging.download(there, back)
        staging.finish(staging.started)
        assert torch.equal(back, source)
    assert len(pinned) == _transfers.BUFFERS


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_cuda_tensors_have_the_cpus_bytes(reduce):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    import spmill.torch

    dense, x, upstream = torch.randn(300, 400).relu(), torch.randn(400, 47), torch.randn(300, 47)

    def results(device, dtype):
        a, operand = dense.to(device).to_sparse().requires_grad_(), x.to(device, dtype).clone().requires_grad_()
        y = spmill.torch.spmm(a, operand, reduce)
        y.backward(upstream.to(device, dtype))
        return [each.detach().to_dense().cpu() for each in (y, operand.grad, a.grad)]

    for dtype in [torch.float16, torch.bfloat16, torch.float32, torch.float64]:
        with torch.cuda.stream(torch.cuda.Stream()):
            on_gpu = results("cuda", dtype)
        assert all(map(torch.equal, on_gpu, results("cpu", dtype)))

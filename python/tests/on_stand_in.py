"""Tests that need the stand-in driver, with two GPUs. `test_gpu.py` runs them in a process that has it."""

import os
import pickle
import warnings

import numpy as np
import pytest
import spmill
from stand_in import OnGpu, changes, counts, fetch, made, new_stream, to_host, use_gpu

REDUCTIONS = ["sum", "mean", "min", "max"]


@pytest.fixture(autouse=True)
def stream():
    """A stream of the caller's, on the second GPU. A fallback to the CPU would warn, and so fails the test."""
    context = use_gpu(1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "spmill computes on the CPU")
        yield new_stream()
    assert made("cuCtxGetCurrent") == context
    assert counts()["context_waits"] == 0


@pytest.fixture
def edges(random):
    """The sources and targets of 30 x 40, in which row 2 has three segments and row 29 is empty."""
    targets = np.concatenate([random.integers(0, 29, 150), np.full(520, 2)])
    return np.stack([random.integers(0, 40, len(targets)), targets])


@pytest.fixture
def a(edges, random):
    return spmill.sparse(edges, random.random(edges.shape[1], np.float32), shape=(30, 40), duplicates="keep")


def same(ours, theirs):
    assert (ours.shape, ours.dtype, ours.tobytes()) == (theirs.shape, theirs.dtype, theirs.tobytes())


def test_a_gpu_is_set_up_once_until_it_is_released(a, random):
    x, setting_up = random.random((40, 5)), {"contexts", "modules", "streams", "pinned_allocations"}
    spmill.release_gpus()
    assert setting_up <= changes(lambda: a.matmul(x, device="cuda:0")).keys()
    again = changes(lambda: same(a.matmul(x, device="cuda:0"), a @ x))
    assert "launches" in again and not setting_up & again.keys()
    spmill.release_gpus()
    assert changes(lambda: a.matmul(x, device="cuda:0"))["contexts"] == 1
    assert counts()["leaked_allocations"] == 0


def test_a_forked_child_is_told_and_can_use_the_cpu(a):
    x = np.ones(40)
    want = a.matmul(x, device="cuda:1")
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(OSError, match="forked"):
                a.matmul(x, device="cuda:1")
            spmill.release_gpus()
            same(a @ x, want)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_array_is_multiplied_on_its_own_gpu_after_its_streams_work(a, random, stream, dtype):
    elsewhere = counts()["devices"][0]["launches"]
    for shape, reduce in zip([(40,), (40, 8), (2, 40, 3), (40, 67)], random.permutation(REDUCTIONS), strict=True):
        x = random.normal(size=shape).astype(dtype)
        for offset in [0, x.itemsize]:
            y = a.matmul(OnGpu(x, stream, offset), reduce)
            assert y.__dlpack_device__() == (2, 1)
            same(to_host(y), a.matmul(x, reduce))
    assert counts()["devices"][0]["launches"] == elsewhere


def test_a_repeated_product_only_launches(a, random, stream):
    x = random.random((40, 6), np.float32)
    on_gpu, out = OnGpu(x, stream), OnGpu(np.zeros((30, 6), np.float32), new_stream())
    for product in [lambda: a @ on_gpu, lambda: a.matmul(on_gpu, out=out)]:
        product()
        assert changes(product).keys() == {"launches", "calls"}
        same(to_host(product()), a @ x)
    same(to_host(pickle.loads(pickle.dumps(a)) @ on_gpu), a @ x)


def test_a_matrix_that_does_not_fit_streams_past(a, random, stream):
    x = random.random((40, 6), np.float32)
    on_gpu = OnGpu(x, stream)
    for matrix in [a, spmill.sparse(a, out="a.spm")]:
        for budget in ["1KiB", "8KiB"]:
            same(to_host(matrix.matmul(on_gpu, "max", device_memory=budget)), a.matmul(x, "max"))
            again = changes(lambda: matrix.matmul(on_gpu, device_memory=budget))  # noqa: B023
            assert again["bytes_uploaded"] > 0 and "bytes_downloaded" not in again


class OnlyDlpack:
    """Stands for an array of a library such as JAX."""

    def __init__(self, array):
        self.array, self.__dlpack__, self.__dlpack_device__ = array, array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return self

    def from_dlpack(self, array):
        return OnlyDlpack(array)


def test_dlpack_goes_both_ways(a, random, stream):
    x = random.random((40, 4), np.float32)
    y = a.T @ OnlyDlpack(a @ OnGpu(x, stream))
    assert isinstance(y, OnlyDlpack)
    same(to_host(y.array), a.T @ (a @ x))


def test_numpy_reads_the_header_of_our_capsule(a, stream):
    with pytest.raises((BufferError, RuntimeError), match="[Uu]nsupported device"):
        np.from_dlpack(a @ OnGpu(np.ones(40), stream))


def test_other_calls_pass_through_the_host_and_leave_their_results_on_the_gpu(a, edges, random, stream):
    x, elsewhere = random.random((40, 4), np.float32), counts()["devices"][0]["launches"]
    on_gpu, turned = OnGpu(x, stream), OnGpu(x.T.copy(), stream)
    turned.__cuda_array_interface__ |= {"shape": x.shape, "strides": (4, 160)}
    same(to_host(a @ turned), a @ x)
    same(to_host(a.matmul(on_gpu, rows=[3, 1])), a.matmul(x, rows=[3, 1]))
    same(to_host(a.matmul(x, out=OnGpu(np.zeros((30, 4)), stream))), a.matmul(x, dtype="f64"))
    same(to_host(spmill.propagate(edges, on_gpu, 2)[2]), spmill.propagate(edges, x, 2)[2])
    assert counts()["devices"][0]["launches"] == elsewhere
    assert "launches" not in changes(lambda: same(to_host(a.matmul(on_gpu, device="cpu")), a @ x))


def test_mistakes_are_refused(a, edges, stream):
    x, locked = OnGpu(np.ones((40, 2)), stream), OnGpu(np.ones((30, 2)), stream)
    locked.__cuda_array_interface__["data"] = (locked.address, True)
    for words, call in [
        ("must have 40 rows", lambda: a @ OnGpu(np.ones((39, 2)), stream)),
        ("overlaps", lambda: spmill.matmul(edges, x, out=x)),
        ("read-only", lambda: a.matmul(x, out=locked)),
        ("has the shape", lambda: a.matmul(x, out=OnGpu(np.ones((29, 2)), stream))),
        ("unknown reduction", lambda: a.matmul(x, "most")),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


@pytest.fixture
def move_to_gpu(monkeypatch, stream):
    """Returns a function after which CPU tensors stand for CUDA ones. Each launch uploads its tensors, and
    fetches its results."""
    torch = pytest.importorskip("torch")
    from spmill import _gpu_arrays
    from spmill.torch import _autograd, _on_gpu

    launch, addresses = _on_gpu.launch, {}

    def as_bytes(tensor):
        return tensor.view(-1).view(torch.uint8).numpy()

    def view_of_tensor(tensor):
        address = addresses[id(tensor)] = OnGpu(as_bytes(tensor), stream).address
        return _gpu_arrays.GpuView(address, tuple(tensor.shape), _gpu_arrays.tensor_type(tensor), 1, stream)

    def launch_and_fetch(kernel, *arguments, **tensors):
        is_done = launch(kernel, *arguments, **tensors)
        for result in [tensors["out"], tensors.get("arg")]:
            if result is not None:
                place = as_bytes(result)
                place[:] = np.frombuffer(fetch(addresses[id(result)], len(place), stream), np.uint8)
        return is_done

    def move():
        monkeypatch.setattr(_gpu_arrays, "is_cuda_tensor", lambda _: True)
        monkeypatch.setattr(_gpu_arrays, "view_of_tensor", view_of_tensor)
        monkeypatch.setattr(_on_gpu, "launch", launch_and_fetch)
        monkeypatch.setattr(_autograd, "run_step", lambda *_: pytest.fail("this passed through the host"))

    return move


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_gradients_on_the_gpu_have_the_cpus_bytes(a, edges, move_to_gpu, reduce, dtype):
    torch, torch_sparse = pytest.importorskip("torch"), pytest.importorskip("torch_sparse")
    torch.manual_seed(0)
    (sources, targets), dtype = torch.from_numpy(edges), getattr(torch, dtype)
    values = torch.rand(len(sources)).to(dtype).requires_grad_()
    learned = torch_sparse.SparseTensor(row=targets, col=sources, value=values, sparse_sizes=(30, 40))
    cases = [
        (learned, torch.randn(40, 47), {}),
        (learned, torch.randn(2, 40, 3), {"device_memory": "1KiB"}),
        (a, torch.randn(40), {}),
    ]

    def results():
        torch.manual_seed(1)
        for matrix, x, options in cases:
            x = x.to(dtype).clone().requires_grad_()
            y = spmill.matmul(matrix, x, reduce, **options)
            inputs = [x, values] if matrix is learned else [x]
            for result in [y, *torch.autograd.grad(y, inputs, torch.randn_like(y), retain_graph=True)]:
                yield result.shape, result.detach().contiguous().view(torch.uint8).numpy().tobytes()

    want = list(results())
    move_to_gpu()
    assert list(results()) == want

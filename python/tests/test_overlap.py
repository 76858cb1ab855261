"""An output may not replace an input or another output, however the arrays are wrapped."""

import mmap
import os
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import numpy as np
import pytest
import spmill
from numpy.testing import assert_array_equal

X = np.arange(32, dtype=np.float32).reshape(8, 4)
REVERSE = np.array([np.arange(8), np.arange(8)[::-1]])


def mapped(path="x.npy", mode="r+"):
    return np.load(path, mmap_mode=mode)


def through_mmap():
    with open("x.npy", "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32, offset=128).reshape(X.shape)


def through_a_deleted_link():
    os.link("x.npy", "gone.npy")
    array = mapped("gone.npy")
    os.unlink("gone.npy")
    return array


ARRAYS = {
    "memmap": mapped,
    "asarray": lambda: np.asarray(mapped()),
    "memoryview": lambda: np.asarray(memoryview(mapped())),
    "mmap": through_mmap,
    "hard link": lambda: mapped("hard.npy"),
    "deleted link": through_a_deleted_link,
    "tensor": lambda: pytest.importorskip("torch").from_numpy(mapped()),
}
INPUTS = ARRAYS | {
    "path": lambda: "x.npy",
    "symbolic link": lambda: Path("soft.npy"),
    "copy on write": lambda: mapped(mode="c"),
    "reversed": lambda: np.asarray(mapped())[::-1],
}


@pytest.fixture(autouse=True)
def an_input_that_must_survive(in_a_folder_of_its_own):
    np.save("x.npy", X)
    os.link("x.npy", "hard.npy")
    os.symlink("x.npy", "soft.npy")
    yield
    assert_array_equal(np.load("x.npy"), X)


def plan(x, *outputs):
    steps = [{"name": f"y{n}", "op": "matmul", "a": "a", "b": "x", "output": out} for n, out in enumerate(outputs)]
    return {"inputs": {"a": REVERSE, "x": x}, "step": steps}


@pytest.mark.parametrize("x", INPUTS)
@pytest.mark.parametrize("out", ARRAYS)
def test_an_array_over_an_inputs_file(x, out):
    with pytest.raises(ValueError, match="file of its own"):
        spmill.matmul(REVERSE, INPUTS[x](), out=ARRAYS[out]())
    with pytest.raises(ValueError, match="file of its own"):
        spmill.run(plan(INPUTS[x](), ARRAYS[out]()))


@pytest.mark.parametrize("x", ARRAYS)
def test_a_path_over_an_inputs_array(x):
    os.mkdir("hops")
    os.link("x.npy", "hops/hop_2.npy")
    for call in [
        lambda x: spmill.matmul(REVERSE, x, out="x.npy", overwrite=True),
        lambda x: spmill.matmul(REVERSE, x, "max", arg_output="x.npy", overwrite=True),
        lambda x: spmill.propagate(REVERSE, x, 2, out="hops", overwrite=True),
        lambda x: spmill.run(plan(x, "soft.npy"), overwrite=True),
    ]:
        with pytest.raises(ValueError, match="write the result elsewhere"):
            call(ARRAYS[x]())


def test_two_outputs_over_each_other():
    y = np.zeros_like(X)
    for outputs in [(y, y), (mapped(), mapped("hard.npy")), (mapped(), "x.npy"), ("x.npy", np.asarray(mapped()))]:
        with pytest.raises(ValueError, match="of its own|elsewhere"):
            spmill.run(plan(X, *outputs), overwrite=True)
    assert not y.any()


def test_inputs_that_are_members_tables_or_converted_first():
    np.savez("x.npz", x=X)
    with pytest.raises(ValueError, match="x.npz"):
        spmill.matmul(REVERSE, "x.npz:x", out=np.memmap("x.npz", np.float32, "r+", 64, X.shape))
    with pytest.raises(ValueError, match="x.npy"):
        spmill.run(plan({"path": "x.npy"}, mapped()))
    a = pytest.importorskip("scipy.sparse").eye_array(8, format="csr")
    with pytest.raises(ValueError, match="overlaps"):
        spmill.matmul(a, np.arange(8.0), out=a.data)


def test_shared_memory_that_is_attached_twice():
    first = SharedMemory(create=True, size=X.nbytes)
    try:
        second = SharedMemory(first.name)
        with pytest.raises(ValueError, match="file of its own"):
            spmill.matmul(REVERSE, np.ndarray(X.shape, "f4", first.buf), out=np.ndarray(X.shape, "f4", second.buf))
    finally:
        first.unlink()


def test_what_does_not_overlap_is_allowed():
    np.save("both.npy", np.vstack([X, X]))
    spmill.matmul(REVERSE, np.asarray(mapped("both.npy"))[:8], out=mapped("both.npy")[8:])
    assert_array_equal(np.load("both.npy"), np.vstack([X, X[::-1]]))
    assert_array_equal(spmill.matmul(REVERSE, mapped(), out=mapped(mode="c")), X[::-1])
    np.save("replaced.npy", X)
    spmill.run(plan("replaced.npy", mapped("replaced.npy")), inputs={"x": 2 * X})
    assert_array_equal(np.load("replaced.npy"), 2 * X[::-1])


def test_the_chunked_functions():
    torch, st = pytest.importorskip("torch"), pytest.importorskip("spmill.torch")
    tensor, a = ARRAYS["tensor"], torch.eye(8).to_sparse()
    for call in [
        lambda: st.chunked_sp_matmul(a, tensor(), 2, out=tensor()),
        lambda: st.chunked_sp_matmul(a, torch.arange(8.0), 2, out=a.values()),
        lambda: st.chunked_matmul(torch.eye(4), tensor()[:7], 3, out=tensor()[1:]),
        lambda: st.chunk_element_mul(torch.ones(8, 4), tensor()[0], 2, out=tensor()),
        lambda: st.chunk_element_mul(torch.ones(8, 4), mapped()[0], 2, out=tensor()),
        lambda: st.general_chunk_forward(torch.neg, tensor()[:7], 3, out=tensor()[1:]),
    ]:
        with pytest.raises(ValueError, match="overlaps"):
            call()
    np.save("y.npy", X)
    st.chunk_element_mul(torch.from_numpy(mapped("y.npy")), 2.0, 3, out=torch.from_numpy(mapped("y.npy")))
    assert_array_equal(np.load("y.npy"), 2 * X)


def test_autograd_learns_that_out_was_written():
    torch = pytest.importorskip("torch")
    out = torch.ones(8, 4)
    loss = (torch.ones(8, 4, requires_grad=True) * out).sum()
    spmill.matmul(REVERSE, X, out=out)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_memmaps_are_recognised_where_the_system_lists_no_mappings(monkeypatch):
    monkeypatch.setattr("spmill._overlap.HAS_MAPS", False)
    np.save("own.npy", np.ones((6, 3), np.float32))
    x, out = np.asarray(np.load("own.npy", mmap_mode="r")), np.load("own.npy", mmap_mode="r+")
    a = 2 * np.eye(3, dtype=np.float32)
    with pytest.raises(ValueError, match="mapped over an input"):
        spmill.matmul(a, x[:3], out=out[2:5])
    spmill.matmul(a, x[:3], out=out[3:])
    assert x[:, 0].tolist() == [1, 1, 1, 2, 2, 2]

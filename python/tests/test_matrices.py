"""Converting SciPy's matrices, and the life of a `SparseMatrix` through copies, pickles and forks."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import spmill
from numpy.testing import assert_array_equal

sp = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

EDGES = np.array([[0, 1, 2, 2], [1, 2, 0, 1]])
X = np.array([1.0, 10.0, 100.0])
PRODUCT, TRANSPOSED_PRODUCT = [100, 101, 10], [10, 100, 11]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr"])
@pytest.mark.parametrize("claims_to_be_canonical", [False, True])
def test_repeats_are_summed_without_wrapping(dtype, form, claims_to_be_canonical):
    large = 1 if dtype == "?" else np.iinfo(dtype).max
    values, columns = np.array([large, 1, large], dtype), [1, 0, 1]
    if form == "coo":
        a = sp.coo_array((values, ([0, 0, 0], columns)), (2, 2))
    else:
        data = values.reshape(3, 1, 1) if form == "bsr" else values
        a = getattr(sp, f"{form}_array")((data, columns, [0, 3, 3]), (2, 2))
    a.has_canonical_format = claims_to_be_canonical
    want = np.array([[1, 2.0 * large], [0, 0]])
    assert_array_equal(spmill.matmul(a, np.eye(2), "mean"), (want / 2).T * 2 if form == "csc" else want / 2)
    assert_array_equal(a.data.ravel(), values)


@pytest.fixture
def stored(monkeypatch):
    """Makes matrices that are kept in a temporary store, as large ones are."""
    monkeypatch.setattr("spmill._matrix.SMALL_STORE", 0)
    np.save("edges.npy", EDGES)
    return lambda **options: spmill.sparse("edges.npy", scratch=Path("scratch").absolute(), **options)


def temporary_folders():
    gc.collect()
    return list(Path("scratch").glob("spmill-*"))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_copy_outlives_its_original(stored, duplicate):
    a = stored(relabel=True)
    copied, transposed = duplicate(a), duplicate(a.T)
    del a
    assert temporary_folders()
    assert_array_equal([copied @ X, transposed @ X, copied.T @ X], [PRODUCT, TRANSPOSED_PRODUCT, TRANSPOSED_PRODUCT])
    assert copied.id_files[0].read_text().split()[-3:] == ["0", "1", "2"]
    del copied, transposed
    assert not temporary_folders()


def test_a_pickle_opens_in_another_process_after_the_original_is_gone(stored):
    pickled = pickle.dumps((stored(), X))
    assert not temporary_folders()
    code = "import pickle, sys; a, x = pickle.load(sys.stdin.buffer); print((a @ x).astype(int).tolist())"
    done = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(PRODUCT)
    assert not temporary_folders()


def in_a_child(work):
    """Forks, and returns a function that lets the child run `work` and says whether that returned true."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.read(reader, 1)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)

    def finish():
        os.write(writer, b".")
        os.close(reader), os.close(writer)
        return os.waitpid(child, 0)[1] == 0

    return finish


@pytest.mark.parametrize("first_to_let_go", ["parent", "child"])
def test_a_store_lasts_until_parent_and_child_have_both_let_go(stored, first_to_let_go):
    held = [stored()]

    def use_and_let_go():
        is_right = (held.pop() @ X).tolist() == PRODUCT
        gc.collect()
        return is_right

    finish = in_a_child(use_and_let_go)
    if first_to_let_go == "parent":
        assert use_and_let_go() and finish()
    else:
        assert finish() and use_and_let_go()
    assert not temporary_folders()


def test_a_plan_keeps_the_stores_that_it_makes(stored):
    step = {"name": "y", "op": "matmul", "a": "a", "b": "x", "output": (y := np.empty(3))}
    spmill.run({"inputs": {"a": np.load("edges.npy", mmap_mode="r"), "x": X}, "step": [step]})
    assert_array_equal(y, PRODUCT)


def test_a_store_that_is_replaced_is_refused():
    a = spmill.sparse(EDGES, out="a.spm")
    spmill.sparse(EDGES, out="a.spm", overwrite=True)
    assert_array_equal(a @ X, PRODUCT)
    spmill.sparse(EDGES[::-1], out="a.spm", overwrite=True)
    with pytest.raises(ValueError, match="a.spm has changed"):
        a @ X


def test_an_option_that_changes_in_place_is_read_again():
    teleport = pytest.importorskip("torch").tensor(0.0)
    spmill.propagate(EDGES, X, 1, teleport=teleport)
    teleport += 0.5
    assert_array_equal(
        spmill.propagate(EDGES, X, 1, teleport=teleport)[1], spmill.propagate(EDGES, X, 1, teleport=0.5)[1]
    )


@pytest.mark.parametrize("paused", ["Csr", "import_in_memory", "saved_ids"])
def test_a_child_works_though_it_was_forked_during_a_conversion(monkeypatch, paused):
    """Another thread is held inside a product, a transposition or a reading of ids, while this one forks."""
    arrived, may_go_on, native = threading.Event(), threading.Event(), getattr(spmill._native, paused)

    def pause(*arguments):
        if threading.current_thread() is other:
            arrived.set()
            may_go_on.wait()
        return native(*arguments)

    def work():
        if paused == "saved_ids":
            return spmill.sparse(EDGES, relabel=True).row_ids.tolist() == [0, 1, 2]
        return (spmill.sparse(sp.eye_array(3)).T @ X).tolist() == X.tolist()

    def work_or_time_out():
        signal.alarm(120)
        return work()

    monkeypatch.setattr(spmill._native, paused, pause)
    other = threading.Thread(target=work)
    other.start()
    try:
        assert arrived.wait(120) and in_a_child(work_or_time_out)()
    finally:
        may_go_on.set()
        other.join()


@pytest.mark.parametrize(
    "line",
    [
        "a * 2",
        "2 * a",
        "a / 4",
        "-a",
        "a - a.T",
        "a - b",
        "sum([a, a])",
        "np.float32(3) * a",
        "a * v",
        "v[:, None] * a",
        "a + np.eye(6)",
        "a.sum()",
        "a.sum(axis=0)",
        "a.sum(-1)",
        "a.mean(axis=1)",
        "a[1:4]",
        "a[-2:]",
        "a[::2]",
        "a[[4, 0]]",
        "a[:, 2:]",
        "a[v > 0]",
        "a[3]",
        "a[3, 2]",
        "a.toarray()",
    ],
)
def test_a_sparse_matrix_does_what_scipys_does(line, random):
    sparse = pytest.importorskip("scipy.sparse")
    a, b = (sparse.random_array((6, 6), density=0.4, rng=random).tocsr() for _ in range(2))
    names = {"np": np, "b": b, "v": random.standard_normal(6)}
    got, expected = eval(line, {**names, "a": spmill.sparse(a)}), eval(line, {**names, "a": a})
    assert isinstance(got, spmill.SparseMatrix) == (sparse.issparse(expected) and expected.ndim == 2)
    got, expected = (each.toarray() if hasattr(each, "toarray") else each for each in (got, expected))
    np.testing.assert_allclose(got, expected, strict=True)


def test_a_sparse_matrix_is_normalized_as_a_view_is_and_scaled_edges_still_grow():
    a = spmill.sparse(np.array([[0, 1, 1], [1, 0, 1]]))
    np.testing.assert_allclose(a.normalized("row", self_loops="fill").toarray(), np.full((2, 2), 0.5))
    np.testing.assert_array_equal((-a * 2) @ np.ones(3), [-2, -4, 0])
    with pytest.raises(TypeError, match="not iterable"):
        list(a)

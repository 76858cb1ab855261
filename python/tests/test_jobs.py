"""`sparse`, `matmul`, `propagate`, `run` and `explain`, against NumPy and SciPy."""

import gc
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import spmill
from numpy.testing import assert_allclose, assert_array_equal

sp = pytest.importorskip("scipy.sparse")

PATH = np.array([[0, 1], [1, 2]]).T
PATH_X = np.array([1, 10, 100, 1000], np.float32)


@pytest.fixture
def a(random):
    return sp.csr_array(random.integers(-3, 4, (30, 20)) * (random.random((30, 20)) < 0.2), dtype=np.float32)


@pytest.fixture
def x(random):
    return random.integers(-5, 5, (20, 6)).astype(np.float32)


def test_the_readme_example():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    runpy.run_path("example.py")
    assert np.load("hops/hop_3.npy").shape == (1000, 64)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "file", "converted", "store"])
def test_every_form_of_sparse_operand(a, x, form):
    sp.save_npz("a.npz", a)
    forms = {"file": lambda a: "a.npz", "converted": spmill.sparse, "store": lambda a: spmill.sparse(a, out="a.spm")}
    given = (forms.get(form) or getattr(sp, form))(a)
    assert_array_equal(spmill.matmul(given, x), a @ x)
    assert_array_equal(spmill.matmul(x.T, spmill.sparse(given).T), (a @ x).T)
    square = spmill.matmul(given, a.T)
    assert type(square) is (spmill.SparseMatrix if form in forms else type(given))
    assert_array_equal(spmill.sparse(square).to_scipy().toarray(), (a @ a.T).toarray())


LAYOUTS = {
    "fortran": np.asfortranarray,
    "every other": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "some columns": lambda x: np.hstack([x, x])[:, 6:],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "vector": lambda x: x[:, 2],
    "batch": lambda x: np.stack([x, 2 * x]),
    "strided batch": lambda x: np.stack([x, 2 * x, -x], -1).transpose(2, 0, 1),
    "no columns": lambda x: x[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8"])
def test_every_form_of_dense_operand(a, x, layout, dtype):
    x = LAYOUTS[layout](x.astype(dtype))
    for chunks in [{}, {"row_chunks": 3, "col_chunks": 2, "inner_chunks": 2}]:
        y = spmill.matmul(a, x, quiet=True, **chunks)
        assert y.dtype == (dtype if dtype[0] == "f" else "f4")
        assert_array_equal(y, a.toarray() @ x)
    out = np.empty(x.shape)
    spmill.run({"inputs": {"x": x}, "step": [{"name": "y", "op": "map", "expr": "x + 1", "output": out}]})
    assert_array_equal(out, x + 1)


def test_memmaps_and_paths_in_and_out(a, x):
    np.save("x.npy", x)
    mapped, out = np.load("x.npy", mmap_mode="r+"), np.lib.format.open_memmap("out.npy", "w+", np.float64, (30, 6))
    mapped[0] = x[0] = 7
    assert spmill.matmul(a, mapped, out=out) is out
    assert_array_equal(out, a @ x)
    assert_array_equal(spmill.matmul(a, Path("x.npy"), out="y.npy", dtype=np.float16), a @ x)
    assert_array_equal(spmill.matmul(a, mapped[:, 1::2]), a @ x[:, 1::2])
    private = np.load("x.npy", mmap_mode="c")
    private[:] = 1
    assert_array_equal(spmill.matmul(a, private), a @ private)
    with pytest.raises(FileExistsError, match="y.npy"):
        spmill.matmul(a, x, out="y.npy")
    assert spmill.matmul(a, a.T, out="square.spm").shape == (30, 30)


def test_rows_and_reductions(a, x):
    mask = np.arange(30) % 4 == 0
    whole = (a @ x) / np.maximum(np.diff(a.indptr), 1)[:, None]
    for rows, want in [
        ([5, 1, 5], [5, 1, 5]),
        (mask, mask),
        (slice(3, None), slice(3, None)),
        (range(9, 0, -4), [9, 5, 1]),
    ]:
        assert_allclose(spmill.matmul(a, x, "mean", rows=rows), whole[want], 1e-6)
    assert_allclose(spmill.matmul(a, x, "mean", rows=["0:2", np.array([7])]), whole[[0, 1, 7]], 1e-6)
    assert spmill.matmul(a, x, rows=[]).shape == (0, 6)


def test_edges_flow_and_grow():
    Path("edges.txt").write_text("0 1\n1 2\n")
    np.save("x.npy", PATH_X)
    for edges in [PATH, "edges.txt", spmill.sparse("edges.txt"), spmill.sparse(PATH)]:
        assert_array_equal(spmill.matmul(edges, PATH_X), [0, 1, 10, 0])
        assert_array_equal(spmill.matmul(edges, "x.npy", transpose=True), [10, 100, 0, 0])
    weighted = spmill.sparse(np.array([[2, 0, 0], [0, 1, 1]]), [0.5, 2, 4])
    assert_array_equal(weighted.spmm(PATH_X, "mean"), [50, 3, 0, 0])
    assert weighted.to_scipy().nnz == 3
    assert spmill.sparse([[0, 1, 2], [1, 0, 0]], [1, 2, 3], shape=(2, 3)).to_scipy().sum(1).tolist() == [5, 1]
    assert spmill.sparse(PATH, [2, 3], nodes=5, undirected=True).to_scipy().sum(1).tolist() == [2, 5, 3, 0, 0]
    step = {"name": "y", "op": "matmul", "a": "a", "b": "x", "output": (y := np.empty(4))}
    spmill.run({"inputs": {"a": PATH, "x": "x.npy"}, "step": [step]})
    assert_array_equal(y, [0, 1, 10, 0])
    with pytest.raises(ValueError, match=r"^the matrix given: the source -1"):
        spmill.sparse(PATH - 1)
    with pytest.raises(ValueError, match="3 x 3"):
        spmill.sparse(PATH, nodes=3) @ PATH_X


def test_a_sparse_matrix_is_a_copy_with_methods(a, x):
    matrix, dense = spmill.sparse(a), a.toarray()
    a.data[:], a.indices[:] = 9, 0
    assert (matrix.shape, matrix.nnz, matrix.T.shape) == ((30, 20), a.nnz, (20, 30))
    for product in [matrix @ x, matrix.matmul(x, reduce=None), matrix.spmm(x), pickle.loads(pickle.dumps(matrix)) @ x]:
        assert_array_equal(product, dense @ x)
    assert_array_equal(x.T @ matrix.T, (dense @ x).T)
    assert_array_equal(matrix.spspmm(matrix.T).to_scipy().toarray(), dense @ dense.T)
    assert_array_equal((matrix + matrix * matrix).to_scipy().toarray(), dense + dense * dense)
    with pytest.raises(NotImplementedError):
        matrix.spspmm(matrix.T, "max")


def test_a_large_file_is_imported_once_and_then_removed(random):
    np.save("edges.npy", edges := random.integers(0, 1000, (2, 2_500_000)))
    matrix = spmill.sparse("edges.npy", scratch="scratch")
    Path("edges.npy").unlink()
    assert_array_equal(matrix @ np.ones(1001), np.bincount(edges[1], minlength=1001))
    assert any(Path("scratch").glob("*/*.spm"))
    del matrix
    gc.collect()
    assert not any(Path("scratch").glob("*/*.spm"))


def test_relabelled_ids_are_kept():
    Path("edges.tsv").write_text("source\ttarget\npear\tapple\n")
    matrix = spmill.sparse("edges.tsv", relabel=True)
    assert_array_equal(matrix.to_scipy().toarray(), [[0, 1], [0, 0]])
    assert matrix.id_files[0].read_text().split()[-2:] == ["apple", "pear"]


def test_hops_in_sixteen_bits():
    edge = np.array([[0], [0]])
    x = np.array([1 + 2.0**-10 + 2.0**-12], np.float32)
    for hop_dtype, want in [("f16", 1 + 2.0**-10), (np.float16, 1 + 2.0**-10), ("bf16", 1), (None, x[0])]:
        assert spmill.propagate(edge, x, 2, hop_dtype=hop_dtype)[2] == want
    with pytest.raises(ValueError, match='hop_dtype="bf16"'):
        spmill.propagate(edge, x * 1e5, 2, hop_dtype="f16")


def test_propagate():
    sgc = [[4.582483, 44.56641, 54.082478, 1000], [20.485401, 38.805336, 45.235397, 1000]]
    hops = spmill.propagate(PATH, PATH_X, hops=2, undirected=True)
    assert list(hops) == [1, 2]
    assert_allclose([hops[1], hops[2]], sgc, 1e-6)
    graph = spmill.sparse(PATH, undirected=True)
    hops = spmill.propagate(graph, PATH_X, hops=2, rows=np.array([3, 0]), keep=[0, 2], out="hops/")
    assert isinstance(hops[2], np.memmap)
    assert_allclose(
        [hops[0], hops[2], np.load("hops/hop_2.npy")], [[1000, 1], [1000, 20.485401], [1000, 20.485401]], 1e-6
    )
    assert_allclose(
        spmill.propagate(graph, PATH_X, 2, recipe="appnp")[2], [17.105597, 36.443302, 51.508091, 1000], 1e-6
    )
    assert_allclose(spmill.propagate(graph, PATH_X, 2, weights=[0, 1, 1])["sum"], np.sum(sgc, 0), 1e-6)


def test_plans_as_files_and_as_dicts(a, x):
    sp.save_npz("a.npz", a)
    np.save("x.npy", x)
    step = {"name": "y", "op": "matmul", "a": "a", "b": "x", "output": "y.npy"}
    Path("plan.toml").write_text(
        "[inputs]\na = 'a.npz'\nx = 'x.npy'\n[[step]]\n" + "".join(f"{k} = '{v}'\n" for k, v in step.items())
    )
    assert spmill.explain("plan.toml", row_chunks=4)["steps"][0]["row_chunks"] == 4
    spmill.explain("plan.toml", link_rate="25GB/s", trace="t.json", picture=Path("p.svg"))
    assert "traceEvents" in Path("t.json").read_text() and Path("p.svg").read_text().startswith("<svg")
    assert not Path("y.npy").exists()
    assert spmill.run("plan.toml", memory="64MiB", report="report.json")["outputs"] == ["y.npy"]
    assert spmill.run(Path("plan.toml"))["up_to_date"]
    spmill.run("plan.toml", inputs={"x": 2 * x}, overwrite=True)
    assert_array_equal(np.load("y.npy"), 2 * a @ x)
    plan = {"inputs": {"a": a, "x": {"path": "x.npy"}}, "step": [step], "resources": {"threads": 1}}
    spmill.run(plan, overwrite=True, dtype="f64")
    assert_array_equal(np.load("y.npy"), (a @ x).astype("f8"), strict=True)
    assert plan["inputs"]["a"] is a


def test_mistakes_raise_the_usual_exceptions(a, x):
    for exception, words, given in [
        (ValueError, "30 x 20.*19 x 6", {"x": x[1:]}),
        (ValueError, "did you mean `max`", {"reduce": "maxx"}),
        (ValueError, r"\[30, 6\].*\[6, 30\]", {"out": np.empty((6, 30), "f4")}),
        (ValueError, "contiguous", {"out": np.empty((30, 12), "f4")[:, ::2]}),
        (ValueError, "read-only", {"out": np.frombuffer(bytes(720), "f4").reshape(30, 6)}),
        (ValueError, "f32.*i64", {"out": np.empty((30, 6), "i8")}),
        (ValueError, "30", {"rows": [30]}),
        (ValueError, "bf16", {"dtype": "bf16"}),
        (ValueError, "size", {"memory": "lots"}),
        (TypeError, "did you mean `threads`", {"thread": 2}),
        (ValueError, "single number", {"x": 1.0}),
        (TypeError, "complex", {"x": x.astype(complex)}),
        (TypeError, "real numbers", {"x": None}),
        (TypeError, "`out`", {"out": [0]}),
        (TypeError, "memory", {"memory": object()}),
        (FileNotFoundError, "absent.npy", {"x": "absent.npy"}),
        (MemoryError, "needs memory=", {"memory": "1MiB"}),
    ]:
        with pytest.raises(exception, match=words):
            spmill.matmul(a, **{"x": x, **given})
    a.indices[0] = 20
    with pytest.raises(ValueError, match="outside 30 x 20"):
        spmill.sparse(a)


def test_out_may_not_overlap_an_input(a):
    both = np.ones((50, 4), np.float32)
    with pytest.raises(ValueError, match="overlaps"):
        spmill.matmul(a, both[:20], out=both[19:49])
    spmill.matmul(a, both[:20], out=both[20:])
    np.save("x.npy", both[:20])
    for x in ["x.npy", np.load("x.npy", mmap_mode="r")]:
        with pytest.raises(ValueError, match="file of its own"):
            spmill.matmul(a[:20], x, out=np.load("x.npy", mmap_mode="r+"))

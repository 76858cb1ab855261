"""What a `Lazy` promises beside NumPy's values: its plans, its sizes, its errors, and the engine's own operations."""

import gzip
import json
import pickle
import re
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest
import spmill
from numpy.testing import assert_allclose, assert_array_equal

NODES = 12


@pytest.fixture
def files(random):
    """Saves features, and edges that do not name the last two nodes. Returns both as arrays."""
    pairs = np.unique(np.append(random.integers(0, NODES - 2, (2, 40)), [[9], [9]], 1), axis=1)
    a, x = np.zeros((NODES, NODES), np.float32), random.standard_normal((NODES, 4), np.float32)
    a[pairs[1], pairs[0]] = 1
    np.savetxt("edges.csv", pairs.T, "%d", ",")
    np.save("x.npy", x)
    return a, x


def steps(value):
    return tomllib.loads(value.plan())["step"]


def close(value, expected):
    assert value.shape == expected.shape
    got = value.compute(quiet=True)
    assert_allclose(got.toarray() if value.is_sparse else got, expected, rtol=1e-4, atol=1e-5)


def test_the_manuals_pipeline_runs_as_written(files, random):
    a, x = files
    w, b, train = random.standard_normal((4, 3), np.float32), np.ones(3, np.float32), np.array([3, 1])
    manual = (Path(__file__).parents[2] / "docs/lazy.md").read_text()
    script = Path("manual.py")
    script.write_text(manual.split("```python\n")[1].split("```")[0].replace(".csv.gz", ".csv"))
    runpy.run_path(str(script), {"w": w, "b": b, "train": train})
    loops = np.maximum(np.maximum(a, a.T), np.eye(NODES))
    scale = loops.sum(1) ** -0.5
    h = np.maximum(scale[:, None] * loops * scale @ ((x - x.mean(0)) / x.std(0) @ w) + b, 0)
    assert_allclose(np.load("train.npy"), h[train], atol=1e-5)
    assert_array_equal(np.load("classes.npy"), h.argmax(axis=1), strict=True)


def test_a_chain_is_one_step_and_what_is_shared_is_computed_once(files):
    x, again = spmill.lazy("x.npy"), spmill.lazy(Path("x.npy"))
    assert [step["expr"] for step in steps(np.maximum(2 * x - 1, 0) / again.sum(1)[:, None])] == [
        "max((2 * x) - 1, 0) / row_sum(x)"
    ]
    assert [step["op"] for step in steps(np.exp(x @ x.T) + np.exp(again @ again.T))] == ["matmul", "map", "map"]


def test_a_sparse_matrix_is_scaled_and_summed_on_its_entries(files):
    a, _ = files
    graph = spmill.lazy("edges.csv", nodes=NODES)
    scaled = graph.sum(1)[:, None] * graph / (graph.sum(0) + 1) * 3
    assert [step["op"] for step in steps(scaled)].count("map_entries") == 1
    close(scaled - graph.T, a.sum(1)[:, None] * a / (a.sum(0) + 1) * 3 - a.T)
    huge = spmill.generate("uniform", nodes=300_000, edges=100)
    assert ((2 * huge + huge.T).sum() + huge.max(axis=1).min()).compute(quiet=True) == 300


def test_a_long_loop_neither_recurses_nor_overflows_an_expression():
    h, expected = spmill.lazy(np.ones(3)), np.ones(3)
    for _ in range(700):
        h, expected = np.tanh(h) + 0.5, np.tanh(expected) + 0.5
    close(h, expected)
    assert "more" in repr(h)


@pytest.mark.parametrize("out", ["classes.npy", "classes.safetensors"])
def test_the_same_code_is_the_same_job_whatever_else_was_built(files, out):
    def classes():
        return (spmill.lazy("edges.csv") @ spmill.lazy("x.npy"))[[5, 1, 2]].argmax(axis=1)

    plan = classes().plan()
    classes().compute(out, quiet=True)
    assert (spmill.lazy("x.npy") * 2).sum(axis=0).shape == (4,)
    assert classes().plan() == plan == pickle.loads(pickle.dumps(classes())).plan()
    classes().compute(out, quiet=True, report="again.json")
    assert json.loads(Path("again.json").read_text())["up_to_date"]
    assert_array_equal(spmill.lazy(out).compute(), (files[0] @ files[1])[[5, 1, 2]].argmax(axis=1), strict=True)


def test_a_vector_does_not_pass_for_a_column(files):
    x = spmill.lazy("x.npy")
    assert x.sum(axis=1).compute("sums.npy").shape == (NODES,)
    assert x.sum(axis=1, keepdims=True).compute("sums.npy", update=True).shape == (NODES, 1)


def test_a_plan_is_one_that_the_engine_runs(files):
    _, x = files
    value = spmill.lazy("edges.csv").matmul("x.npy", "max") * 2
    Path("plan.toml").write_text(value.plan("y.npy", memory="64MiB"))
    forecast = value.explain("y.npy", memory="64MiB", quiet=True)
    assert forecast["budget_bytes"] == 64 << 20 and not Path("y.npy").exists()
    spmill.run("plan.toml", quiet=True)
    assert_array_equal(np.load("y.npy"), value.compute())
    with pytest.raises(ValueError, match="ndarray in memory; save that"):
        (value + x).plan()


@pytest.mark.parametrize("source", ["file", "matrix", "pairs"])
def test_edges_with_no_size_take_that_of_any_operand(files, source):
    a, x = files
    pairs = np.loadtxt("edges.csv", int, delimiter=",").T
    graph = spmill.lazy({"file": "edges.csv", "matrix": spmill.sparse(pairs), "pairs": pairs}[source])
    close(graph @ x, a @ x)
    close(graph.normalized(None, self_loops="add") @ x, a @ x + x)
    if source != "pairs":
        close((2 * graph - graph.T) @ x, (2 * a - a.T) @ x)
        close(graph @ x / (graph.sum(1, keepdims=True) + 1), a @ x / (a.sum(1, keepdims=True) + 1))
        close(graph / (graph.sum(0) + 1) @ x, a / (a.sum(0) + 1) @ x)
        assert graph.shape == (NODES - 2, NODES - 2)


def test_edges_are_imported_once_though_only_some_steps_gave_them_a_size(files):
    graph, x = spmill.lazy("edges.csv"), spmill.lazy("x.npy")
    assert tomllib.loads((graph @ x * graph.sum(1)[:, None]).plan())["inputs"].keys() == {"edges", "x"}


def test_a_long_table_is_read_only_for_its_shape_or_its_values(random):
    x = random.integers(0, 1000, (30_000, 4)) / 8
    rows = "".join(f"{a},{b},{c},{d}\n" for a, b, c, d in x.tolist())
    Path("x.csv.gz").write_bytes(gzip.compress(rows.encode(), 1))
    Path("torn.csv.gz").write_bytes(gzip.compress(rows.encode() + b"1,2\n", 1))
    table, torn = spmill.lazy("x.csv.gz"), spmill.lazy("torn.csv.gz")
    assert (torn[:, :2] + table[:, 2:]).mean(axis=0).shape == (2,)
    with pytest.raises(ValueError, match="must have 4 rows"):
        torn @ np.ones((5, 2))
    with pytest.raises(ValueError, match="line 30001"):
        len(torn)
    close(table[29_990:40_000] + table[-1], x[29_990:] + x[-1])
    close(table.T @ (table - x) + table[[29_999]], np.tile(x[-1], (4, 1)))


def test_a_file_that_is_not_there_yet_is_explained():
    graph = spmill.lazy("edges.csv", nnz=10**9, undirected=True)
    x = spmill.lazy("x.npy", shape=(10**8, 128), dtype=np.float32)
    assert (graph @ x).explain("y.npy", memory="2GiB", quiet=True)["bytes_written"] >= 10**8 * 128 * 4


@pytest.mark.parametrize(
    ("text", "is_sparse"),
    [("0,1\n1,2\n", True), ("0,1,0.5\n1,2,2\n", True), ("0.5,1\n1,2\n", False), ("1\n2\n", False)],
)
def test_a_table_is_edges_if_it_looks_so(text, is_sparse):
    Path("table.csv").write_text(text)
    assert spmill.lazy("table.csv").is_sparse == is_sparse
    assert not spmill.lazy("table.csv", kind="dense").is_sparse


def test_frames_are_matched_and_chosen_by_id():
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    follows = pandas.DataFrame({"user": ["ann", "bob", "cy"], "follows": ["bob", "cy", "ann"]})
    graph = spmill.lazy(follows, row="user", col="follows", relabel=True)
    x = spmill.lazy(pandas.DataFrame({"user": ["zoe", "cy", "bob", "ann"], "age": [9.0, 3, 2, 1]}), id="user")
    close(graph @ x + 10 * x, np.array([[12.0], [23], [31]]))
    close((graph @ x)[np.array(["cy", "ann"])], np.array([[1.0], [2]]))
    assert (graph * 2).compute(quiet=True).row_ids.tolist() == ["ann", "bob", "cy"]


def test_each_operation_gives_what_its_function_does(files):
    _, x = files
    matrix = spmill.sparse("edges.csv", nodes=NODES, undirected=True)
    a, keys = spmill.lazy(matrix), {"recipe": "appnp", "fixed": [0, 1], "rows": range(2, 9), "hop_dtype": np.float16}
    hops, eager = a.propagate(x, 3, **keys), spmill.propagate(matrix, x, 3, keep="1,3", **keys)
    pairs = [
        (hops, eager[3]),
        (hops.hop(1), eager[1]),
        (a.propagate(x[:, 0], 2, weights="mean"), spmill.propagate(matrix, x[:, 0], 2, weights="mean")["sum"]),
        (a.pagerank(abs(x), teleport=0.3), spmill.pagerank(matrix, abs(x), teleport=0.3)),
        *zip(a.svd(2, seed=3), spmill.svd(matrix, 2, seed=3), strict=True),
        (a.matmul(x, "mean", rows=[4, 2]), matrix.matmul(x, "mean", rows=[4, 2])),
        (a.matmul(a, exclude=a, top_k=2), matrix.matmul(matrix, exclude=matrix, top_k=2)),
        (a.matmul(a, diagonal="only"), matrix.matmul(matrix, diagonal="only")),
        (spmill.lazy(x).matmul(x.T, mask=a, threshold=0), spmill.matmul(x, x.T, mask=matrix, threshold=0)),
        (a.select([3, 1], range(5)), matrix.select([3, 1], range(5))),
    ]
    for got, (_, expected) in zip(spmill.compute([value for value, _ in pairs], quiet=True), pairs, strict=True):
        assert type(got) is type(expected)
        assert_array_equal(*(each if type(each) is np.ndarray else each.toarray() for each in (got, expected)))


def test_expressions_read_lazy_operands_by_name(files):
    a, x = files
    graph, h = spmill.lazy("edges.csv"), spmill.lazy(x)
    ends = {"to": h[:, 0], "col_2": h.sum(axis=1)}
    scores = graph.map_entries("leaky_relu(to[row] + `col_2`[col], 0.2)", where="row != col", inputs=ends)
    raw = x[:, :1] + x.sum(axis=1)
    weights = np.exp(np.maximum(raw, 0.2 * raw)) * a * (1 - np.eye(NODES))
    close(scores.normalized("softmax") @ h, weights / np.maximum(weights.sum(1, keepdims=True), 1e-30) @ x)
    close(
        h.map("relu(x) * column(e) + 1e-1 * mean", inputs={"e": h[:, 1], "mean": h.mean(0)}),
        np.maximum(x, 0) * x[:, 1:2] + 0.1 * x.mean(0),
    )


def test_scatter_and_gradients(files):
    a, x = files
    graph, upstream = spmill.lazy("edges.csv"), x[::-1].copy()
    close(
        spmill.lazy(np.array([2, 0])).scatter([-1, 1], size=3, classes=3), np.array([[0.0, 0, 0], [1, 0, 0], [0, 0, 1]])
    )
    close(graph.gradient(x, upstream, wrt="b"), a.T @ upstream)
    close(spmill.lazy(spmill.sparse("edges.csv")).gradient(x, upstream, wrt="a"), (upstream @ x.T)[a != 0])
    with pytest.raises(ValueError, match="only a run finds"):
        len(graph.gradient(x, upstream, wrt="a"))
    winners, expected = np.where(a[:, :, None] != 0, x, -np.inf).argmax(axis=1), np.zeros_like(x)
    np.add.at(expected, (winners, np.arange(4)), upstream * a.any(axis=1, keepdims=True))
    close(graph.gradient(x, upstream, wrt="b", reduce="max", arg=graph.matmul(x, "max").arg), expected)


def test_wide_integers_are_not_rounded():
    ids = np.array([2**40 + 1, 2**40 + 2])
    assert_array_equal((spmill.lazy(ids) + 1).compute(), ids + 1)
    assert_array_equal(((spmill.lazy(ids) == ids[0]) * np.float32([5, 5])).compute(), np.float32([5, 0]), strict=True)


def test_results_go_where_matmuls_would(files):
    _, x = files
    sums, into = spmill.lazy(x).sum(axis=1), np.empty(NODES)
    assert sums.compute(into) is into and isinstance(sums.sum().compute(), np.float32)
    assert_allclose(into, x.sum(axis=1), atol=1e-6)
    written = spmill.compute({"a.npy": sums, "b.npy": sums, "c.csv": sums}, dtype="f16")
    assert isinstance(written["b.npy"], np.memmap) and written["c.csv"] == Path("c.csv")
    assert_array_equal(written["a.npy"], written["b.npy"], strict=True)
    with pytest.raises(ValueError, match="overlap"):
        (spmill.lazy(x) * 2).compute(x)
    sparse, torch = pytest.importorskip("scipy.sparse"), pytest.importorskip("torch")
    assert type((spmill.lazy(sparse.eye_array(3, format="csc")) * 2).compute()) is sparse.csc_array
    assert torch.equal((spmill.lazy(torch.ones(2, 3)) @ np.ones(3, np.float32)).compute(), torch.tensor([3.0, 3.0]))


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("x @ x", ValueError, "must have 4 rows"),
        ("x + x.T", ValueError, "do not broadcast"),
        ("x[12]", IndexError, "out of bounds"),
        ("x[0, 0, 0]", IndexError, "too many"),
        ("x[np.ones(3, bool)]", IndexError, "mask of 3"),
        ("x.sum(axis=2)", ValueError, "no axis 2"),
        ("a.normalized('symm')", ValueError, "did you mean `sym`"),
        ("a.propagate(x, 2, recipee='sgc')", TypeError, "did you mean `recipe`"),
        ("a.propagate(x, 2).hop(3)", ValueError, "does not have"),
        ("x.map('x + y')", ValueError, "give others in `inputs`"),
        ("spmill.lazy('x.npy', undirectd=True)", TypeError, "did you mean `undirected`"),
        ("spmill.lazy('absent.npy')", FileNotFoundError, "absent.npy"),
        ("spmill.lazy(np.ones(3), dtype='f32')", TypeError, "astype"),
        ("np.asarray(x)", TypeError, "call compute()"),
        ("spmill.matmul('edges.csv', x)", TypeError, "call compute()"),
        ("bool(x.sum() > 0)", TypeError, "np.where"),
        ("float(x.sum())", TypeError, "call compute()"),
        ("list(x)", TypeError, "call compute()"),
        ("np.sin(x)", TypeError, "no `sin`"),
        ("np.sort(x)", TypeError, "no np.sort"),
        ("np.add(x, 1, out=np.empty((12, 4)))", TypeError, "compute(out=y)"),
        ("x & x", TypeError, "of booleans"),
        ("x.astype(int)", TypeError, "floating-point"),
        ("a + 1", TypeError, "toarray()"),
        ("np.exp(a)", TypeError, "map_entries"),
        ("x[x.sum(axis=1) > 0]", NotImplementedError, "mask.compute()"),
        ("x[[0, 1], [1, 2]]", NotImplementedError, "x[rows][:, columns]"),
        ("x.reshape(6, 8)", NotImplementedError, "compute() it first"),
        ("pickle.dumps(x + np.ones(4))", TypeError, "are files"),
    ],
)
def test_a_mistake_is_raised_at_its_line_with_the_way_out(files, line, error, words):
    operands = {"a": spmill.lazy("edges.csv"), "x": spmill.lazy("x.npy")}
    with pytest.raises(error, match=re.escape(words)):
        eval(line, globals(), operands)


def test_a_notebook_shows_the_shape_and_the_steps(files):
    Path("x.npy").rename("<b>.npy")
    value = spmill.lazy("edges.csv") @ spmill.lazy("<b>.npy") < 1
    assert repr(value).startswith("<spmill.Lazy: 12 x 4, bool>") and "matmul(a=edges, b=b)" in repr(value)
    page = value._repr_html_()
    assert "12 x 4" in page and "matmul &lt; 1" in page and "&lt;b&gt;.npy" in page and "<b>.npy" not in page

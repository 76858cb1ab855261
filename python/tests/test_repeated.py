"""A matrix that is used again and again needs no job and no disk, and gives what a job gives."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import spmill

sp = pytest.importorskip("scipy.sparse")

# This many calls take a matrix through every trial of a layout.
CALLS = 36


@pytest.fixture
def jobs(monkeypatch):
    """Lists the jobs that run."""
    ran, run = [], spmill._native.run
    monkeypatch.setattr(spmill._native, "run", lambda job, *rest: ran.append(job) or run(job, *rest))
    return ran


@pytest.fixture
def matrix(random):
    rows = np.concatenate([random.integers(0, 2500, 20_000), np.full(5000, 7)])
    return sp.csr_array((random.normal(size=len(rows)), (rows, random.integers(0, 2000, len(rows)))), (3000, 2000))


def by_job(a, x, reduce=None):
    return spmill.matmul(a, x, reduce, row_chunks=2)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("weights", ["f4", "f8", None])
def test_repeated_products_have_a_jobs_bits_and_run_none(matrix, random, jobs, dtype, weights):
    a = spmill.sparse(matrix.astype(weights or "f4"), unweighted=weights is None)
    a @ np.ones(2000)
    for axes in [(), (1,), (5,), (48,)]:
        x = random.normal(size=(2000, *axes)).astype(dtype)
        x.flat[:3] = [np.inf, np.nan, -0.0]
        for reduce in ["sum", "mean", "min", "max"]:
            want = by_job(a, x, reduce)
            jobs.clear()
            results = [
                spmill.matmul(a, x, reduce, out=np.ones_like(want) if call % 2 else None) for call in range(CALLS)
            ]
            assert {(y.dtype, y.shape, y.tobytes()) for y in results} == {(want.dtype, want.shape, want.tobytes())}
            assert not jobs


def test_a_prepared_matrix_still_refuses_mistakes_and_takes_other_operands(matrix, random):
    a, x = spmill.sparse(matrix[:2000]), random.normal(size=(2000, 4))
    for _ in range(CALLS):
        want = a @ x
    assert np.allclose(want, matrix[:2000] @ x)
    read_only = np.empty_like(x)
    read_only.flags.writeable = False
    for operand, options in [
        (x, {"out": x}),
        (x[:-1], {}),
        (x.reshape(4000, 2), {"out": np.empty((4000, 2))}),
        (x, {"out": np.empty((2000, 5))}),
        (x, {"out": np.empty((4, 2000)).T}),
        (x, {"out": read_only}),
        (x, {"reduce": "median"}),
        (x, {"threads": 0}),
    ]:
        with pytest.raises(ValueError):
            spmill.matmul(a, operand, **options)
    for same in [np.asfortranarray(x), x.astype(">f8"), np.repeat(x, 2, 1)[:, ::2]]:
        assert np.array_equal(a @ same, want)
    assert np.array_equal(spmill.matmul(a, x, out=np.empty(x.shape, "f4")), want.astype("f4"))
    assert np.allclose(a @ np.arange(2000), matrix[:2000] @ np.arange(2000), rtol=1e-4, atol=0.01)


def test_threads_copies_and_pickles_share_a_prepared_matrix(matrix, random):
    a = spmill.sparse(matrix)
    operands = [random.normal(size=(2000, width)) for width in (1, 3, 16, 64)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: {(a @ x).tobytes() for _ in range(CALLS)}, operands))
    assert found == [{by_job(a, x).tobytes()} for x in operands]
    for other in (copy.copy(a), pickle.loads(pickle.dumps(a))):
        assert {(other @ operands[0]).tobytes() for _ in range(CALLS)} == found[0]


def test_edges_with_no_size_grow_to_each_operand():
    a = spmill.sparse(np.array([[0, 1, 2], [1, 2, 0]]))
    for nodes in [3] * 3 + [5] * 3 + [4, 3]:
        assert (a @ np.arange(1.0, nodes + 1)).tolist() == [3, 1, 2, 0, 0][:nodes]


def test_a_store_is_read_into_memory_only_if_the_budget_has_room(random, jobs):
    edges, x = random.integers(0, 1000, (2, 1_500_000)), random.normal(size=1000)
    a = spmill.sparse(edges, out="a.spm")
    want = by_job(a, x)
    for memory, needs_a_job in [("32MiB", True), ("256MiB", False)]:
        for _ in range(8):
            jobs.clear()
            assert np.array_equal(spmill.matmul(a, x, memory=memory), want)
        assert bool(jobs) == needs_a_job
    spmill.sparse(edges[:, :100], nodes=1000, out="a.spm", overwrite=True)
    with pytest.raises(ValueError, match="has changed"):
        spmill.matmul(a, x, memory="256MiB")


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_training_runs_no_job_in_either_direction(matrix, random, jobs, reduce):
    torch = pytest.importorskip("torch")
    a, upstream = spmill.sparse(matrix), torch.from_numpy(random.normal(size=(3000, 8)))
    x = torch.from_numpy(random.normal(size=(2000, 8))).requires_grad_()
    found = set()
    for _ in range(CALLS):
        jobs.clear()
        y = a.matmul(x, reduce)
        [gradient] = torch.autograd.grad(y, x, upstream)
        found.add((y.detach().numpy().tobytes(), gradient.numpy().tobytes()))
    assert not jobs and len(found) == 1
    counts = np.diff(matrix.tocsr().indptr).clip(1)[:, None] if reduce == "mean" else 1
    assert np.allclose(gradient, matrix.T @ (upstream.numpy() / counts))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"undirected": True, "duplicates": "max"},
        {"transpose": True, "nodes": 400, "offset": (5, 0)},
        {"duplicates": "sum"},
        {"dtype": "f64"},
    ],
    ids=str,
)
def test_what_is_in_memory_is_imported_as_a_file_is_with_no_disk(matrix, random, tmp_path, keys):
    (tmp_path / "no-folder").touch()
    edges, dense = random.integers(0, 300, (2, 5000)), random.integers(0, 2, (300, 300)) / 3
    sources = {"edges.npy": edges, "pairs.npy": edges.T, "dense.npy": dense, "matrix.npz": matrix[:300, :300]}
    for name, source in sources.items():
        (sp.save_npz if name.endswith("npz") else np.save)(name, source)
        own = {**keys, "kind": "sparse"} if source is dense and keys else keys
        ours, of_file = spmill.sparse(source, scratch="no-folder/scratch", **own), spmill.sparse(name, **own)
        for one, other in [(ours, of_file), (ours.T, of_file.T)]:
            assert (one.shape, one.dtype, one._grows) == (other.shape, other.dtype, other._grows)
            for part in ("indptr", "indices", "data"):
                assert np.array_equal(getattr(one.to_scipy(), part), getattr(other.to_scipy(), part))


def test_an_import_whose_copies_are_past_the_budget_uses_the_disk(random, tmp_path):
    (tmp_path / "no-folder").touch()
    for edges in [random.integers(0, 1000, (2, 1_000_000)), np.array([[0, 1, 2], [1, 2, 5_000_000]])]:
        with pytest.raises(OSError):
            spmill.sparse(edges, memory="64MiB", scratch="no-folder/scratch")
        assert spmill.sparse(edges, memory="64MiB").nnz == edges.shape[1]

"""`tol`, `pagerank`, `svd` and SciPy's solvers, against dense NumPy."""

import numpy as np
import pytest
import spmill

sp = pytest.importorskip("scipy.sparse")
solvers = pytest.importorskip("scipy.sparse.linalg")


def exact_ranks(a, targets, teleport):
    """Solves the linear system of one column of targets."""
    out, targets = a.sum(0), targets / targets.sum()
    follow = np.where(out > 0, a / np.where(out > 0, out, 1), targets[:, None])
    return np.linalg.solve(np.eye(len(a)) - (1 - teleport) * follow, teleport * targets)


@pytest.mark.parametrize("teleport", [0.15, 0.6, 1])
def test_ranks_solve_their_linear_system(random, teleport):
    a = sp.random_array((300, 300), density=0.008, rng=random)
    weights = random.random((300, 3)) * (random.random((300, 3)) < 0.05)
    assert (a.sum(0) == 0).any()
    plain = spmill.pagerank(a, teleport=teleport, tol=1e-13)
    np.testing.assert_allclose(plain, exact_ranks(a.toarray(), np.ones(300), teleport), atol=1e-12)
    own = spmill.pagerank(a, personalize=weights, teleport=teleport, tol=1e-13)
    for column, targets in zip(own.T, weights.T, strict=True):
        np.testing.assert_allclose(column, exact_ranks(a.toarray(), targets, teleport), atol=1e-12)
    assert np.array_equal(spmill.pagerank(a, personalize=weights[:, 1], teleport=teleport, tol=1e-13), own[:, 1])


@pytest.mark.parametrize("keys", [{"recipe": "appnp"}, {"recipe": "label-prop", "fixed": [1, 5], "hop_dtype": "f16"}])
def test_each_column_stops_at_its_own_hop_with_that_hops_bytes(random, keys):
    a = spmill.sparse(random.integers(0, 200, (2, 900)), undirected=True, nodes=200)
    x = (random.random((200, 5)) * [1, 0.1, 0.01, 0, 0.5]).astype(np.float32)
    hops = np.stack([x, *spmill.propagate(a, x, 60, keep="all", **keys).values()])
    stops = 1 + (abs(np.diff(hops.astype(float), axis=0)).sum(1) < 0.05).argmax(0)
    assert len(set(stops)) > 3
    result = spmill.propagate(a, x, 60, tol=0.05, **keys)
    assert list(result) == ["last"]
    assert np.array_equal(result["last"], hops[stops, :, range(5)].T)
    with pytest.warns(RuntimeWarning, match="of the 5 columns still changed"):
        assert np.array_equal(spmill.propagate(a, x, 1, tol=0.05, **keys)["last"], hops[1])


def check_factors(given, rank, tol=1e-4, **keys):
    a = given.toarray() if sp.issparse(given) else given
    a = a.astype(float) - (a.astype(float).mean(0) if keys.get("center") else 0)
    u, s, vt = spmill.svd(given, rank, tol=tol, **keys)
    want = np.linalg.svd(a, compute_uv=False)[:rank]
    assert (u.shape, s.shape, vt.shape) == ((len(a), rank), (rank,), (rank, a.shape[1]))
    rounding = 2e-5 if s.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(s, want, rtol=2 * tol, atol=rounding * want[0] / 4)
    for gram in u.T @ u, vt @ vt.T:
        np.testing.assert_allclose(gram, np.eye(rank), atol=rounding)
    np.testing.assert_allclose(u.T @ a @ vt.T, np.diag(s), atol=rounding * want[0])
    assert (vt.max(1) >= abs(vt).max(1)).all()
    return s


def test_random_matrices_of_any_shape_type_and_rank(random):
    for case in range(40):
        shape = random.integers(1, [20, 90, 400][case % 3], 2)
        a = sp.random_array(shape, density=random.choice([0.02, 0.2, 1]), dtype=random.choice(["f4", "f8"]), rng=random)
        rank = int(random.integers(1, min(*shape, 70) + 1))
        check_factors(a.toarray() if case % 4 == 0 else a, rank, center=case % 2 == 0, seed=case)


@pytest.mark.parametrize("shape", [(900, 700), (700, 900)])
def test_a_flat_spectrum_takes_restarts_and_a_steep_one_keeps_its_digits(random, shape):
    check_factors(sp.random_array(shape, density=0.01, rng=random), 12, tol=1e-10, center=True)
    left, right = (np.linalg.qr(random.standard_normal((length, 40)))[0] for length in shape)
    steep = left * 0.7 ** np.arange(40) @ right.T
    check_factors(steep.astype(np.float32), 18)
    check_factors(steep, 30, tol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("true_rank", [0, 1, 5, 21])
def test_a_lower_rank_gives_zeros(random, true_rank, dtype):
    a = random.integers(0, 4, (500, true_rank)) @ random.integers(0, 4, (true_rank, 400))
    for given in a.astype(dtype), sp.csr_array(a.T.astype(dtype)):
        assert not check_factors(given, 24)[true_rank:].any()
    assert spmill.svd(np.full((30, 50), 0.3, dtype), 2, center=True)[1].max() < 100 * np.finfo(dtype).eps


def test_every_copy_of_a_repeated_value_is_found(random):
    values = np.r_[np.full(45, 2.0), random.random(900)]
    check_factors(sp.diags_array(values).tocsr(), 50)


def test_centred_features_of_cora(data):
    features = sp.load_npz(data / "planetoid/cora/features.npz")
    s = spmill.svd(features, 32, center=True, memory="32MiB")[1]
    centred = features.toarray() - features.toarray().mean(0, float)
    np.testing.assert_allclose(s, np.linalg.eigvalsh(centred.T @ centred)[:-33:-1] ** 0.5, rtol=1e-4)


def test_results_go_to_files(random):
    a = sp.random_array((60, 60), density=0.1, rng=random)
    for kept, own in zip(spmill.svd(a, 3, out="f"), spmill.svd(a, 3), strict=True):
        assert isinstance(kept, np.memmap)
        assert np.array_equal(kept, own)
    assert np.array_equal(spmill.pagerank(a, out="r.npy"), spmill.pagerank(a))
    assert list(spmill.propagate(a, np.ones(60), 99, teleport=0.5, tol=1e-3, out="hops")) == ["last"]


@pytest.mark.parametrize("out", [None, "a.spm"])
def test_scipys_solvers_take_a_matrix(random, out):
    half = sp.random_array((150, 150), density=0.05, rng=random)
    a, b = (half + half.T + 9 * sp.eye_array(150)).tocsr(), random.random(150)
    ours, values = spmill.sparse(a, out=out), np.linalg.eigvalsh(a.toarray())
    for solve in solvers.cg, solvers.gmres, solvers.bicg:
        np.testing.assert_allclose(a @ solve(ours, b, rtol=1e-10)[0], b, atol=1e-8)
    np.testing.assert_allclose(a @ solvers.lsqr(ours, b, atol=1e-12, btol=1e-12)[0], b, atol=1e-8)
    np.testing.assert_allclose(solvers.eigsh(ours, 3, rng=0)[0], values[-3:])
    np.testing.assert_allclose(solvers.eigs(ours, 1, rng=0)[0], values[-1:])

    wide = half.tocsr()[:40]
    operator = solvers.aslinearoperator(spmill.sparse(wide))
    np.testing.assert_allclose(operator.H @ (b[:40] * 1j), wide.T @ (b[:40] * 1j))
    got = solvers.svds(spmill.sparse(wide), 2, rng=0)[1]
    np.testing.assert_allclose(got[::-1], np.linalg.svd(wide.toarray(), compute_uv=False)[:2])


def test_columns_are_standardised_in_one_more_pass_where_the_mean_dwarfs_the_spread(random):
    x = (1e6 + random.standard_normal((5000, 3))).astype(np.float32)
    np.save("x.npy", x)

    def run(expr):
        step = {"name": "y", "op": "map", "expr": expr, "output": "y.npy"}
        report = spmill.run({"inputs": {"x": "x.npy"}, "step": [step]}, overwrite=True)
        return np.load("y.npy"), round(report["bytes_read"] / x.nbytes)

    wide = x.astype(float)
    y, passes = run("(x - col_mean(x)) / col_std(x) + (col_max(x) - col_min(x)) + col_sum(row_l1(x) > 0) / 5000")
    np.testing.assert_allclose(y, (wide - wide.mean(0)) / wide.std(0) + np.ptp(wide, axis=0) + 1, atol=2e-6)
    assert (y.dtype, passes) == (np.float32, 2)
    y, passes = run("x / col_max(abs(x - col_mean(x)))")
    np.testing.assert_allclose(y, wide / abs(wide - wide.mean(0)).max(0), rtol=1e-6)
    assert passes == 3

"""Makes two power-law graphs, and holds their square, sum and product to SciPy's."""

import sys

import numpy as np
import scipy.sparse as sp

NODES, ENTRIES = 100_000, 600_000


def make():
    random = np.random.default_rng(0)
    share = random.permutation(np.arange(1, NODES + 1) ** -0.72)
    for name in "ab":
        ends = random.choice(NODES, (2, ENTRIES), p=share / share.sum())
        weights = random.uniform(0.5, 1.5, ENTRIES).astype(np.float32)
        sp.save_npz(f"{name}.npz", sp.csr_matrix((weights, tuple(ends)), shape=(NODES, NODES)))


def check():
    a, b = sp.load_npz("a.npz"), sp.load_npz("b.npz")
    for name, want in [("matmul", a @ a), ("add", a + b), ("mul", a.multiply(b))]:
        got = sp.load_npz(f"{name}.npz")
        want.sort_indices()
        assert got.dtype == np.float32
        assert np.array_equal(got.indptr, want.indptr), name
        assert np.array_equal(got.indices, want.indices), name
        np.testing.assert_allclose(got.data, want.data, rtol=1e-5)
        assert want.nnz * 8 > (3 * 64 << 20 if name == "matmul" else 10_000)


{"make": make, "check": check}[sys.argv[1]]()

"""Products that keep only some entries, and the operations on entries, against NumPy and finite differences."""

import numpy as np
import pytest
import spmill

sp = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS[RC] tensor support")

A = np.array([[1, 2, 0], [0, 1, 1], [3, 0, 1]], np.float32)


def dense(matrix):
    return (matrix.to_scipy() if isinstance(matrix, spmill.SparseMatrix) else matrix).toarray()


def saved(matrix, name):
    sp.save_npz(name, matrix) if sp.issparse(matrix) else np.save(name, matrix)
    return name


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: A, spmill.SparseMatrix),
        (lambda: sp.csr_array(A), sp.csr_array),
        (lambda: spmill.sparse(sp.csr_array(A)), spmill.SparseMatrix),
        (lambda: saved(A, "a.npy"), spmill.SparseMatrix),
        (lambda: saved(sp.csr_array(A), "a.npz"), spmill.SparseMatrix),
    ],
)
def test_each_key_on_each_kind_of_operand(make, kind):
    a, pattern = make(), sp.csr_array(A)
    best = spmill.matmul(a, a, top_k=1)
    assert type(best) is kind
    assert dense(best).tolist() == [[0, 4, 0], [3, 0, 0], [6, 0, 0]]
    assert dense(spmill.matmul(a, a, top_k=1, exclude=pattern)).tolist() == [[0, 0, 2], [3, 0, 0], [0, 6, 0]]
    assert np.array_equal(dense(spmill.matmul(a, a, mask=saved(pattern, "m.npz"))), A @ A * (A != 0))
    assert dense(spmill.matmul(a, a, threshold=2, diagonal="drop", rows=[1], out="c.spm")).tolist() == [[3, 0, 2]]
    assert spmill.matmul(a, a, diagonal="only").tolist() == [1, 1, 1]


def test_edges_take_the_shape_of_the_product(random):
    users, items = random.standard_normal((5, 3)), random.standard_normal((9, 3))
    scores = spmill.matmul(users, items.T, mask=np.array([[7, 0, 2], [1, 1, 3]]))
    assert (scores.shape, scores.dtype) == ((5, 9), np.float64)
    np.testing.assert_allclose(scores.to_scipy().data, (users @ items.T)[[1, 1, 3], [0, 7, 2]])
    with pytest.raises(ValueError, match="`exclude` has an edge outside the product"):
        spmill.matmul(users, items.T, exclude=np.array([[0, 0, 0], [1, 2, 7]]))


def test_mistakes_name_the_keywords():
    with pytest.raises(ValueError, match="`top_k` is at least 1"):
        spmill.matmul(A, A, top_k=0)
    with pytest.raises(ValueError, match="`top_k` is for a product of two sparse"):
        spmill.matmul(sp.csr_array(A), A, top_k=1)
    with pytest.raises(TypeError, match="did you mean `top_k`"):
        spmill.matmul(A, A, topk=1)
    with pytest.raises(TypeError, match="can only be a path"):
        spmill.matmul(A, A, top_k=1, out=np.zeros_like(A))


def test_entries_are_mapped_and_selected():
    a, scale = spmill.sparse(sp.csr_array(A)), np.array([1, 10, 100], np.float32)
    mapped = a.map_entries("value * a[col]", where="row != col", inputs={"a": scale})
    assert np.array_equal(dense(mapped), (A - np.eye(3)) * scale)
    assert dense(spmill.map_entries(sp.csr_array(A), top_k=1, out="m.spm")).tolist() == [
        [0, 2, 0],
        [0, 1, 0],
        [3, 0, 0],
    ]
    assert np.array_equal(dense(a.select([2, 0], columns=[2, 2, 0])), A[[2, 0]][:, [2, 2, 0]])


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_a_sampled_product_has_gradients(layout):
    torch, st = pytest.importorskip("torch"), pytest.importorskip("spmill.torch")
    torch.manual_seed(0)
    kept = torch.rand(4, 6) < 0.4
    mask = kept.float().to_sparse(layout=getattr(torch, layout))
    a, b = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(4, 3), (3, 6)])
    assert st.sampled_matmul(a, b, mask).layout == mask.layout
    torch.testing.assert_close(spmill.matmul(a, b, mask=mask).to_dense(), a @ b * kept)
    assert torch.autograd.gradcheck(lambda a, b: st.sampled_matmul(a, b, mask).to_dense(), (a, b))
    assert torch.autograd.gradcheck(lambda a, b: spmill.matmul(a, b, top_k=2).to_dense(), (a, b))
    assert torch.autograd.gradcheck(lambda a, b: st.matmul(a.to_sparse(), b.to_sparse(), mask=mask).to_dense(), (a, b))
    assert torch.autograd.gradgradcheck(lambda a, b: st.sampled_matmul(a, b, mask.to_sparse_coo()).to_dense(), (a, b))

"""The other forms of a sparse operand: an index with its values, an `EdgeIndex`, and values that have heads."""

import pytest

torch = pytest.importorskip("torch")
st = pytest.importorskip("spmill.torch")
ts = pytest.importorskip("torch_sparse")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS[RC] tensor support")

close = torch.testing.assert_close

# Row 1 is empty and the entries are out of order. Only the last one is a repeat.
INDEX = torch.tensor([[3, 0, 2, 0, 2, 3, 2], [1, 3, 0, 1, 2, 4, 0]])
DISTINCT = INDEX[:, :-1]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def check_same(got, want, *leaves):
    close(got, want)
    close(*(torch.autograd.grad(y.square().sum(), leaves, retain_graph=True) for y in (got, want)))


def test_the_exported_spmm():
    values = normal(7)
    for x in [normal(5, 2), normal(3, 5, 2), normal(5, 2).float()]:
        check_same(st.spmm(INDEX, values, 4, 5, x), ts.spmm(INDEX, values, 4, 5, x), values, x)
    close(st.spmm(index=INDEX, value=values, m=4, n=5, matrix=x), st.spmm(INDEX, values, 4, 5, matrix=x))
    for message, arguments in [
        ("outside 3 x 5", (INDEX, values, 3, 5, x)),
        ("has 7 entries", (INDEX, values[1:], 4, 5, x)),
        (r"shape \(2, entries\)", (INDEX.T, values, 4, 5, x)),
        ("6", (INDEX, values, 4, 6, x)),
    ]:
        with pytest.raises(ValueError, match=message):
            st.spmm(*arguments)


def test_the_exported_spspmm():
    v, w = normal(7), normal(6)
    arguments = INDEX, v, DISTINCT.flip(0), w, 4, 5, 4
    (index, values), (their_index, their_values) = st.spspmm(*arguments), ts.spspmm(*arguments, coalesced=True)
    close(index, their_index)
    close(values, their_values)
    assert torch.autograd.gradcheck(lambda v: st.spspmm(INDEX, v, *arguments[2:], coalesced=True)[1], v)
    close(st.spspmm(INDEX, None, DISTINCT.flip(0), None, 4, 5, 4), (index, None))


@pytest.mark.parametrize("size", [None, (6, 5)])
def test_an_edge_index_is_read_as_its_matmul_reads_it(size):
    make, x = pytest.importorskip("torch_geometric").EdgeIndex, torch.randn(5, 2, requires_grad=True)
    edges = make(INDEX, sparse_size=size).sort_by("row")[0]
    for reduce in ["sum", "mean", "max"]:
        check_same(st.matmul(make(INDEX, sparse_size=size), x, reduce), edges.matmul(x, reduce=reduce), x)
    other = make(DISTINCT.flip(0)).sort_by("row")[0]
    (index, values), (their_index, their_values) = st.matmul(edges, other), edges.matmul(other)
    assert type(index) is make and index.is_sorted_by_row
    close(index.to_dense(values), their_index.to_dense(their_values))


def build(form, values, index=DISTINCT, shape=(4, 5)):
    if form == "torch_sparse":
        return ts.SparseTensor(row=index[0], col=index[1], value=values, sparse_sizes=shape)
    listed = torch.sparse_coo_tensor(index, values, (*shape, *values.shape[1:]))
    if form == "coo":
        return listed
    order = (index[0] * shape[1] + index[1]).argsort()
    offsets = torch.searchsorted(index[0, order], torch.arange(shape[0] + 1))
    return torch.sparse_csr_tensor(offsets, index[1, order], values[order].detach(), listed.shape)


def dense(values, index=DISTINCT, shape=(4, 5)):
    return values.new_zeros(*shape, *values.shape[1:]).index_put(tuple(index), values, accumulate=True)


@pytest.mark.parametrize("form", ["torch_sparse", "coo", "csr"])
def test_values_with_heads(form):
    v, w, x, y = normal(6, 3), normal(6, 3), normal(5, 2, 3), normal(4, 2, 3)
    other, turned = DISTINCT.roll(1, 1) % 4, DISTINCT.flip(0)
    a, b, c = build(form, v), build("coo", w, other), build("coo", w, turned, (5, 4))
    # Torch's constructor of a CSR tensor has no gradient for values that have heads.
    learned = [] if form == "csr" else [v]
    check_same(st.matmul(a, x), torch.einsum("ijh,jdh->idh", dense(v), x), x, *learned)
    for got, want in [
        (st.sp_add(a, b), dense(v) + dense(w, other)),
        (st.sp_mul(a, b), dense(v) * dense(w, other)),
        (st.sp_mul(a, build("coo", w[:, 0], other)), dense(v) * dense(w[:, :1], other)),
        (st.spspmm(a, c), torch.einsum("ijh,jkh->ikh", dense(v), dense(w, turned, (5, 4)))),
    ]:
        check_same(got.to_dense(), want, w, *learned)
    scores = st.sampled_matmul(y, x.transpose(0, 1), build(form, normal(6))).to_dense()
    check_same(scores, torch.einsum("idh,jdh->ijh", y, x) * dense(torch.ones(6, 1)), x, y)


def test_heads_under_a_maximum_and_in_second_derivatives():
    v, x = normal(7, 2), normal(5, 3, 2)
    got = st.spmm_max(build("torch_sparse", v, INDEX), x)
    close([each[..., 1] for each in got], list(st.spmm_max(build("torch_sparse", v[:, 1], INDEX), x[..., 1])))
    functions = [
        lambda v, x: st.matmul(build("coo", v, INDEX), x),
        lambda v, x: st.matmul(build("torch_sparse", v, INDEX), x),
    ]
    close(*(torch.autograd.functional.hessian(lambda v, x, f=f: f(v, x).square().sum(), (v, x)) for f in functions))


def test_heads_that_disagree_are_refused():
    a = build("coo", normal(6, 3))
    with pytest.raises(ValueError, match=r"\(rows, columns, 3\), not \(5, 2\)"):
        st.matmul(a, normal(5, 2))
    with pytest.raises(ValueError, match="different heads"):
        st.sp_add(a, build("coo", normal(6, 2)))

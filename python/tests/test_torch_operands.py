"""Sparse tensors that change, repeat entries or make false claims, and derivatives of the second order."""

import numpy as np
import pytest
import spmill

torch = pytest.importorskip("torch")
st = pytest.importorskip("spmill.torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse [CB]S[RC] tensor support")

close = torch.testing.assert_close
REDUCTIONS = ["sum", "mean", "min", "max"]

# Row 1 is empty, and the columns of row 2 are out of order.
ROWS, COLUMNS, OFFSETS = [0, 0, 2, 2, 3], [1, 3, 2, 0, 1], [0, 2, 2, 4, 5]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def dense(values, rows=ROWS, columns=COLUMNS):
    return values.new_zeros(4, 4).index_put((torch.as_tensor(rows), torch.as_tensor(columns)), values, accumulate=True)


def build(form, values, indices=None):
    """Returns a matrix that shares its indices with the caller, and claims that they are in order."""
    indices = torch.tensor([ROWS, COLUMNS]) if indices is None else indices
    if form == "torch_sparse":
        ts = pytest.importorskip("torch_sparse")
        return ts.SparseTensor(row=indices[0], col=indices[1], value=values, sparse_sizes=(4, 4), is_sorted=True)
    if form == "csr":
        return torch.sparse_csr_tensor(torch.tensor(OFFSETS), indices[1], values, (4, 4))
    a = torch.sparse_coo_tensor(indices, values, (4, 4), is_coalesced=form == "claims coalesced")
    return a.coalesce() if form == "coalesced" else a


FORMS = ["coo", "claims coalesced", "csr", "torch_sparse"]
CHANGES = {
    "in place": lambda indices: indices[1, :1].fill_(0),
    "data": lambda indices: indices.data[1, :1].fill_(0),
    "numpy": lambda indices: indices.numpy()[1, :1].fill(0),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", CHANGES)
def test_indices_that_change_are_seen(form, change):
    indices, values, x = torch.tensor([ROWS, COLUMNS]), normal(5), normal(4, 2)
    a = build(form, values, indices)
    st.matmul(a, x).sum().backward(retain_graph=True)
    CHANGES[change](indices)
    got, want = st.matmul(a, x), dense(values, *indices) @ x
    close(got, want)
    close(*(torch.autograd.grad(y.square().sum(), (values, x)) for y in (got, want)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", ["data", "numpy"])
def test_the_backward_pass_uses_the_indices_of_the_forward_pass(form, change):
    indices, values, x = torch.tensor([ROWS, COLUMNS]), normal(5), normal(4, 2)
    got, want = st.matmul(build(form, values, indices), x), dense(values) @ x
    CHANGES[change](indices)
    close(*(torch.autograd.grad(y.square().sum(), (values, x)) for y in (got, want)))


def test_matrices_that_share_their_columns():
    ts, columns, x = pytest.importorskip("torch_sparse"), torch.arange(4), normal(4, 1)
    for _ in range(20):
        rows = torch.randint(4, (4,)).sort().values
        a = ts.SparseTensor(row=rows, col=columns, sparse_sizes=(4, 4))
        close(st.matmul(a, x), torch.zeros_like(x).index_add(0, rows, x))
    a.csr()
    rows.fill_(0 if rows[-1] else 1)
    with pytest.raises(ValueError, match="disagree"):
        st.matmul(a, x)


@pytest.mark.parametrize("form", FORMS)
def test_unsorted_and_repeated_entries(form):
    indices = torch.tensor([ROWS, [3, 3, 2, 0, 1]])
    indices = indices if form == "csr" else indices.flip(1)
    values, x = normal(5), normal(4, 2)
    got, want = st.matmul(build(form, values, indices), x), dense(values, *indices) @ x
    close(got, want)
    # Torch's own constructor raises when it is asked for the gradient of a CSR tensor's repeated entries.
    inputs = (x,) if form == "csr" else (values, x)
    close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (got, want)))
    close(spmill.matmul(build(form, values.detach(), indices), x.detach()), want)


@pytest.mark.parametrize("form", ["coo", "claims coalesced", "torch_sparse"])
@pytest.mark.parametrize("row", [-1, 4])
def test_rows_outside_the_matrix_are_refused(form, row):
    a = build(form, normal(5), indices := torch.tensor([ROWS, COLUMNS]))
    indices.data[0, 2] = row
    with pytest.raises(ValueError, match="outside 4 x 4"):
        st.matmul(a, normal(4))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16"])
def test_repeats_are_summed_in_a_wide_type(form, name):
    dtype = getattr(torch, name)
    large = {"bool": 1, "float16": 60_000, "bfloat16": 256}.get(name) or torch.iinfo(dtype).max
    values = torch.tensor([large, 1 if name == "bfloat16" else large, 1, 1, 1], dtype=dtype)
    indices = torch.tensor([ROWS, [3, 3, 2, 0, 1]])
    for matmul in [st.matmul, spmill.matmul]:
        close(
            matmul(build(form, values, indices), torch.eye(4).double()),
            dense(values.double(), *indices),
            rtol=0,
            atol=0,
        )


def test_integer_results_neither_wrap_nor_lose_constant_weights():
    a = torch.tensor([[200]], dtype=torch.uint8).to_sparse()
    for call in [lambda: st.sp_add(a, a), lambda: st.spspmm(a, a), lambda: st.matmul(a, a.to_dense())]:
        with pytest.raises(ValueError, match="uint8 cannot hold"):
            call()
    assert st.sp_add(a, spmill.sparse(torch.tensor([[0.5]]).to_sparse())).to_dense().item() == 200.5


def check_second_derivatives(function, *inputs):
    """`gradgradcheck` passes over a gradient that autograd does not track, so that is ruled out first."""

    def cubed(*inputs):
        return function(*inputs) ** 3

    assert all(each.requires_grad for each in torch.autograd.grad(cubed(*inputs).sum(), inputs, create_graph=True))
    assert torch.autograd.gradgradcheck(cubed, inputs, fast_mode=True)


@pytest.mark.parametrize("form", [*FORMS, "coalesced"])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_second_derivatives_of_dense_products(form, reduce):
    for x in [normal(4), normal(2, 4, 3)]:
        check_second_derivatives(lambda v, x: st.spmm(build(form, v), x, reduce), normal(5), x)
    check_second_derivatives(lambda v, x: st.chunked_sp_matmul(build(form, v), x, 2, reduce), normal(5), normal(4, 3))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_second_derivatives_with_constant_matrices(reduce):
    a = build("coo", normal(5).detach())
    for matrix in [spmill.sparse(a), spmill.sparse(a, out="a.spm"), spmill.sparse(np.array([COLUMNS, ROWS]))]:
        check_second_derivatives(lambda x, matrix=matrix: matrix.matmul(x, reduce), normal(4, 2))
        for function in [st.spspmm, st.sp_add, st.sp_mul] if reduce == "sum" else []:
            check_second_derivatives(lambda v, f=function, b=matrix: f(build("coo", v), b).to_dense(), normal(5))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["spspmm", "sp_add", "sp_mul"])
def test_second_derivatives_of_sparse_results(form, name):
    other = torch.tensor([ROWS, [1, 2, 2, 3, 1]])

    def values(v, w):
        result = getattr(st, name)(build(form, v), build(form, w, other))
        if form == "csr":
            return st.matmul(result, torch.eye(4).double())
        return result.storage.value() if form == "torch_sparse" else result.values()

    check_second_derivatives(values, normal(5), normal(5))


@pytest.mark.parametrize("other_use", [lambda c: 0, lambda c: st.matmul(c, torch.ones(4).double()).square().sum()])
def test_a_second_derivative_that_torch_would_drop_raises(other_use):
    def loss(v):
        c = st.sp_add(build("csr", v), build("coo", v))
        return c.values().square().sum() + other_use(c)

    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.functional.hvp(loss, normal(5), normal(5))


def test_second_derivatives_of_the_dense_functions():
    check_second_derivatives(lambda w, x: st.chunked_matmul(w, x, 2), normal(3, 2), normal(5, 3))
    check_second_derivatives(lambda x, w: st.chunk_element_mul(x, w, 2), normal(5, 3), normal(5, 1))
    check_second_derivatives(lambda x: st.general_chunk_forward(torch.tanh, x, 3), normal(5, 3))
    check_second_derivatives(lambda x, w: st.chunked_matmul(w, (y := x.clone()), 2, out=y), normal(5, 3), normal(3, 3))
    check_second_derivatives(
        lambda x, fill: st.padded_index_select(x, torch.tensor([1, -1, 1]), fill), normal(3, 2), normal()
    )


@pytest.mark.parametrize("form", [*FORMS, "coalesced"])
def test_hessians_equal_those_of_dense_tensors(form):
    def ours(v, x):
        a = build(form, v)
        return st.matmul(st.sp_add(st.spspmm(a, a), a), x).square().sum()

    def reference(v, x):
        return ((dense(v) @ dense(v) + dense(v)) @ x).square().sum()

    inputs, direction = (normal(5), normal(4, 2)), (normal(5), normal(4, 2))
    close(*(torch.autograd.functional.hvp(f, inputs, direction) for f in (ours, reference)))
    close(*(torch.autograd.functional.hessian(f, inputs) for f in (ours, reference)))


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", "sparse_csc"])
def test_a_sparse_leaf_gets_a_gradient_of_its_own_layout(layout):
    weights, x = dense(normal(5)).detach(), normal(4, 2)
    a = weights.to_sparse(layout=getattr(torch, layout)).requires_grad_()
    [gradient] = torch.autograd.grad(st.matmul(a, x).sum(), a)
    assert gradient.layout == a.layout
    close(gradient.to_dense(), x.sum(1) * (weights != 0))


def test_forward_mode_is_refused():
    a, x = spmill.sparse(torch.eye(2).to_sparse()), torch.ones(2)
    with torch.autograd.forward_ad.dual_level():
        for matmul in [st.matmul, spmill.matmul]:
            with pytest.raises(NotImplementedError):
                matmul(a, torch.autograd.forward_ad.make_dual(x, x))

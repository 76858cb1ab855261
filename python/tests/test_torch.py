"""`spmill.torch`, against torch_sparse, torch and finite differences."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
import spmill

torch = pytest.importorskip("torch")
st = pytest.importorskip("spmill.torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS[RC] tensor support")

close = torch.testing.assert_close
gradcheck = torch.autograd.gradcheck

# Row 1 is empty, and (2, 0) is listed twice.
ROWS, COLUMNS = torch.tensor([0, 0, 2, 2, 2, 3, 3]), torch.tensor([1, 3, 0, 0, 2, 1, 3])
DISTINCT = torch.tensor([0, 1, 2, 4, 5, 6])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def ts():
    return pytest.importorskip("torch_sparse")


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def coo(values, rows=ROWS[DISTINCT], columns=COLUMNS[DISTINCT]):
    return torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (4, 4))


def csr(values):
    return torch.sparse_csr_tensor(torch.tensor([0, 2, 2, 4, 6]), COLUMNS[DISTINCT], values, (4, 4))


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 2)])
@pytest.mark.parametrize("weighted", [True, False])
def test_values_and_gradients_equal_torch_sparse(ts, reduce, shape, weighted):
    values, x, g = normal(7), normal(*shape), normal(*shape)
    a = ts.SparseTensor(row=ROWS, col=COLUMNS, value=values if weighted else None, sparse_sizes=(4, 4))

    def results(product):
        y = product()
        return y, *torch.autograd.grad(y, [x, values][: 1 + weighted], g, retain_graph=True)

    want = results(lambda: ts.matmul(a, x, reduce))
    close(results(lambda: st.matmul(src=a, other=x, reduce=reduce)), want, rtol=0, atol=1e-12)
    close(results(lambda: st.chunked_sp_matmul(adj=a, x=x, num_chunks=3, reduce=reduce)), want, rtol=0, atol=1e-12)
    name = f"spmm_{reduce}"
    close(getattr(st, name)(a, x), getattr(importlib.import_module("torch_sparse.matmul"), name)(a, x))


def test_sparse_products_equal_torch_sparse(ts):
    for values in [normal(7), None]:
        a = ts.SparseTensor(row=ROWS, col=COLUMNS, value=values, sparse_sizes=(4, 4))
        for function in [st.matmul, st.spspmm, st.spspmm_sum, st.spspmm_add]:
            got = function(a, a.t())
            assert isinstance(got, ts.SparseTensor)
            close(got.coo(), ts.matmul(a, a.t()).coo(), rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match=r"\(2, 0\)"):
        st.sp_mul(a, a)
    assert st.sp_add(a, a).storage.value().tolist() == [2, 2, 4, 2, 2, 2]


@pytest.mark.parametrize("make", [coo, csr])
def test_every_function_passes_gradcheck(make):
    for reduce in ["sum", "mean", "min", "max"]:
        for x in [normal(4), normal(2, 4, 3)]:
            assert gradcheck(lambda v, x, reduce=reduce: st.spmm(make(v), x, reduce), (normal(6), x))
    assert gradcheck(lambda v, x: st.chunked_sp_matmul(make(v), x, 2), (normal(6), normal(4, 3)))
    for function, dense in [(st.spspmm, torch.matmul), (st.sp_add, torch.add), (st.sp_mul, torch.mul)]:

        def result(v, w, function=function):
            return function(make(v), coo(w, COLUMNS[DISTINCT], ROWS[DISTINCT]))

        v, w = normal(6), normal(6)
        assert result(v, w).layout == make(v).layout
        close(result(v, w).to_dense(), dense(make(v).to_dense(), coo(w).to_dense().T))
        assert gradcheck(lambda v, w, result=result: result(v, w).to_dense(), (v, w))


def test_the_dense_functions_pass_gradcheck():
    assert gradcheck(lambda w, x: st.chunked_matmul(w, x, 2), (normal(3, 2), normal(5, 3)))
    assert gradcheck(lambda x, w: st.chunk_element_mul(x, w, 2), (normal(5, 3), normal(5, 1)))
    assert gradcheck(lambda x: st.general_chunk_forward(torch.tanh, x, 3), normal(5, 3))
    assert gradcheck(lambda x: st.padded_index_select(x, torch.tensor([1, -1, 1, 0]), 2.0), normal(3, 2))

    def in_place(w, x):
        x = x.clone()
        return st.chunked_matmul(w, x, 2, out=x)

    assert gradcheck(in_place, (normal(3, 3), normal(5, 3)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int64])
def test_other_types(dtype):
    a, x = coo(torch.arange(6).to(dtype)), torch.arange(24).reshape(2, 4, 3).to(dtype)
    want = (a.to_dense().double() @ x.double()).to(dtype)
    close(st.matmul(a, x), want)
    close(st.matmul(a, x.mT.contiguous().mT), want)
    if dtype.is_floating_point:
        close(spmill.matmul(a, x), want)
        for reduce in ["sum", "max"]:
            low, high = ([t.detach().to(d).requires_grad_() for t in (a._values(), x)] for d in (dtype, torch.float64))
            got, exact = (torch.autograd.grad(st.matmul(coo(v), y, reduce).sum(), (v, y)) for v, y in (low, high))
            close(got, tuple(each.to(dtype) for each in exact))


def test_a_changed_or_unsorted_tensor_is_seen_as_it_is():
    a = torch.sparse_csr_tensor(torch.tensor([0, 2]), torch.tensor([1, 0]), torch.tensor([2.0, 3.0]), (1, 3))
    x = torch.tensor([1.0, 10.0, 100.0])
    close(st.spmm_max(a, x), (torch.tensor([20.0]), torch.tensor([0])))
    a.values().mul_(2)
    a.col_indices()[1] = 2
    close(st.matmul(a, x), torch.tensor([640.0]))


def test_our_own_matrices_carry_gradients_to_the_features():
    dense, x = coo(normal(6)).detach().to_dense(), normal(4, 2)
    for matrix in [spmill.sparse(dense.to_sparse()), spmill.sparse(dense.to_sparse(), out="a.spm")]:
        close(matrix.to_torch().to_dense(), dense)
        close(matrix @ x, dense @ x)
        assert gradcheck(lambda x, matrix=matrix: matrix.matmul(x, "mean"), x)
    close(spmill.matmul(torch.tensor([[0, 0, 1], [1, 2, 2]]), x.detach())[2], x[0] + x[1])


def test_the_exceptions_are_torch_sparses():
    a = coo(normal(6))
    for exception, call in [
        (NotImplementedError, lambda: st.spspmm(a, a, "mean")),
        (NotImplementedError, lambda: st.matmul(a, a, "max")),
        (ValueError, lambda: st.spspmm(a, a, "prod")),
        (ValueError, lambda: st.spmm(a, normal(4), "prod")),
        (ValueError, lambda: st.matmul(a, [1, 2, 3, 4])),
        (RuntimeError, lambda: st.matmul(a, normal(5, 2))),
        (ValueError, lambda: st.sp_add(a, torch.eye(3).to_sparse())),
        (ValueError, lambda: st.chunked_sp_matmul(a, normal(4), 0)),
    ]:
        with pytest.raises(exception):
            call()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("gradients", [False, True])
def test_the_chunked_functions(device, gradients):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    layer, w = torch.nn.Linear(4, 4).to(device), torch.randn(4, 4, device=device)
    functions = [
        (lambda x, n, **out: st.general_chunk_forward(layer, x, n, **out), lambda x: layer(x)),
        (lambda x, n, **out: st.chunked_matmul(w, x, n, **out), lambda x: x @ w),
        (lambda x, n, **out: st.chunk_element_mul(x, w[0], n, **out), lambda x: x * w[0]),
    ]
    with torch.set_grad_enabled(gradients):
        for chunked, plain in functions:
            for x in [torch.randn(7, 4), torch.randn(4, 14).T[::2], torch.randn(7, 2, 4), torch.randn(0, 4)]:
                want = plain(x.to(device)).cpu()
                for count in [1, 3, 99]:
                    close(chunked(x, count), want)
                assert chunked(x, 3, out=x) is x
                close(x, want)
            both = torch.randn(8, 4)
            with pytest.raises(ValueError, match="overlaps"):
                chunked(both[:7], 3, out=both[1:])
        x, scales = torch.randn(7, 4), torch.randn(7, 1, device=device)
        close(st.chunk_element_mul(x, scales, 3), x * scales.cpu())
        close(st.chunk_element_mul(x[0], scales, 3), x[0] * scales.cpu())
        a, x = coo(torch.randn(6)).to(device), x[:4].to(device).requires_grad_(gradients)
        close(st.chunked_sp_matmul(a, x, 2, device=device, out=torch.empty_like(x)), a.to_dense() @ x)
        with pytest.raises(ValueError, match="overlaps"):
            st.chunked_sp_matmul(a, x, 2, out=x)


def test_the_padded_index():
    rowptr, col = torch.tensor([0, 4, 7, 9, 10]), torch.tensor([0, 1, 2, 3, 0, 2, 3, 1, 3, 2])
    nodes, rows, columns, mask, *sizes = st.padded_index(rowptr, col, rowptr.diff(), torch.tensor([0, 3, 5]))
    assert (nodes.tolist(), sizes) == ([2, 3, 0, 1], [[2, 2], [4, 8]])
    assert rows.tolist() == [2, 2, 3, -1, 0, 0, 0, 0, 1, 1, 1, -1]
    close(mask, columns == -1)
    x = torch.arange(4.0).view(-1, 1).requires_grad_()
    out = st.padded_index_select(x, columns, torch.tensor(0.0))
    assert out.ravel().tolist() == [1, 3, 2, 0, 0, 1, 2, 3, 0, 2, 3, 0]
    out.backward(torch.arange(12.0).view(-1, 1))
    assert x.grad.ravel().tolist() == [12, 5, 17, 18]


@pytest.mark.parametrize("operation", ["sparse@sparse", "sparse@dense", "sparse@vector"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_dlmc_operands(data, operation, requires_grad):
    pytest.importorskip("scipy")
    folder = data / "dlmc/transformer/l0_regularization"
    [case] = st.load_dlmc_dataset(folder, operation, 512, 0.7, "cpu", requires_grad)
    x, y, dx, dy = (case[name] for name in ("x", "y", "dx", "dy"))
    assert x._nnz() == 39292 and x.dtype == torch.float64 and y.is_sparse == (operation == "sparse@sparse")
    product, theirs = st.matmul(x, y), case["sx"] @ case["sy"]
    close(product.to_dense(), dx @ dy)
    np.testing.assert_allclose(theirs.toarray() if y.is_sparse else theirs, (dx @ dy).detach(), atol=1e-9)
    if requires_grad:
        product.backward(case["sparse_grad_output"])
        (dx @ dy).backward(case["grad_output"])
        close(x.grad.to_dense(), dx.grad * (dx != 0))
        close(y.grad.to_dense(), dy.grad * (dy != 0))
    assert not list(st.load_dlmc_dataset(folder, operation, 512, 0.7, "cpu", requires_grad, n_limit=0))
    with pytest.raises(ValueError, match="sparse@dense"):
        st.load_dlmc_dataset(folder, "dense@dense", 512, 0.7, "cpu", requires_grad)


def test_a_gcn_learns_as_it_does_through_torch():
    adjacency = torch.rand(60, 60, dtype=torch.float64).lt(0.1).double().fill_diagonal_(1)
    a, x, labels = (
        (adjacency / adjacency.sum(1, keepdim=True)).to_sparse(),
        normal(60, 8).detach(),
        torch.randint(3, (60,)),
    )

    def losses(product):
        torch.manual_seed(1)
        weights = [normal(8, 16), normal(16, 3)]
        optimiser = torch.optim.Adam(weights, 0.05)
        for _ in range(40):
            optimiser.zero_grad()
            logits = product(a, product(a, x @ weights[0]).relu() @ weights[1])
            (loss := torch.nn.functional.cross_entropy(logits, labels)).backward()
            optimiser.step()
            yield loss.item()

    ours = list(losses(st.matmul))
    np.testing.assert_allclose(ours, list(losses(torch.sparse.mm)), 1e-9)
    assert ours[-1] < ours[0] / 2


def test_in_a_data_loader_worker():
    a, batches = coo(torch.randn(6)), torch.randn(3, 4, 2)
    st.matmul(a, batches)
    loader = torch.utils.data.DataLoader(
        batches, num_workers=2, collate_fn=lambda batch: st.matmul(a, batch[0]), timeout=600
    )
    close(torch.stack(list(loader)), a.to_dense() @ batches)


def test_a_plain_product_of_tensors_does_not_load_this_package():
    code = """
import sys, spmill, torch
spmill.matmul(torch.eye(2).to_sparse(), torch.ones(2))
print("spmill.torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

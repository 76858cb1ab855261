"""`spmill.torch` under `torch.compile` and `torch.func`, against its own plain calls."""

import gc
import pickle

import pytest
import spmill

torch = pytest.importorskip("torch")
st = pytest.importorskip("spmill.torch")
ts = pytest.importorskip("torch_sparse")
geometric = pytest.importorskip("torch_geometric")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS[RC] tensor support")

close = torch.testing.assert_close

# Row 1 is empty, (2, 0) is listed twice, and the entries are out of order.
INDEX = torch.tensor([[3, 0, 2, 2, 0, 2, 3], [1, 3, 0, 0, 1, 2, 4]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def sparse_tensor(values, index=INDEX, shape=(4, 5)):
    return ts.SparseTensor(row=index[0], col=index[1], value=values, sparse_sizes=shape)


def coo(values):
    return torch.sparse_coo_tensor(INDEX, values, (4, 5))


def compiled(function, fullgraph=True):
    return torch.compile(function, backend="aot_eager", fullgraph=fullgraph)


def check_same(ours, plain, *arguments, leaves):
    """Compares two functions' results and gradients."""

    def results(function):
        y = function(*arguments)
        return y, torch.autograd.grad(y.square().sum(), leaves, retain_graph=True)

    with torch._functorch.config.patch(donated_buffer=False):
        close(results(ours), results(plain), rtol=1e-12, atol=1e-12)


OPERANDS = {
    "SparseTensor": sparse_tensor,
    "EdgeIndex": lambda _: geometric.EdgeIndex(INDEX, sparse_size=(4, 5)),
    "SparseMatrix": lambda values: spmill.sparse(coo(values.detach())),
    "unsized edges": lambda _: spmill.sparse(INDEX.flip(0)[:, :-1]),
    "coo": coo,
    "csr": lambda values: coo(values).to_sparse_csr(),
}


@pytest.mark.parametrize("kind", ["SparseMatrix", "coo", "csr"])
def test_the_plain_product_is_compiled_and_mapped_without_gradients(kind):
    a, xs = OPERANDS[kind](normal(7).detach()), normal(2, 5, 3).detach()

    def model(x):
        return spmill.matmul(a, x.sin())

    close(compiled(model, fullgraph=False)(xs[0]), model(xs[0]))
    close(torch.vmap(model)(xs), torch.stack([model(x) for x in xs]))


@pytest.mark.parametrize("kind", OPERANDS)
def test_compiled_products(kind):
    values, x = normal(7), normal(5, 3)
    a, is_of_torch = OPERANDS[kind](values), kind in ("coo", "csr")

    def model(a, x):
        return st.matmul(a, x.sin(), "mean") + st.spmm_max(a, x)[0] + st.chunked_sp_matmul(a, x, 2)

    leaves = [x, values] if is_of_torch or kind == "SparseTensor" else [x]
    # Torch itself breaks the graph at any sparse tensor of its own.
    check_same(compiled(model, fullgraph=not is_of_torch), model, a, x, leaves=leaves)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_compiled_step_may_hold_its_backward_pass():
    def step(values, x):
        return torch.autograd.grad(st.matmul(coo(values), x).square().sum(), (values, x))

    inputs = normal(7), normal(5, 3)
    close(compiled(step, fullgraph=False)(*inputs), step(*inputs))


def test_compiled_code_follows_the_matrix_that_it_is_given():
    product, x = compiled(st.matmul), normal(5, 3)
    for _ in range(2):
        dense = coo(normal(7).detach()).to_dense()
        matrix = spmill.sparse(dense.to_sparse())
        y = product(matrix, x)
        close(product(pickle.loads(pickle.dumps(matrix)), x), dense @ x)
        del matrix
        gc.collect()
        close(torch.autograd.grad(y.sum(), x), torch.autograd.grad((dense @ x).sum(), x))


def test_compiled_indices_heads_and_sparse_results():
    values, x, mask = normal(7, 2), normal(5, 3, 2), sparse_tensor(None)

    def model(values, x):
        y = st.spmm(INDEX, values, 4, 5, x)
        scores = st.sampled_matmul(y, x.transpose(0, 1), mask)
        square = st.spspmm(INDEX, values[:, 0], INDEX.flip(0), values[:, 1], 4, 5, 4)[1]
        return y + square.sum() + st.sp_add(scores, mask).storage.value().sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check_same(compiled(model), model, values, x, leaves=[values, x])


@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3)])
def test_vmap_over_dense_operands(kind, shape):
    a, x = OPERANDS[kind](normal(7)), normal(*shape)
    for function in [lambda x: st.matmul(a, x), lambda x: st.spmm_min(a, x)[0]]:
        check_same(torch.vmap(function, 1), lambda x, f=function: torch.stack([*map(f, x.unbind(1))]), x, leaves=x)
    close(torch.vmap(lambda x: st.spmm_max(a, x)[1], 1)(x)[2], st.spmm_max(a, x[:, 2])[1])


def test_a_sparse_tensors_values_are_never_taken_for_constants():
    with pytest.raises(NotImplementedError, match="cannot follow a sparse tensor's values"):
        torch.func.grad(lambda a: st.matmul(a, normal(5, 2)).sum())(coo(normal(7)).detach().coalesce())


def test_vmap_over_values():
    values, x = normal(3, 7), normal(5, 2)
    for function in [lambda v: st.spmm(INDEX, v, 4, 5, x), lambda v: st.spspmm(INDEX, v, INDEX.flip(0), v, 4, 5, 4)[1]]:
        check_same(torch.vmap(function), lambda v, f=function: torch.stack([*map(f, v)]), values, leaves=values)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("kind", ["SparseTensor", "SparseMatrix", "csr"])
def test_the_derivatives_of_torch_func(kind, reduce):
    a, x = OPERANDS[kind](normal(7).detach()), normal(5, 2)

    def loss(values, x):
        return st.matmul(a.set_value(values, "coo") if kind == "SparseTensor" else a, x, reduce).pow(3).sum()

    inputs = normal(7), x
    second = torch.func.jacrev(torch.func.grad(loss, (0, 1)), (0, 1))
    close(second(*inputs), torch.autograd.functional.hessian(loss, inputs))


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_the_operators_pass_opcheck(reduce):
    ops, matrix, x = torch.ops.spmill, (*(ids.clone() for ids in INDEX), normal(7), 4, 5, "coo"), normal(5, 3)
    arg = ops.spmm(*matrix, x, reduce, "{}")[1]
    pair = (*matrix, *matrix[1::-1], normal(7), 5, 4, "coo", "matmul")
    cases = [
        (ops.spmm, (*matrix, x, reduce, "{}")),
        (ops.spmm_derivative, (*matrix, x, normal(4, 3), arg, 0, reduce, "{}")),
    ]
    for operator, arguments in cases + [(ops.spspmm, pair)] * (reduce == "mean"):
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}

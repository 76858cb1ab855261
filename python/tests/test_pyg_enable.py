"""`spmill.pyg.enable` and `adjacency`, against PyTorch Geometric as it comes."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")
pyg = pytest.importorskip("spmill.pyg")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS[RC] tensor support", "ignore:Converting sparse tensor")

nn, close = geometric.nn, torch.testing.assert_close
NODES = 12


@pytest.fixture(autouse=True)
def disabled_afterwards():
    torch.manual_seed(0)
    yield
    pyg.disable()


@pytest.fixture
def edges():
    """A directed graph with loops, repeats, a repeated loop and two isolated nodes."""
    drawn = torch.randint(NODES - 2, (2, 40))
    return torch.cat([drawn, drawn[:, :5], torch.tensor([[3, 3, 4], [3, 3, 4]])], 1)


@pytest.fixture
def x():
    return torch.randn(NODES, 4, requires_grad=True)


@pytest.fixture
def products(monkeypatch):
    """Lists the products that spmill has computed."""
    from spmill.torch import _eager

    seen, compute = [], _eager.one_product
    monkeypatch.setattr(_eager, "one_product", lambda *arguments: seen.append(arguments) or compute(*arguments))
    return seen


def with_gradients(y, *leaves):
    return y, torch.autograd.grad(y.square().sum(), leaves)


LAYERS = {
    "gcn": lambda: nn.GCNConv(4, 3),
    "improved gcn": lambda: nn.GCNConv(4, 3, improved=True),
    "sage": lambda: nn.SAGEConv(4, 3),
    "sage max": lambda: nn.SAGEConv(4, 3, "max"),
    "graph": lambda: nn.GraphConv(4, 3, "mean"),
    "gin": lambda: nn.GINConv(torch.nn.Linear(4, 3)),
    "sg": lambda: nn.SGConv(4, 3, 2),
    "appnp": lambda: nn.APPNP(3, 0.1),
    "lg": lambda: nn.LGConv(),
    "tag": lambda: nn.TAGConv(4, 3),
    "gat": lambda: nn.GATConv(4, 3, 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_adjacency_gives_what_its_edges_give(name, edges, x, products):
    layer = LAYERS[name]()
    want = with_gradients(layer(x, edges), x, *layer.parameters())
    pyg.enable()
    adj = pyg.adjacency(edges, NODES)
    with torch.inference_mode():
        close(layer(x, adj), want[0])
    for _ in range(3):
        close(with_gradients(layer(x, adj), x, *layer.parameters()), want)
    assert bool(products) == (name != "gat")


@pytest.mark.parametrize("name", ["gcn", "improved gcn", "graph", "appnp"])
def test_gradients_reach_the_weights_of_an_adjacency(name, edges, x):
    # Of a repeated loop, PyG keeps one weight but gives a gradient to each.
    edges = edges[:, edges[0] != 3]
    layer, weights = LAYERS[name](), torch.rand(edges.shape[1]).requires_grad_()
    want = with_gradients(layer(x, edges, weights), x, weights)
    pyg.enable()
    close(with_gradients(layer(x, pyg.adjacency(edges, NODES, weights)), x, weights), want)


def test_an_adjacency_that_has_been_changed_is_read_again(edges, x):
    pyg.enable()
    scaled, learned = (pyg.adjacency(edges.unique(dim=1), NODES) for _ in range(2))
    before = geometric.utils.spmm(scaled, x)
    scaled.values().mul_(2)
    close(geometric.utils.spmm(scaled, x), 2 * before)
    [gradient] = torch.autograd.grad(geometric.utils.spmm(learned.requires_grad_(), x).sum(), learned)
    close(gradient.values(), x.sum(1)[learned.col_indices()])


def test_an_adjacency_under_torch_func(edges, x):
    layer, adj = nn.GCNConv(4, 3), pyg.adjacency(edges, NODES)
    want, [gradient] = with_gradients(layer(x, edges), x)
    pyg.enable()
    close(torch.func.grad(lambda x: layer(x, adj).square().sum())(x), gradient)
    close(torch.vmap(lambda x: layer(x, adj))(torch.stack([-x, x]))[1], want)


def test_a_bipartite_adjacency_and_bad_ones(edges, x):
    layer, pair = nn.SAGEConv(4, 3), (x, x[:10])
    close(layer(pair, pyg.adjacency(edges, (NODES, 10))), layer(pair, edges))
    assert pyg.adjacency(edges).shape == (10, 10) and pyg.adjacency(edges[:, :0], 3).shape == (3, 3)
    with pytest.raises(ValueError, match="sources run from 0 to 9, but `num_nodes` allows only 9"):
        pyg.adjacency(edges, 9)
    pyg.enable()
    with pytest.raises(ValueError, match="give `edge_weight` to spmill.pyg.adjacency"):
        nn.GCNConv(4, 3)(x, pyg.adjacency(edges, NODES), torch.rand(edges.shape[1]))


@pytest.mark.parametrize("form", ["csr", "coo", "csc", "csr with repeats", "SparseTensor", "EdgeIndex"])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_each_operand_gives_what_pyg_gives(form, reduce, edges, x, products):
    weights = torch.rand(edges.shape[1])
    if form == "SparseTensor":
        src = pytest.importorskip("torch_sparse").SparseTensor.from_edge_index(edges, weights, (NODES, NODES))
    elif form == "EdgeIndex":
        src = geometric.EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("row")[0]
    elif form == "csr with repeats":
        src = pyg.adjacency(edges, NODES, weights).clone()
    else:
        src = getattr(geometric.utils, f"to_torch_{form}_tensor")(edges, weights, NODES)
    want = with_gradients(geometric.utils.spmm(src, x, reduce), x)
    pyg.enable()
    close(with_gradients(geometric.utils.spmm(src, x, reduce), x), want)
    assert len(products) == 1


def test_a_pattern_that_layers_rebuild_is_converted_once(edges, x, products):
    model, csr = nn.GCN(4, 3, 2), geometric.utils.to_torch_csr_tensor(edges, size=NODES)
    other = geometric.utils.to_torch_csr_tensor(edges.flip(0), size=NODES)
    want = [with_gradients(model(x, each), x) for each in (csr, csr, other)]
    pyg.enable()
    close([with_gradients(model(x, each), x) for each in (csr, csr, other)], want)
    assert len({id(operand.pattern) for operand, *_ in products}) == 2


def test_edge_index_and_sign(edges, x, products):
    index = geometric.EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0]
    weights, data = torch.rand(edges.shape[1]).requires_grad_(), geometric.data.Data(x.detach(), edges)
    # Torch crashes on a product of two sparse matrices that have repeats.
    distinct = geometric.EdgeIndex(edges.unique(dim=1).contiguous(), sparse_size=(NODES, NODES), sort_order="row")

    def results():
        square, values = distinct.matmul(distinct, transpose=True)
        y = index.matmul(x, weights, reduce="mean", transpose=True)
        return with_gradients(y, x, weights), square.to_dense(values), geometric.transforms.SIGN(2)(data).x2

    want = results()
    pyg.enable()
    close(results(), want)
    assert len(products) == 3


def test_the_rest_falls_back(edges, x, products):
    pyg.enable()
    with pytest.raises(ValueError, match="sorted by rows"):
        geometric.EdgeIndex(edges).matmul(x)
    with pytest.raises(ValueError, match="not supported"):
        geometric.utils.spmm(pyg.adjacency(edges, NODES), x, "mul")
    close(geometric.utils.spmm(torch.eye(2).cfloat().to_sparse_csr(), x[:2].cfloat()), x[:2].cfloat())
    assert not products


def test_scripted_and_compiled_layers(edges, x, products):
    gcn, sage, adj = nn.GCNConv(4, 3), nn.GraphSAGE(4, 3, 2), pyg.adjacency(edges, NODES)
    pyg.enable()
    close(torch.jit.script(gcn)(x, edges), gcn(x, edges))
    pyg.disable()
    close(torch.jit.script(nn.LGConv())(x, edges), nn.LGConv()(x, edges))
    pyg.enable()
    close(torch.jit.script(nn.APPNP(1, 0.1))(x, edges), nn.APPNP(1, 0.1)(x, edges))
    close(torch.jit.script(sage.convs[0])(x, adj), sage.convs[0](x, edges))
    assert not products
    close(torch.compile(sage, backend="aot_eager")(x, adj), sage(x, edges))
    assert len(products) == 2


def test_disable_restores_every_module():
    def functions():
        modules = [vars(module) for name, module in sys.modules.items() if name.startswith("torch_geometric")]
        return [names.get(name) for names in modules for name in ("spmm", "matmul", "gcn_norm", "remove_self_loops")]

    before, spmm = functions(), geometric.utils.spmm
    pyg.enable()
    pyg.enable()
    assert spmm in before and spmm not in functions()
    pyg.disable()
    assert functions() == before


@pytest.mark.parametrize("change", [("__version__", "3.0.0"), ("edge_index.matmul", lambda a, b: None)])
def test_an_unknown_release_is_refused(change, monkeypatch):
    spmm = geometric.utils.spmm
    monkeypatch.setattr(f"torch_geometric.{change[0]}", change[1])
    with pytest.raises(RuntimeError, match="does not recognise torch_geometric .* install a release from 2.6"):
        pyg.enable()
    assert geometric.utils.spmm is spmm


def test_neither_torch_sparse_nor_an_early_import_is_needed():
    code = """
import sys, spmill
assert not {"torch", "torch_geometric"} & set(sys.modules)
sys.modules["torch_sparse"] = None
spmill.pyg.enable()
import torch, torch_geometric
adj = spmill.pyg.adjacency(torch.tensor([[0, 0], [1, 1]]))
print(type(torch_geometric.utils.spmm(adj, torch.ones(2, 1, requires_grad=True)).grad_fn).__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "SpmmBackward\n"

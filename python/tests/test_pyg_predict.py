"""`spmill.pyg.predict` and `lazy`, against the models' own forward passes."""

import os

import numpy as np
import pytest
import spmill

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")
pyg = pytest.importorskip("spmill.pyg")
sp = pytest.importorskip("scipy.sparse")

nn, tnn = geometric.nn, torch.nn
NODES, ROWS = 200, [7, 199, 3, 7]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def edges():
    """A directed graph with loops, repeats, a repeated loop, and isolated nodes at its end."""
    drawn = torch.randint(NODES - 5, (2, 400))
    return torch.cat([drawn, drawn[:, :40], torch.tensor([[3, 3, 3, 7, 9], [3, 3, 3, 7, 3]])], 1)


@pytest.fixture
def x():
    return torch.randn(NODES, 6)


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), want.numpy(), rtol=1e-4, atol=1e-5)


def disturbed(model):
    """Moves the biases, gains and statistics off their first values, under which a mistake would not show."""
    for module in model if isinstance(model, list) else [model]:
        for name, tensor in module.state_dict().items() if isinstance(module, tnn.Module) else ():
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.uniform_(0.5 if "var" in name else -1, 1)
    return model


@torch.no_grad()
def expected(model, edges, x, weights=None):
    for layer in model if isinstance(model, list) else [model]:
        if isinstance(layer, tnn.Module):
            layer.eval()
        if isinstance(layer, (nn.GCN, nn.GCNConv, nn.GraphConv, nn.SGConv, nn.APPNP, nn.LGConv)):
            x = layer(x, edges, weights)
        else:
            x = layer(x, edges) if isinstance(layer, (nn.MessagePassing, nn.models.basic_gnn.BasicGNN)) else layer(x)
    return x


BACKWARDS = {"flow": "target_to_source"}
MODELS = {
    "GCN": lambda: nn.GCN(6, 8, 3, 4, dropout=0.5, norm="batch_norm"),
    "GraphSAGE": lambda: nn.GraphSAGE(6, 8, 3, 4, jk="cat", act="elu", act_first=True, norm="layer_norm"),
    "GIN": lambda: nn.GIN(6, 5, 2, 4, jk="max", norm="batch_norm", train_eps=True),
    "GAT": lambda: nn.GAT(6, 8, 2, 3, heads=4, act="prelu", residual=True),
    "last": lambda: nn.GCN(6, 8, 2, 4, jk="last", act=None, norm="layer_norm", norm_kwargs={"mode": "node"}),
    "gcn": lambda: [nn.GCNConv(6, 8, improved=True), nn.GCNConv(8, 9, aggr="max", **BACKWARDS)],
    "gcn without loops": lambda: [nn.GCNConv(6, 4, add_self_loops=False), nn.GCNConv(4, 4, normalize=False)],
    "gcn by the mean": lambda: nn.GCNConv(6, 8, aggr="mean", bias=False),
    "sage": lambda: [nn.SAGEConv(6, 4, "max", True, project=True), nn.SAGEConv(4, 3, root_weight=False, **BACKWARDS)],
    "graph": lambda: [nn.GraphConv(6, 4), torch.relu, nn.GraphConv(4, 5, "mean"), nn.GraphConv(5, 3, "min")],
    "gin": lambda: [nn.GINConv(tnn.Tanh()), nn.GINConv(tnn.Sequential(tnn.Linear(6, 3), tnn.ReLU()), aggr="max")],
    "gat": lambda: [nn.GATConv((6, 6), 8, 2, add_self_loops=False), nn.GATConv(16, 3, negative_slope=-0.5)],
    "gat backwards": lambda: nn.GATConv((6, 6), 4, 3, concat=False, **BACKWARDS),
    "sg": lambda: [nn.SGConv(6, 3, K=3), nn.SGConv(3, 4, K=2, add_self_loops=False, **BACKWARDS)],
    "appnp": lambda: [nn.MLP([6, 8, 3]), nn.APPNP(8, 0.2, dropout=0.5), nn.APPNP(1, 0.3, normalize=False)],
    "lg": lambda: [nn.LGConv(), tnn.BatchNorm1d(6, track_running_stats=False), nn.LGConv(normalize=False)],
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("weighted", [False, True])
def test_models_give_pygs_values(name, weighted, edges, x):
    model, weights = disturbed(MODELS[name]()), torch.rand(edges.shape[1]) if weighted else None
    got = pyg.predict(model, edges, x, edge_weight=weights, quiet=True)
    want = expected(model, edges, x, weights)
    assert isinstance(got, torch.Tensor)
    close(got, want)
    close(pyg.predict(model, edges, x, edge_weight=weights, rows=ROWS, quiet=True), want[ROWS])


def test_attention_to_scores_that_would_overflow(edges, x):
    layer = nn.GATConv(6, 3, 2).double()
    close(pyg.predict(layer, edges, 1e4 * x.double(), quiet=True), expected(layer, edges, 1e4 * x.double()))


def test_activations_and_norms(edges, x):
    F = tnn.functional
    modules = [tnn.LeakyReLU(0.3), tnn.ELU(0.5), tnn.CELU(2), tnn.SELU(), tnn.GELU(), tnn.GELU("tanh"), tnn.SiLU()]
    modules += [tnn.Mish(), tnn.Softplus(2, 3), tnn.Sigmoid(), tnn.Hardtanh(-2, 1), tnn.ReLU6(), tnn.PReLU(6)]
    modules += [tnn.Softmax(-1), tnn.LogSoftmax(1), tnn.LayerNorm(6), tnn.LayerNorm(6, bias=False), nn.BatchNorm(6)]
    for layer in [*modules, nn.LayerNorm(6, affine=False), F.relu, F.leaky_relu, F.elu, F.gelu, F.selu, torch.tanh]:
        close(pyg.predict(disturbed(layer), edges, 4 * x, quiet=True), expected(layer, edges, 4 * x))


@pytest.mark.parametrize("name", ["GCN", "GIN", "GAT"])
def test_every_form_of_the_operands(name, edges, x):
    model, x = disturbed(MODELS[name]()), x.relu()
    want = expected(model, edges, x)
    np.savetxt("edges.txt", edges.T, "%d")
    np.savetxt("x.csv", x, delimiter=",")
    np.save("x.npy", x)
    for graph, features in [
        ("edges.txt", "x.csv"),
        (spmill.sparse(edges, nodes=NODES, out="graph.spm"), sp.csr_array(x.numpy())),
        (spmill.lazy("edges.txt"), spmill.lazy("x.npy") * 1),
        (pyg.adjacency(edges, NODES), x.clone().requires_grad_()),
        (geometric.EdgeIndex(edges), x.numpy()),
    ]:
        close(pyg.predict(model, graph, features, quiet=True), want)
        close(pyg.predict(model, graph, features, rows=ROWS, quiet=True), want[ROWS])


def test_every_choice_of_rows(edges, x):
    model = MODELS["GCN"]()
    want, mask = expected(model, edges, x), torch.rand(NODES) < 0.05
    np.save("rows.npy", ROWS)
    for rows, index in [(mask, mask), ("rows.npy", ROWS), ("3:9", slice(3, 9)), (range(150), slice(150)), ([], [])]:
        close(pyg.predict(model, edges, x, rows=rows, quiet=True), want[index])


@pytest.mark.parametrize("name", ["GraphSAGE", "GAT"])
def test_nodes_are_matched_by_id(name, edges, x):
    pandas, model = pytest.importorskip("pandas"), MODELS[name]()
    names = np.array([f"n{node}" for node in range(NODES)])
    graph = spmill.sparse(pandas.DataFrame({"from": names[edges[0]], "to": names[edges[1]]}), relabel=True)
    nodes = [int(name[1:]) for name in graph.row_ids]
    frame = pandas.DataFrame(x.numpy(), columns=list("abcdef")).assign(name=names).sample(frac=1, random_state=0)
    numbers = torch.zeros(NODES, dtype=torch.int64).index_put([torch.tensor(nodes)], torch.arange(len(nodes)))
    want, table = expected(model, numbers[edges], x[nodes]), spmill.table(frame, id="name")
    close(pyg.predict(model, graph, table, quiet=True), want)
    pyg.predict(model, graph, table, rows=np.array(["n7", "n3"]), out="y.parquet", quiet=True)
    written = pandas.read_parquet("y.parquet")
    assert written.iloc[:, 0].tolist() == ["n7", "n3"]
    close(np.stack(written.iloc[:, 1]), want[numbers[[7, 3]]])


def test_only_narrow_rows_of_the_neighbourhood_are_gathered(edges, x):
    from spmill._lazy.nodes import in_order

    def gathered(**keys):
        steps = in_order([pyg.lazy([nn.SAGEConv(6, 2), nn.GCNConv(2, 5)], edges, x, **keys)._value.node])
        return [step.info.shape for step in steps if step.op == "matmul" and step.keys["a"].is_sparse]

    neighbours = geometric.utils.k_hop_subgraph(7, 1, edges)[0]
    assert gathered() == [(NODES, 2), (NODES, 2)]
    assert gathered(rows=[7]) == [(len(neighbours), 2), (1, 2)]


def test_a_lazy_result_goes_on_and_keeps_its_weights(edges, x):
    model = MODELS["GAT"]().train()
    logits, is_training = pyg.lazy(model, edges, x), model.training
    want = expected(model, edges, x)
    disturbed(model)
    assert is_training and logits.shape == want.shape and logits.explain(memory="64MiB")["steps"]
    close(logits.argmax(axis=1).compute(quiet=True), want.argmax(1))


def test_a_job_on_files_is_the_same_job_when_it_is_run_again(edges, x):
    model = MODELS["GCN"]()
    np.save("edges.npy", edges)
    np.save("x.npy", x)

    def run():
        return pyg.predict(model, "edges.npy", "x.npy", out="y/y.npy", rows=ROWS, memory="32MiB", quiet=True)

    close(run(), expected(model, edges, x)[ROWS])
    written = os.stat("y/y.npy").st_mtime_ns
    run()
    assert os.stat("y/y.npy").st_mtime_ns == written and not os.path.exists("y/.y.npy.weights")
    disturbed(model)
    with pytest.raises((ValueError, OSError), match="overwrite"):
        run()


class Doubled(nn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * x_j


def altered(change):
    model = nn.GCN(6, 4, 2)
    change(model.convs[1])
    return model


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: nn.GAT(6, 4, 2, v2=True), "GATv2Conv"),
        (lambda: nn.GAT(6, 4, 2, edge_dim=2), "edge_dim=2"),
        (lambda: nn.GCN(6, 4, 2, jk="lstm"), "mode='lstm'"),
        (lambda: nn.GCN(6, 4, 2, norm="graph_norm"), "GraphNorm"),
        (lambda: nn.GraphSAGE(6, 4, 2, aggr="median"), "aggr='median'"),
        (lambda: nn.SAGEConv(6, 4, ["mean", "max"]), "MultiAggregation"),
        (lambda: nn.LGConv(node_dim=1), "node_dim=1"),
        (lambda: nn.EdgeCNN(6, 4, 2), "EdgeCNN; pass a list"),
        (lambda: [Doubled(6, 4)], "Doubled, a subclass of GCNConv"),
        (lambda: [tnn.Softmax(0)], "dim=0"),
        (lambda: [lambda x: x], "<lambda>"),
        (
            lambda: altered(lambda conv: conv.lin.register_forward_hook(print)),
            "forward hooks of Linear at `convs.1.lin`",
        ),
        (lambda: altered(lambda conv: conv.register_message_forward_hook(print)), "message forward hooks of GCNConv"),
        (lambda: altered(lambda conv: setattr(conv, "message", print)), "`message` has been replaced"),
        (lambda: altered(lambda conv: setattr(conv, "explain", True)), "explain=True"),
        (lambda: altered(lambda conv: tnn.utils.parametrizations.weight_norm(conv.lin)), "ParametrizedLinear"),
    ],
)
def test_what_cannot_be_translated_is_named(make, message, edges, x):
    with pytest.raises(NotImplementedError, match=message):
        pyg.predict(make(), edges, x)


def test_bad_operands(edges, x):
    for model, graph, features, message in [
        (nn.GCN(-1, 4, 2), edges, x, "`convs.0.lin` has no weights yet"),
        (nn.GCN(5, 4, 2), edges, x, "takes 5 columns, but is given 6"),
        (nn.LGConv(), edges, x[:50], "`x` has 50 rows, but the graph is"),
        (nn.LGConv(), edges, x[None], "two axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            pyg.predict(model, graph, features)
    for model, graph, message in [
        (None, edges, "not a NoneType"),
        (nn.LGConv(), geometric.data.Data(x, edges), "pass its `edge_index`"),
        (nn.LGConv(), torch.eye(NODES), "this is a dense matrix"),
    ]:
        with pytest.raises(TypeError, match=message):
            pyg.predict(model, graph, x)
    with pytest.raises(TypeError, match="did you mean `memory`"):
        pyg.predict(nn.LGConv(), edges, x, memroy="1GiB")


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN", "GAT"])
def test_models_that_are_trained_on_pubmed(name, data):
    folder = data / "planetoid/pubmed"
    edges = geometric.utils.to_undirected(torch.from_numpy(np.loadtxt(folder / "edges.txt", np.int64).T))
    x = torch.from_numpy(sp.load_npz(folder / "features.npz").toarray()).float()
    labels, train = (torch.from_numpy(np.load(folder / f"{each}.npy")).long() for each in ("labels", "train_idx"))
    model = getattr(nn, name)(500, 16, 2, 3, norm="batch_norm", **({"heads": 4} if name == "GAT" else {}))
    # Two layers see no further from the labelled nodes than this.
    near, near_edges, places, _ = geometric.utils.k_hop_subgraph(train, 2, edges, relabel_nodes=True)
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(15):
        optimiser.zero_grad()
        (loss := tnn.functional.cross_entropy(model(x[near], near_edges)[places], labels[train])).backward()
        optimiser.step()
    assert loss < 0.5
    graph = spmill.lazy(folder / "edges.txt", undirected=True)
    got = pyg.predict(model, graph, folder / "features.npz", out="logits.npy", memory="32MiB", quiet=True)
    np.testing.assert_allclose(got, expected(model, edges, x), rtol=1e-4, atol=1e-4)

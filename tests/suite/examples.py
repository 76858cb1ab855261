"""Makes data for an example plan, laid out as the real data set is, and checks the plan's results with SciPy.

Usage: examples.py make|check NAME BYTES, beside plan.toml. The features take at least BYTES.
"""

import gzip
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh

ACTION, NAME, BYTES = sys.argv[1], sys.argv[2], int(sys.argv[3])
LARGE = BYTES > 1 << 24
# Columns never meet in a hop, so a reference for some of them will do.
SOME = slice(None, None, 21)
random = np.random.default_rng(5)


def save(name: str, write: Callable[[Path], object]) -> None:
    if ACTION == "make":
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        write(path)


def save_table(name: str, table: np.ndarray) -> None:
    """As OGB does, but that large features, which Python takes minutes to print, are an array."""
    if LARGE and table.dtype.kind == "f":
        edit(name, "x.npy")
        return save("x.npy", lambda path: np.save(path, table))
    rows = table.reshape(len(table), -1)
    lines = (",".join(map(str, row)) + "\n" for row in rows.tolist())
    return save(name, lambda path: path.write_bytes(gzip.compress("".join(lines).encode(), 1)))


def edit(old: str, new: object) -> None:
    if ACTION == "make":
        text = Path("plan.toml").read_text()
        assert old in text, old
        Path("plan.toml").write_text(text.replace(old, str(new)))


def features(width: int, dtype: type = np.float32) -> np.ndarray:
    return random.standard_normal((BYTES // (width * np.dtype(dtype).itemsize) + 1, width), np.float32).astype(dtype)


def edges(sources: int, targets: int) -> np.ndarray:
    """With a few hubs, some repeats and some nodes that have none."""
    count = 3 * max(sources, targets)
    return np.stack([random.random(count) ** 3 * sources, random.random(count) * targets]).astype(np.int64)


def matrix(pairs: np.ndarray, rows: int, columns: int) -> sp.csr_matrix:
    return sp.csr_matrix((np.ones(pairs.shape[1]), (pairs[1], pairs[0])), shape=(rows, columns))


def undirected(pairs: np.ndarray, nodes: int) -> sp.csr_matrix:
    a = matrix(pairs, nodes, nodes)
    return (a + a.T).sign()


def scales(a: sp.csr_matrix, power: float) -> sp.dia_matrix:
    return sp.diags(np.maximum(np.asarray(a.sum(1)).ravel(), 1) ** -power)


def sym(a: sp.csr_matrix) -> sp.csr_matrix:
    return scales(a, 0.5) @ a @ scales(a, 0.5)


def mean(a: sp.csr_matrix) -> sp.csr_matrix:
    return scales(a, 1) @ a


def hops(s: sp.csr_matrix, x: np.ndarray, count: int) -> list[np.ndarray]:
    return [x, *hops(s, s @ x, count - 1)] if count else [x]


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def agree(got: np.ndarray, want: np.ndarray, dtype: type = np.float32) -> None:
    assert got.dtype == dtype, got.dtype
    np.testing.assert_allclose(got, want, rtol=1e-3 if dtype == np.float16 else 1e-4, atol=2e-5)


def result(name: str) -> np.ndarray:
    return np.load(f"out/{name}.npy", mmap_mode="r")


def sgc() -> Callable[[], None]:
    n = len(x := features(128))
    pairs, chosen = edges(n, n), random.permutation(n)[: n // 10]
    write = np.savez if LARGE else np.savez_compressed
    save("ogbn_papers100M/raw/data.npz", lambda path: write(path, edge_index=pairs, node_feat=x, num_nodes_list=[n]))
    for split, ids in zip(["train", "valid", "test"], np.array_split(chosen, 3), strict=True):
        save_table(f"ogbn_papers100M/split/time/{split}.csv.gz", ids)

    def check() -> None:
        for k, hop in enumerate(hops(sym((undirected(pairs, n) + sp.eye(n)).sign()), x[:, SOME], 3)):
            agree(result(f"sgc/hop_{k}")[:, SOME], hop[chosen])

    return check


def sign() -> Callable[[], None]:
    n = len(x := features(128))
    pairs = edges(n, n)
    save_table("ogbn_arxiv/raw/edge.csv.gz", pairs.T)
    save_table("ogbn_arxiv/raw/node-feat.csv.gz", x)

    def check() -> None:
        operators = [sym(undirected(pairs, n)), mean(matrix(pairs, n, n)), mean(matrix(pairs[::-1], n, n))]
        parts = [x[:, SOME], *(hop for s in operators for hop in hops(s, x[:, SOME], 2)[1:])]
        agree(result("sign").reshape(n, 7, 128)[:, :, SOME], np.stack(parts, 1), np.float16)

    return check


def correct_and_smooth() -> Callable[[], None]:
    predicted = np.exp(features(40))
    predicted /= predicted.sum(1, keepdims=True)
    n, count = len(predicted), 3 if LARGE else 50
    pairs, labels, train = edges(n, n), random.integers(0, 40, n), random.permutation(n)[: n // 2]
    save("predicted.npy", lambda path: np.save(path, predicted))
    for name, table in [("raw/edge", pairs.T), ("raw/node-label", labels), ("split/time/train", train)]:
        save_table(f"ogbn_arxiv/{name}.csv.gz", table)
    edit("169_343", n)
    edit("hops = 50", f"hops = {count}")

    def check() -> None:
        s, truth, soft = sym(undirected(pairs, n)), np.eye(40)[labels[train]], predicted
        errors = residuals = np.zeros(soft.shape)
        residuals[train] = truth - soft[train]
        for _ in range(count):
            errors = np.clip(0.8 * (s @ errors) + 0.2 * residuals, -1, 1)
        scale = abs(residuals).sum() / len(train) / np.maximum(abs(errors).sum(1, keepdims=True), 1e-30)
        smoothed = corrected = soft + np.where(scale > 1000, 1, scale) * errors
        corrected[train] = truth
        for _ in range(count):
            smoothed = np.clip(0.8 * (s @ smoothed) + 0.2 * corrected, 0, 1)
        agree(got := result(f"smoothed/hop_{count}"), smoothed)
        assert np.array_equal(result("classes"), got.argmax(1, keepdims=True))

    return check


def fastrp() -> Callable[[], None]:
    n = len(features(128))
    save_table("edges.csv.gz", (pairs := edges(n, n)).T)
    edit("2_449_029", n)
    edit('kind = "normal"', 'kind = "normal"\noutput = "out/noise.npy"')

    def check() -> None:
        a, noise = undirected(pairs, n), result("noise")
        signs = np.sign(noise) * (abs(noise) > 0.9674)
        assert abs((signs != 0).mean() - 1 / 3) < 0.01
        third, fourth = (unit_rows(hop) for hop in hops(mean(a), scales(a, 0.5) @ signs, 4)[3:])
        agree(result("fastrp"), third + 2 * fourth)

    return check


def spectral() -> Callable[[], None]:
    """Sixteen communities with a few edges between them, so that their eigenvalues stand apart."""
    size = len(features(128)) // 16
    within = random.integers(0, size, (2, 16, 12 * size)) + size * np.arange(16)[:, None]
    pairs = np.hstack([within.reshape(2, -1), random.integers(0, 16 * size, (2, 4 * size))])
    save_table("edges.csv.gz", pairs.T)

    def check() -> None:
        values, vectors = eigsh(sym(undirected(pairs, 16 * size)), 16, which="LA", rng=0)
        np.testing.assert_allclose(result("eigenvalues"), 1 - values[::-1], atol=3e-4)
        got, want = result("spectral")[:: size // 8], unit_rows(vectors)[:: size // 8]
        np.testing.assert_allclose(got @ got.T, want @ want.T, atol=0.03)

    return check


def mag240m() -> Callable[[], None]:
    papers = len(x := features(768, np.float16))
    authors, institutions = papers + 7, papers // 50
    writes, affiliated = edges(authors, papers), edges(authors, institutions)
    for name, array in [
        ("paper/node_feat", x),
        ("author___writes___paper/edge_index", writes),
        ("author___affiliated_with___institution/edge_index", affiliated),
    ]:
        save(f"mag240m_kddcup2021/processed/{name}.npy", lambda path, array=array: np.save(path, array))
    for real, small in [("121_751_666", papers), ("122_383_112", authors), ("25_721", institutions)]:
        edit(real, small)

    def check() -> None:
        of_authors = mean(matrix(writes[::-1], authors, papers)) @ x[:, SOME].astype(np.float64)
        of_institutions = mean(matrix(affiliated, institutions, authors)) @ of_authors
        agree(result("mag240m")[:, SOME], np.concatenate([x[:, SOME], of_authors, of_institutions]), np.float16)

    return check


def lightgcn() -> Callable[[], None]:
    n = len(x := features(64))
    users, order = n // 3, random.permutation(n)
    pairs = order[edges(users, n - users) + np.array([[0], [users]])]
    ids = pa.array([f"u{rank}" if rank < users else f"i{rank - users}" for rank in np.argsort(order).tolist()])
    nodes = {"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), 64)}
    save("nodes.parquet", lambda path: pq.write_table(pa.table(nodes), path))
    interactions = {"user": ids.take(pairs[0]), "item": ids.take(pairs[1])}
    save("interactions.parquet", lambda path: pq.write_table(pa.table(interactions), path))

    def check() -> None:
        table = pq.read_table("out/lightgcn.parquet")
        assert table["id"].to_pylist() == ids.to_pylist()
        got = table["embedding"].combine_chunks().flatten().to_numpy().reshape(n, 64)
        agree(got[:, SOME], np.mean(hops(sym(undirected(pairs, n)), x[:, SOME], 3), 0))

    return check


def graphsage() -> Callable[[], None]:
    n = len(x := features(100))
    pairs, state = edges(n, n), {}
    for layer, (out, width) in enumerate([(256, 100), (47, 256)]):
        for name, shape in [("l.weight", (out, width)), ("r.weight", (out, width)), ("l.bias", (out,))]:
            state[f"convs.{layer}.lin_{name}"] = random.standard_normal(shape, np.float32) / width**0.5
    save("sage.safetensors", lambda path: safetensors.numpy.save_file(state, path))
    save_table("ogbn_products/raw/edge.csv.gz", pairs.T)
    save_table("ogbn_products/raw/node-feat.csv.gz", x)

    def check() -> None:
        s = mean(undirected(pairs, n)).astype(np.float32)

        def layer(h: np.ndarray, name: str) -> np.ndarray:
            return s @ h @ state[f"{name}l.weight"].T + h @ state[f"{name}r.weight"].T + state[f"{name}l.bias"]

        agree(result("logits"), layer(np.maximum(layer(x, "convs.0.lin_"), 0), "convs.1.lin_"))

    return check


def entries(name: str) -> np.ndarray:
    """The columns of a sparse result's table."""
    return np.loadtxt(f"out/{name}.csv", delimiter=",", skiprows=1, ndmin=2).T


def check_ranked(table: list[np.ndarray], rows: np.ndarray, scores: np.ndarray, top_k: int) -> None:
    """Holds some `rows` of a top-k table to all their `scores`, in which -inf is no candidate."""
    for row, candidates in zip(rows, scores, strict=True):
        columns, values, ranks = (column[table[0] == row] for column in table[1:])
        best = np.sort(candidates[candidates > -np.inf])[::-1][:top_k]
        np.testing.assert_allclose(values, best, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(candidates[columns.astype(int)], best, rtol=1e-4, atol=1e-5)
        assert ranks.tolist() == list(range(1, len(best) + 1)) and len(set(columns)) == len(best)


def similar_items() -> Callable[[], None]:
    users, items = BYTES // 1000, BYTES // 2000
    pairs = edges(items, users)
    chosen = matrix(np.append(pairs, [[items - 1], [users - 1]], 1), users, items).sign()
    lines = (" ".join(map(str, [user, *listed])) + "\n" for user, listed in enumerate(chosen.tolil().rows))
    save("chosen.txt", lambda path: path.write_text("".join(lines)))

    def check() -> None:
        unit, rows = scales(chosen.T, 0.5) @ chosen.T, np.arange(0, items, items // 40)
        cosines = (unit[rows] @ unit.T).toarray()
        cosines[np.arange(len(rows)), rows] = 0
        check_ranked(list(entries("nearest")), rows, np.where(cosines > 0, cosines, -np.inf), 20)

    return check


def recommend() -> Callable[[], None]:
    x = random.standard_normal((min(BYTES // 512, 20_000), 64), np.float32)
    y, seen = features(64), edges(len(x), len(x))
    for name, vectors in [("users", x), ("items", y)]:
        ids = [f"{name[0]}{number}" for number in range(len(vectors))]
        table = pa.table({"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 64)})
        save(f"{name}.parquet", lambda path, table=table: pq.write_table(table, path))
    pairs = {"item": [f"i{item}" for item in seen[0]], "user": [f"u{user}" for user in seen[1]]}
    save("interactions.parquet", lambda path: pq.write_table(pa.table(pairs), path))

    def check() -> None:
        table, rows = pq.read_table("out/best.parquet").to_pydict(), np.arange(0, len(x), len(x) // 40)
        assert list(table) == ["row", "col", "value", "rank"]
        scores = x[rows].astype(np.float64) @ y.T
        scores[matrix(seen, len(x), len(y))[rows].nonzero()] = -np.inf
        ends = [np.array([int(name[1:]) for name in table[end]]) for end in ("row", "col")]
        check_ranked([*ends, np.array(table["value"]), np.array(table["rank"])], rows, scores, 10)

    return check


def link_scores() -> Callable[[], None]:
    n = BYTES // 1000
    links, pairs = np.append(edges(n, n), [[0], [n - 1]], 1), np.unique(edges(n, n), axis=1)
    pairs = pairs[:, pairs[0] != pairs[1]]
    for name, table in [("edges", links), ("pairs", pairs)]:
        save(f"{name}.csv", lambda path, table=table: np.savetxt(path, table.T, "%d", ","))

    def check() -> None:
        neighbours = [set(listed) for listed in undirected(links, n).tolil().rows]
        for name, weight in [("common", lambda _: 1), ("adamic_adar", lambda degree: 1 / np.log(degree))]:
            sources, targets, scores = entries(name)
            assert sorted(zip(sources, targets, strict=True)) == list(zip(*pairs, strict=True))
            shared = (neighbours[int(u)] & neighbours[int(v)] for u, v in zip(sources, targets, strict=True))
            want = [sum(weight(len(neighbours[node])) for node in nodes) for nodes in shared]
            np.testing.assert_allclose(scores, want, rtol=1e-5)

    return check


def metapath() -> Callable[[], None]:
    """Where the real files are in `data`, as for DBLP, they are used in place of random ones."""
    authors, papers, conferences = 4_057, 14_328, 20
    if not Path("data/pa.txt").exists():
        venues = np.stack([np.arange(papers), random.integers(0, conferences, papers)])
        for name, pairs in [("pa", np.unique(edges(papers, authors), axis=1)), ("pc", venues)]:
            save(f"{name}.txt", lambda path, pairs=pairs: np.savetxt(path, pairs.T, "%d"))
        save("labels.npy", lambda path: np.save(path, random.integers(0, 4, authors)))

    def check() -> None:
        wrote = matrix(np.loadtxt("data/pa.txt", int).T, authors, papers)
        appeared = matrix(np.loadtxt("data/pc.txt", int).T, conferences, papers)
        rows = np.arange(0, authors, 7)
        paths = (mean(wrote)[rows] @ mean(appeared.T)).toarray() @ (mean(appeared) @ mean(wrote.T))
        paths[np.arange(len(rows)), rows] = 0
        agree(result("from_others")[rows], paths @ np.eye(4)[np.load("data/labels.npy")])

    return check


checker = globals()[NAME]()
if ACTION == "check":
    checker()

"""fastrp.toml in Python: node embeddings from a random projection of the first hops."""

import numpy as np
import spmill

nodes = 2_449_029
graph = spmill.lazy("data/edges.csv.gz", undirected=True, nodes=nodes)
noise = spmill.generate("normal", shape=(nodes, 128))

signs = np.where(noise > 0.9674, 1, 0) - (noise < -0.9674)
hops = graph.propagate(signs / np.sqrt(np.maximum(graph.sum(axis=1, keepdims=True), 1)), 4, recipe="mean")
third, fourth = (hops.hop(k).map("x / max(row_l2(x), 1e-12)") for k in (3, 4))
(third + 2 * fourth).compute("out/fastrp.npy")

"""graphsage.toml in Python: a trained two-layer GraphSAGE, run over the whole of ogbn-products."""

import numpy as np
import spmill

graph = spmill.lazy("data/ogbn_products/raw/edge.csv.gz", undirected=True)
x = spmill.lazy("data/ogbn_products/raw/node-feat.csv.gz")
names = [f"convs.{layer}.lin_{name}" for layer in (0, 1) for name in ("l.weight", "r.weight", "l.bias")]
near_1, self_1, bias_1, near_2, self_2, bias_2 = (spmill.lazy(f"data/sage.safetensors:{name}").T for name in names)

hidden = np.maximum(graph.matmul(x, "mean") @ near_1 + x @ self_1 + bias_1, 0)
logits = graph.matmul(hidden @ near_2, "mean") + hidden @ self_2 + bias_2
logits.compute("out/logits.npy")

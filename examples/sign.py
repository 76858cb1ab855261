"""sign.toml in Python: the features beside two hops of each of three operators, in f16."""

import numpy as np
import spmill

edges = spmill.lazy("data/ogbn_arxiv/raw/edge.csv.gz")
undirected = spmill.lazy("data/ogbn_arxiv/raw/edge.csv.gz", undirected=True)
x = spmill.lazy("data/ogbn_arxiv/raw/node-feat.csv.gz")

both = undirected.propagate(x, 2, recipe="sign")
forward, reverse = (graph.propagate(x, 2, recipe="mean") for graph in (edges, edges.T))
parts = [x, *(hops.hop(k) for hops in (both, forward, reverse) for k in (1, 2))]
np.concatenate(parts, axis=1).compute("out/sign.npy", dtype="f16")

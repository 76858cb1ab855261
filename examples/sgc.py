"""sgc.toml in Python: three hops of ogbn-papers100M's labelled rows."""

import spmill

folder = "data/ogbn_papers100M"
graph = spmill.lazy(f"{folder}/raw/data.npz:edge_index", undirected=True)
x = spmill.lazy(f"{folder}/raw/data.npz:node_feat")
labelled = [f"{folder}/split/time/{split}.csv.gz" for split in ("train", "valid", "test")]

hops = graph.propagate(x, 3, recipe="sgc", rows=labelled)
spmill.compute({f"out/sgc/hop_{k}.npy": hops.hop(k) for k in range(4)})

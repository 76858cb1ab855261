"""lightgcn.toml in Python: the mean of hops 0 to 3 over a graph of users and items, with their ids."""

import spmill

nodes = spmill.lazy("data/nodes.parquet", id="id", columns=["embedding"])
graph = spmill.lazy(
    "data/interactions.parquet", source="user", target="item", source_ids=nodes, target_ids=nodes, undirected=True
)

graph.propagate(nodes, 3, recipe="sign", weights="mean").compute("out/lightgcn.parquet", name="embedding")

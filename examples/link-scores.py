"""link-scores.toml in Python: common neighbours and Adamic-Adar for a list of pairs."""

import spmill

graph = spmill.lazy("data/edges.csv", undirected=True, unweighted=True)
pairs = spmill.lazy("data/pairs.csv")

weighted = graph.map_entries("1 / log(degree[col])", where="degree[col] > 1", inputs={"degree": graph.sum(axis=1)})
common, adamic_adar = (left.matmul(graph, mask=pairs) for left in (graph, weighted))
spmill.compute({"out/common.csv": common, "out/adamic_adar.csv": adamic_adar})

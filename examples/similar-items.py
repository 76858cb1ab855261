"""similar-items.toml in Python: each item's twenty nearest, by the cosine between their sets of users."""

import spmill

chosen = spmill.lazy("data/chosen.txt", kind="adjacency")

items = chosen.T.normalized("l2").astype("f32")
items.matmul(items.T, diagonal="drop", top_k=20).compute("out/nearest.csv")

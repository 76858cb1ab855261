"""recommend.toml in Python: each user's ten best items among those that the user has not seen."""

import spmill

users = spmill.lazy("data/users.parquet", id="id", columns=["embedding"])
items = spmill.lazy("data/items.parquet", id="id", columns=["embedding"])
seen = spmill.lazy("data/interactions.parquet", target="user", source="item", target_ids=users, source_ids=items)

users.matmul(items.T, exclude=seen, top_k=10).compute("out/best.parquet")

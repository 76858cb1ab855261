"""demo.toml in Python: two hops over 488 MiB of features, in 64 MiB of memory."""

import spmill

graph = spmill.generate("power-law", nodes=1_000_000, edges=10_000_000)
features = spmill.generate("normal", shape=(1_000_000, 128))
graph.propagate(features, 2, recipe="mean").compute("../demo/hops/hop_2.npy", memory="64MiB")

"""PyTorch Geometric with spmill: one call to train faster, and one to predict on a graph of any size.

Both are used so:

    spmill.pyg.enable()
    train(model, x, spmill.pyg.adjacency(edge_index, num_nodes))
    logits = spmill.pyg.predict(model, "graph.spm", "x.npy", out="logits.npy", memory="4GiB")
"""

from ._adjacency import adjacency
from ._patching import disable, enable
from ._predict import lazy, predict

__all__ = ["adjacency", "disable", "enable", "lazy", "predict"]

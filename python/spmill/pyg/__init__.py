"""PyTorch Geometric with spmill: one call to train faster, and one to predict on a graph of any size.

spmill.pyg.enable()
adj = spmill.pyg.adjacency(edge_index, num_nodes)
train(model, x, adj)
"""

from ._adjacency import adjacency
from ._patching import disable, enable

__all__ = ["adjacency", "disable", "enable"]

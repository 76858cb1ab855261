"""spectral.toml in Python: the 16 smoothest eigenvectors of the normalised Laplacian, with unit rows."""

import numpy as np
import spmill

graph = spmill.lazy("data/edges.csv.gz", undirected=True)

# I + S has the eigenvectors of the Laplacian, I - S, and no negative eigenvalue.
u, s, _ = graph.normalized("sym").normalized(None, self_loops="add").svd(16)
embedding = u / np.maximum(np.linalg.norm(u, axis=1, keepdims=True), 1e-12)
spmill.compute({"out/eigenvalues.npy": 2 - s, "out/spectral.npy": embedding})

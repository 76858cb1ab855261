"""mag240m.toml in Python: features for MAG240M's papers, authors and institutions, in one f16 file."""

import numpy as np
import spmill

folder = "data/mag240m_kddcup2021/processed"
papers = spmill.lazy(f"{folder}/paper/node_feat.npy")
writes = spmill.lazy(
    f"{folder}/author___writes___paper/edge_index.npy", transpose=True, shape=(122_383_112, 121_751_666)
)
affiliated = spmill.lazy(f"{folder}/author___affiliated_with___institution/edge_index.npy", shape=(25_721, 122_383_112))

authors = writes.matmul(papers, "mean")
institutions = affiliated.matmul(authors, "mean")
np.concatenate([papers, authors, institutions]).compute("out/mag240m.npy", dtype="f16")

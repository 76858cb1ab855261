"""metapath.toml in Python: labels along author-paper-conference-paper-author, without an author's own."""

import spmill

wrote = spmill.lazy("data/pa.txt", shape=(4_057, 14_328))
appeared = spmill.lazy("data/pc.txt", shape=(20, 14_328))
known = spmill.lazy("data/labels.npy").scatter(classes=4)

apc = wrote.normalized("row") @ appeared.T.normalized("row")
cpa = appeared.normalized("row") @ wrote.T.normalized("row")
own_share = apc.matmul(cpa, diagonal="only")
(apc @ (cpa @ known) - own_share[:, None] * known).compute("out/from_others.npy")

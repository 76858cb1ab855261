"""correct-and-smooth.toml in Python: spreads a model's errors, corrects it, and spreads the labels."""

import numpy as np
import spmill

graph = spmill.lazy("data/ogbn_arxiv/raw/edge.csv.gz", undirected=True)
labels = spmill.lazy("data/ogbn_arxiv/raw/node-label.csv.gz")
train = spmill.lazy("data/ogbn_arxiv/split/time/train.csv.gz")
predicted = spmill.lazy("data/predicted.npy")

known = labels[train].scatter(train, size=len(predicted), classes=40)
is_known = known.sum(axis=1, keepdims=True)
residuals = np.where(is_known, known - predicted, 0)
errors = graph.propagate(residuals, 50, recipe="sign", teleport=0.2, clamp=(-1, 1))
scale = np.linalg.norm(residuals, 1, axis=1).sum() / is_known.sum() / np.linalg.norm(errors, 1, axis=1, keepdims=True)
corrected = np.where(is_known, known, predicted + np.where(scale > 1000, 1, scale) * errors)
smoothed = graph.propagate(corrected, 50, recipe="label-prop", teleport=0.2)
spmill.compute({"out/smoothed/hop_50.npy": smoothed, "out/classes.npy": smoothed.argmax(axis=1, keepdims=True)})

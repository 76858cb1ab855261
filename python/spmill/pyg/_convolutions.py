"""The layers that pass messages, as they compute on an `edge_index`. Each is a product, so no message is stored."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch_geometric.nn as geometric
from torch_geometric.nn import aggr

from .._arrays import Array
from .._lazy_array import Lazy
from .._options import Reduce
from ._checks import name_of, untranslatable
from ._graph import Graph
from ._route import Hop, Route, rows_of
from ._rowwise import Affine, array, linear, plus, times

REDUCTIONS: dict[type, Reduce] = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MinAggregation: "min",
    aggr.MaxAggregation: "max",
}


def reduction(layer: Any) -> Reduce:
    if (reduce := REDUCTIONS.get(type(layer.aggr_module))) is None:
        raise untranslatable(f"{name_of(layer)} with aggr={layer.aggr!r} ({name_of(layer.aggr_module)})")
    return reduce


def is_linear(layer: Any) -> bool:
    """Returns whether a weight gives the same before the layer's aggregation as after it."""
    return reduction(layer) in ("sum", "mean")


def is_reversed(layer: Any) -> bool:
    if layer.node_dim not in (0, -2):
        raise untranslatable(f"{name_of(layer)} with node_dim={layer.node_dim}")
    return bool(layer.flow == "target_to_source")


def then_linear(layer: Any, gather: Callable[[Lazy], Lazy], affine: Affine, x: Lazy, route: Route) -> Lazy:
    """Returns `affine(gather(x))`, with the weight first if that leaves fewer columns to gather."""
    if is_linear(layer) and (affine.narrows() or x.is_sparse):
        return plus(gather(times(x, affine.weight, route)), affine.bias, route)
    return plus(times(gather(x), affine.weight, route), affine.bias, route)


def after_weight(layer: Any, gather: Callable[[Lazy], Lazy], weight: Array, x: Lazy, route: Route) -> Lazy:
    """Returns `gather(x @ weight.T)`, with the weight last if that leaves fewer columns to gather."""
    if is_linear(layer) and weight.shape[0] > weight.shape[1] and not x.is_sparse:
        return times(gather(x), weight, route)
    return gather(times(x, weight, route))


def gathering(layer: Any, hop: Hop, matrix: Lazy) -> Callable[[Lazy], Lazy]:
    return lambda x: hop.gather(matrix, x, reduction(layer))


def gcn(layer: Any, x: Lazy, route: Route) -> Lazy:
    hop = route.hop(is_reversed(layer))
    matrix = (
        hop.graph.gcn_norm(layer.add_self_loops, 2 if layer.improved else 1) if layer.normalize else hop.graph.edges
    )
    y = after_weight(layer, gathering(layer, hop, matrix), Affine.of(layer.lin).weight, x, route)
    return plus(y, layer.bias, route)


def sage(layer: Any, x: Lazy, route: Route) -> Lazy:
    hop = route.hop(is_reversed(layer))
    messages = linear(layer.lin, x, route).map("relu(x)") if layer.project else x
    y = then_linear(layer, gathering(layer, hop, hop.graph.unweighted()), Affine.of(layer.lin_l), messages, route)
    if layer.root_weight:
        y = y + linear(layer.lin_r, hop.own(x), route)
    return y.map("x / max(row_l2(x), 1e-12)") if layer.normalize else y


def graph_conv(layer: Any, x: Lazy, route: Route) -> Lazy:
    hop = route.hop(is_reversed(layer))
    y = then_linear(layer, gathering(layer, hop, hop.graph.edges), Affine.of(layer.lin_rel), x, route)
    return y + linear(layer.lin_root, hop.own(x), route)


def gin(layer: Any, first: Affine | None, x: Lazy, route: Route) -> Lazy:
    """Returns a `GINConv`'s sum, after the linear layer that its network begins with, if that is given."""
    hop, own_weight = route.hop(is_reversed(layer)), 1 + float(layer.eps.detach())

    def gather(x: Lazy) -> Lazy:
        y: Lazy = hop.gather(hop.graph.unweighted(), x, reduction(layer)) + own_weight * hop.own(x.toarray())
        return y

    return gather(x) if first is None else then_linear(layer, gather, first, x, route)


def attention(edges: Lazy, of_sources: Lazy, of_targets: Lazy, slope: float) -> list[Lazy]:
    """Returns each head's matrix: over each target's edges, the softmax of the sum of the two ends' scores."""
    logit = f"leaky_relu(target[row] + source[col], {slope})"
    # A logit rises with its source's score, so one product finds each row's greatest, for all heads.
    peaks = (of_targets + edges.matmul(of_sources, "max")).map(f"leaky_relu(x, {slope})")

    def of_head(head: int) -> Lazy:
        ends = {"source": of_sources[:, head], "target": of_targets[:, head], "peak": peaks[:, head]}
        if slope < 0:
            return edges.map_entries(logit, inputs=ends).normalized("softmax")
        # A product scales rows as it goes, whereas the norm `softmax` would write the matrix again.
        return edges.map_entries(f"exp({logit} - peak[row])", inputs=ends).normalized("row")

    return [of_head(head) for head in range(of_sources.shape[1])]


def gat(layer: Any, x: Lazy, route: Route) -> Lazy:
    if layer.edge_dim is not None:
        raise untranslatable(f"GATConv with edge_dim={layer.edge_dim}")
    hop, heads = route.hop(is_reversed(layer)), layer.heads
    edges = hop.graph.with_unit_loops().map_entries("1") if layer.add_self_loops else hop.graph.unweighted()
    weights, targets_weights = (
        Affine.of(each if layer.lin is None else layer.lin).weight.reshape(heads, layer.out_channels, -1)
        for each in (layer.lin_src, layer.lin_dst)
    )
    # A score is linear in `x`, so all of them come from one narrow product.
    scoring = [(layer.att_src, weights), (layer.att_dst, targets_weights)]
    scores = times(x, np.concatenate([np.einsum("hc,hci->hi", array(att)[0], each) for att, each in scoring]), route)
    matrices = attention(hop.block(edges), scores[:, :heads], hop.own(scores)[:, heads:], layer.negative_slope)
    results = [
        after_weight(layer, functools.partial(matrix.matmul, reduce=reduction(layer)), weight, x, route)
        for matrix, weight in zip(matrices, weights, strict=True)
    ]
    y: Any = results[0]
    if heads > 1:
        y = np.concatenate(results, axis=1) if layer.concat else functools.reduce(operator.add, results) / heads
    if getattr(layer, "res", None) is not None:
        y = y + linear(layer.res, hop.own(x), route)
    return plus(y, layer.bias, route)


def diffused(layer: Any, matrix_of: Callable[[Graph], Lazy], x: Lazy, route: Route, teleport: float = 0) -> Lazy:
    """Takes a layer's `K` hops, each of which mixes in a share of `x`."""
    x, start, reduce = x.toarray(), route.nodes(), reduction(layer)
    hops = [route.hop(is_reversed(layer)) for _ in range(layer.K)]
    matrix, y = matrix_of(route.graph.flowing(is_reversed(layer))), x
    # The hops over all nodes come first, and one step takes them faster than a product for each.
    whole = sum(hop.targets is None for hop in hops) if reduce == "sum" and 0 <= teleport <= 1 else 0
    if whole:
        y = matrix.propagate(x, whole, norm="none", self_loops="keep", teleport=teleport or None)
    for hop in hops[whole:]:
        y = hop.gather(matrix, y, reduce)
        if teleport:
            y = (1 - teleport) * y + teleport * rows_of(x, start, hop.targets, route.graph)
    return y


def sg(layer: Any, x: Lazy, route: Route) -> Lazy:
    def gather(x: Lazy) -> Lazy:
        return diffused(layer, lambda graph: graph.gcn_norm(layer.add_self_loops), x, route)

    return then_linear(layer, gather, Affine.of(layer.lin), x, route)


def appnp(layer: Any, x: Lazy, route: Route) -> Lazy:
    def matrix_of(graph: Graph) -> Lazy:
        return graph.gcn_norm(layer.add_self_loops) if layer.normalize else graph.edges

    return diffused(layer, matrix_of, x, route, layer.alpha)


def lg(layer: Any, x: Lazy, route: Route) -> Lazy:
    hop = route.hop(is_reversed(layer))
    return hop.gather(hop.graph.gcn_norm(False) if layer.normalize else hop.graph.edges, x, reduction(layer))


CONVOLUTIONS: dict[type, Callable[[Any, Lazy, Route], Lazy]] = {
    geometric.GCNConv: gcn,
    geometric.SAGEConv: sage,
    geometric.GraphConv: graph_conv,
    geometric.GATConv: gat,
    geometric.SGConv: sg,
    geometric.APPNP: appnp,
    geometric.LGConv: lg,
}

"""The matrices that PyG's layers make of a list of edges. A row is a target, so a product gathers along the edges."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data.data import BaseData

from .._arrays import Array
from .._lazy.inputs import graph_of, value_of
from .._lazy.nodes import Node
from .._lazy.sizes import fitted
from .._lazy.steps import step
from .._lazy.values import Value
from .._lazy_array import Lazy, lazy, wrap
from .._options import Resources
from .._sparse import sparse
from ..torch._entries import is_edge_index
from ._adjacency import edges_of, refuse_separate_weights
from ._constants import Constant


@dataclass
class Graph:
    """A square matrix of edges, in which loops and repeats are as they were listed."""

    edges: Lazy
    has_weights: bool
    constant: Constant
    #: What the small jobs that look at the graph may use.
    resources: Resources
    _loop_weights: dict[float, Lazy | None] = field(default_factory=dict)

    def flowing(self, is_reversed: bool) -> Graph:
        return replace(self, edges=self.edges.T) if is_reversed else self

    def unweighted(self) -> Lazy:
        return self.edges.map_entries("1") if self.has_weights else self.edges

    def with_unit_loops(self) -> Lazy:
        """Returns the edges with exactly one loop on each node, as attention has them."""
        return self.edges.normalized(None, self_loops="replace")

    def gcn_norm(self, add_self_loops: bool, fill: float = 1) -> Lazy:
        """Returns what PyG's function of this name does. Without weights, that ignores `fill`, and so does this."""
        if not add_self_loops:
            return self.edges.normalized("sym")
        if not self.has_weights:
            return self.edges.normalized("sym", self_loops="replace")
        if fill not in self._loop_weights:
            self._loop_weights[fill] = self._find_loop_weights(fill)
        if (loops := self._loop_weights[fill]) is None:
            return self.edges.normalized("sym", self_loops="fill")
        looped = self.with_unit_loops().map_entries("where(row == col, loops[row], value)", inputs={"loops": loops})
        return looped.normalized("sym")

    def _find_loop_weights(self, fill: float) -> Lazy | None:
        """Returns the weight of each node's last loop, or `fill`. It returns `None` if the view `fill` would do."""
        counts = self.edges.map_entries("1", where="row == col").sum(axis=1)
        if fill == 1 and counts.max().compute(**self.resources) <= 1:
            return None
        loops = self.edges.map_entries(where="row == col").compute(**self.resources)
        listed = sparse(loops)._in_memory()
        assert listed.weights is not None
        weights, has_loop = np.full(listed.shape[0], fill, listed.weights.dtype), np.diff(listed.offsets) > 0
        weights[has_loop] = listed.weights[listed.offsets[1:][has_loop] - 1]
        return self.constant(weights)

    def in_order(self, x: Lazy) -> Lazy:
        """Returns a row of `x` for each node, with the graph's ids. If `x` has ids, they choose its rows."""
        return self.edges.map_entries(where="0").normalized(None, self_loops="replace") @ x

    def positions(self, rows: Any) -> Array:
        """Returns the positions of the nodes that any choice of rows names."""
        nodes = len(self.edges)
        numbers = lazy(np.arange(nodes, dtype=np.uint32))
        if has_ids(self.edges):
            numbers = self.in_order(numbers.astype("f64"))
        return np.asarray(numbers.select(rows).compute(**self.resources), np.int64)

    def with_sources(self, targets: Array) -> Array:
        """Returns some nodes and all that have an edge to them, in order."""
        reached = self.edges[self.constant(targets)].map_entries("1").sum(axis=0) > 0
        is_needed = np.asarray(reached.compute(**self.resources))
        is_needed[targets] = True
        return np.flatnonzero(is_needed)


def has_ids(operand: Lazy) -> bool:
    return operand._value.node.has_ids


def detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def with_size(edges: Node, nodes: int) -> Node:
    """Gives edges that have no size of their own so many nodes, as a step that reads them beside features would."""
    features = value_of(np.broadcast_to(np.float32(0), (nodes, 1))).node
    return fitted(step("map_entries", a=edges, expr="1"), -1, features, 0).operands[0]


def read(source: Any, x: Any, edge_weight: Any, constant: Constant, resources: Resources) -> tuple[Graph, Lazy]:
    """Returns a graph, and features that have a row for each of its nodes, in its order."""
    if isinstance(source, BaseData):
        raise TypeError(f"`graph` is the edges, not a {type(source).__name__}; pass its `edge_index` and its `x`")
    features = lazy(detached(x))
    if features.ndim != 2:
        raise ValueError(f"`x` has a row for each node, and so two axes, not {features.shape}")
    if is_edge_index(source):
        source = source._data
    elif (listed := edges_of(source)) is not None:
        refuse_separate_weights(edge_weight)
        source, edge_weight = listed.edge_index(), listed.entries.values
    if edge_weight is not None:
        source = sparse(source, detached(edge_weight), **resources)

    node = graph_of(detached(source))
    if not node.is_sparse:
        raise TypeError("`graph` is sparse or lists edges, but this is a dense matrix; see spmill.sparse")
    edges = wrap(Value.of(node if node.has_ids or node.info.exact else with_size(node, len(features))))
    graph = Graph(edges, node.info.dtype is not None, constant, resources)
    if has_ids(edges) and has_ids(features):
        features = graph.in_order(features)
    elif edges.shape != (len(features), len(features)):
        raise ValueError(f"`x` has {len(features)} rows, but the graph is {edges.shape[0]} x {edges.shape[1]}")
    return graph, features

"""Which nodes each hop of a forward pass computes, so that a choice of rows costs only its neighbourhoods."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from .._arrays import Array
from .._lazy_array import Lazy
from .._options import Reduce
from ._graph import Graph

#: The positions of some nodes, in order, or `None` for all of them.
Nodes: TypeAlias = Array | None

#: Once this share of the nodes is needed, picking them out costs more than it saves.
MOST_CHOSEN = 0.5


@dataclass
class Hop:
    """One step along the edges. Its operand has a row for each source, and its result one for each target."""

    graph: Graph
    sources: Nodes
    #: These are among the sources.
    targets: Nodes

    def block(self, matrix: Lazy) -> Lazy:
        """Returns the part of a matrix over all nodes that leads from the sources to the targets."""
        if self.targets is not None:
            matrix = matrix[self.graph.constant(self.targets)]
        return matrix if self.sources is None else matrix[:, self.graph.constant(self.sources)]

    def gather(self, matrix: Lazy, x: Lazy, reduce: Reduce) -> Lazy:
        """Multiplies the block of a matrix by the sources' rows."""
        if self.sources is None and self.targets is not None:
            return matrix.matmul(x.toarray(), reduce, rows=self.graph.constant(self.targets))
        return self.block(matrix).matmul(x.toarray(), reduce)

    def own(self, x: Lazy) -> Lazy:
        """Returns the targets' rows, out of the sources'."""
        return rows_of(x, self.sources, self.targets, self.graph)


def rows_of(x: Lazy, held: Nodes, wanted: Nodes, graph: Graph) -> Lazy:
    """Returns the rows of the `wanted` nodes, out of a matrix that has those of the `held` ones."""
    if wanted is None or wanted is held:
        return x
    return x[graph.constant(wanted if held is None else np.searchsorted(held, wanted))]


@dataclass
class Route:
    """The hops of one forward pass, which its layers take in turn."""

    graph: Graph
    #: The nodes that are needed after each number of hops. Without this list, all are.
    needed: list[Nodes] | None = None
    #: For each hop so far, whether it ran against the edges.
    directions: list[bool] = field(default_factory=list)
    #: After this many hops, a layer reads statistics of all nodes.
    last_whole: int = -1

    def nodes(self, ahead: int = 0) -> Nodes:
        """Returns the nodes that are needed now, or after some more hops."""
        return None if self.needed is None else self.needed[len(self.directions) + ahead]

    def hop(self, is_reversed: bool) -> Hop:
        hop = Hop(self.graph.flowing(is_reversed), self.nodes(), self.nodes(1))
        self.directions.append(is_reversed)
        return hop

    def read_all_nodes(self) -> None:
        self.last_whole = len(self.directions)

    def towards(self, targets: Array) -> Route:
        """Returns a route for a second pass of the same model, which ends at these nodes or at all."""
        needed: list[Nodes] = [None] * (len(self.directions) + 1)
        for hops in range(len(self.directions), self.last_whole, -1):
            if len(targets) > MOST_CHOSEN * len(self.graph.edges):
                break
            needed[hops] = targets
            if hops > max(self.last_whole + 1, 0):
                targets = self.graph.flowing(self.directions[hops - 1]).with_sources(targets)
        return Route(self.graph, needed)

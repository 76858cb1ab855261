"""An `edge_index` as a CSR tensor, with which layers multiply instead of gathering a message for each edge."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._compressed import Indices, from_entries
from .._matrix import Matrix
from .._tracing import is_wrapped, outside_transforms, untraced
from ..torch._entries import Entries, from_index

#: This attribute of a tensor has the `Edges` that it was made from.
MARK = "_spmill_edges"


@dataclass
class Edges:
    """What an adjacency knows beyond its tensor: that it stands for a list of edges, and whether those have weights."""

    entries: Entries
    #: The results of `gcn_norm`, by its arguments.
    normalised: dict[tuple[Any, ...], Tensor] = field(default_factory=dict)
    _converted: Matrix | None = None

    def is_constant(self) -> bool:
        """Returns whether no gradient is wanted of it, so that what is worked out from it may be kept."""
        values = self.entries.values
        return not is_wrapped(self.entries.columns) and (
            values is None or not (values.requires_grad or is_wrapped(values))
        )

    def operand(self) -> Entries | Matrix:
        """Returns what is multiplied. A constant is converted once, and its products are prepared."""
        entries = self.entries
        if not self.is_constant():
            return entries
        if self._converted is None:
            with outside_transforms():
                indices = Indices(entries.shape, entries.rows.numpy(), entries.columns.numpy(), is_compressed=True)
                matrix = from_entries(indices, entries.values, merge_repeats=False)
            self._converted = Matrix(matrix, options={"quiet": True})
        return self._converted

    def edge_index(self) -> Tensor:
        """Lists the edges by target and then by source. Repeats are in their first order."""
        return torch.stack([self.entries.columns, torch.repeat_interleave(self.entries.rows.diff())])


def edges_of(value: Any) -> Edges | None:
    """Returns an adjacency's edges, unless it has since been changed in place or made a parameter."""
    edges: Edges | None = getattr(value, MARK, None)
    if edges is None or (value.requires_grad and value.is_leaf):
        return None
    return edges if value.is_inference() or not value._version else None


def refuse_separate_weights(edge_weight: Any) -> None:
    if edge_weight is not None:
        raise ValueError("an adjacency has its edges in another order; give `edge_weight` to spmill.pyg.adjacency")


@untraced
def adjacency(
    edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None, edge_weight: Tensor | None = None
) -> Tensor:
    """Returns an operand that makes layers take their fused path. Pass it in place of `edge_index`.

    It is a CSR tensor with a row for each target, on the device of `edge_index`. Loops and repeats stay as they are,
    and after `enable` the layers treat them as in `edge_index`. A change in place makes it an ordinary tensor.

    Args:
        edge_index: The sources and then the targets, in the shape (2, edges).
        num_nodes: The number of nodes or, in a bipartite graph, those of the sources and of the targets.
            The default is the least that holds the edges.
        edge_weight: One for each edge. Layers then take the weights from the result, and gradients flow back to them.
    """
    listed = from_index(edge_index, edge_weight, 0, 0)
    sources, targets = listed.rows.long(), listed.columns.long()
    if num_nodes is None:
        num_nodes = int(edge_index.max()) + 1 if len(sources) else 0
    width, height = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    for name, ids, count in [("sources", sources, width), ("targets", targets, height)]:
        if len(ids) and not 0 <= ids.min() <= ids.max() < count:
            raise ValueError(f"the {name} run from {ids.min()} to {ids.max()}, but `num_nodes` allows only {count}")
    if edge_weight is not None and edge_weight.dim() != 1:
        raise ValueError(f"an edge has one weight, but `edge_weight` has the shape {tuple(edge_weight.shape)}")

    order = (targets * width + sources).argsort(stable=True)
    offsets = torch.searchsorted(targets[order], torch.arange(height + 1, device=order.device))
    weights = None if edge_weight is None else edge_weight[order]
    return marked(Entries(offsets, sources[order], weights, (height, width), "csr"))


def marked(entries: Entries) -> Tensor:
    columns = entries.columns
    values = torch.ones(len(columns), device=columns.device) if entries.values is None else entries.values
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        tensor = torch.sparse_csr_tensor(entries.rows, columns, values, entries.shape, check_invariants=False)
    setattr(tensor, MARK, Edges(entries))
    return tensor

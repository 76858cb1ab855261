"""Our versions of PyG's functions, under PyG's signatures.

Each is given PyG's own function first, and returns `NotImplemented` for whatever it leaves to that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._interop import is_torch_sparse
from .._tracing import is_wrapped, outside_transforms, untraced
from ..torch._entries import Entries, from_edge_index, from_sparse_tensor, is_edge_index, transposed
from ..torch._products import by_dense, by_sparse, is_dense
from ._adjacency import Edges, adjacency, edges_of, refuse_separate_weights
from ._recent import with_known_indices

Original = Callable[..., Any]

LAYOUTS = (torch.sparse_csr, torch.sparse_coo, torch.sparse_csc)

#: This has our name for each of PyG's reductions.
REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "mean", "min": "min", "max": "max", "amin": "min", "amax": "max"}


def are_plain_weights(values: Tensor | None) -> bool:
    return values is None or (values.is_cpu and values.dim() == 1 and values.is_floating_point())


def takes(other: Any, width: int | None) -> bool:
    """Returns whether we multiply by this operand. A GPU's indices would have to be compared on the host."""
    if not (is_dense(other) and other.is_cpu and other.is_floating_point() and other.dim() >= 2):
        return False
    return width is None or other.shape[-2] == width


def spmm(original: Original, src: Any, other: Tensor, reduce: str = "sum") -> Any:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        return NotImplemented
    if is_torch_sparse(src):
        if src.is_cuda() or not (are_plain_weights(src.storage.value()) and takes(other, src.size(1))):
            return NotImplemented
        return by_dense(with_known_indices(from_sparse_tensor(src)), other, reduce, {})[0]
    # PyG passes an `EdgeIndex` on to `matmul`.
    return NotImplemented if is_edge_index(src) else spmm_of_tensor(src, other, reduce)


@untraced
def spmm_of_tensor(src: Any, other: Tensor, reduce: str) -> Any:
    if edges := edges_of(src):
        if not (src.is_cpu and takes(other, src.shape[1])):
            return NotImplemented
        return by_dense(edges.operand(), other, reduce, {})[0]
    if not isinstance(src, Tensor) or is_wrapped(src) or src.layout not in LAYOUTS:
        return NotImplemented
    is_plain = src.is_cpu and src.is_floating_point() and src.dim() == src.sparse_dim() == 2
    if not (is_plain and takes(other, src.shape[1]) and other.dim() == 2):
        return NotImplemented
    if src.layout == torch.sparse_csr and not src.requires_grad:
        # Under a mean, a minimum or a maximum, PyG keeps a CSR tensor's repeats apart.
        with outside_transforms():
            src = Entries(src.crow_indices(), src.col_indices(), src.values(), (src.shape[0], src.shape[1]), "csr")
        src = with_known_indices(src)
    return by_dense(src, other, reduce, {})[0]


def matmul(
    original: Original,
    input: Any,
    other: Any,
    input_value: Tensor | None = None,
    other_value: Tensor | None = None,
    reduce: str = "sum",
    transpose: bool = False,
) -> Any:
    has_plain_weights = are_plain_weights(input_value) and are_plain_weights(other_value)
    if not (input.is_cpu and has_plain_weights and reduce in REDUCTIONS):
        return NotImplemented
    if is_edge_index(other):
        return matmul_of_edges(input, other, input_value, other_value, reduce, transpose)
    is_sorted = input.is_sorted_by_col if transpose else input.is_sorted_by_row
    if not is_sorted or other_value is not None or not takes(other, None):
        return NotImplemented
    entries = from_edge_index(input, input_value)
    entries = transposed(entries) if transpose else entries
    return by_dense(entries, other, REDUCTIONS[reduce], {})[0] if takes(other, entries.shape[1]) else NotImplemented


@untraced
def matmul_of_edges(
    a: Any, b: Any, a_values: Tensor | None, b_values: Tensor | None, reduce: str, transpose: bool
) -> Any:
    if REDUCTIONS[reduce] != "sum" or not (a.is_sorted and b.is_sorted and b.is_cpu):
        return NotImplemented
    left, right = from_edge_index(a, a_values), from_edge_index(b, b_values)
    left = transposed(left) if transpose else left
    if left.shape[1] != right.shape[0]:
        return NotImplemented
    index, values = by_sparse("matmul", left, right, {})
    result = type(a)(index.to(a.dtype), sparse_size=(left.shape[0], right.shape[1]), sort_order="row")
    result.get_indptr()  # PyG's own result comes with its offsets.
    return result, values


def gcn_norm(
    original: Original,
    edge_index: Any,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> Any:
    """Normalises an adjacency as its list of edges. PyG would add a second loop to a node that has one."""
    edges = edges_of(edge_index)
    if edges is None or edge_index.shape[0] != edge_index.shape[1]:
        return NotImplemented
    refuse_separate_weights(edge_weight)
    return normalised(original, edges, improved, add_self_loops, dtype), None


@untraced
def normalised(original: Original, edges: Edges, improved: bool, add_self_loops: bool, dtype: Any) -> Tensor:
    nodes, weights = edges.entries.shape[0], edges.entries.values

    def compute() -> Tensor:
        index, scaled = original(edges.edge_index(), weights, nodes, improved, add_self_loops, dtype=dtype)
        return adjacency(index, nodes, scaled)

    if not edges.is_constant():
        return compute()
    key = improved, add_self_loops, dtype, torch.is_inference_mode_enabled()
    if key not in edges.normalised:
        with outside_transforms():
            edges.normalised[key] = compute()
    return edges.normalised[key]


def remove_self_loops(original: Original, edge_index: Any, edge_attr: Tensor | None = None) -> Any:
    """Gives a layer of attention an adjacency's list of edges. PyG would go on to merge the repeats of a tensor."""
    edges = edges_of(edge_index)
    return NotImplemented if edges is None or edge_attr is not None else original(edges.edge_index())

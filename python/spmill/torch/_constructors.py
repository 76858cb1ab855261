"""Recomputes the gradients of the values from which a caller has built a sparse tensor.

Torch's constructors read the indices again in the backward pass, and drop second derivatives in silence.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._compressed import Indices, sort_entries
from .._tracing import untraced
from ._values import ValuesAt, stored_entries, without_blocks

# These name the autograd nodes of torch's sparse constructors, and of operations that may follow one.
CONSTRUCTORS = ("SparseCooTensorWithDimsAndTensorsBackward", "SparseCompressedTensorBackward")
SPARSE_OPERATIONS = (
    *("CoalesceBackward", "ToSparse", "ToCopyBackward", "CloneBackward", "AliasBackward"),
    *("TBackward", "TransposeBackward", "PermuteBackward"),
    *("AddBackward", "SubBackward", "MulBackward", "DivBackward", "NegBackward"),
)


class ConstructorGradient:
    """A hook that recomputes the gradient of the values from which the caller built a sparse tensor."""

    def __init__(self) -> None:
        #: The tensor's indices, as each product that has sent it a gradient in this backward pass saw them.
        self.expected: list[Indices] = []

    def expect_gradient_of(self, reader: Tensor, indices: Indices) -> None:
        reader.register_hook(lambda _: self.expected.append(indices))

    @untraced
    def __call__(self, of_inputs: tuple[Tensor | None], of_outputs: tuple[Tensor | None]) -> tuple[Tensor] | None:
        [torchs_gradient], [upstream] = of_inputs, of_outputs
        expected, self.expected = self.expected, []
        if not expected or torchs_gradient is None or upstream is None:
            return None
        if not all(expected[0].equals(indices) for indices in expected[1:]):
            raise RuntimeError("a sparse tensor's indices changed between two products; build a tensor for each")
        pattern, reordering = sort_entries(expected[0], merge_repeats=True)
        gradient = ValuesAt.apply(without_blocks(upstream), pattern)
        if reordering is not None:
            gradient = gradient[torch.from_numpy(reordering.targets)]
        return (gradient.to(torchs_gradient),)


def repair_constructors(tensor: Tensor, values: Tensor) -> None:
    """Hooks each constructor that the tensor came from, for the gradient of the `values` that were read from it."""
    pending, seen = [tensor.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.name().startswith(SPARSE_OPERATIONS):
            pending += [source for source, _ in node.next_functions]
        elif node.name().startswith(CONSTRUCTORS):
            repair_constructor(node, values)


def repair_constructor(node: Any, values: Tensor) -> None:
    try:
        result = node._saved_result
    except RuntimeError:
        # A backward pass has freed the node, or its result has changed in place. Torch refuses a pass through it.
        return
    if result.dim() - result.dense_dim() != 2 or result.layout in (torch.sparse_bsr, torch.sparse_bsc):
        return
    if "spmill" not in node.metadata:
        node.metadata["spmill"] = ConstructorGradient()
        node.register_hook(node.metadata["spmill"])
    node.metadata["spmill"].expect_gradient_of(values, stored_entries(result)[0].copy())

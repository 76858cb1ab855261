"""Splits a sparse operand into a pattern, which is converted once, and values, which change as a model learns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .._arrays import describe
from .._call import Call
from .._compressed import Compressed, Indices, Reordering
from .._gpu_products import kept
from .._interop import index_tensor, is_scipy, is_sparse_tensor, is_torch_sparse, torch_sparse_indices
from .._matrix import Matrix
from ._constructors import repair_constructors
from ._entries import Entries, from_edge_index, is_edge_index
from ._sorting import sorted_pattern, transposed_pattern
from ._types import working_type
from ._values import SortedValues, stored_entries, without_blocks


class Pattern:
    """The positions of a matrix's entries. If the matrix has weights of its own, they are constants."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self._transpose: tuple[Compressed, Tensor] | None = None

    def transpose(self) -> tuple[Compressed, Tensor]:
        """Returns the transposed pattern and, for each of its entries, that entry's position in this one."""
        if self._transpose is None:
            self._transpose = transposed_pattern(self.matrix._in_memory())
        return self._transpose

    def mean_scales(self, model: Tensor) -> Tensor:
        """Returns a column of one over each row's count of entries, in the type in which the model is computed."""
        real = working_type(model.dtype)

        def make() -> Tensor:
            counts = torch.from_numpy(self.matrix._in_memory().offsets.astype("f8")).diff()
            return counts.reciprocal().where(counts > 0, 0).to(real).to(model.device)[:, None]

        return kept(self.matrix._data, ("mean", model.device, real), make)

    def bind(self, call: Call, name: str, values: Tensor | None, with_transpose: bool = False) -> None:
        """Makes it the input `name` of a call, with `values` for its weights unless those are `None`."""
        self.matrix._bind(call, name)
        if not isinstance(data := self.matrix._data, Compressed):
            return
        matrix = data.checked if values is None else data.checked.reweighted(describe(values.contiguous()))
        if with_transpose and values is None:
            matrix = matrix.with_transpose(self.matrix.T._in_memory().checked)
        elif with_transpose and values is not None:
            transposed, positions = self.transpose()
            matrix = matrix.with_transpose(
                transposed.checked.reweighted(describe(values.cpu().index_select(0, positions)))
            )
        call.operands[name] = matrix


@dataclass
class Operand:
    """A sparse operand, as the engine takes it."""

    pattern: Pattern
    #: The values in the pattern's order, with any heads after that axis, or `None` if the pattern's own weights apply.
    values: Tensor | None = None
    #: The type in which the caller holds those values.
    dtype: torch.dtype | None = None
    #: Relates the pattern's order to the one in which the caller counts entries, if those differ.
    reordering: Reordering | None = None

    def grown_to(self, nodes: int) -> Operand:
        grown = self.pattern.matrix._grown_to(nodes)
        return self if grown is self.pattern.matrix else Operand(Pattern(grown))

    def listed_arg(self, arg: Tensor | None) -> Tensor | None:
        """Renumbers an arg for the caller, who counts entries in a list whose length marks an empty row."""
        if arg is None or self.reordering is None:
            return arg
        return torch.from_numpy(np.append(self.reordering.sources, len(self.reordering.targets))).to(arg.device)[arg]

    def sorted_arg(self, arg: Tensor) -> Tensor:
        """Undoes `listed_arg`."""
        if self.reordering is None:
            return arg.contiguous()
        return torch.from_numpy(np.append(self.reordering.targets, len(self.reordering.sources))).to(arg.device)[arg]


@dataclass
class CacheEntry:
    """A converted pattern, with a private copy of the indices that it was converted from."""

    indices: Indices
    pattern: Pattern
    reordering: Reordering | None


# The key is the tensor or the storage that owns the indices. It only finds entries and bounds their life. Neither
# an address nor a version counter proves that indices are unchanged, so they are compared on every use.
CACHE = WeakIdKeyDictionary()

# For the storage of each handle, this has the pattern that the handle stands for.
HANDLES = WeakIdKeyDictionary()


def converted(owner: Any, indices: Indices, merge_repeats: bool, slot: bool = False) -> CacheEntry:
    """An owner has two slots, since a list of edges is read both as a matrix and as its transpose."""
    slots: dict[bool, CacheEntry] = CACHE.get(owner) or CACHE.setdefault(owner, {})
    entry = slots.get(slot)
    if entry is None or not entry.indices.equals(indices):
        indices = indices.copy()
        pattern, reordering = sorted_pattern(indices, merge_repeats)
        entry = slots[slot] = CacheEntry(indices, Pattern(Matrix(pattern, options={"quiet": True})), reordering)
    return entry


def handle_of(pattern: Pattern) -> Tensor:
    """Returns a tensor that stands for a pattern in an operator's arguments, and keeps it alive."""
    handle = torch.zeros(1, dtype=torch.int64, device="cpu")
    HANDLES[handle.untyped_storage()] = pattern
    return handle


def sparse_operand(matrix: Any) -> Operand:
    if isinstance(matrix, Matrix) or is_scipy(matrix):
        return Operand(Pattern(matrix if isinstance(matrix, Matrix) else Matrix._convert(matrix, {})))
    if is_torch_sparse(matrix):
        return from_torch_sparse(matrix)
    if is_sparse_tensor(matrix):
        return from_tensor(matrix)
    if isinstance(matrix, Entries):
        return from_entries(matrix)
    if is_edge_index(matrix):
        return from_entries(from_edge_index(matrix))
    raise TypeError(f"a sparse matrix is wanted here, not a {type(matrix).__name__}; see spmill.sparse")


def from_torch_sparse(matrix: Any) -> Operand:
    entry = converted(matrix.storage.col(), torch_sparse_indices(matrix), merge_repeats=False)
    return with_listed_values(entry, matrix.storage.value())


def from_entries(entries: Entries) -> Operand:
    rows, columns, values = entries.rows, entries.columns, entries.values
    if entries.layout == "handle":
        if (pattern := HANDLES.get(rows.untyped_storage())) is None:
            raise RuntimeError("a traced program cannot take a SparseMatrix elsewhere; trace it on an index and values")
        return Operand(pattern, values, None if values is None else values.dtype)
    indices = Indices(entries.shape, describe(rows)[0], describe(columns)[0], entries.layout == "csr")
    # Each call makes new views of an index, so their storage is the owner.
    slot = columns.storage_offset() < rows.storage_offset()
    return with_listed_values(converted(columns.untyped_storage(), indices, merge_repeats=False, slot=slot), values)


def with_listed_values(entry: CacheEntry, values: Tensor | None) -> Operand:
    if values is None:
        return Operand(entry.pattern, reordering=entry.reordering)
    if values.shape[:1] != (count := len(entry.indices.columns),):
        raise ValueError(f"there are {count} entries, but the values have the shape {tuple(values.shape)}")
    in_order = (
        values
        if entry.reordering is None
        else values.index_select(0, index_tensor(entry.reordering.sources, values.device))
    )
    return Operand(entry.pattern, in_order, values.dtype, entry.reordering)


def from_tensor(matrix: Tensor) -> Operand:
    listed = without_blocks(matrix)
    entry = converted(matrix, stored_entries(listed)[0], merge_repeats=True)
    values = SortedValues.apply(listed, entry.pattern.matrix._in_memory(), entry.reordering)
    if values.requires_grad:
        repair_constructors(listed, values)
    # The caller counts entries as `values()` lists them. Where torch would first coalesce, that is our order.
    lists_its_own = listed.layout == torch.sparse_csr or (listed.is_sparse and listed.is_coalesced())
    return Operand(entry.pattern, values, matrix.dtype, entry.reordering if lists_its_own else None)

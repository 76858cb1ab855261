"""Matrices in CSR form, and the sorting that brings a list of entries into it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, describe
from ._dtypes import NAMES
from ._tensors import is_tensor


@dataclass(eq=False)
class Compressed:
    """A CSR matrix whose rows are sorted by column, in the types that the engine takes. It owns its arrays."""

    shape: tuple[int, int]
    offsets: Array
    columns: Array
    weights: Array | None
    _checked: _native.Csr | None = field(default=None, repr=False)

    @property
    def checked(self) -> _native.Csr:
        """The engine's view of the arrays, which it validates on first use."""
        # This package never uses `functools.cached_property`: its lock may be held for good in a forked child.
        if self._checked is None:
            arrays = (array for array in (self.offsets, self.columns, self.weights) if array is not None)
            self._checked = _native.Csr(self.shape, [(array, NAMES[array.dtype], False) for array in arrays])
        return self._checked

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressed, (self.shape, self.offsets, self.columns, self.weights)

    @staticmethod
    def from_result(parts: Any) -> Compressed:
        """Wraps a sparse result of the engine."""
        (rows, width), offsets, columns, weights = parts
        return Compressed((rows, width), np.asarray(offsets), np.asarray(columns), np.asarray(weights))

    def narrowed(self) -> Compressed:
        """Returns it with 32-bit offsets, which the kernels take as they are, if those can hold them."""
        offsets = self.offsets.astype(np.int32) if len(self.columns) < 2**31 else self.offsets
        return Compressed(self.shape, offsets, self.columns, self.weights)

    def with_weights(self, weights: Array | None) -> Compressed:
        return Compressed(self.shape, self.offsets, self.columns, weights)

    def rows(self) -> Array:
        """Returns each entry's row."""
        return expand_offsets(self.offsets, self.shape[0], len(self.columns))


@dataclass(eq=False)
class Indices:
    """The positions of a matrix's entries as its owner lists them, which may be in any order and repeat."""

    shape: tuple[int, int]
    #: The row of each entry or, if `is_compressed`, the offset of each row.
    rows: Array
    columns: Array
    is_compressed: bool = False

    def copy(self) -> Indices:
        return Indices(self.shape, self.rows.copy(), self.columns.copy(), self.is_compressed)

    def equals(self, other: Indices) -> bool:
        same_form = self.shape == other.shape and self.is_compressed == other.is_compressed
        return same_form and np.array_equal(self.rows, other.rows) and np.array_equal(self.columns, other.columns)

    def row_of_each_entry(self) -> Array:
        return expand_offsets(self.rows, self.shape[0], len(self.columns)) if self.is_compressed else self.rows


@dataclass(eq=False)
class Reordering:
    """Relates the entries as they were listed to the entries of the sorted matrix."""

    #: For each sorted entry, the position in the list of the first entry that went into it.
    sources: Array
    #: For each listed entry, the position of the sorted entry that it went into.
    targets: Array

    def apply(self, weights: Array) -> Array:
        """Sorts the listed weights, and sums those of merged entries in f64."""
        if len(self.sources) == len(self.targets):
            return np.take(weights, self.sources)
        return np.bincount(self.targets, weights, len(self.sources)).astype(weights.dtype)


def as_weights(values: Any) -> Array:
    """Copies values as f32 if that holds their type exactly, and else as f64."""
    array = describe(values.float() if is_tensor(values) and values.element_size() < 4 else values)[0]
    if array.ndim != 1:
        raise ValueError(f"an entry has one weight, but these have the shape {array.shape}")
    return np.array(array, np.result_type(array.dtype, np.float32))


def check_offsets(offsets: Array, rows: int, entries: int) -> None:
    if len(offsets) != rows + 1 or offsets[0] != 0 or offsets[-1] != entries or not is_ascending(offsets):
        raise ValueError(f"{rows} rows need {rows + 1} offsets, which rise from 0 to {entries}")


def expand_offsets(offsets: Array, rows: int, entries: int) -> Array:
    """Returns each entry's row, given each row's offset."""
    check_offsets(offsets, rows, entries)
    return np.repeat(np.arange(rows), np.diff(offsets))


def compress_rows(sorted_rows: Array, count: int) -> Array:
    """Returns each row's offset, given each entry's row."""
    return np.searchsorted(sorted_rows, np.arange(count + 1))


def is_ascending(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def sort_keys(rows: Array, columns: Array) -> Array:
    """Returns a number for each entry, which orders the entries by row and then by column."""
    keys: Array = (rows.astype(np.uint64) << np.uint64(32)) | columns.astype(np.uint64)
    return keys


def check_bounds(indices: Indices) -> None:
    height, width = indices.shape
    axes = [("columns", indices.columns, width)]
    if indices.is_compressed:
        check_offsets(indices.rows, height, len(indices.columns))
    elif len(indices.rows) == len(indices.columns):
        axes.append(("rows", indices.rows, height))
    else:
        raise ValueError(f"the entries have {len(indices.rows)} rows, but {len(indices.columns)} columns")
    for name, ids, size in axes:
        if size >= 2**32:
            raise ValueError(f"a matrix has fewer than 2**32 {name}, but this one has {size}")
        if len(ids) and not 0 <= ids.min() <= ids.max() < size:
            raise ValueError(f"the {name} run from {ids.min()} to {ids.max()}, which is outside {height} x {width}")


def pattern_of(shape: tuple[int, int], offsets: Array, columns: Array) -> Compressed:
    """Copies sorted indices into a matrix with no weights."""
    offset_type = np.int32 if len(columns) < 2**31 else np.int64
    return Compressed(shape, offsets.astype(offset_type), columns.astype(np.uint32), None)


def pattern_if_sorted(indices: Indices, allow_repeats: bool) -> Compressed | None:
    """Checks the indices, and returns their pattern if they need neither sorting nor merging."""
    check_bounds(indices)
    if not (indices.is_compressed or is_ascending(indices.rows)):
        return None
    offsets = indices.rows if indices.is_compressed else compress_rows(indices.rows, indices.shape[0])
    columns = indices.columns
    starts_a_row = np.zeros(len(columns) + 1, bool)
    starts_a_row[offsets] = True
    follows = columns[1:] >= columns[:-1] if allow_repeats else columns[1:] > columns[:-1]
    return pattern_of(indices.shape, offsets, columns) if (starts_a_row[1:-1] | follows).all() else None


def sort_entries(indices: Indices, merge_repeats: bool) -> tuple[Compressed, Reordering | None]:
    """Returns the sorted pattern and, unless the entries were in that order, how they were moved."""
    if pattern := pattern_if_sorted(indices, allow_repeats=not merge_repeats):
        return pattern, None
    rows = indices.row_of_each_entry()
    keys = sort_keys(rows, indices.columns)
    order = np.argsort(keys, kind="stable")
    is_first = np.ones(len(order), bool)
    if merge_repeats:
        is_first[1:] = np.diff(keys[order]) != 0
    sources, targets = order[is_first], np.empty_like(order)
    targets[order] = np.cumsum(is_first) - 1
    offsets = compress_rows(rows[sources], indices.shape[0])
    return pattern_of(indices.shape, offsets, indices.columns[sources]), Reordering(sources, targets)


def from_entries(indices: Indices, values: Any, merge_repeats: bool) -> Compressed:
    """Copies a list of entries, which has no weights if `values` is `None`."""
    pattern, reordering = sort_entries(indices, merge_repeats)
    if values is None:
        return pattern
    weights = as_weights(values)
    return pattern.with_weights(weights if reordering is None else reordering.apply(weights))


def from_weighted_edges(edges: Array, values: Any, square: bool) -> Compressed:
    """Builds the smallest matrix that holds the edges. An edge `source target` is `A[target, source]`."""
    weights = as_weights(values)
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iu" or edges.size != 2 * len(weights):
        raise ValueError(f"{len(weights)} weights need integer edges of (2, {len(weights)}), not {edges.shape}")
    sources, targets = edges if len(edges) == 2 else edges.T
    if edges.min(initial=0) < 0 or edges.max(initial=0) >= 2**32 - 1:
        raise ValueError(f"ids run from 0 to 2**32 - 2, but these run from {edges.min()} to {edges.max()}")
    height, width = (int(ids.max()) + 1 if ids.size else 0 for ids in (targets, sources))
    if square:
        height = width = max(height, width)
    return from_entries(Indices((height, width), targets, sources), weights, merge_repeats=False)

"""Recognises indices that a layer builds anew on each call, as a `GCNConv` that is not `cached` does."""

from __future__ import annotations

from dataclasses import replace

import torch

from .._tracing import is_traced
from ..torch._entries import Entries

#: This has the indices of the last product, and so keeps their converted pattern alive.
LAST: list[Entries] = []


def with_known_indices(entries: Entries) -> Entries:
    """Returns the entries with the last product's indices if those are equal, which then need no converting."""
    if is_traced():
        return entries
    for last in LAST[:]:
        is_same_form = (last.shape, last.layout) == (entries.shape, entries.layout)
        is_new = last.columns.data_ptr() != entries.columns.data_ptr()
        if (
            is_same_form
            and is_new
            and torch.equal(last.rows, entries.rows)
            and torch.equal(last.columns, entries.columns)
        ):
            return replace(last, values=entries.values)
    LAST[:] = [replace(entries, values=None)]
    return entries


def forget() -> None:
    LAST.clear()

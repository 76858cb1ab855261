"""Imports what is in memory without a disk, where the budget has room for the copies."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _native
from ._arrays import describe_for_import
from ._call import Call
from ._compressed import Compressed
from ._dtypes import DTYPES
from ._keywords import RESOURCE_OPTIONS, Keys

#: Other options, such as `report`, are about a job. Other keys for reading are about files, or give ids,
#: which only a store holds.
OPTIONS = RESOURCE_OPTIONS | {"dtype"}
READING = frozenset(
    ["undirected", "transpose", "nodes", "shape", "offset", "unweighted", "duplicates", "kind", "first_id"]
)

#: The path that the importer is told, and that messages do not show.
STAND_IN = "<given>"


def import_in_memory(source: Any, reading: Keys, call: Call) -> tuple[Compressed, bool] | None:
    """Returns a matrix, and whether it was edges with no size. Returns `None` if the import takes files."""
    if not (OPTIONS.issuperset(call.options) and READING.issuperset(reading)):
        return None
    if isinstance(source, Compressed):
        given: _native.Csr | _native.Described = source.checked
    else:
        array, name, _ = describe_for_import(source)
        given = np.require(array, requirements=["C", "A"]), name, False

    call.temporary_path = STAND_IN
    job = call.input_job({"path": STAND_IN, **reading})
    listener = call.listener()
    try:
        with call.hiding_temporary_path():
            imported = _native.import_in_memory(job, given, call.dtype(), listener)
    finally:
        listener.clear()
    if imported is None:
        return None
    (rows, width), offsets, columns, words, is_unsized = imported
    pattern = Compressed((rows, width), np.asarray(offsets), np.asarray(columns), None).narrowed()
    weights = words and np.asarray(words[0]).view(DTYPES[words[1]])[: len(pattern.columns)]
    return pattern.with_weights(weights), is_unsized

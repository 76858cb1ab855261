"""The step `map_entries`, with the vectors that its expressions read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._call import Call
from ._keywords import Keys
from ._matrix import Matrix
from ._operands import File, bind, header, operand


def map_entries_step(
    call: Call, a: Matrix | File, expr: str | None, where: str | None, top_k: int | None, vectors: Mapping[str, Any]
) -> tuple[Keys, list[Any]]:
    """Makes a matrix and its vectors inputs of the call. Returns the step, and all the operands."""
    operands = {name: operand(call, vector, {}, as_graph=False) for name, vector in vectors.items()}
    if isinstance(a, Matrix) and a._grows and operands and not a._has_ids():
        a = a._grown_to(max(header(call, next(iter(operands.values()))).shape))
    # The matrix takes a name that no vector has.
    own_name = "a"
    while own_name in operands:
        own_name += "_"
    operands[own_name] = a
    for name, each in operands.items():
        bind(call, name, each)
    step = {"name": "map_entries", "op": "map_entries", "a": own_name, "expr": expr, "where": where, "top_k": top_k}
    return step, list(operands.values())

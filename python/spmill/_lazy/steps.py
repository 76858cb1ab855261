"""Makes steps and views, each of which is checked at once."""

from __future__ import annotations

from typing import Any

from .._keywords import Keys
from .checking import checked
from .nodes import PART, VIEW, Node
from .sizes import checked_by_counting

#: The norm that a transposed matrix needs for the same result.
TRANSPOSED_NORMS: dict[Any, str | None] = {None: None, "row": "col", "col": "row"}


def step(op: str, **keys: Any) -> Node:
    node = Node(op, keys)
    try:
        return checked(node)
    except ValueError:
        chooses = any(key in node.keys for key in ("rows", "columns", "fixed"))
        if not (chooses and any(each.estimates for each in node.operands)):
            raise
    # A position may lie past an estimated length, and yet within the true one.
    return checked_by_counting(node)


def part(of: Node, suffix: str) -> Node:
    """Returns a step's hop, such as `[2]`, or its named result, such as `.u`."""
    return checked(Node(PART, {"of": of, "suffix": suffix}))


def transposed(node: Node) -> Node:
    keys = node.keys if node.op == VIEW and node.keys.get("norm") in TRANSPOSED_NORMS else {"from": named(node)}
    norm = TRANSPOSED_NORMS[keys.get("norm")]
    return view({**keys, "transpose": None if keys.get("transpose") else True, "norm": norm})


def normalized(node: Node, norm: str | None, self_loops: str | None) -> Node:
    keys = node.keys if is_transpose(node) else {"from": named(node)}
    return view({**keys, "norm": norm, "self_loops": self_loops})


def view(keys: Keys) -> Node:
    node = Node(VIEW, keys)
    return checked(node) if len(node.keys) > 1 else node.operands[0]


def is_transpose(node: Node) -> bool:
    return node.op == VIEW and node.keys.keys() == {"from", "transpose"}


def named(node: Node) -> Node:
    """Returns a node with the same values that has a name, as a view has not."""
    return step("convert", x=node) if node.op == VIEW else node

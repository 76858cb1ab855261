"""Joins each chain of `map` steps into one expression. A value that is read twice stays a step, and is computed once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from .nodes import WIDE, Expression, Node, in_order

#: An expression of more operators than this is not joined to another, which keeps both well inside the engine's limits.
MOST_OPERATORS = 30

OPERATOR = re.compile(r"[-+*/<>=]+|\w\(")


def inlined(roots: Sequence[Node]) -> list[Node]:
    """Returns nodes with the same values as `roots`, and fewer steps."""
    order = in_order(roots)
    reads = Counter([*roots, *(operand for node in order for operand in node.operands)])
    new: dict[Node, Node] = {}
    for node in order:
        if node.op != "map":
            new[node] = node.with_operands(new.__getitem__) if node.operands else node
            continue
        parts: list[str | Node] = []
        own, room = node.keys["expr"].parts, 2 * MOST_OPERATORS - operators(node)
        for position, part in enumerate(own):
            if isinstance(part, str):
                parts.append(part)
            elif is_column(part):
                parts += ["column(", new[part.operands[0]], ")"]
            elif reads[part] == 1 and joins(part, node) and operators(new[part]) <= min(room, MOST_OPERATORS):
                room -= operators(new[part])
                inner = new[part].keys["expr"].parts
                parts += inner if is_call(inner) or is_argument(own, position) else ["(", *inner, ")"]
            else:
                parts.append(new[part])
        new[node] = Node("map", {"expr": Expression(tuple(parts)), "dtype": stated_dtype(node, parts)}, node.info)
    return [new[root] for root in roots]


def is_column(node: Node) -> bool:
    """Returns whether a node only stands a vector upright, which an expression does with `column`."""
    return node.op == "concat" and len(node.operands) == 1 and len(node.operands[0].info.shape) == 1


def joins(inner: Node, outer: Node) -> bool:
    """An expression is computed in one type, so a part that needs f64 stays apart from one that does not."""
    return inner.op == "map" and reads_wide(inner) == reads_wide(outer)


def reads_wide(node: Node) -> bool:
    return any(operand.info.dtype in WIDE for operand in node.operands)


def operators(node: Node) -> int:
    return sum(len(OPERATOR.findall(part)) for part in node.keys["expr"].parts if isinstance(part, str))


def is_call(parts: Sequence[str | Node]) -> bool:
    """Returns whether an expression is one call of a function, and so needs no parentheses."""
    text = "".join(part if isinstance(part, str) else "x" for part in parts)
    if not re.match(r"\w+\(", text):
        return False
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if character == ")" and not depth:
            return position == len(text) - 1
    return False


def is_argument(parts: Sequence[str | Node], position: int) -> bool:
    """Returns whether a part is a whole argument of a function."""
    before, after = parts[max(position - 1, 0)], parts[min(position + 1, len(parts) - 1)]
    if not (isinstance(before, str) and isinstance(after, str)):
        return False
    return before.endswith(("(", ", ")) and after.startswith((")", ","))


def stated_dtype(node: Node, parts: Sequence[str | Node]) -> str | None:
    """Returns a joined expression's type, unless that is plainly what its operands give."""
    floats = {part.info.dtype or "f32" for part in parts if isinstance(part, Node)} - {"bool"}
    dtype = node.info.dtype
    return dtype if dtype not in ("bool", "i64") and floats != {dtype} else None

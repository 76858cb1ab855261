"""Joins each chain of expressions into one. A value that is read twice stays a step, and is computed once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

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
        if node.op == "map":
            new[node] = joined_map(node, new, reads)
        else:
            new[node] = node.with_operands(new.__getitem__) if node.operands else node
        if node.op == "map_entries" and reads[node.keys["a"]] == 1:
            new[node] = joined_entries(new[node])
    return [new[root] for root in roots]


def joined_map(node: Node, new: Mapping[Node, Node], reads: Mapping[Node, int]) -> Node:
    """Returns a `map` over its `new` operands, with the expressions of those that nothing else reads in its own."""
    parts: list[str | Node] = []
    own, room = node.keys["expr"].parts, 2 * MOST_OPERATORS - operators(node)
    for position, part in enumerate(own):
        if isinstance(part, str):
            parts.append(part)
        elif is_column(part):
            parts += ["column(", new[part.operands[0]], ")"]
        elif reads[part] == 1 and joins(part, node) and operators(new[part]) <= min(room, MOST_OPERATORS):
            room -= operators(new[part])
            parts += enclosed(new[part], own, position)
        else:
            parts.append(new[part])
    return Node("map", {"expr": Expression(tuple(parts)), "dtype": stated_dtype(node, parts)}, node.info)


def joined_entries(node: Node) -> Node:
    """Joins two `map_entries` that only scale, as in `left[:, None] * a * right`."""
    inner = node.keys["a"]
    if inner.op != "map_entries" or not node.keys.keys() == inner.keys.keys() == {"a", "expr"}:
        return node
    own = node.keys["expr"].parts
    uses = [part for part in own if isinstance(part, str) and "value" in part]
    if uses != ["value"] or operators(inner) > MOST_OPERATORS:
        return node
    position = own.index("value")
    parts = (*own[:position], *enclosed(inner, own, position), *own[position + 1 :])
    return Node("map_entries", {"a": inner.keys["a"], "expr": Expression(parts)}, node.info)


def enclosed(inner: Node, outer: Sequence[str | Node], position: int) -> Sequence[str | Node]:
    """Returns a step's expression as it stands at a position in another."""
    parts: Sequence[str | Node] = inner.keys["expr"].parts
    return parts if is_call(parts) or is_argument(outer, position) else ["(", *parts, ")"]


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

"""The graph of inputs and steps that stands behind a lazy value."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from .._keywords import Keys

#: The nodes that are no steps: an input, a view of an operand, a step's hop or named result, and a value
#: of which only the description is given.
INPUT, VIEW, PART, KNOWN = "input", "view", "part", "known"

#: The types with values that f32 would round.
WIDE = frozenset(["f64", "i32", "u32", "i64", "u64"])


class Info(NamedTuple):
    """What the engine says of a value before it exists."""

    shape: tuple[int, ...]
    dtype: str | None
    #: The likely number of entries, or `None` if it is dense.
    nnz: int | None
    #: Whether the shape is sure. That of a text table or an edge list is not, until it is read.
    exact: bool


@dataclass(frozen=True)
class Expression:
    """The text of an expression, with nodes where it will have names."""

    parts: tuple[str | Node, ...]


@dataclass(frozen=True)
class Held:
    """An input that is no file of the user's. Two with the same `identity` have the same values."""

    identity: object
    #: A `Matrix`, the description of an array, or whatever keeps a temporary file alive.
    operand: Any = field(repr=False)
    #: The caller's own object, whose class a result may take, and which no output may replace.
    source: Any = field(repr=False)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Lazy is pickled only if all its inputs are files; save the others, and give their paths")


class Node:
    """An input or a step, with the keys that it has in a plan, where nodes stand for names.

    Nodes that compute the same thing are equal, so a set or a dict merges them.
    """

    #: What it will be. A node has this once it is checked.
    info: Info
    #: The lengths in its shape that are only estimates.
    estimates: frozenset[int] = frozenset()
    #: Whether such an estimate is that of a text table's rows.
    is_from_text = False
    #: Whether it is a dense input that is read as edges where a graph is expected.
    may_be_edges = False
    #: For an input of unsure size, what stands in for it once it has been counted.
    counted: Node | None = None
    #: For edges that another operand has given their size, the input as it was before.
    unsized: Node | None = None

    def __init__(self, op: str, keys: Keys, info: Info | None = None, has_ids: bool = False) -> None:
        self.op = op
        self.keys = {key: plain(value) for key, value in keys.items() if value is not None}
        self.operands = list(nodes_in(list(self.keys.values())))
        self.has_ids: bool = has_ids or any(operand.has_ids for operand in self.operands)
        self.digest = hashlib.blake2b(repr((op, sorted(self.keys.items()))).encode(), digest_size=16).hexdigest()
        if info is not None:
            self.info = info

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{self.op} {self.digest}>"

    @property
    def is_sparse(self) -> bool:
        return self.info.nnz is not None

    @property
    def is_step(self) -> bool:
        return self.op not in (INPUT, VIEW, PART, KNOWN)

    def with_operands(self, replace: Callable[[Node], Node]) -> Node:
        """Returns the same node over other operands, which must have the same shapes."""
        return Node(self.op, substitute(self.keys, replace), self.info, self.has_ids)


def plain(value: Any) -> Any:
    """Returns a key's value as lists and numbers, which the caller cannot change and whose `repr` is exact."""
    if isinstance(value, (list, tuple)):
        return [plain(member) for member in value]
    return value.tolist() if hasattr(value, "tolist") else value


def nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, (list, Expression)):
        for member in value if isinstance(value, list) else value.parts:
            yield from nodes_in(member)


def substitute(value: Any, replace: Callable[[Node], Any]) -> Any:
    """Returns a copy of some keys in which each node is replaced."""
    if isinstance(value, Node):
        return replace(value)
    if isinstance(value, Expression):
        return Expression(tuple(substitute(part, replace) for part in value.parts))
    if isinstance(value, dict):
        return {key: substitute(member, replace) for key, member in value.items()}
    return [substitute(member, replace) for member in value] if isinstance(value, list) else value


def in_order(roots: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Lists each node once, after its operands. It passes over the operands of a node that it does not enter.

    A loop of many turns makes a deep graph, so this does not recurse.
    """
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            pending.append((node, True))
            pending += [(operand, False) for operand in reversed(node.operands) if enters(node)]
    return list(done)

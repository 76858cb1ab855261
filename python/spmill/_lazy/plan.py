"""Writes nodes as a plan. Their names depend on nothing but the graph, so the same code gives the same plan."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._call import Call
from .._keywords import Keys
from .._matrix import Matrix
from .._operands import bind
from .nodes import INPUT, KNOWN, PART, VIEW, Expression, Node, in_order, substitute

#: The words that mean something else in an expression.
RESERVED = frozenset(["inf", "nan", "value", "row", "col"])


class Plan:
    """The inputs and steps that some nodes need. Its inputs in memory become the operands of a call."""

    def __init__(
        self,
        roots: Sequence[Node],
        call: Call,
        wished_names: Mapping[Node, str] | None = None,
        is_given: Callable[[Node], bool] = lambda _: False,
    ) -> None:
        """A node that `is_given` is not computed. The plan reads it as an input that is only described."""
        self.call = call
        self.names: dict[Node, str] = {}
        self.steps: dict[Node, Keys] = {}
        self.known: dict[str, Keys] = {}
        self._taken = dict.fromkeys(RESERVED, 1)
        for node, name in (wished_names or {}).items():
            self._name(node, name)
        for node in in_order(roots, lambda node: not is_given(node)):
            if node.op == KNOWN or is_given(node):
                self.known[self._name(node, wished_name(node))] = node.info._asdict()
            elif node.op == INPUT:
                self._add_input(node)
            elif node.op == PART:
                self.names[node] = self.names[node.keys["of"]] + node.keys["suffix"]
            elif node.op != VIEW:
                self.steps[node] = {"name": self._name(node, node.op), "op": node.op, **self._spell(node.keys)}

    def job(self) -> _native.Job:
        steps = list(self.steps.values())
        return _native.Job({**self.call.settings(), "inputs": self.call.files, "step": steps})

    def _name(self, node: Node, wish: str) -> str:
        """Returns a node's name. The first of several that wish for one gets it, and the others are numbered."""
        if node not in self.names:
            name = wish
            while name in self._taken:
                self._taken[wish] += 1
                name = f"{wish}_{self._taken[wish]}"
            self._taken[name], self.names[node] = 1, name
        return self.names[node]

    def _add_input(self, node: Node) -> None:
        name, keys = self._name(node, wished_name(node)), self._spell(node.keys)
        held = keys.pop("held", None)
        if "path" in keys:
            self.call.files[name] = keys
            return
        bind(self.call, name, held.operand)
        if not isinstance(held.source, Matrix):
            self.call.sources.append(held.source)

    def _spell(self, keys: Keys) -> Keys:
        texts = {key: self._text(each) for key, each in keys.items() if isinstance(each, Expression)}
        spelt: Keys = substitute(keys | texts, self._operand)
        return spelt

    def _operand(self, node: Node) -> str | Keys:
        """Returns a name, or the keys of a view."""
        return self.names[node] if node in self.names else self._spell(node.keys)

    def _text(self, expression: Expression) -> str:
        def quoted(name: str) -> str:
            return name if re.fullmatch(r"\w+(\[\d+])?", name, re.ASCII) else f"`{name}`"

        return "".join(part if isinstance(part, str) else quoted(self.names[part]) for part in expression.parts)


def wished_name(node: Node) -> str:
    if node.op != INPUT:
        return str(node.keys["name"]) if node.op == KNOWN else node.op
    if "held" not in node.keys:
        return name_of(node.keys["path"])
    return "table" if "path" in node.keys else "sparse" if isinstance(node.keys["held"].operand, Matrix) else "array"


def name_of(path: Any) -> str:
    """Returns a name that recalls a file, or its member, and that an expression can use."""
    file, _, member = Path(path[0] if isinstance(path, list) else path).name.partition(":")
    name = re.sub(r"\W+", "_", member or file.partition(".")[0], flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"file_{name}".rstrip("_")

"""Says in a few lines what a lazy value is. It reads no file."""

from __future__ import annotations

from .._call import Call
from .inlining import inlined
from .nodes import INPUT, Node
from .plan import Plan
from .values import Value

#: A longer plan is shown without its middle.
MOST_LINES = 40


def outline(value: Value) -> tuple[str, list[tuple[str, str]]]:
    """Returns its shape and type, and the name and meaning of each of its inputs and steps."""
    [root] = inlined([value.node])
    root = root if root.is_step or root.op == INPUT else Node("convert", {"x": root}, root.info)
    plan = Plan([root], Call({}))
    lines = [(name, input_text(node, plan)) for node, name in plan.names.items() if node.op == INPUT]
    for step in plan.steps.values():
        keys = {key: each for key, each in step.items() if key not in ("name", "op")}
        lines.append((step["name"], step["expr"] if step["op"] == "map" else call_text(step["op"], keys)))
    if (spare := len(lines) - MOST_LINES) > 0:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = [("...", f"{spare} more")]
    return summary(value), lines


def summary(value: Value) -> str:
    axes = " x ".join(map(str, value.likely_shape())) or "one number"
    if not value.node.info.exact and value.ndim:
        axes = "size not yet counted" if value.is_sparse else f"about {axes}"
    return f"{axes}, {'sparse ' if value.is_sparse else ''}{value.dtype}"


def input_text(node: Node, plan: Plan) -> str:
    if "held" in node.keys:
        return f"{type(node.keys['held'].source).__name__}: {summary(Value.of(node))}"
    return call_text("read", plan.call.files[plan.names[node]])


def call_text(function: str, keys: dict[str, object]) -> str:
    texts = (f"{key}={each if len(str(each)) <= 200 else '[...]'}" for key, each in keys.items() if each is not None)
    return f"{function}({', '.join(texts)})"

"""Has the engine check a node from headers, and say what it will be. So no rule of shapes or types is repeated here."""

from __future__ import annotations

import contextlib
import json

from .. import _native
from .._call import Call
from .nodes import INPUT, KNOWN, PART, VIEW, Info, Node, substitute
from .plan import Plan


def checked(node: Node) -> Node:
    """Gives a new node its description, or raises what is wrong with it."""
    node.info = describe(node) or guess(node)
    return node


def describe(node: Node) -> Info | None:
    """Returns nothing if the node does not suit sizes that are only estimates."""
    probe = {VIEW: Node("convert", {"x": node}), INPUT: Node("select", {"x": node})}.get(node.op, node)
    fresh = {node, probe, step_of(node)}
    plan = Plan([probe], Call({}), is_given=lambda each: each not in fresh and is_described(each))
    # An `svd` has no result of its own, so its first stands for it.
    last = plan.names[probe] + (".u" if node.op == "svd" else "")
    name = plan.names[node] if node.op == INPUT else last
    answer = _native.describe(plan.job(), plan.call.operands, json.dumps(plan.known), list({name, last}))
    found = json.loads(answer).get(name)
    return found and Info(tuple(found["shape"]), found["dtype"], found["nnz"], found["exact"])


def step_of(node: Node) -> Node:
    return node.operands[0] if node.op == PART else node


def is_described(node: Node) -> bool:
    """Returns whether a check needs only a node's description. Ids and estimates need all that they come from."""
    if node.op == INPUT:
        return "path" not in node.keys and not node.info.exact
    return node.op != VIEW and node.info.exact and not node.has_ids


def guess(node: Node) -> Info:
    """Describes a node on the assumption that an estimated length is one of the other operands' lengths.

    If none will do, the node is a mistake, and the error is that for the estimates as they stand.
    """
    operands = step_of(node).operands
    estimates = dict.fromkeys(length for each in operands if not each.info.exact for length in each.info.shape)
    lengths = dict.fromkeys(length for each in operands for length in each.info.shape)
    longest = max(lengths)
    changes = [{}, *({old: new} for old in sorted(estimates, reverse=True) for new in sorted(lengths, reverse=True))]
    for change in [*changes, {max(each.info.shape): longest for each in operands if not each.info.exact}]:
        with contextlib.suppress(ValueError):
            return assuming(node, change)
    return assuming(node, {})


def assuming(node: Node, lengths: dict[int, int]) -> Info:
    def stand_in(operand: Node) -> Node:
        info = operand.info
        shape = tuple(length if info.exact or length == 1 else lengths.get(length, length) for length in info.shape)
        is_mask = operand.op == INPUT and info.dtype == "bool"
        return operand if is_mask else Node(KNOWN, {"of": operand.digest}, info._replace(shape=shape, exact=True))

    step = Node(step_of(node).op, substitute(step_of(node).keys, stand_in))
    info = describe(Node(PART, {**node.keys, "of": step}) if node.op == PART else step)
    if info is None:
        raise ValueError(f"this `{step.op}` cannot be checked; give its edge lists their `nodes` or `shape`")
    return info._replace(exact=False)

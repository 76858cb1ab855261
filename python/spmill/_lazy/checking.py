"""Has the engine check a node from headers, and say what it will be. So no rule of shapes or types is repeated here."""

from __future__ import annotations

import contextlib
import json

from .. import _native
from .._call import Call
from .nodes import INPUT, KNOWN, PART, VIEW, Info, Node, substitute
from .plan import Plan, wished_name


def checked(node: Node) -> Node:
    """Gives a new node its description, or raises what is wrong with it."""
    if node.op == INPUT:
        return checked_input(node)
    # To settle a doubt about a text table's estimated rows, the engine would decode it all, at each line.
    reads_text = any(each.is_from_text for each in step_of(node).operands)
    info = None if reads_text else describe(node)
    if info is None:
        info, node.estimates = guess(node)
    elif not info.exact:
        node.estimates = frozenset(info.shape) - {1}
        with contextlib.suppress(ValueError):
            info, node.estimates = guess(node)
    if counts_entries(node):
        node.estimates = frozenset(info.shape)
    node.info = info._replace(exact=not node.estimates)
    node.is_from_text = reads_text and not node.info.exact
    return node


def checked_input(node: Node) -> Node:
    info = describe(node)
    assert info is not None, "an input is described by its header alone"
    node.info = info
    if not info.exact:
        node.is_from_text = not node.is_sparse
        rows = info.shape[-1] if node.keys.get("transpose") else info.shape[0]
        node.estimates = frozenset(info.shape if node.is_sparse else [rows])
    return node


def counts_entries(node: Node) -> bool:
    """Returns whether a node has a value for each entry of a matrix whose entries are not counted yet."""
    if node.op != "gradient" or not (matrix := node.keys[node.keys["wrt"]]).is_sparse:
        return False
    source = matrix.operands[0] if matrix.op == VIEW else matrix
    is_in_memory = source.op == INPUT and "path" not in source.keys
    is_plain_store = source.keys.keys() == {"path"} and str(source.keys["path"]).lower().endswith(".spm")
    return not (is_in_memory or is_plain_store)


def describe(node: Node) -> Info | None:
    """Returns nothing if the node does not suit sizes that are only estimates."""
    probe = {VIEW: Node("convert", {"x": node}), INPUT: Node("select", {"x": node})}.get(node.op, node)
    fresh = {node, probe, step_of(node)}
    plan = Plan([probe], Call({"device": "cpu"}), is_given=lambda each: each not in fresh and is_described(each))
    # An `svd` has no result of its own, so its first stands for it.
    last = plan.names[probe] + (".u" if node.op == "svd" else "")
    name = plan.names[node] if node.op == INPUT else last
    answer = _native.describe(plan.job(), plan.call.operands, json.dumps(plan.known), list({name, last}))
    found = json.loads(answer).get(name)
    return Info(tuple(found["shape"]), found["dtype"], found["nnz"], found["exact"]) if found else None


def step_of(node: Node) -> Node:
    return node.operands[0] if node.op == PART else node


def is_described(node: Node) -> bool:
    """Returns whether a check needs only a node's description. Ids and estimates need all that they come from."""
    if node.op == INPUT:
        return "path" not in node.keys and not node.info.exact
    return node.op != VIEW and node.info.exact and not node.has_ids


def stand_in(node: Node, shape: tuple[int, ...]) -> Node:
    """Returns a node for checks alone, which is like another but has this shape for sure."""
    keys = {"name": wished_name(node), "of": node.digest, "shape": shape}
    return Node(KNOWN, keys, node.info._replace(shape=shape, exact=True))


def guess(node: Node) -> tuple[Info, frozenset[int]]:
    """Describes a node on the assumption that its operands' estimated lengths will turn out to suit it.

    Also returns the lengths of the result that are estimates in their turn.
    """
    operands = step_of(node).operands
    estimates = sorted({length for each in operands for length in each.estimates}, reverse=True)
    lengths = sorted({length for each in operands for length in each.info.shape} - {1}, reverse=True)
    same = {length: length for length in estimates}
    one_changed = (same | {old: new} for new in lengths for old in estimates if old != new)
    for assumed in [same, *one_changed, *(dict.fromkeys(estimates, new) for new in lengths)]:
        with contextlib.suppress(ValueError):
            info = assuming(node, assumed)
            return info, estimates_in(info, node, assumed)
    try:
        # With all the estimates alike, the message is about what is surely wrong.
        info = assuming(node, dict.fromkeys(estimates, max(estimates, default=0)))
    except ValueError as error:
        error.add_note("Some of these sizes are estimates, since a file has not been read yet.")
        raise
    return info, frozenset(info.shape)


def estimates_in(info: Info, node: Node, assumed: dict[int, int]) -> frozenset[int]:
    """Returns the lengths of a result that change with those that are still estimates, or that ids may change."""
    by_ids = info.shape[: 1 if info.nnz is None else 2] if node.has_ids else ()
    try:
        other = assuming(node, {old: new + (new in assumed) for old, new in assumed.items()})
    except ValueError:
        return frozenset(info.shape) - {1}
    return frozenset([*by_ids, *(own for own, then in zip(info.shape, other.shape, strict=True) if own != then)])


def assuming(node: Node, lengths: dict[int, int]) -> Info:
    """Describes a node whose operands have these lengths in place of their estimates."""

    def assumed(operand: Node) -> Node:
        if operand.op == INPUT and operand.info.exact and not operand.has_ids:
            return operand
        shape = tuple(lengths[each] if each in operand.estimates else each for each in operand.info.shape)
        return stand_in(operand, shape)

    step = Node(step_of(node).op, substitute(step_of(node).keys, assumed))
    info = describe(Node(PART, {**node.keys, "of": step}) if node.op == PART else step)
    if info is None:
        raise ValueError(f"this `{step.op}` cannot be checked; give its edge lists their `nodes` or `shape`")
    return info

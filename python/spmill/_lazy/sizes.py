"""Finds the size of edge lists and text tables, whose headers do not state one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence

from .. import _native
from .._call import Call
from .._matrix import Matrix
from .._results import run_to_store
from .checking import checked, counts_entries, stand_in
from .nodes import INPUT, VIEW, Held, Node, in_order, substitute
from .plan import Plan


def shape_of(root: Node) -> tuple[int, ...]:
    """Returns a node's shape. It counts inputs, one at a time, only for as long as that is unsure."""
    node = root
    while not node.info.exact:
        unsure = unsure_nodes(node)
        inputs = [each for each in unsure if each.op == INPUT]
        if any(map(counts_entries, unsure)) or (not inputs and changes_ids(unsure)):
            raise ValueError("this shape depends on entries or ids that only a run finds; call compute(), and ask that")
        if not inputs:
            break
        # Features give their size to a graph, unless they have ids, by which the graph chooses among them.
        first = min(inputs, key=lambda each: (each.has_ids, each.is_sparse != each.has_ids))
        node = rebuilt(unsure, {first: counted(first)})[node]
    return node.info.shape


def changes_ids(nodes: Sequence[Node]) -> bool:
    """Returns whether some steps unite two sets of ids, or drop the ids that a table lacks."""
    is_dropping = any(each.keys.get("unknown") == "drop" for each in in_order(nodes))
    return is_dropping or any(each.op == "add" for each in nodes)


def checked_by_counting(node: Node) -> Node:
    """Checks a new node against the true shapes of its operands."""
    keys = substitute(node.keys, lambda each: each if each.info.exact else stand_in(each, shape_of(each)))
    node.info = checked(Node(node.op, keys)).info
    return node


def unsure_nodes(root: Node) -> list[Node]:
    """Lists what leaves a node's shape unsure, each after its operands."""
    return [node for node in in_order([root], lambda node: not node.info.exact) if not node.info.exact]


def counted(node: Node) -> Node:
    """Reads an input through, once, and returns a node of sure shape that stands in for it in checks."""
    if "path" not in node.keys:
        return stand_in(node, node.info.shape)
    if node.counted is None:
        plan = Plan([node], Call({}, notes=False))
        if node.has_ids and node.is_sparse:
            store = run_to_store(Matrix, plan.call, {"name": "counting", "op": "convert", "x": plan.names[node]})
            node.counted = matrix_input(store, store)
        else:
            found = json.loads(_native.info(_native.Job({"inputs": plan.call.files})))
            node.counted = stand_in(node, tuple(found["shape"]))
    return node.counted


def matrix_input(matrix: Matrix, source: object, nodes: int | None = None) -> Node:
    """Returns a matrix as an input. Edges with no size of their own keep an unsure one until they are given `nodes`."""
    node = checked(Node(INPUT, {"held": Held(id(matrix), matrix, source), "nodes": nodes}, has_ids=matrix._has_ids()))
    node.info = node.info._replace(exact=nodes is not None or node.has_ids or not matrix._grows)
    node.estimates = frozenset([] if node.info.exact else matrix.shape)
    return node


def fitted(node: Node, axis: int, other: Node, other_axis: int) -> Node:
    """Returns a node with an axis as long as another's, if that axis comes from edges with no size of their own.

    The engine does this for a file that a product reads. This does it for edges in memory, and through other steps.
    """
    unsure = unsure_nodes(node)
    if not any(each.op == INPUT and each.info.shape[0] == node.info.shape[axis] for each in unsure):
        return node
    is_direct = all(each.op in (INPUT, VIEW) for each in unsure)
    sized: dict[Node, Node] = {}
    for edges in unsure:
        if edges.op != INPUT or not edges.is_sparse or edges.has_ids:
            continue
        if "path" not in edges.keys:
            held, nodes = edges.keys["held"], shape_of(other)[other_axis]
            # Edges that meet only what comes from edges of the same extent may yet grow.
            if other.info.exact or other.is_from_text or nodes != edges.info.shape[0]:
                sized[edges] = matrix_input(held.operand._grown_to(nodes), held.source, nodes)
        elif other.info.exact and not is_direct and is_unsized(edges):
            sized[edges] = checked(Node(INPUT, {**edges.keys, "nodes": other.info.shape[other_axis]}))
    for edges, with_size in sized.items():
        with_size.unsized = edges
    return rebuilt(unsure, sized).get(node, node)


def is_unsized(node: Node) -> bool:
    keys = {key: value for key, value in node.keys.items() if key != "held"}
    return "nnz" not in keys and _native.read_header(_native.Job({"inputs": {"x": keys}}), True)[1]


def imported_once(roots: Sequence[Node]) -> Sequence[Node]:
    """Has the steps that read edges without a size read them with the one that other steps have given them."""
    order = in_order(roots)
    sized = {node.unsized: node for node in order if node.unsized is not None}
    if sized.keys().isdisjoint(order) or not all(root.info.exact for root in roots):
        return roots
    try:
        new = rebuilt(order, sized)
    except ValueError:
        # The same edges meet features of two sizes.
        return roots
    return [new.get(root, root) for root in roots]


def rebuilt(order: Iterable[Node], inputs: Mapping[Node, Node]) -> dict[Node, Node]:
    """Makes and checks some nodes again, over other inputs. Returns what has become of each that has changed."""
    new = dict(inputs)
    for node in order:
        if node not in new and any(operand in new for operand in node.operands):
            new[node] = checked(Node(node.op, substitute(node.keys, lambda operand: new.get(operand, operand))))
    return new

"""The operations that multiply, or that repeat a product."""

from __future__ import annotations

from typing import Any

from .._keywords import Keys, dtype_name
from .._selective import PATTERNS, with_shape
from .._shapes import row_axis, row_count
from .indexing import Length, choice
from .inputs import graph_of, value_of
from .nodes import INPUT, Node
from .sizes import fitted, matrix_input, shape_of
from .steps import part, step
from .values import Value


def matmul(a: Value, b: Value, keys: Keys) -> Value:
    """Returns `a @ b`, under the other `keys` of the step."""
    if not (a.ndim and b.ndim):
        raise ValueError("a single number is not a matrix; scale with `*`")
    # Pairs of integers are edges unless NumPy could multiply them.
    is_pairs, inner = 2 in a.likely_shape() and a.dtype[0] in "iu", row_count(b.likely_shape())
    if keys.get("reduce") or (is_pairs and a.likely_shape()[-1] != inner):
        a = a.with_node(graph_of(a))
    if max(a.ndim, b.ndim) > 2 and (a.drops_axes or b.drops_axes):
        raise NotImplementedError("a batch is multiplied by a folded vector only if that has keepdims=True")
    left = a.as_row() if a.drops_axes or (a.ndim == 1 and b.drops_axes) else a.node
    right = b.standing()
    left, right = fitted_to_rows(left, right), fitted(right, row_axis(right.info.shape), left, -1)

    keys = {**keys, "rows": choice(keys.get("rows"), Length.of(left, row_axis(left.info.shape)))}
    for name in PATTERNS:
        if keys.get(name) is not None:
            keys[name] = pattern(keys[name], left, right)
    node = step("matmul", a=left, b=right, **keys)
    if min(a.ndim, b.ndim) > 1 or max(a.ndim, b.ndim) > 2:
        return Value.of(node)
    return Value(node, a.ndim + b.ndim - 2, is_upright=a.ndim == 2 and b.drops_axes)


def fitted_to_rows(a: Node, b: Node) -> Node:
    return fitted(a, -1, b, row_axis(b.info.shape))


def pattern(source: Any, left: Node, right: Node) -> Node:
    """Returns the `mask` or the `exclude` of a product. Edges in memory that have no size take the product's."""
    node = graph_of(source)
    if node.op != INPUT or "path" in node.keys or node.info.exact:
        return node
    held, shape = node.keys["held"], (shape_of(left)[0], shape_of(right)[-1])
    return matrix_input(with_shape(held.operand, *shape, "the pattern"), held.source, shape[0])


def like_features(x: Value, node: Node) -> Value:
    """Returns the result of a step that has given each column of the features a column."""
    return Value(node, 1, is_upright=True) if x.drops_axes else Value.of(node)


def propagate(graph: Value, x: Value, hops: int, keys: Keys) -> Value:
    keys = {**keys, "hop_dtype": dtype_name(keys.get("hop_dtype"))}
    nodes = Length.of(x.standing(), row_axis(x.standing().info.shape))
    keys |= {name: choice(keys.get(name), nodes) for name in ("rows", "fixed")}
    adjacency = fitted_to_rows(graph_of(graph), x.standing())
    return like_features(x, step("propagate", graph=adjacency, x=x.standing(), hops=hops, **keys))


def pagerank(graph: Value, personalize: Any, keys: Keys) -> Value:
    if personalize is None:
        return Value.of(step("pagerank", graph=graph_of(graph), **keys))
    x = value_of(personalize)
    adjacency = fitted_to_rows(graph_of(graph), x.standing())
    return like_features(x, step("pagerank", graph=adjacency, personalize=x.standing(), **keys))


def svd(a: Value, keys: Keys) -> list[Value]:
    factors = step("svd", a=a.node, **keys)
    return [Value.of(part(factors, f".{name}")) for name in ("u", "s", "vt")]


def gradient(a: Value, b: Value, upstream: Value, arg: Value | None, keys: Keys) -> Value:
    graph = graph_of(a) if b.is_sparse else fitted_to_rows(graph_of(a), b.standing())
    as_b = Value.as_column if b.ndim == 1 and (b.drops_axes or upstream.drops_axes) else Value.standing
    node = step("gradient", a=graph, b=as_b(b), upstream=as_b(upstream), arg=arg and as_b(arg), **keys)
    return Value(node, 1, is_upright=True) if b.ndim < len(node.info.shape) else Value.of(node)

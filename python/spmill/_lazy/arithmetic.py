"""Operations on each value: `map` steps for dense operands, and steps on the entries for sparse ones."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._dtypes import DTYPES, NAMES
from .._keywords import dtype_name
from .indexing import dense
from .inputs import is_number, value_of
from .nodes import WIDE, Expression, Node
from .sizes import fitted
from .steps import named, step
from .values import Value

Number: TypeAlias = bool | int | float
Term: TypeAlias = Value | Number

FLOATS = ("f16", "bf16", "f32", "f64")

#: NumPy's and SciPy's functions of each value, in the words of an expression.
FORMULAS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "power": "{0} ** {1}",
    "negative": "-{0}",
    "positive": "1 * {0}",
    "square": "{0} ** 2",
    "reciprocal": "1 / {0}",
    "absolute": "abs({0})",
    "fabs": "abs({0})",
    "sqrt": "sqrt({0})",
    "exp": "exp({0})",
    "exp2": "2 ** {0}",
    "log": "log({0})",
    "log2": "log({0}) / log(2)",
    "log10": "log({0}) / log(10)",
    "log1p": "log1p({0})",
    "tanh": "tanh({0})",
    "expit": "sigmoid({0})",
    "sign": "clamp(where({0} == 0, 0, {0} * inf), -1, 1)",
    "minimum": "min({0}, {1})",
    "maximum": "max({0}, {1})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "isnan": "{0} != {0}",
    "isinf": "abs({0}) == inf",
    "isfinite": "abs({0}) < inf",
    "logical_not": "{0} == 0",
    "logical_and": "where({0}, {1}, 0) != 0",
    "logical_or": "where({0}, 1, {1}) != 0",
    "logical_xor": "({0} != 0) != ({1} != 0)",
}

#: What some functions are where all their operands are booleans.
ON_BOOLEANS = {
    **dict.fromkeys(["add", "maximum", "bitwise_or"], "logical_or"),
    **dict.fromkeys(["multiply", "minimum", "bitwise_and"], "logical_and"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}

#: A name in a user's expression, with `column(` before it or with the `(` of a function after it.
NAME = re.compile(r"(?P<column>\bcolumn\(\s*)?(?<![\w.])(?P<name>`[^`]*`|[^\W\d]\w*)(?(column)\s*\)|(?!\w|\s*\())")


def term(operand: Any) -> Term:
    if isinstance(operand, Value):
        return operand
    if is_number(operand):
        number: Number = operand.item() if isinstance(operand, (np.ndarray, np.generic)) else operand
        return number
    return value_of(operand)


def is_boolean(each: Term) -> bool:
    return each.dtype == "bool" if isinstance(each, Value) else isinstance(each, bool)


def is_sparse(each: Term) -> bool:
    return isinstance(each, Value) and each.is_sparse


def apply(function: str, *operands: Any) -> Value:
    """Applies a function by its name in NumPy."""
    terms = list(map(term, operands))
    if all(map(is_boolean, terms)):
        function = ON_BOOLEANS.get(function, function)
    if function not in FORMULAS:
        only = " but of booleans" if function in ON_BOOLEANS else ""
        raise TypeError(f"a Lazy has no `{function}`{only}; call compute() first, and apply it to the array")
    return on_entries(function, terms) if any(map(is_sparse, terms)) else formula(FORMULAS[function], *terms)


def formula(template: str, *terms: Term) -> Value:
    """Returns an expression of dense values, which broadcast as in NumPy."""
    values = [each for each in terms if isinstance(each, Value)]
    ndim = max(value.ndim for value in values)
    is_upright = ndim == 1 and any(value.is_upright for value in values)

    def aligned(value: Value) -> Node:
        return value.as_column() if is_upright and value.ndim else value.lying()

    operands = [aligned(each) if isinstance(each, Value) else each for each in terms]
    nodes = [each for each in operands if isinstance(each, Node)]
    operands = [fitted_to_any(each, nodes) if isinstance(each, Node) else each for each in operands]
    return Value(mapped(template, *operands), ndim, is_upright)


def fitted_to_any(node: Node, others: Sequence[Node]) -> Node:
    """Gives a value such as the degrees of an edge list the size of an operand that it is broadcast with."""
    for other in (other for other in others if other.info.exact and not node.info.exact):
        for axis in range(-min(len(node.info.shape), len(other.info.shape)), 0):
            if 1 not in (node.info.shape[axis], other.info.shape[axis]):
                node = fitted(node, axis, other, axis)
    return node


def mapped(template: str, *operands: Node | Number) -> Node:
    return map_step(expression(template, operands))


def map_step(expr: Expression) -> Node:
    node = step("map", expr=expr)
    # NumPy computes with wide integers exactly, and f32 would round them.
    if node.info.dtype not in ("bool", "i64", "f64") and any(each.info.dtype in WIDE for each in node.operands):
        return step("map", expr=expr, dtype="f64")
    return node


def expression(template: str, operands: Sequence[Node | Number | str]) -> Expression:
    """Fills the slots of a template, such as `{0}`."""
    parts: list[str | Node] = []
    for position, piece in enumerate(re.split(r"\{(\d)\}", template)):
        each = operands[int(piece)] if position % 2 else piece
        parts.append(named(each) if isinstance(each, Node) else each if isinstance(each, str) else literal(each))
    return Expression(tuple(filter(None, parts)))


def literal(number: Number) -> str:
    text = repr(int(number) if isinstance(number, bool) else number)
    return f"({text})" if text.startswith("-") else text


def on_entries(function: str, terms: list[Term]) -> Value:
    """Applies a function that has a sparse operand. The result is sparse wherever SciPy's is."""
    values = [each for each in terms if isinstance(each, Value)]
    if len(values) == 1:
        return of_one_matrix(function, terms, values[0])
    a, b = values
    if function == "multiply" and a.is_sparse and b.is_sparse:
        if is_broadcast(a, b):
            a = dense(a)
        elif is_broadcast(b, a):
            b = dense(b)
    if a.is_sparse and b.is_sparse and function in ("add", "subtract", "multiply"):
        right = apply("negative", b).node if function == "subtract" else b.node
        left, right = fitted(a.node, 0, right, 0), fitted(right, 0, a.node, 0)
        return Value.of(step("mul" if function == "multiply" else "add", a=left, b=right))
    matrix, other = (a, b) if a.is_sparse else (b, a)
    is_scaling = function == "multiply" or (function == "divide" and a.is_sparse)
    if not other.is_sparse and is_scaling and (factor := factor_of(matrix, other)):
        template = FORMULAS[function].replace("{1}", f"{{1}}[{factor[1]}]")
        graph = fitted(matrix.node, int(factor[1] == "col"), factor[0], 0)
        return Value.of(step("map_entries", a=graph, expr=expression(template, ["value", factor[0]])))
    if not other.is_sparse and other.ndim and (is_scaling or function in ("add", "subtract")):
        return formula(FORMULAS[function], a, b)
    raise would_be_dense(function)


def of_one_matrix(function: str, terms: list[Term], matrix: Value) -> Value:
    """Applies a function of a sparse matrix and of numbers, which must leave a zero as it is."""
    at_zero = [np.float64(0 if isinstance(each, Value) else each) for each in terms]
    with np.errstate(all="ignore"):
        of_zero = 0.5 if function == "expit" else getattr(np, function)(*at_zero)
    if of_zero != 0:
        raise would_be_dense(function)
    expr = expression(FORMULAS[function], ["value" if isinstance(each, Value) else each for each in terms])
    keys = {"expr": "1", "where": expr} if isinstance(of_zero, np.bool_) else {"expr": expr}
    return Value.of(step("map_entries", a=matrix.node, **keys))


def is_broadcast(x: Value, other: Value) -> bool:
    """Returns whether a value is repeated along an axis of another."""
    axes = zip(reversed(x.likely_shape()), reversed(other.likely_shape()), strict=False)
    return x.node.info.exact and any(own == 1 < length for own, length in axes)


def factor_of(matrix: Value, other: Value) -> tuple[Node, str] | None:
    """Returns a dense operand as a vector that entries read by `row` or by `col`, unless it has two long axes."""
    if other.ndim > 2 or is_broadcast(matrix, other):
        return None
    rows, columns = (1, 1, *other.likely_shape())[-2:]
    if rows == columns == 1:
        return mapped("where(1, {0}, row_sum({1}))", other.node, matrix.node), "row"
    if other.ndim == 1:
        return other.standing(), "col"
    if rows == 1:
        return Value(other.node, 1).as_column(), "col"
    return (other.node, "row") if columns == 1 else None


def would_be_dense(function: str) -> TypeError:
    return TypeError(
        f"this `{function}` would fill in the zeros of a sparse matrix; call toarray() first if that is meant, "
        "or use map_entries to change only the stored entries"
    )


def astype(x: Value, dtype: Any) -> Value:
    name = dtype_name(dtype)
    if name not in DTYPES:
        name = "bf16" if name == "bfloat16" else NAMES.get(np.dtype(name), name)
    # The type of a sparse value, or of a table that has not been read, is only likely.
    if name == x.dtype and not (name in FLOATS and (x.is_sparse or not x.node.info.exact)):
        return x
    if name == "bool":
        return apply("not_equal", x, 0)
    if name not in FLOATS:
        raise TypeError(f"a Lazy is converted only to booleans or to floating-point numbers, and not to {name}")
    return x.with_node(step("convert", x=x.node, dtype=name))


def users_map(text: str, operands: Mapping[str, Value]) -> Value:
    """Returns an expression in the words of a plan's `map`."""
    ndim = 0

    def node_of(value: Value, as_column: bool) -> Node:
        nonlocal ndim
        ndim = max(ndim, 2 if as_column else value.ndim)
        if value.ndim == 1 and value.drops_axes and not as_column and "col_" in text:
            raise ValueError("a `col_` function cannot fold this vector; use its own sum, mean, std, min or max")
        return value.as_column() if as_column and value.ndim < 2 else value.lying()

    node = map_step(with_operands(text, operands, node_of))
    return Value(node, min(ndim, len(node.info.shape)))


def users_map_entries(
    a: Node, expr: str | None, where: str | None, top_k: int | None, vectors: Mapping[str, Value]
) -> Value:
    """Returns a `map_entries` whose expressions are in the words of a plan."""

    def node_of(value: Value, _: bool) -> Node:
        return value.standing()

    texts = {"expr": expr, "where": where}
    keys = {key: with_operands(text, vectors, node_of, ["value", "row", "col"]) for key, text in texts.items() if text}
    if vectors:
        a = fitted(a, 0, node_of(next(iter(vectors.values())), False), 0)
    return Value.of(step("map_entries", a=a, top_k=top_k, **keys))


def with_operands(text: str, operands: Mapping[str, Value], node_of: Any, words: Sequence[str] = ()) -> Expression:
    """Puts nodes in the place of the names in a user's expression."""
    parts: list[str | Node] = []
    end = 0
    for found in NAME.finditer(text):
        if (name := found["name"].strip("`")) in operands and name not in words:
            parts += [text[end : found.start()], named(node_of(operands[name], bool(found["column"])))]
            end = found.end()
        elif name not in ("inf", "nan", *words):
            known = ", ".join(f"`{each}`" for each in [*words, *operands])
            raise ValueError(f"the expression reads `{name}`, but it has only {known}; give others in `inputs`")
    return Expression(tuple(filter(None, [*parts, text[end:]])))

"""NumPy's functions that are not of each value, with NumPy's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from . import indexing, products
from .arithmetic import Term, apply, formula, is_boolean, is_sparse, term, would_be_dense
from .inputs import value_of
from .reductions import Axis, reduce
from .values import Value, axis_number


def where(condition: Any, x: Any = None, y: Any = None, /) -> Value:
    if x is None or y is None:
        raise TypeError("np.where needs all three operands, since the count of true values is not known beforehand")
    terms = [term(each) for each in (condition, x, y)]
    if any(map(is_sparse, terms)):
        raise would_be_dense("where")
    return formula("where({0}, {1}, {2})" + (" != 0" if all(map(is_boolean, terms[1:])) else ""), *terms)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    result: Term = value_of(a)
    for function, bounds in [("maximum", (a_min, min)), ("minimum", (a_max, max))]:
        for bound in (bound for bound in bounds if bound is not None):
            result = apply(function, result, bound)
    assert isinstance(result, Value)
    return result


def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    value = value_of(x)
    is_of_vectors = isinstance(axis, int) or value.ndim == 1
    if ord is None or ord == (2 if is_of_vectors else "fro"):
        return reduce("l2", value, axis, keepdims)
    if is_of_vectors and ord == 1:
        return reduce("l1", value, axis, keepdims)
    if is_of_vectors and ord == float("inf"):
        return reduce("max", apply("absolute", value), axis, keepdims)
    raise NotImplementedError(f"a Lazy has the norms 1, 2 and inf along an axis, and Frobenius's, but not {ord!r}")


def concatenate(arrays: Sequence[Any], /, axis: int = 0) -> Value:
    return indexing.concatenate([value_of(each) for each in arrays], axis)


def hstack(tup: Sequence[Any]) -> Value:
    parts = [each if each.ndim else Value(each.node, 1) for each in map(value_of, tup)]
    return indexing.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup: Sequence[Any]) -> Value:
    parts = map(value_of, tup)
    return indexing.concatenate([each if each.ndim > 1 else Value.of(each.as_row()) for each in parts], 0)


def column_stack(tup: Sequence[Any]) -> Value:
    parts = map(value_of, tup)
    return indexing.concatenate([each if each.ndim > 1 else Value.of(each.as_column()) for each in parts], 1)


def stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    if any(value_of(each).ndim != 1 for each in arrays):
        raise NotImplementedError("only vectors are stacked, into a matrix; join matrices with np.concatenate")
    return column_stack(arrays) if axis_number(axis, 2) else vstack(arrays)


def expand_dims(a: Any, axis: int) -> Value:
    value = value_of(a)
    new = axis_number(axis, value.ndim + 1)
    return indexing.with_new_axes(value, [each == new for each in range(value.ndim + 1)])


def dot(a: Any, b: Any) -> Value:
    left, right = value_of(a), value_of(b)
    if max(left.ndim, right.ndim) > 2:
        raise NotImplementedError("`dot` of batches is no matrix product; use `@`")
    return products.matmul(left, right, {}) if left.ndim and right.ndim else apply("multiply", a, b)


#: These by their names in NumPy.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    each.__name__: each
    for each in (where, clip, norm, concatenate, hstack, vstack, column_stack, stack, expand_dims, dot)
}

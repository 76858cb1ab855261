"""Sums, means, extremes and their kin, along an axis or over everything."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from .arithmetic import formula, mapped
from .nodes import Node
from .steps import is_transpose, step, transposed
from .values import Value, axis_number

Axis: TypeAlias = int | tuple[int, ...] | None


def reduce(fold: str, x: Value, axis: Axis, keepdims: bool) -> Value:
    """Applies `sum`, `mean`, `std`, `min`, `max`, `argmax`, `l1` or `l2` as NumPy would."""
    axes = axes_of(x, axis)
    if x.is_sparse and fold in ("l1", "l2"):
        sizes = Value.of(step("map_entries", a=x.node, expr="abs(value)" if fold == "l1" else "value * value"))
        sums = reduce("sum", sizes, axis, keepdims)
        return sums if fold == "l1" else formula("sqrt({0})", sums)
    if x.is_sparse and fold in ("std", "argmax"):
        raise TypeError(f"`{fold}` would write out the zeros of a sparse matrix; call toarray() first if that is meant")
    if x.ndim > 2:
        if axes != [x.ndim - 1] or not keepdims:
            raise NotImplementedError("a batch of matrices is folded only with axis=-1 and keepdims=True")
        return Value.of(of_rows(fold, x.node))
    if x.ndim < 2:
        node = of_rows(fold, x.lying()) if fold == "argmax" else of_columns(fold, x.standing())
        return Value(node, x.ndim if keepdims else 0)
    if axes == [1]:
        return Value(of_rows(fold, x.node), 2 if keepdims else 1, is_upright=not keepdims)
    node = of_columns(fold, x.node) if axes == [0] else of_all(fold, x.node)
    return Value(node, 2 if keepdims else 2 - len(axes))


def axes_of(x: Value, axis: Axis) -> list[int]:
    # NumPy lets a single number be folded along its first or last axis.
    is_all = axis is None or (not x.ndim and axis in (0, -1))
    listed: Any = range(x.ndim) if is_all else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(axis_number(each, x.ndim) for each in listed)
    if len(set(axes)) < len(axes) or (x.ndim and not axes):
        raise ValueError(f"`axis` names at least one axis, and each once, so it cannot be {axis}")
    return axes


def of_rows(fold: str, x: Node) -> Node:
    if x.is_sparse and fold in ("min", "max"):
        return extremes_of_entries(fold, x)
    if is_transpose(x) and fold in ("sum", "mean"):
        return transposed(mapped(f"col_{fold}({{0}})", x.operands[0]))
    return mapped(f"row_{fold}({{0}})", x)


def of_columns(fold: str, x: Node) -> Node:
    if fold == "argmax" or (x.is_sparse and (fold in ("min", "max") or is_transpose(x))):
        return transposed(of_rows(fold, transposed(x)))
    template = {"l1": "col_sum(abs({0}))", "l2": "sqrt(col_sum({0} ** 2))"}.get(fold, f"col_{fold}({{0}})")
    return mapped(template, x)


def of_all(fold: str, x: Node) -> Node:
    if fold == "std":
        return mapped("sqrt(col_mean(row_mean(({0} - {1}) ** 2)))", x, of_all("mean", x))
    if fold == "argmax":
        row = of_rows("argmax", transposed(of_rows("max", x)))
        return mapped("{0} * {1} + {2}", row, x.info.shape[1], step("select", x=of_rows("argmax", x), rows=row))
    return of_columns(fold, of_rows(fold, x))


def extremes_of_entries(fold: str, a: Node) -> Node:
    """Finds each row's least or greatest value from its entries. A row that is not full has a zero too."""
    ones = transposed(mapped("col_sum({0}) ** 0", a))
    stored = step("matmul", a=a, b=ones, reduce=fold)
    pattern = step("map_entries", a=a, expr="1")
    return mapped(f"where(row_mean({{0}}) < 1, {fold}({{1}}, 0), {{1}})", pattern, stored)


def deviation(x: Value, axis: Axis, ddof: float, keepdims: bool) -> Value:
    """Returns the standard deviation, with `ddof` taken off the count."""
    spread = reduce("std", x, axis, keepdims)
    if not ddof:
        return spread
    count = math.prod(x.shape()[each] for each in axes_of(x, axis))
    return formula("{0} * {1}", spread, math.sqrt(count / (count - ddof)) if count > ddof else math.inf)

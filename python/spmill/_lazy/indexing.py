"""Choices of rows and columns, and the other operations that only move values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import PATHS
from .._operands import is_list_of_choices, is_range_text
from .._tables import Table, has_strings, is_frame, table
from .._tensors import is_tensor
from .inputs import value_of
from .nodes import INPUT, Node
from .sizes import shape_of
from .steps import named, step, transposed
from .values import Deferred, Value, axis_number

#: Up to this many positions are written into the plan, so that a job on files stays one, and can resume.
MOST_LISTED = 256


def index(x: Value, key: Any) -> Value:
    """Returns `x[key]`."""
    keys = list(key) if isinstance(key, tuple) else [key]
    used = sum(each is not None and each is not Ellipsis for each in keys)
    if used > x.ndim:
        raise IndexError(f"too many indices: {used}, for {x.ndim} axes")
    gap = next((position for position, each in enumerate(keys) if each is Ellipsis), len(keys))
    keys[gap : gap + 1] = [slice(None)] * (x.ndim - used)
    chosen = select(x, uncrossed([each for each in keys if each is not None]))
    is_new = [each is None for each in keys if not is_position(each)]
    return with_new_axes(chosen, is_new) if any(is_new) else chosen


def is_position(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) and not isinstance(key, bool)


def is_everything(key: Any) -> bool:
    return key is None or (isinstance(key, slice) and key == slice(None))


def uncrossed(keys: list[Any]) -> list[Any]:
    """Returns the two lists that `np.ix_` has crossed. NumPy pairs any other two, which no step does."""
    if len(keys) != 2 or any(isinstance(each, slice) or is_position(each) for each in keys):
        return keys
    rows, columns = keys
    if isinstance(rows, np.ndarray) and rows.shape[1:] == (1,) and isinstance(columns, (np.ndarray, list)):
        return [rows[:, 0], np.ravel(columns)]
    raise NotImplementedError(
        "two lists would pick single values; for those rows and columns, write x[rows][:, columns]"
    )


def select(x: Value, keys: Sequence[Any]) -> Value:
    """Takes a choice along each axis. A single position drops its axis."""
    if len(keys) > x.ndim:
        raise IndexError(f"too many indices: {len(keys)}, for {x.ndim} axes")
    if all(map(is_everything, keys)):
        return x
    if x.ndim > 2:
        raise NotImplementedError("a batch of matrices cannot be indexed; index the array before it is made lazy")
    # A vector that lies in a row is chosen from by columns.
    first = 1 if x.drops_axes and not x.is_upright else 0
    choices = {
        ("rows", "columns")[axis]: choice(each, Length.of(x.node, axis)) for axis, each in enumerate(keys, first)
    }
    kept = [not is_position(each) for each in keys]
    node = step("select", x=x.node, sparse=(x.is_sparse and all(kept)) or None, **choices)
    is_upright = x.is_upright and kept[0] if x.ndim == 1 else kept == [True, False]
    return Value(node, x.ndim - kept.count(False), is_upright)


@dataclass(frozen=True)
class Length:
    """The length of an axis that is chosen from."""

    likely: int
    is_sure: bool
    #: Finds it for sure, which may take a pass over a file.
    count: Callable[[], int]

    @staticmethod
    def of(node: Node, axis: int) -> Length:
        likely = node.info.shape[axis]
        if likely not in node.estimates:
            return Length(likely, True, lambda: likely)
        return Length(likely, False, lambda: shape_of(node)[axis])


def choice(key: Any, length: Length) -> Any:
    """Returns a choice along an axis as a step's key. The axis is counted only if the choice may reach its end."""
    if is_everything(key):
        return None
    if isinstance(key, slice):
        start, stop = operator.index(key.start or 0), None if key.stop is None else operator.index(key.stop)
        if key.step in (None, 1) and 0 <= start <= (start if stop is None else stop) <= length.likely // 8:
            return f"{start}:{'' if stop is None else stop}"
        key = range(length.count())[key]
    if isinstance(key, range) and key.step == 1 and key.start >= 0:
        return f"{key.start}:{max(key.start, key.stop)}"
    if is_range_text(key):
        return key
    if isinstance(key, (Deferred, Table, *PATHS)) or is_frame(key):
        node = named(value_of(key).node)
        if node.info.dtype == "bool" and node.op != INPUT:
            raise NotImplementedError("a mask's count is a shape, so it must be known: index with mask.compute()")
        return node
    if is_list_of_choices(key):
        members = [choice(each, length) or ":" for each in key]
        return [each for member in members for each in (member if isinstance(member, list) else [member])]
    if has_strings(key):
        return value_of(table(key)).node
    return listed(np.atleast_1d(key.cpu() if is_tensor(key) else key), length)


def listed(chosen: Any, length: Length) -> Node | list[int]:
    """Checks an array of positions or a mask."""
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise IndexError(f"an index has one axis of integers or booleans, not {chosen.shape} of {chosen.dtype}")
    if chosen.dtype.kind == "b":
        if length.is_sure and len(chosen) != length.likely:
            raise IndexError(f"a mask of {len(chosen)} values does not match an axis of {length.likely}")
        return value_of(chosen).node
    least, most = (int(chosen.min()), int(chosen.max())) if chosen.size else (0, -1)
    if least < 0 or length.is_sure:
        count = length.count()
        if least < -count or most >= count:
            raise IndexError(f"index {most if most >= count else least} is out of bounds for an axis of {count}")
        chosen = chosen.astype(np.int64) % count if least < 0 else chosen
    return [int(each) for each in chosen] if len(chosen) <= MOST_LISTED else value_of(chosen).node


def with_new_axes(x: Value, is_new: Sequence[bool]) -> Value:
    """Adds an axis of length 1 wherever `is_new` says so."""
    if len(is_new) > 2:
        raise NotImplementedError("a Lazy gains axes only up to two; add others after compute()")
    if len(is_new) == 1:
        return Value(x.node, 1)
    return Value.of(x.as_column() if is_new[1] else x.as_row())


def dense(x: Value) -> Value:
    return Value.of(step("select", x=x.node)) if x.is_sparse else x


def transpose(x: Value) -> Value:
    if x.ndim > 2:
        raise NotImplementedError("a batch of matrices has no transpose; transpose the array before it is made lazy")
    return x if x.ndim < 2 else Value.of(transposed(x.node))


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Adds or drops axes of length 1, which moves no value."""
    if not x.is_sparse and x.ndim <= 2 and (x.ndim < 2 or 1 in x.likely_shape()):
        vector = Value(x.node, 1, is_upright=x.likely_shape()[1] == 1) if x.ndim == 2 else x
        if tuple(shape) not in ((-1,), (-1, 1), (1, -1)):
            size = math.prod(x.shape())
            if math.prod(shape) != size and not (min(shape, default=0) == -1 and size % -math.prod(shape) == 0):
                raise ValueError(f"{size} values cannot take the shape {tuple(shape)}")
        if len(shape) < 2:
            return Value(vector.node, len(shape), vector.is_upright and bool(shape))
        if len(shape) == 2 and 1 in shape:
            return Value.of(vector.as_column() if shape[1] == 1 else vector.as_row())
    if tuple(shape) == x.shape():
        return x
    raise NotImplementedError("a Lazy is reshaped only between a dense vector, a row and a column; compute() it first")


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(ndims := {each.ndim for each in parts}) != 1 or ndims == {0}:
        raise ValueError(f"the parts must all have the same number of axes, from 1, and not {sorted(ndims)}")
    if any(each.is_sparse for each in parts):
        raise TypeError("joining would write out the zeros of a sparse matrix; call toarray() first if that is meant")
    ndim = ndims.pop()
    if ndim == 1 and any(each.drops_axes for each in parts):
        axis_number(axis, 1)
        return Value(step("concat", parts=[each.as_column() for each in parts], axis="rows"), 1, is_upright=True)
    from_end = axis_number(axis, ndim) - max(ndim, 2)
    if from_end < -2:
        raise NotImplementedError("batches are joined only along their last two axes")
    return Value.of(step("concat", parts=[each.node for each in parts], axis=["rows", "columns"][from_end]))


def scatter(x: Value, rows: Any, size: int | None, classes: int | None) -> Value:
    def count() -> int:
        if size is None:
            raise ValueError("`rows` counts from the end, so give the result's `size`")
        return size

    length = Length(size or 0, size is not None, count)
    node = step("scatter", x=x.standing(), rows=choice(rows, length), size=size, classes=classes)
    return Value(node, 1, is_upright=True) if x.drops_axes and classes is None else Value.of(node)

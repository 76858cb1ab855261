"""Gives nodes NumPy's axes.

The engine keeps the axis that it folds or picks from, and NumPy drops it. So a vector may be a node of one axis, of one
row or of one column, and a single number is a node of one value. Turning one form into another takes a step, so that
is put off until an operation needs a certain form.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .nodes import Node
from .sizes import shape_of
from .steps import step, transposed


@dataclass(frozen=True)
class Value:
    node: Node
    ndim: int
    #: Whether it is a vector whose node has one column.
    is_upright: bool = False

    @staticmethod
    def of(node: Node) -> Value:
        return Value(node, len(node.info.shape))

    @property
    def is_sparse(self) -> bool:
        return self.node.is_sparse

    @property
    def dtype(self) -> str:
        return self.node.info.dtype or "f32"

    @property
    def drops_axes(self) -> bool:
        return self.ndim < len(self.node.info.shape)

    def axes_of(self, held: tuple[int, ...]) -> tuple[int, ...]:
        """Returns its shape, given that of its node."""
        return held[:1] if self.is_upright else held[len(held) - self.ndim :]

    def shape(self) -> tuple[int, ...]:
        """Returns its shape, for which an input may have to be counted."""
        return self.axes_of(shape_of(self.node))

    def likely_shape(self) -> tuple[int, ...]:
        return self.axes_of(self.node.info.shape)

    def with_node(self, node: Node) -> Value:
        return Value(node, self.ndim, self.is_upright)

    def as_column(self) -> Node:
        """Returns a vector or a number as a node of one column."""
        if not self.node.info.shape[1:]:
            return step("concat", parts=[self.node], axis="columns")
        return self.node if self.is_upright or not self.ndim else transposed(self.node)

    def as_row(self) -> Node:
        """Returns a vector or a number as a node of one row."""
        is_row = self.drops_axes and self.node.info.shape[1:] and not self.is_upright
        return self.node if is_row else transposed(self.as_column())

    def standing(self) -> Node:
        """Returns a node whose rows are the value's, where a vector has one axis or is a column."""
        return self.as_column() if self.drops_axes else self.node

    def lying(self) -> Node:
        """Returns a node that broadcasts as the value does, where a vector is a row."""
        return transposed(self.node) if self.is_upright else self.node


class Deferred:
    """The part of a `Lazy` that the modules below it know."""

    __slots__ = ("_value",)
    _value: Value


def axis_number(axis: Any, ndim: int) -> int:
    """Returns an axis as counted from the first."""
    if not -ndim <= axis < ndim:
        raise ValueError(f"there is no axis {axis} among {ndim}")
    return int(axis) % ndim

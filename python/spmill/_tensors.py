"""What the package needs of a tensor without importing torch."""

from __future__ import annotations

import sys
from typing import Any


def is_tensor(value: object) -> bool:
    # Another thread may be in the middle of importing torch, and the module then has no `Tensor` yet.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def announce_write(tensor: Any) -> None:
    """Tells autograd that a tensor is about to change, in case it has saved that for a backward pass."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)

"""Tells plain calls from those that torch traces or transforms, and hides the former from its compiler.

This module imports torch. It lies outside `spmill.torch`, so that a plain product of tensors loads none of that.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])

#: Custom operators have had all that ours need since torch 2.5.
HAS_OPERATORS = hasattr(torch.library, "register_vmap")

#: This returns the function that the compiler has the interpreter call for each frame, if there is one.
#: An older torch does not tell, so there the compiler counts as watching once it is loaded.
compilers_hook = getattr(
    torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: sys.modules.get("torch._dynamo")
)


def is_compiling() -> bool:
    return HAS_OPERATORS and torch.compiler.is_compiling()


def is_traced() -> bool:
    """Returns whether tensors may be stand-ins with no memory, as under `torch.compile` and `torch.func`."""
    return HAS_OPERATORS and (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def is_wrapped(value: Any) -> bool:
    """Returns whether this is a tensor that `torch.func` maps over or differentiates, or was made under its `grad`."""
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(value)


def outside_transforms() -> Any:
    """Returns a context in which `torch.func` wraps no tensor, so that those it has not wrapped can be read."""
    return torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack()


def untraced(function: F) -> F:
    """Makes the compiler break its graph at a function, and leave alone all that the function calls."""
    hidden = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # Hiding costs as much as a small product, so it is done only while the compiler watches.
        return (hidden if is_compiling() or compilers_hook() else function)(*arguments, **keywords)

    return cast(F, call)

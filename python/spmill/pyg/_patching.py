"""Puts our functions in place of PyG's, in every module that has imported one by name, and takes them out again."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch

from . import _recent, _stand_ins
from ._releases import check_release, unrecognised

#: Each of these has a stand-in, the module of PyG that has its original, and whether other modules get it too.
PATCHES: list[tuple[Callable[..., Any], str, bool]] = [
    (_stand_ins.spmm, "utils._spmm", True),
    (_stand_ins.matmul, "edge_index", True),
    (_stand_ins.gcn_norm, "nn.conv.gcn_conv", True),
    (_stand_ins.remove_self_loops, "nn.conv.gat_conv", False),
    (_stand_ins.remove_self_loops, "nn.conv.gatv2_conv", False),
]

#: While we are enabled, this has each original and its replacement.
ACTIVE: list[tuple[Any, Any]] = []


def enable() -> None:
    """Makes PyG's layers, `EdgeIndex.matmul` and `transforms.SIGN` multiply with spmill, until `disable`.

    It applies to models that exist already, and to your own modules that import `spmm`. What spmill does not take, such
    as tensors on a GPU and scripted code, stays with PyG.

    Raises:
        RuntimeError: The release of PyG is not one that spmill recognises. Nothing is then changed.
    """
    check_release()
    if ACTIVE:
        return
    originals = [original_of(stand_in, home) for stand_in, home, _ in PATCHES]
    for (stand_in, home, is_everywhere), original in zip(PATCHES, originals, strict=True):
        ACTIVE.append((original, ours := replacement(original, stand_in)))
        swap(original, ours, loaded_modules() if is_everywhere else [sys.modules[f"torch_geometric.{home}"]])


def disable() -> None:
    """Gives PyG its own functions back."""
    while ACTIVE:
        original, ours = ACTIVE.pop()
        swap(ours, original, loaded_modules())
    _recent.forget()


def original_of(stand_in: Callable[..., Any], home: str) -> Any:
    """Returns PyG's function of a stand-in's name, which must have the same parameters."""
    original = getattr(sys.modules.get(f"torch_geometric.{home}"), stand_in.__name__, None)
    _, *parameters = inspect.signature(stand_in).parameters
    if not isinstance(original, FunctionType) or list(inspect.signature(original).parameters) != parameters:
        raise unrecognised(f"{home} has no function {stand_in.__name__}({', '.join(parameters)})")
    return original


def replacement(original: FunctionType, stand_in: Callable[..., Any]) -> Any:
    is_tracing, active = torch.jit.is_tracing, ACTIVE

    # This function reads only its closure, since it is given other globals.
    def choose(*arguments: Any, **keywords: Any) -> Any:
        result = stand_in(original, *arguments, **keywords) if active and not is_tracing() else NotImplemented
        return original(*arguments, **keywords) if result is NotImplemented else result

    # TorchScript compiles the source of what a function wraps, in the function's own globals. So it gets the original.
    in_place = FunctionType(choose.__code__, original.__globals__, closure=choose.__closure__)
    return functools.update_wrapper(in_place, original)


def loaded_modules() -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if type(module) is ModuleType]


def swap(old: Any, new: Any, modules: list[ModuleType]) -> None:
    name = old.__name__
    for names in map(vars, modules):
        if names.get(name) is old:
            names[name] = new
    # TorchScript compiles a name's overloads once, and then finds them only under the function that had the name.
    compiled = torch.jit._state._jit_function_overload_caching
    if old in compiled:
        compiled[new] = compiled[old]

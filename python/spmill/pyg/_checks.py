"""Refuses whatever would make a module compute something other than its class says."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Module

#: Replacing one of these on an instance changes what it computes. PyG itself may set `propagate`.
METHODS = ("forward", "message", "aggregate", "message_and_aggregate", "update", "edge_update", "edge_updater")


def untranslatable(what: str, way_out: str = "write that part with spmill.lazy") -> NotImplementedError:
    return NotImplementedError(f"spmill.pyg cannot translate {what}; {way_out}")


def name_of(step: Any) -> str:
    return f"the function {step.__qualname__}" if hasattr(step, "__qualname__") else type(step).__name__


def check_unaltered(model: Module) -> None:
    registry = vars(torch.nn.modules.module)
    if registry["_global_forward_hooks"] or registry["_global_forward_pre_hooks"]:
        raise untranslatable("a forward hook that is registered for all modules", "remove it")
    for path, module in model.named_modules():
        name, own = name_of(module) + (f" at `{path}`" if path else ""), vars(module)
        if any(map(torch.nn.parameter.is_lazy, module.parameters(recurse=False))):
            raise ValueError(f"{name} has no weights yet; run the model once, or load its state")
        for key, hooks in own.items():
            if "forward" in key and key.endswith("_hooks") and hooks:
                raise untranslatable(f"the {key.strip('_').replace('_', ' ')} of {name}", "remove them")
        for method in METHODS:
            if method in own:
                raise untranslatable(f"{name}, whose `{method}` has been replaced")
        if own.get("_explain"):
            raise untranslatable(f"{name} with explain=True", "clear its masks")

"""Sorts keyword arguments into their groups, checks them, and spells their values as a plan does."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ._options import Reading, Resources, Selecting, Spreading

RESOURCES = tuple(name for name in Resources.__annotations__ if name != "quiet")
#: The options that say nothing of a job but what it may use, and whether it is quiet.
RESOURCE_OPTIONS = frozenset(Resources.__annotations__)
READING = frozenset(Reading.__annotations__)
SELECTING = frozenset(Selecting.__annotations__)
SPREADING = frozenset(Spreading.__annotations__)

Keys = dict[str, Any]


def take(options: Keys, names: Collection[str]) -> Keys:
    """Removes some of the options, and returns those that are set."""
    taken = {name: options.pop(name) for name in list(options) if name in names}
    return {name: value for name, value in taken.items() if value is not None and value is not False}


def refuse_unknown(options: Mapping[str, Any], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        near = difflib.get_close_matches(name, known | READING | SELECTING | SPREADING, 1, 0.75)
        hint = f"; did you mean `{near[0]}`?" if near and near[0] != name else ""
        raise TypeError(f"unexpected keyword argument `{name}`{hint}")


def refuse_shard(options: Keys) -> None:
    if "shard" in options:
        raise TypeError("a shard may end with no result to return; give `shard` to spmill.run")


def dtype_name(dtype: Any) -> str | None:
    """Returns the name of a type that is given as a name, or as a type of NumPy or torch."""
    if dtype is None or isinstance(dtype, str):
        return dtype
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name


def device_name(device: Any) -> str | None:
    """Returns a device's name in a plan. A torch device with no index is torch's current GPU, and not all of them."""
    if type(device).__module__ == "torch" and device.type == "cuda" and device.index is None:
        return f"cuda:{sys.modules['torch'].cuda.current_device()}"
    return str(device) if device else None

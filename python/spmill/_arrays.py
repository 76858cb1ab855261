"""Passes dense arrays and tensors to the engine and back. Nothing here imports torch."""

from __future__ import annotations

import math
import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.ma import is_masked
from numpy.typing import NDArray

from ._dtypes import DTYPES, NAMES
from ._gpu_arrays import download, is_on_gpu, upload_like
from ._tensors import announce_write, is_tensor

if TYPE_CHECKING:
    from ._native import Described

Array = NDArray[Any]
PATHS = (str, os.PathLike)

CACHE_LINE = 64


def describe(value: Any) -> Described:
    """Describes anything dense to the engine. It is copied only from a GPU, or to change its byte order."""
    if type(value) is np.ndarray and (name := NAMES.get(value.dtype)) and value.ndim:
        return value, name, False
    if is_tensor(value):
        torch, value = sys.modules["torch"], value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return value.view(torch.int16).numpy(), "bf16", False
        return describe(value.numpy())
    if is_on_gpu(value):
        return download(value)
    if is_masked(value):
        raise TypeError("a masked array has values missing; say what they are with `filled`")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a matrix holds real numbers, but this {type(value).__name__} holds {array.dtype}")
    if not array.ndim:
        raise ValueError("a single number is not a matrix; give it an axis")
    if array.dtype not in NAMES:
        return describe(array.astype(f"={array.dtype.kind}{min(array.dtype.itemsize, 8)}"))
    return array, NAMES[array.dtype], is_shared_memmap(value)


def describe_for_import(value: Any) -> Described:
    """As `describe`, but widens bf16, which the importer's `.npy` cannot hold."""
    described = describe(value)
    return describe(value.float()) if described[1] == "bf16" else described


def is_shared_memmap(value: Any) -> bool:
    """Returns whether this is a memmap whose pages can be dropped, because its file holds all its changes."""
    return isinstance(value, np.memmap) and getattr(value, "_mmap", None) is not None and value.mode != "c"


def describe_out(out: Any) -> Described:
    """Describes an array that a result is written to, which must never be a copy."""
    if isinstance(out, np.ndarray) and out.dtype in NAMES:
        return describe(out)
    if is_tensor(out) and out.device.type == "cpu" and not out.requires_grad and not out.is_neg():
        announce_write(out)
        return describe(out)
    raise TypeError("`out` must be a path, a NumPy array in the native byte order, or a tensor with no gradient")


def save(path: os.PathLike[str], array: Array) -> None:
    """Does what `numpy.save` does, but in pieces, so that Ctrl-C can interrupt it."""
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        )
        pieces: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 18, order="C")
        file.writelines(piece.tobytes() for piece in pieces)


def allocate(axes: list[int], name: str) -> Described:
    """Allocates a result. A large one starts on a cache line, which speeds up writing it and gathering from it."""
    dtype = DTYPES[name]
    if (size := math.prod(axes) * dtype.itemsize) < 1 << 20:
        return np.empty(axes, dtype), name, False
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(axes), name, False


def like(model: Any, result: Described) -> Any:
    """Returns a result beside the model if that is a tensor or is on a GPU, and else as an array."""
    array, name, _ = result
    if type(model) is not np.ndarray and is_tensor(model):
        torch = sys.modules["torch"]
        tensor = torch.from_numpy(array)
        return (tensor.view(torch.bfloat16) if name == "bf16" else tensor).to(model.device)
    if is_on_gpu(model):
        return upload_like(model, result)
    if name == "bf16":
        raise ValueError("NumPy has no bf16; pass a tensor, ask for another `dtype`, or write to .safetensors")
    return array

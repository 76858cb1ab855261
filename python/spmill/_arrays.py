"""Dense arrays and tensors, on their way to the engine and back. Nothing here imports torch."""

from __future__ import annotations

import math
import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ._native import Described

Array = NDArray[Any]
PATHS = (str, os.PathLike)

NAMES = {np.dtype(f"{kind}{bits // 8}"): f"{kind}{bits}" for kind in "iu" for bits in (8, 16, 32, 64)}
NAMES |= {np.dtype(f"f{bits // 8}"): f"f{bits}" for bits in (16, 32, 64)} | {np.dtype(bool): "bool"}
# NumPy has no bf16, so that travels as integers of its size.
DTYPES = {name: dtype for dtype, name in NAMES.items()} | {"bf16": np.dtype(np.int16)}

LINE = 64


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def describe(value: Any) -> Described:
    """Anything dense. It is copied only from a GPU, or to change its byte order."""
    if type(value) is np.ndarray and (name := NAMES.get(value.dtype)) and value.ndim:
        return value, name, False
    if is_tensor(value):
        torch, value = sys.modules["torch"], value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return value.view(torch.int16).numpy(), "bf16", False
        return describe(value.numpy())
    if np.ma.is_masked(value):
        raise TypeError("a masked array has values missing; say what they are with `filled`")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a matrix holds real numbers, but this {type(value).__name__} holds {array.dtype}")
    if not array.ndim:
        raise ValueError("a single number is not a matrix; give it an axis")
    if array.dtype not in NAMES:
        return describe(array.astype(f"={array.dtype.kind}{min(array.dtype.itemsize, 8)}"))
    return array, NAMES[array.dtype], mapped_file(value) is not None


def mapped_file(value: Any) -> str | None:
    """The file under a memmap, unless changes to it stay in memory."""
    if isinstance(value, np.memmap) and getattr(value, "_mmap", None) is not None and value.mode != "c":
        return os.fspath(value.filename or "")
    return None


def describe_out(out: Any, inputs: list[Any]) -> Described:
    """Room for a result. The engine sees overlaps in memory, but not two mappings of one file."""
    if type(out) is np.ndarray:
        if out.dtype in NAMES:
            return out, NAMES[out.dtype], False
    elif is_tensor(out) and out.device.type == "cpu" and not out.requires_grad:
        return describe(out)
    elif isinstance(out, np.ndarray) and out.dtype in NAMES:
        if any(share_a_file(out, other) for other in inputs):
            raise ValueError("`out` is mapped over an input's part of a file; give it a file of its own")
        return describe(out)
    raise TypeError("`out` must be a path, a NumPy array in the native byte order, or a CPU tensor with no gradient")


def share_a_file(out: Array, other: Any) -> bool:
    def extent(value: Any) -> tuple[int, float]:
        while isinstance(getattr(value, "base", None), np.memmap):
            value = value.base
        return (0, math.inf) if isinstance(value, PATHS) else (value.offset, value.offset + value.nbytes)

    ours, theirs = mapped_file(out), other if isinstance(other, PATHS) else mapped_file(other)
    if not (ours and theirs and os.path.exists(ours) and os.path.exists(theirs) and os.path.samefile(ours, theirs)):
        return False
    starts, ends = zip(extent(out), extent(other), strict=True)
    # Views of one mapping have addresses to tell them apart.
    return bool(max(starts) < min(ends)) and getattr(out, "_mmap", None) is not getattr(other, "_mmap", None)


def save(path: os.PathLike[str], array: Array) -> None:
    """As `numpy.save`, but in pieces, between which Ctrl-C is heard."""
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        )
        pieces: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 18, order="C")
        file.writelines(piece.tobytes() for piece in pieces)


def allocate(axes: list[int], name: str) -> Described:
    """A large result starts on a cache line, which speeds up writing it and gathering from it."""
    dtype = DTYPES[name]
    if (size := math.prod(axes) * dtype.itemsize) < 1 << 20:
        return np.empty(axes, dtype), name, False
    memory = np.empty(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + size].view(dtype).reshape(axes), name, False


def like(model: Any, made: Described) -> Any:
    """A result as a tensor on the model's device, if that is a tensor, and else as an array."""
    array, name, _ = made
    if type(model) is not np.ndarray and is_tensor(model):
        torch = sys.modules["torch"]
        tensor = torch.from_numpy(array)
        return (tensor.view(torch.bfloat16) if name == "bf16" else tensor).to(model.device)
    if name == "bf16":
        raise ValueError("NumPy has no bf16; pass a tensor, ask for another `dtype`, or write to .safetensors")
    return array

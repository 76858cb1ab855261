"""Dense arrays on a GPU, from any library: where they are, how more are made, and how they reach the host."""

from __future__ import annotations

import math
import sys
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._dtypes import DTYPES, NAMES
from ._tensors import announce_write, is_tensor

if TYPE_CHECKING:
    from ._native import Described

#: The handle of the legacy default stream, as both interfaces spell it.
DEFAULT_STREAM = 1
#: DLPack's numbers for a CUDA device's own memory, and for managed memory.
DLPACK_CUDA, DLPACK_MANAGED = 2, 13

TORCH_NAMES = {"bfloat16": "bf16"} | {dtype.name: name for dtype, name in NAMES.items()}

#: DLPack capsules whose arrays a stream may still be using, each with the point at which it is done.
LENT: deque[tuple[_native.Mark, Any]] = deque()


@dataclass(slots=True)
class GpuView:
    """Where an array's values are."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    gpu: int
    #: The stream in whose order it is to be used.
    stream: int
    #: In bytes, or `None` for C order.
    strides: tuple[int, ...] | None = None
    is_read_only: bool = False
    #: The DLPack capsule through which it is borrowed, if it is.
    capsule: Any = None

    @property
    def item_size(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def size(self) -> int:
        """The bytes of its values."""
        return math.prod(self.shape) * self.item_size

    def is_contiguous(self) -> bool:
        if self.strides is None or not self.size:
            return True
        packed = (self.item_size * math.prod(self.shape[after:]) for after in range(1, len(self.shape) + 1))
        return all(len_ == 1 or ours == step for len_, ours, step in zip(self.shape, self.strides, packed, strict=True))

    def span(self) -> range:
        """Returns the addresses from its lowest byte to its highest."""
        if self.strides is None or not self.size:
            return range(self.address, self.address + self.size)
        reaches = [(len_ - 1) * stride for len_, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.address + low, self.address + high + self.item_size)

    def queue(self) -> _native.Queue:
        return _native.Queue(self.gpu, self.stream)

    def hold_until_done(self, queue: _native.Queue) -> None:
        """Keeps a borrowed array alive for the queue's work so far, and lets go of those that are done with."""
        if self.capsule is not None:
            return_lent()
            LENT.append((queue.mark(), self.capsule))


def return_lent(wait: bool = False) -> None:
    """Lets go of the borrowed arrays that no stream is using any more or, if it may `wait`, of all."""
    while True:
        try:
            mark, _ = lent = LENT.popleft()
        except IndexError:
            return
        if wait:
            mark.wait()
        elif not mark.is_reached():
            LENT.appendleft(lent)
            return


class GpuArray:
    """A result on a GPU, in C order. Any library takes it without a copy, by its `from_dlpack` or `asarray`."""

    def __init__(self, shape: tuple[int, ...], dtype: str, gpu: int, stream: int) -> None:
        self.shape = shape
        self._buffer = _native.Queue(gpu, stream).buffer(math.prod(shape) * DTYPES[dtype].itemsize)
        self._view = GpuView(self._buffer.address, shape, dtype, gpu, stream)

    @property
    def dtype(self) -> Any:
        """The type of its values: NumPy's, or the name `bfloat16`."""
        return "bfloat16" if self._view.dtype == "bf16" else DTYPES[self._view.dtype]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._view.dtype == "bf16":
            raise AttributeError("the CUDA array interface has no bf16; use DLPack")
        data = (self._view.address if self._view.size else 0, False)
        described = {"shape": self.shape, "typestr": self.dtype.str, "data": data, "strides": None}
        return {**described, "version": 3, "stream": self._view.stream}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._view.gpu

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is only lent where it is; copy it with the library that takes it")
        if stream != -1:
            self._view.queue().touch(self._buffer)
            _native.Queue(self._view.gpu, stream or DEFAULT_STREAM).touch(self._buffer)
        return self._buffer.to_dlpack(self._view.gpu, self.shape, self._view.dtype)

    def __repr__(self) -> str:
        return f"<spmill.GpuArray of {self.shape}, {self.dtype}, on cuda:{self._view.gpu}>"


def is_cuda_tensor(tensor: Any) -> bool:
    """Returns whether a tensor is dense, and on a GPU of NVIDIA's. Torch calls AMD's `cuda` too."""
    torch = sys.modules["torch"]
    return bool(tensor.is_cuda and tensor.layout == torch.strided and torch.version.hip is None)


def is_on_gpu(value: Any) -> bool:
    if value is None or type(value) is np.ndarray:
        return False
    if is_tensor(value):
        return is_cuda_tensor(value)
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def view_of(array: Any) -> GpuView:
    """Describes an array that `is_on_gpu`."""
    if is_tensor(array):
        return view_of_tensor(array)
    if isinstance(array, GpuArray):
        return array._view
    # Before its third version, the interface names no stream. DLPack has the producer wait for ours.
    interface = getattr(array, "__cuda_array_interface__", None) if has_numpy_type(array) else None
    if interface is not None and (interface["version"] >= 3 or not hasattr(array, "__dlpack__")):
        return view_of_interface(array, interface)
    capsule = array.__dlpack__(stream=DEFAULT_STREAM)
    address, shape, strides, dtype = _native.read_dlpack(capsule)
    is_read_only, gpu = interface is not None and interface["data"][1], array.__dlpack_device__()[1]
    steps = None if strides is None else tuple(strides)
    return GpuView(address, tuple(shape), dtype, gpu, DEFAULT_STREAM, steps, is_read_only, capsule)


def has_numpy_type(array: Any) -> bool:
    return "bfloat16" not in str(getattr(array, "dtype", ""))


def tensor_type(tensor: Any) -> str | None:
    """Returns the engine's name for a tensor's type, if it has one."""
    return TORCH_NAMES.get(str(tensor.dtype).removeprefix("torch."))


def view_of_tensor(tensor: Any) -> GpuView:
    name = tensor_type(tensor)
    if name is None:
        raise TypeError(f"a matrix holds real numbers of a usual type, not {tensor.dtype}")
    stream = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream or DEFAULT_STREAM
    strides = None if tensor.is_contiguous() else tuple(step * tensor.element_size() for step in tensor.stride())
    return GpuView(tensor.data_ptr(), tuple(tensor.shape), name, tensor.device.index, stream, strides)


def view_of_interface(array: Any, interface: dict[str, Any]) -> GpuView:
    dtype, (address, is_read_only) = np.dtype(interface["typestr"]), interface["data"]
    if dtype not in NAMES or interface.get("mask") is not None:
        raise TypeError(f"a matrix holds real numbers, none of them masked, but this array holds {dtype}")
    if hasattr(array, "__dlpack_device__"):
        gpu = array.__dlpack_device__()[1]
    else:
        gpu = _native.gpu_at(address) if address else 0
    stream, strides = interface.get("stream") or DEFAULT_STREAM, interface.get("strides")
    steps = None if strides is None else tuple(strides)
    return GpuView(address, tuple(interface["shape"]), NAMES[dtype], gpu, stream, steps, is_read_only)


def view_of_output(out: Any) -> GpuView:
    """Describes an array that is about to be written."""
    view = view_of(out)
    if view.is_read_only:
        raise ValueError("`out` is read-only")
    if not view.is_contiguous() or view.address % view.item_size:
        raise ValueError("`out` must be contiguous, aligned and in C order")
    if is_tensor(out):
        if out.requires_grad or out.is_neg():
            raise TypeError("`out` must be a tensor with no gradient")
        announce_write(out)
    return view


def empty_like(model: Any, place: GpuView, shape: tuple[int, ...], dtype: str) -> Any:
    """Allocates an array on the GPU and the stream of `place`. Torch and CuPy allocate their own."""
    if is_tensor(model):
        torch = sys.modules["torch"]
        return model.new_empty(shape, dtype=torch.bfloat16 if dtype == "bf16" else getattr(torch, DTYPES[dtype].name))
    if type(model).__module__.partition(".")[0] == "cupy" and dtype != "bf16":
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(place.gpu):
            return cupy.empty(shape, DTYPES[dtype])
    return GpuArray(shape, dtype, place.gpu, place.stream)


def in_library_of(model: Any, result: Any) -> Any:
    """Hands a result whose work is all enqueued to the model's library, if that follows the array API, as JAX does."""
    if not isinstance(result, GpuArray):
        return result
    result._view.queue().touch(result._buffer)
    return model.__array_namespace__().from_dlpack(result) if hasattr(model, "__array_namespace__") else result


def download(array: Any) -> Described:
    """Copies an array to the host."""
    view = view_of(array)
    if not view.shape:
        raise ValueError("a single number is not a matrix; give it an axis")
    span = view.span()
    memory = np.empty(len(span), np.uint8)
    view.queue().download(span.start, (memory, "u8", False))
    return (
        np.ndarray(view.shape, DTYPES[view.dtype], memory, view.address - span.start, view.strides),
        view.dtype,
        False,
    )


def upload(values: Described, to: GpuView) -> None:
    """Copies values in C order to an array of their shape and type."""
    to.queue().upload((values[0].reshape(-1).view(np.uint8), "u8", False), to.address)


def upload_like(model: Any, values: Described) -> Any:
    """Returns a copy of some values beside the model, in its library."""
    result = empty_like(model, view_of(model), values[0].shape, values[1])
    upload(values, view_of(result))
    return in_library_of(model, result)

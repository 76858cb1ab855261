"""Products of a sparse matrix with a dense one that is on a GPU, computed where it lies."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from . import _gpu_arrays as arrays
from . import _native
from ._call import Call
from ._compressed import Compressed
from ._gpu_arrays import GpuView
from ._keywords import RESOURCE_OPTIONS, Keys, device_name
from ._matrix import Matrix
from ._shapes import row_axis, width_of
from ._stored import Stored
from ._tensors import is_tensor

T = TypeVar("T")

#: The type in which each type of operand is computed.
REAL = {"f16": "f32", "bf16": "f32", "f32": "f32", "f64": "f64"}
#: The arrays that a kernel may use, in the order in which the native module takes them.
ROLES = ("x", "weights", "upstream", "arg", "positions", "out")

#: What each matrix has on GPUs, for as long as it lives. The inner key says what it is, and where.
KEPT: WeakKeyDictionary[Compressed | Stored, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()


def release_gpus() -> None:
    """Frees what earlier calls have left on GPUs: copies of sparse matrices, buffers, kernels and pinned memory.

    Results stay valid, and the next call sets up again what it needs.
    """
    arrays.return_lent(wait=True)
    KEPT.clear()
    _native.release_gpus()


def kept(data: Compressed | Stored, key: tuple[Any, ...], make: Callable[[], T]) -> T:
    """Returns something that belongs to a matrix on a GPU, and makes it only once."""
    own = KEPT.setdefault(data, {})
    if key not in own:
        own[key] = make()
    found: T = own[key]
    return found


def enqueue(
    kernel: str, data: Compressed | Stored, reduce: str, place: GpuView, options: Keys, **addresses: int
) -> None:
    """Enqueues one of a matrix's kernels on the stream of `place`, which also gives the type and the width."""
    queue = place.queue()
    if isinstance(data, Stored):
        data.check_unchanged()

    def upload() -> _native.GpuMatrix:
        source = data.path if isinstance(data, Stored) else data.checked
        return _native.GpuMatrix(source, place.dtype, queue, _native.Job(Call(options).settings()))

    matrix = kept(data, ("matrix", place.gpu, REAL[place.dtype], str(options.get("device_memory"))), upload)
    matrix.enqueue(
        kernel, queue, (reduce, place.dtype, width_of(place.shape)), [addresses.get(role, 0) for role in ROLES]
    )


def is_left_open(options: Keys) -> bool:
    return device_name(options.get("device")) in (None, "auto")


def take_gpu_of(options: Keys, *operands: Any) -> None:
    """Sets a job's device to that of its first operand on a GPU, unless it has one or that GPU is not to be trusted."""
    on_gpu = next(filter(arrays.is_on_gpu, operands), None)
    if on_gpu is not None and options.get("device") is None:
        view = arrays.view_of(on_gpu)
        options["device"] = attempt(view, {}, lambda: f"cuda:{view.gpu}") or "cpu"


def attempt(place: GpuView, options: Keys, compute: Callable[[], T]) -> T | None:
    """Computes on the GPU of `place`. Returns `None` if the options need a job, or if they leave the device open
    and that GPU fails."""
    # Any other option needs a whole job, whose operands are on the host.
    is_plain = all(name in RESOURCE_OPTIONS or value is None for name, value in options.items())
    if not is_plain or device_name(options.get("device")) not in (None, "auto", "cuda", f"cuda:{place.gpu}"):
        return None
    if not is_left_open(options):
        return compute()
    try:
        if place.queue().is_sound():
            return compute()
        why = "it has failed its self-test; `spmill devices --test` runs that again"
    except (OSError, MemoryError) as error:
        why = str(error)
    warnings.warn(f"spmill computes on the CPU, and not on cuda:{place.gpu}: {why}", RuntimeWarning, stacklevel=2)
    options["device"] = "cpu"
    return None


def multiply(matrix: Matrix, x: Any, reduce: str | None, out: Any, options: Keys) -> Any:
    """Returns `matrix @ x`, or `None` if it cannot be computed where `x` lies. Operands that do not go together are
    among those, since a job has the words for that."""
    source = arrays.view_of(x)
    if not source.size or not source.shape or source.dtype not in REAL or (is_tensor(x) and x.is_neg()):
        return None
    axis = row_axis(source.shape)
    matrix = matrix._grown_to(source.shape[axis])
    rows, depth = matrix.shape
    shape = (*source.shape[:axis], rows, *source.shape[axis + 1 :])
    if depth != source.shape[axis] or not rows or source.address % source.item_size:
        return None
    if not source.is_contiguous():
        if not is_tensor(x):
            return None
        source = arrays.view_of(x := x.contiguous())

    def compute() -> Any:
        result = arrays.empty_like(x, source, shape, source.dtype) if out is None else out
        target = arrays.view_of(result) if given is None else given
        if target.stream != source.stream:
            target.queue().after(source.queue())
        item_bytes = width_of(shape) * source.item_size
        for index in range(math.prod(shape[:axis])):
            operand, product = source.address + index * depth * item_bytes, target.address + index * rows * item_bytes
            enqueue("multiply", matrix._data, reduce or "sum", target, options, x=operand, out=product)
        if target.stream != source.stream:
            source.queue().after(target.queue())
        source.hold_until_done(source.queue())
        target.hold_until_done(target.queue())
        return arrays.in_library_of(x, result) if out is None else out

    given = None if out is None else arrays.view_of_output(out)
    if given is not None:
        check_apart(given, source)
        is_aligned = width_of(shape) % 4 or not given.address % 16
        if (given.gpu, given.shape, given.dtype) != (source.gpu, shape, source.dtype) or not is_aligned:
            return None
    return attempt(source, options, compute)


def check_apart(out: GpuView, operand: GpuView) -> None:
    ours, theirs = out.span(), operand.span()
    if max(ours.start, theirs.start) < min(ours.stop, theirs.stop):
        raise ValueError("`out` overlaps an input, whose values it would replace; give it memory of its own")

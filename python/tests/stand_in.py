"""Arrays on the stand-in driver, for tests that run in a process which has that in place of a real one."""

import ctypes
import json
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np

CUDA = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(CUDA, name)(*arguments) == 0, name


def made(name, *arguments):
    """Calls a function whose first argument receives a handle or an address."""
    result = c_uint64()
    call(name, byref(result), *arguments)
    return result.value


def use_gpu(number):
    """Makes a GPU's context current, as torch does, and returns it."""
    call("cuInit", 0)
    context = made("cuDevicePrimaryCtxRetain", number)
    call("cuCtxSetCurrent", c_void_p(context))
    return context


def new_stream():
    return made("cuStreamCreate", 1)


def counts():
    CUDA.fakeCudaWriteLog()
    return json.loads(Path(os.environ["FAKE_CUDA_LOG"]).read_text())


def changes(action):
    """Returns the counts that an action changes, each with its increase."""
    before, _, after = counts(), action(), counts()
    return {key: after[key] - before[key] for key in after if key != "devices" and after[key] != before[key]}


def fetch(address, size, stream):
    """Reads bytes in the order of a stream."""
    pinned = made("cuMemHostAlloc", c_size_t(size), 1)
    call("cuMemcpyDtoHAsync_v2", c_void_p(pinned), c_uint64(address), c_size_t(size), c_void_p(stream))
    call("cuStreamSynchronize", c_void_p(stream))
    return ctypes.string_at(pinned, size)


def to_host(array):
    described = array.__cuda_array_interface__
    dtype, shape = np.dtype(described["typestr"]), described["shape"]
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(fetch(described["data"][0], size, described["stream"]), dtype).reshape(shape)


class OnGpu:
    """A copy of an array on the current GPU. Its upload is only enqueued, so a reader that ignores its stream races."""

    def __init__(self, values, stream, offset=0):
        raw = values.tobytes()
        pinned = made("cuMemHostAlloc", c_size_t(len(raw)), 1)
        ctypes.memmove(pinned, raw, len(raw))
        self.address = made("cuMemAlloc_v2", c_size_t(offset + len(raw))) + offset
        call("cuMemcpyHtoDAsync_v2", c_uint64(self.address), c_void_p(pinned), c_size_t(len(raw)), c_void_p(stream))
        described = {"shape": values.shape, "typestr": values.dtype.str, "data": (self.address, False)}
        self.__cuda_array_interface__ = {**described, "version": 3, "stream": stream}

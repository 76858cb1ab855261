"""The most that this machine's memory and disk can do, in bytes a second."""

import mmap
import os
import time
from collections.abc import Callable
from ctypes import c_size_t

import numpy as np

from .inputs import aligned
from .runners import pointer
from .track import Track

BLOCK = 8 << 20


def rate(size: int, work: Callable[[], object], tries: int) -> float:
    def timed() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return size / min(timed() for _ in range(tries))


def measure(track: Track) -> dict[str, float]:
    size = BLOCK * max(1, 128 // track.shrink)
    words = aligned((size // 8, 1), np.uint64)
    words.fill(1)
    scan = rate(size, lambda: track.library.spmill_scan(pointer(words), c_size_t(len(words)), track.threads), 10)

    # Large requests, past the file cache.
    path, block = track.work / "limits", mmap.mmap(-1, BLOCK)
    block[:] = np.random.default_rng(0).bytes(BLOCK)

    def stream(flags: int, move: Callable[[int, list[mmap.mmap], int], int]) -> None:
        descriptor = os.open(path, flags | os.O_DIRECT)
        for at in range(0, size, BLOCK):
            move(descriptor, [block], at)
        os.fsync(descriptor)
        os.close(descriptor)

    write = rate(size, lambda: stream(os.O_WRONLY | os.O_CREAT | os.O_TRUNC, os.pwritev), 2)
    read = rate(size, lambda: stream(os.O_RDONLY, os.preadv), 2)
    path.unlink()
    return {"memory scan": scan, "disk read": read, "disk write": write}

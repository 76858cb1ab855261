"""Copies blocks to a device and back.

A GPU's copies go through a few pinned buffers on streams of their own, so that the next block is uploaded and the
last is downloaded while this one is computed. The buffers have one size, because torch rounds pinned memory up to a
power of two and never frees it. Copies that autograd must record are made on the current stream.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

BUFFER_BYTES = 16 << 20
BUFFERS = 4


@dataclass
class Transfer:
    """A copy to or from a pinned buffer, which may still be under way."""

    buffer: Tensor
    done: Any
    #: Where the buffer's bytes belong on the host, if the copy is a download.
    destination: Tensor | None


class Staging:
    """Copies tensors in pieces, on one stream, through pinned buffers that are used in turn."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.under_way: deque[Transfer] = deque()
        self.idle: list[Tensor] = []
        #: The number of pieces that have been started.
        self.started = 0

    def upload(self, source: Tensor, destination: Tensor) -> None:
        for piece, place in pieces(source, destination):
            buffer = self.next_buffer()
            staged = buffer[: len(piece)].copy_(piece)
            with torch.cuda.stream(self.stream):
                place.copy_(staged, non_blocking=True)
            self.under_way.append(Transfer(buffer, self.stream.record_event(), None))

    def download(self, source: Tensor, destination: Tensor) -> None:
        """Starts a copy, which `finish` completes."""
        for piece, place in pieces(source, destination):
            buffer = self.next_buffer()
            with torch.cuda.stream(self.stream):
                buffer[: len(piece)].copy_(piece, non_blocking=True)
            self.under_way.append(Transfer(buffer, self.stream.record_event(), place))

    def finish(self, count: int) -> None:
        """Completes the first `count` pieces that were ever started."""
        while self.started - len(self.under_way) < count:
            transfer = self.under_way.popleft()
            transfer.done.synchronize()
            if transfer.destination is not None:
                transfer.destination.copy_(transfer.buffer[: len(transfer.destination)])
            self.idle.append(transfer.buffer)

    def next_buffer(self) -> Tensor:
        self.finish(self.started + 1 - BUFFERS)
        self.started += 1
        return self.idle.pop() if self.idle else pinned_buffer()


def pinned_buffer() -> Tensor:
    return torch.empty(BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)


def pieces(source: Tensor, destination: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs the bytes of two contiguous tensors, a buffer's worth at a time."""
    ours, theirs = (each.as_strided([each.numel()], [1]).view(torch.uint8) for each in (source, destination))
    return zip(ours.split(BUFFER_BYTES), theirs.split(BUFFER_BYTES), strict=True)


def as_stored(tensor: Tensor) -> Tensor:
    """Returns a contiguous tensor whose bytes are its values."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def prefetched(started: Iterable[T]) -> Iterator[T]:
    """Yields each item only after the next one has been started."""
    waiting: list[T] = []
    for each in started:
        yield from waiting
        waiting = [each]
    yield from waiting


def is_tracked(tensor: Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def uploaded(blocks: Iterable[Sequence[Tensor]], device: torch.device) -> Iterator[list[Tensor]]:
    if device.type != "cuda":
        yield from ([part.to(device) for part in block] for block in blocks)
        return
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    staging = Staging(copying)

    def send(part: Tensor) -> Tensor:
        if part.device.type != "cpu" or is_tracked(part):
            return part.to(device)
        with torch.cuda.stream(copying):
            sent = torch.empty(part.shape, dtype=part.dtype, device=device)
        staging.upload(as_stored(part), sent)
        sent.record_stream(computing)
        return sent

    for block, arrived in prefetched(([send(part) for part in block], copying.record_event()) for block in blocks):
        computing.wait_event(arrived)
        yield block


def downloaded(results: Iterable[Tensor], device: torch.device) -> Iterator[Tensor]:
    stagings: dict[torch.device, Staging] = {}

    def fetch(result: Tensor) -> tuple[Tensor, Staging | None, int]:
        if result.device.type != "cuda" or device.type != "cpu" or is_tracked(result):
            return result.to(device), None, 0
        if result.device not in stagings:
            stagings[result.device] = Staging(torch.cuda.Stream(result.device))
        staging, result = stagings[result.device], as_stored(result)
        staging.stream.wait_stream(torch.cuda.current_stream(result.device))
        fetched = torch.empty(result.shape, dtype=result.dtype, device="cpu")
        staging.download(result, fetched)
        result.record_stream(staging.stream)
        return fetched, staging, staging.started

    for result, staging, count in prefetched(map(fetch, results)):
        if staging is not None:
            staging.finish(count)
        yield result

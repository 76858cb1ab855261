"""Copies blocks to a device and back.

A GPU's copies go through pinned memory on streams of their own, so that the next block is uploaded and the last
is downloaded while this one is computed. Copies that autograd must record are made on the current stream.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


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

    def send(part: Tensor) -> Tensor:
        if part.device.type != "cpu" or is_tracked(part):
            return part.to(device)
        pinned = torch.empty(part.shape, dtype=part.dtype, pin_memory=True).copy_(part)
        with torch.cuda.stream(copying):
            sent = pinned.to(device, non_blocking=True)
        sent.record_stream(computing)
        return sent

    for block, arrived in prefetched(([send(part) for part in block], copying.record_event()) for block in blocks):
        computing.wait_event(arrived)
        yield block


def downloaded(results: Iterable[Tensor], device: torch.device) -> Iterator[Tensor]:
    streams: dict[torch.device, Any] = {}

    def fetch(result: Tensor) -> tuple[Tensor, Any]:
        if result.device.type != "cuda" or device.type != "cpu" or is_tracked(result):
            return result.to(device), None
        copying = streams.setdefault(result.device, torch.cuda.Stream(result.device))
        copying.wait_stream(torch.cuda.current_stream(result.device))
        with torch.cuda.stream(copying):
            pinned = torch.empty(result.shape, dtype=result.dtype, pin_memory=True).copy_(result, non_blocking=True)
        result.record_stream(copying)
        return pinned, copying.record_event()

    for result, arrived in prefetched(map(fetch, results)):
        if arrived is not None:
            arrived.synchronize()
        yield result

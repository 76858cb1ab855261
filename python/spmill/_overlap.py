"""Finds the outputs that share memory or a file with an input.

Two arrays can be the same bytes at different addresses, if both map one file. No attribute reveals that once
an array has been wrapped, as by `numpy.asarray` or `torch.from_numpy`, so the kernel's list of mappings is read.
macOS has no such list. There, only a `numpy.memmap` and its views are known to map a file.
"""

from __future__ import annotations

import bisect
import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import PATHS
from ._interop import component_arrays, is_foreign
from ._tensors import is_tensor

#: A file's device and inode, which all its links share.
FileId = tuple[int, int]

# NumPy takes no null pointer, so offsets in a file are shifted by this to pass for addresses.
FILE_BASE = 1 << 12

MAPS = "/proc/self/maps"
HAS_MAPS = os.path.exists(MAPS)


class Mapping(NamedTuple):
    """A range of addresses that is backed by a file, or by shared memory."""

    start: int
    offset: int
    is_shared: bool
    #: Some file systems, such as overlayfs, give a mapping another device than `stat` gives its file.
    #: This has both.
    file_ids: frozenset[FileId]


@dataclass(frozen=True)
class Layout:
    """Says where the elements of an array are, in memory or in a file."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int
    device: str = "cpu"
    #: Whether the memory is known to come from NumPy's allocator, and so to map no file.
    is_on_heap: bool = False
    #: The mapping that a memmap declares, where the system lists none.
    declared: Mapping | None = field(default=None, compare=False)

    @staticmethod
    def of(array: Any) -> Layout:
        if is_tensor(array):
            size = array.element_size()
            strides = tuple(size * step for step in array.stride())
            return Layout(array.data_ptr(), tuple(array.shape), strides, size, str(array.device))
        address = array.__array_interface__["data"][0]
        declared = None if HAS_MAPS else declared_mapping(array)
        return Layout(address, array.shape, array.strides, array.itemsize, "cpu", is_on_heap(array), declared)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Describes an array that is never read, so that NumPy can reason about its strides."""
        data, typestr = (self.address, True), f"|V{self.item_size}"
        return {"version": 3, "data": data, "typestr": typestr, "shape": self.shape, "strides": self.strides}

    def intersects(self, other: Layout) -> bool:
        if self.device != other.device or 0 in self.shape or 0 in other.shape:
            return False
        return bool(np.shares_memory(np.asarray(self), np.asarray(other)))

    def has_elements_of(self, other: Layout) -> bool:
        return replace(self, is_on_heap=other.is_on_heap) == other

    def may_be_mapped(self) -> bool:
        return self.device == "cpu" and not self.is_on_heap and 0 not in self.shape

    def within(self, mapping: Mapping) -> Layout:
        """Returns the layout of the same elements in the mapping's file."""
        return replace(self, address=FILE_BASE + mapping.offset + self.address - mapping.start)


class MemoryMap:
    """The mappings of this process. They are read on first use, which takes far longer than a small product."""

    def __init__(self) -> None:
        self.lines: list[bytes] | None = None

    def mapping_of(self, layout: Layout) -> Mapping | None:
        if not layout.may_be_mapped():
            return None
        if not HAS_MAPS:
            return layout.declared
        if self.lines is None:
            self.lines = Path(MAPS).read_bytes().splitlines()
        # The lines are in the order of their addresses.
        index = bisect.bisect_right(self.lines, layout.address, key=lambda line: int(line[: line.index(b"-")], 16))
        return parse_mapping(self.lines[index - 1]) if index else None

    def files_of(self, layout: Layout) -> frozenset[FileId]:
        mapping = self.mapping_of(layout)
        return mapping.file_ids if mapping else frozenset()

    def files_written_by(self, layout: Layout) -> frozenset[FileId]:
        """Returns the file that a write to the array changes. A copy-on-write mapping changes none."""
        mapping = self.mapping_of(layout)
        return mapping.file_ids if mapping and mapping.is_shared else frozenset()

    def in_common_file(self, out: Layout, other: Layout) -> tuple[Layout, Layout] | None:
        """Returns the layouts of both in their file, if a write to `out` changes the file behind `other`."""
        if not (out.may_be_mapped() and other.may_be_mapped()):
            return None
        ours, theirs = self.mapping_of(out), self.mapping_of(other)
        if ours and theirs and ours.is_shared and ours.file_ids & theirs.file_ids:
            return out.within(ours), other.within(theirs)
        return None

    def overlap_in_file(self, out: Layout, other: Layout) -> bool:
        in_file = self.in_common_file(out, other)
        return in_file is not None and in_file[0].intersects(in_file[1])


def parse_mapping(line: bytes) -> Mapping | None:
    """Reads a line of /proc/self/maps. Private memory that has no file gives `None`."""
    addresses, permissions, offset, device, inode, *name = line.split(maxsplit=5)
    if not int(inode):
        return None
    start = int(addresses.split(b"-")[0], 16)
    major, minor = (int(number, 16) for number in device.split(b":"))
    file_ids = ids_of_files(name) | {(os.makedev(major, minor), int(inode))}
    return Mapping(start, int(offset, 16), permissions.endswith(b"s"), file_ids)


def declared_mapping(array: Any) -> Mapping | None:
    """Returns the mapping of the memmap that an array is a view of, if there is one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if not isinstance(array, np.memmap) or array.filename is None:
        return None
    return Mapping(array.ctypes.data, array.offset, array.mode != "c", ids_of_files([array.filename]))


def ids_of_files(paths: Iterable[Any]) -> frozenset[FileId]:
    """Identifies those of the files that exist."""
    statuses = []
    for path in paths:
        with contextlib.suppress(OSError):
            statuses.append(os.stat(path))
    return frozenset((status.st_dev, status.st_ino) for status in statuses)


def is_on_heap(array: Any) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return bool(array.flags.owndata)


def layouts_of(value: Any) -> Iterator[Layout]:
    """Yields the layout of each array that holds a part of an operand."""
    if isinstance(value, np.ndarray):
        yield Layout.of(value)
    elif is_foreign(value):
        yield from map(Layout.of, component_arrays(value))
    elif is_tensor(value):
        yield Layout.of(value)
    elif not isinstance(value, (*PATHS, list, tuple, range)):
        yield Layout.of(np.asarray(value))


def overlap(out: Any, other: Any) -> bool:
    """Returns whether a write to the array `out` can change a dense or sparse operand."""
    target, memory = Layout.of(out), MemoryMap()
    return any(target.intersects(part) or memory.overlap_in_file(target, part) for part in layouts_of(other))


def coincide(out: Any, other: Any) -> bool:
    """Returns whether each element of one array is the same element of the other."""
    pair = Layout.of(out), Layout.of(other)
    if pair[0].has_elements_of(pair[1]):
        return bool(out.dtype == other.dtype)
    in_file = MemoryMap().in_common_file(*pair)
    return in_file is not None and in_file[0].has_elements_of(in_file[1]) and out.dtype == other.dtype


def check_outputs(arrays: Sequence[Any], files: Sequence[Any], inputs: Sequence[Any]) -> None:
    """Raises if an output array or file would replace an input or another output.

    An input is a path, an array or a foreign sparse matrix. The engine itself compares paths with paths.
    """
    memory = MemoryMap()
    targets = [Layout.of(array) for array in arrays]
    sources = [layout for value in inputs for layout in layouts_of(value)]
    input_paths = [value for value in inputs if isinstance(value, PATHS)]

    for index, target in enumerate(targets):
        others = [*sources, *targets[:index]]
        if any(target.intersects(other) for other in others):
            raise ValueError(
                "`out` overlaps an input or another output, whose values it would replace; give it memory of its own"
            )
        if any(memory.overlap_in_file(target, other) for other in others):
            raise ValueError(
                "`out` is mapped over an input's or another output's part of a file; give it a file of its own"
            )
        for path in input_paths:
            written = memory.files_written_by(target)
            if written and written & ids_of_files(_native.input_files(path)):
                raise ValueError(f"`out` is mapped over the input {path}; give it a file of its own")

    for path in files:
        replaced = ids_of_files([path])
        if replaced and any(replaced & memory.files_of(layout) for layout in [*sources, *targets]):
            raise ValueError(f"{path} is the file behind an array that this job uses; write the result elsewhere")

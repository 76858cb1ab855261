"""Keyword arguments, sorted into the parts of a plan, and the call that runs it."""

from __future__ import annotations

import contextlib
import difflib
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._listener import Listener, renamed

if TYPE_CHECKING:
    from ._native import Csr, Described, Report, Target

RESOURCES = ("memory", "page_cache", "device", "device_memory", "link_rate", "streams", "threads", "scratch")
CHUNKS = {"row_chunks": "rows", "col_chunks": "columns", "inner_chunks": "inner"}
OPTIONS = frozenset(
    [*RESOURCES, *CHUNKS, "dtype", "format", "overwrite", "quiet", "report", "trace", "picture", "shard"]
)
READING = frozenset(
    ["undirected", "transpose", "nodes", "shape", "offset", "relabel", "unweighted", "duplicates", "kind"]
    + ["source", "target", "weight", "columns"]
)

Keys = dict[str, Any]


def take(options: Keys, names: Collection[str]) -> Keys:
    """Removes some of the options, and returns those that are set."""
    taken = {name: options.pop(name) for name in list(options) if name in names}
    return {name: value for name, value in taken.items() if value is not None and value is not False}


@functools.lru_cache(256)
def remembered(step: tuple[tuple[str, Any], ...], options: tuple[tuple[str, Any], ...]) -> _native.Job:
    return Call(dict(options)).read(dict(step))


class Call:
    """A job's options, with its inputs: the files, and what is in memory."""

    #: A temporary file that stands in for an operand in memory, and that messages should not name.
    stand_in: str | None = None
    #: Whether, as a shard, it does all but its share of a product.
    prepares = False

    def __init__(self, options: Keys, notes: bool = True) -> None:
        self.options, self.notes = options, notes
        self.files: dict[str, Keys] = {}
        self.operands: dict[str, Csr | Described] = {}

    def job(self, step: Keys) -> _native.Job:
        """That of one step. Reading a plan takes as long as a small product, so it is done once."""
        if not self.files:
            try:
                return remembered(tuple(step.items()), tuple(self.options.items()))
            except TypeError:
                pass
        return self.read(step)

    def read(self, step: Keys) -> _native.Job:
        written = {"dtype": self.dtype(), "format": self.options.get("format")}
        return _native.Job({**self.settings(), "inputs": self.files, "step": [{**step, **written}]})

    def settings(self) -> Keys:
        """The `resources` and `chunks` of its plan. An unknown option is an error."""
        for name in self.options.keys() - OPTIONS:
            near = difflib.get_close_matches(name, OPTIONS | READING, 1, 0.75)
            hint = f"; did you mean `{near[0]}`?" if near and near[0] != name else ""
            raise TypeError(f"unexpected keyword argument `{name}`{hint}")
        resources = {name: self.options.get(name) for name in RESOURCES}
        resources["device"] = resources["device"] and str(resources["device"])
        return {"resources": resources, "chunks": {key: self.options.get(name) for name, key in CHUNKS.items()}}

    def dtype(self) -> str | None:
        """The name of the type that is asked for, by ours, NumPy's or torch's."""
        dtype = self.options.get("dtype")
        if dtype is None or isinstance(dtype, str):
            return dtype
        return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name

    def resources(self) -> Keys:
        """The options that work on the side, such as an import, inherits."""
        return {name: value for name, value in self.options.items() if name in RESOURCES or name == "quiet"}

    @contextlib.contextmanager
    def renaming(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(renamed(str(error), self.stand_in)) from None

    def run(self, job: _native.Job, results: Mapping[str, Target], explain: bool = False) -> tuple[Report, list[Any]]:
        get = self.options.get
        listener = Listener(get("quiet", False), self.notes, self.stand_in)
        reports = get("report"), get("trace"), get("picture")
        shard = None if get("shard") is None else (str(get("shard")), self.prepares)
        try:
            return _native.run(job, self.operands, results, listener, bool(get("overwrite")), reports, explain, shard)
        finally:
            listener.clear()

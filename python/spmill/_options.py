"""The keywords that several functions share, and the words that keywords take. A type checker reads them here."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict

PathLike: TypeAlias = str | os.PathLike[str]
#: A number of bytes, or text such as `"2GiB"`.
Size: TypeAlias = int | str
#: A table's column, by its name or its number.
Column: TypeAlias = str | int

Reduce: TypeAlias = Literal["sum", "add", "mean", "min", "max"]
Norm: TypeAlias = Literal["none", "sym", "row", "col", "l2", "softmax"]
SelfLoops: TypeAlias = Literal["keep", "add", "fill", "replace", "remove"]
Recipe: TypeAlias = Literal["sgc", "sign", "mean", "appnp", "label-prop"]
Codec: TypeAlias = Literal["raw", "zstd"]


class Resources(TypedDict, total=False):
    """What a job may use."""

    memory: Size | None
    page_cache: Size | None
    #: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:0,1"`, or a device of torch.
    device: Any
    device_memory: Size | None
    link_rate: Size | None
    streams: int | None
    threads: int | None
    scratch: PathLike | None
    quiet: bool


class Options(Resources, total=False):
    """How a job runs, and how it writes."""

    row_chunks: int | None
    col_chunks: int | None
    inner_chunks: int | None
    #: `"f16"`, `"bf16"`, `"f32"` or `"f64"`, or such a type of NumPy or torch.
    dtype: Any
    format: Literal["raw"] | None
    with_ids: bool
    overwrite: bool
    update: bool
    report: PathLike | None
    trace: PathLike | None
    picture: PathLike | None


class Layout(TypedDict, total=False):
    """How a file or an array of edges is read, but for the columns of a table of values."""

    kind: Literal["edges", "adjacency", "sparse", "dense"] | None
    undirected: bool
    transpose: bool
    nodes: int | None
    shape: Sequence[int] | None
    offset: Sequence[int] | None
    first_id: int | None
    relabel: bool | Literal["separate"]
    unweighted: bool
    duplicates: Literal["sum", "first", "max", "keep", "error"] | None
    unknown: Literal["error", "drop"] | None
    source: Column | None
    target: Column | None
    weight: Column | None
    row: Column | None
    col: Column | None


class Reading(Layout, total=False):
    """How an operand is read."""

    id: Column | None
    columns: Column | Sequence[Column] | None


class Selecting(TypedDict, total=False):
    """The part of a product that is kept."""

    mask: Any
    exclude: Any
    diagonal: Literal["drop", "only"] | None
    threshold: float | None
    top_k: int | None


class Spreading(TypedDict, total=False):
    """How hops are computed."""

    recipe: Recipe | None
    norm: Norm | None
    self_loops: SelfLoops | None
    teleport: float | None
    clamp: Sequence[float] | None
    #: `"mean"`, or a number for each hop from 0.
    weights: Any
    #: `"f16"` or `"bf16"`, or such a type of NumPy or torch.
    hop_dtype: Any
    tol: float | None

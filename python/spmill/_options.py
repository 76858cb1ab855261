"""The keywords that several functions share, and the words that keywords take. A type checker reads them here."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

#: What a job cost or will cost, with the keys of the command's `--json`.
Report: TypeAlias = dict[str, Any]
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


class ReadOptions(Reading, Options, total=False):
    """How a job reads its first operand, and how it runs."""


class ImportOptions(ReadOptions, total=False):
    codec: Codec | None


class ProductOptions(Selecting, ReadOptions, total=False):
    arg_output: PathLike | None


class HopOptions(Spreading, ReadOptions, total=False):
    #: `"all"`, `"last"`, text such as `"0-3"`, or the hops' numbers.
    keep: str | int | Iterable[int] | None


class PlanOptions(Options, total=False):
    #: Operands that replace the plan's inputs, by name.
    inputs: Mapping[str, Any] | None
    #: One share of the job, such as `"0/4"`.
    shard: str | None


class InfoOptions(Reading, Resources, total=False):
    #: With `shape`, the type of raw values.
    dtype: Any


class TableKeys(Layout, total=False):
    #: The tables of nodes whose ids the edges' ends are.
    source_ids: Any
    target_ids: Any


class InputKeys(Reading, TableKeys, total=False):
    """The keys of a plan's input."""

    #: With `shape`, the type of raw values, or of a file that is not there yet.
    dtype: Any
    #: The entries of a file that is not there yet.
    nnz: int | None


def spelt_out(function: Function) -> Function:
    """Lists a function's `**options: Unpack[...]` one by one for `help` and for notebooks. Calls are not affected."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    group = globals()[rest.annotation.removeprefix("Unpack[").removesuffix("]")]
    for name, annotation in group.__annotations__.items():
        text = annotation.__forward_arg__
        if name not in signature.parameters:
            default = False if text.startswith("bool") else None
            own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=text))
    vars(function)["__signature__"] = signature.replace(parameters=own)
    return function

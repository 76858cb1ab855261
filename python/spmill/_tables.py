"""Tables: paths and data frames with the keys that say how they are read, and arrays of ids.

The engine reads only files, so a frame is written to a temporary one, a batch at a time. No library of frames is
imported unless the caller has passed one of its objects.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from . import _native
from ._arrays import PATHS
from ._call import Call
from ._keywords import Keys, refuse_unknown
from ._listener import TABLE_FILE
from ._options import Column, TableKeys, spelt_out
from ._temporary import TemporaryFolder
from ._tensors import is_tensor

#: About this many bytes of a frame are converted at a time.
BATCH_BYTES = 32 << 20

#: The size of a Parquet page, which must fit the smallest budget.
PAGE_BYTES = 256 << 10

TABLE_KEYS = frozenset(TableKeys.__annotations__)


@dataclass(frozen=True)
class Table:
    """A table, and the keys that say how it is read. `spmill.table` makes one."""

    source: Any
    keys: Keys

    def input(self, call: Call) -> Keys:
        """Returns it as a plan's input, whose files last as long as the call."""
        members = self.source if is_list_of_tables(self.source) else [self.source]
        return {"path": [path_of(member, call) for member in members], **self.keys}


@spelt_out
def table(
    source: Any,
    /,
    id: Column | None = None,
    columns: Column | Iterable[Column] | None = None,
    **keys: Unpack[TableKeys],
) -> Table:
    """Gives a table its keys, so that it can be any operand.

    Args:
        source: A path, a pattern, a pandas or polars frame, an Arrow table or stream, or a list of those. An array
            or a series of strings or integers is a table of ids with no values, which chooses rows by id.
        id: The column of ids, by which its rows are matched with those of other operands.
        columns: The columns of values. The default is all the others.
        **keys: Any other keys of an input, such as `unknown`, or `row`, `col` and `relabel` for edges.
    """
    refuse_unknown(keys, TABLE_KEYS)
    if columns is not None and not isinstance(columns, (str, int)):
        columns = list(columns)
    given = {name: value for name, value in {"id": id, "columns": columns, **keys}.items() if value is not None}
    if isinstance(source, Table):
        return Table(source.source, source.keys | given)
    if isinstance(source, PATHS) or is_frame(source) or is_list_of_tables(source):
        return Table(source, given)
    return Table(id_array(source), given | {"id": "id"})


def is_frame(value: Any) -> bool:
    """Returns whether a value is a frame, a table or a stream of batches, and not just one column."""
    if isinstance(value, getattr(sys.modules.get("polars"), "LazyFrame", ())):
        return True
    is_arrow = hasattr(type(value), "__arrow_c_stream__") or is_pandas(value)
    return is_arrow and not (hasattr(type(value), "dtype") or hasattr(type(value), "type"))


def is_pandas(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_list_of_tables(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple)) and len(value) > 0
    return is_list and all(isinstance(each, PATHS) or is_frame(each) for each in value)


def is_in_memory(value: Any) -> bool:
    """Returns whether a value is a frame, or a list of tables with a frame among them."""
    return any(map(is_frame, value)) if is_list_of_tables(value) else is_frame(value)


def as_table(value: Any, reading: Keys, as_graph: bool) -> Table | None:
    """Returns an operand as a table under the keys `reading`, unless it is an array or a single path."""
    if isinstance(value, Table):
        return Table(value.source, value.keys | reading)
    if is_list_of_tables(value) or (is_frame(value) and not is_plain_matrix(value, reading, as_graph)):
        return Table(value, reading)
    return None


def is_plain_matrix(frame: Any, reading: Keys, as_graph: bool) -> bool:
    """Returns whether a frame is nothing but numbers that are no edges, and so is used as an array is."""
    if reading.keys() - {"transpose", "kind"} or not hasattr(frame, "__array__"):
        return False
    sample = frame.head(1) if is_pandas(frame) else frame.slice(0, 1)
    if np.asarray(sample).dtype.kind not in "biuf":
        return False
    if reading.get("kind", "edges" if as_graph else "dense") == "dense":
        return True
    names = getattr(sample, "column_names", None) or list(sample.columns)
    if not all(isinstance(name, str) for name in names):
        return True
    kinds = [np.asarray(sample[name]).dtype.kind for name in names]
    return kinds.count("i") + kinds.count("u") < 2


def has_strings(chosen: Any) -> bool:
    """Returns whether a choice of rows is an array or a series of strings, and so lists ids."""
    if isinstance(chosen, (*PATHS, list, tuple, range, int)) or is_tensor(chosen) or is_frame(chosen):
        return False
    array = np.asarray(chosen)
    return array.dtype.kind in "UST" or (array.dtype.kind == "O" and all(isinstance(x, str) for x in array.flat[:1]))


def id_array(ids: Any) -> Any:
    array = np.asarray(ids, object if isinstance(ids, (list, tuple)) else None)
    if array.ndim != 1:
        raise TypeError(f"a table is a path, a frame or one axis of ids, and this is a {type(ids).__name__}")
    return array


def path_of(source: Any, call: Call) -> Any:
    """Returns a path for one table. What is in memory is written to a folder that lasts as long as the call."""
    if isinstance(source, PATHS):
        return source
    folder = TemporaryFolder(call.options.get("scratch"))
    call.kept_alive.append(folder)
    path = folder.path / TABLE_FILE
    if isinstance(source, np.ndarray):
        write_ids(source.tolist(), path)
    elif type(source).__module__.startswith("polars"):
        source.lazy().sink_parquet(path, compression="uncompressed", data_page_size=PAGE_BYTES)
    else:
        write_batches(source, path)
    return path


def write_ids(ids: list[Any], path: Path) -> None:
    ids = [each.decode() if isinstance(each, bytes) else each for each in ids]
    integers = all(isinstance(each, (int, np.integer)) and not isinstance(each, bool) for each in ids)
    for position, each in enumerate([] if integers else ids):
        if not isinstance(each, str):
            raise TypeError(f"ids are all strings or all integers, but id {position} is {each!r}")
    _native.write_id_table(list(map(str, ids)), integers, path)


def write_batches(frame: Any, path: Path) -> None:
    """Writes a pandas frame, or anything with Arrow's stream interface, as Parquet."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError(f"a {type(frame).__name__} is read through pyarrow; install that, or pass a file") from error

    if is_pandas(frame):
        # An index is a column, as it is in a file, only if it has a name.
        with_index = any(name is not None for name in frame.index.names)
        step = max(1, BATCH_BYTES // (16 * max(1, frame.shape[1])))
        pieces = (frame.iloc[start : start + step] for start in range(0, max(1, len(frame)), step))
        schema = pyarrow.Schema.from_pandas(frame, preserve_index=with_index)
        batches = (pyarrow.Table.from_pandas(piece, schema, preserve_index=with_index) for piece in pieces)
    else:
        batches = pyarrow.RecordBatchReader.from_stream(frame)
        schema = batches.schema
    with pyarrow.parquet.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False, data_page_size=PAGE_BYTES
    ) as writer:
        for batch in batches:
            writer.write(batch)

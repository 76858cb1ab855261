"""Writes the first inputs of the fuzzers whose formats are best written by their own libraries."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.sparse

#: The choices that go before a file's bytes, as in `src/choices.rs`. These read it as a graph and as values.
CHOICES = [number.to_bytes(8, "little") for number in (0, 1)]


def written(write: Callable[..., None], *arguments: Any, **options: Any) -> bytes:
    """Returns the bytes that `write` gives to the file that is its first argument."""
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def parquet_files() -> Iterator[bytes]:
    edges = pa.table({"source": [0, 1, 2, 2], "target": [1, 2, 0, 1], "w": [0.5, 1, 2, 3]})
    tables = [
        edges,
        pa.table({"source": ["a", "b", "a"], "target": pa.array(["b", "c", "c"]).dictionary_encode()}),
        pa.table({"id": [7, 8], "x": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2))}),
        pa.table({"a": [True, None], "b": pa.array([1, 2], pa.decimal128(9, 2)), "c": [{"d": 1.0}, {"d": 2.0}]}),
        pa.Table.from_pandas(edges.to_pandas().rename_axis("id")),
    ]
    layouts: list[dict[str, Any]] = [
        {"compression": "none", "use_dictionary": False, "store_schema": False},
        {"compression": "snappy", "row_group_size": 2},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_checksum": True},
    ]
    for table in tables:
        for layout in layouts:
            yield written(partial(pq.write_table, table), **layout)


def archives() -> Iterator[bytes]:
    dense = np.array([[0, 1, 2], [1, 2, 0]])
    for save in (np.savez, np.savez_compressed):
        yield written(save, x=dense)
    for layout in ("csr", "csc", "coo", "bsr", "dia"):
        yield written(scipy.sparse.save_npz, scipy.sparse.coo_array(dense).asformat(layout), compressed=False)
    for dtype in (np.int64, np.float16, np.bool_):
        yield safetensors.numpy.save({"x": dense.astype(dtype)}, {"format": "pt"})


def main() -> None:
    for target, files in {"parquet": parquet_files(), "archive": archives()}.items():
        corpus = Path(__file__).parent / "corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(choices + file for file in files for choices in CHOICES):
            (corpus / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()

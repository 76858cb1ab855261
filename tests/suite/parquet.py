"""Tables as pyarrow, pandas and Spark write them. Usage: parquet.py PROGRAM CHECK."""

import json
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import scipy.sparse as sp

random = np.random.default_rng(1)
EDGES = pd.DataFrame({"src": [0, 0, 2, 10, 10], "dst": [1, 2, 0, 1, 10], "weight": [0.5, 2, -3, 0.5, 1e-3]})


def attempt(command):
    arguments = [sys.argv[1], *command.split(), *(["--overwrite"] if " -o " in command else [])]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def run(command):
    """Returns what the program said."""
    done = attempt(command)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stderr


def refused(command, *words):
    done = attempt(command)
    assert done.returncode == 1 and all(word in done.stderr for word in words), f"{command}: {done.stderr}"
    assert "panicked" not in done.stderr, f"{command}: {done.stderr}"


def is_graph(source, edges=EDGES):
    Path("a.npz.ids.csv").unlink(missing_ok=True)
    said = run(f"export {source} -o a.npz")
    found = sp.load_npz("a.npz").toarray()
    if "--relabel" in source:
        ids = pd.read_csv("a.npz.ids.csv", dtype=str, keep_default_na=False).iloc[:, -1]
        number = {name: at for at, name in enumerate(ids)}
        edges = edges.assign(**{end: edges[end].astype(str).map(number) for end in ("src", "dst")})
    want = sp.coo_array((edges.weight, (edges.dst, edges.src))).toarray()
    assert found.shape[0] == max(want.shape) and np.array_equal(found[: want.shape[0], : want.shape[1]], want), source
    return said


def is_dense(source, want):
    said = run(f"export {source} --kind dense -o x.npy")
    assert np.array_equal(np.load("x.npy"), want), (source, np.load("x.npy"), want)
    return said


def ids_of(source, column):
    """The ids that a table's rows are written with."""
    Path("p.toml").write_text(
        f'version = 1\n[inputs]\nx = {{ path = "{source}", id = "{column}" }}\n'
        '[[step]]\nname = "y"\nop = "map"\nexpr = "x * 1"\noutput = "y.csv"\n'
    )
    run("run p.toml --overwrite")
    return pd.read_csv("y.csv", dtype=str, keep_default_na=False).iloc[:, 0].tolist()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save(path, table, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)


def partition(path, frame, keys, form="parquet"):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    ds.write_dataset(table, path, format=form, partitioning=keys, partitioning_flavor="hive")
    return path


def partitions():
    words = EDGES.assign(src=["a/b", "a/b", "é =%41+", "007", "007"], dst=["007", "7", "a/b", "x", "7"])
    for form in ("parquet", "csv"):
        for keys in (["src"], ["dst"], ["weight"], ["dst", "src"], ["src", "weight"]):
            folder = "-".join([form, *keys])
            assert "note" not in is_graph(partition(folder, EDGES, keys, form))
            is_graph(f"{folder} --relabel")
            is_graph(partition(f"{folder}-words", words, keys, form) + " --relabel", words)
        is_graph(partition(f"{form}-pairs", EDGES[["src", "dst"]], ["src"], form), EDGES.assign(weight=1))
        renamed = EDGES.rename(columns={"src": "_user", "dst": "item"})
        is_graph(partition(f"{form}-renamed", renamed, ["_user"], form) + " --source _user --target item")
        assert "`source`" in is_graph(partition(f"{form}-origin", EDGES.assign(source="web"), ["source"], form))

        features = pd.DataFrame({"year": [9, 10, 10], "name": ["x y", "b", "c"], "a": [0.5, 1, 2], "b": [3.5, 4, 5]})
        folder = partition(f"{form}-features", features, ["year", "name"], form)
        assert "`year`, `name`" in is_dense(folder, features[["a", "b"]])
        is_dense(f"{folder} --columns b,year,a", features[["b", "year", "a"]])
        is_dense(f"{folder} --columns year", features[["year"]])
        assert "`year`" in is_dense(f"{folder}/year=9", features[["a", "b"]][:1])
        assert ids_of(folder, "name") == ["x y", "b", "c"]

        folder = partition(f"{form}-null", EDGES.assign(day=["a", None, "a", "b", None]), ["day"], form)
        assert "`day`" in is_graph(folder)
        refused(f"export {folder} --source day --relabel -o a.npz", "`day`", "null")

    save("kept/src=0/0.parquet", EDGES[:2])
    assert "note" not in is_graph("kept", EDGES[:2])
    for name in ("part-0.parquet", "_old.parquet", "_old/part-0.parquet"):
        save(f"strays/{name}", EDGES)
    for name in ("_SUCCESS", "README.md", "more.csv", ".part-0.parquet.crc"):
        write(f"strays/{name}", "1,2\n")
    said = is_graph("strays")
    assert all(name in said for name in ("more.csv", "_old.parquet", "`_old`")), said
    assert not any(name in said for name in ("_SUCCESS", "README", "crc")), said


def indexes():
    for keys in (["src"], ["src", "dst"], ["weight", "dst", "src"]):
        EDGES.set_index(keys).to_parquet("e.parquet")
        assert "note" not in is_graph("e.parquet")
    ranged = pd.DataFrame({"dst": [1, 0, 3]}, index=pd.RangeIndex(7, 0, -3, name="src"))
    ranged.to_parquet("e.parquet", row_group_size=2)
    is_graph("e.parquet", ranged.reset_index().assign(weight=1))

    x = pd.DataFrame({"a": [0.5, 1, 2], "b": [3.5, 4, 5]})
    for index, name in ((pd.RangeIndex(5, 11, 2, name="node"), "node"), (pd.Index([*"pqr"]), "__index_level_0__")):
        x.set_axis(index).to_parquet("x.parquet", row_group_size=2)
        assert f"`{name}`" in is_dense("x.parquet", x)
        assert ids_of("x.parquet", name) == [str(label) for label in index]
    x.rename_axis("node").to_parquet("x.parquet", row_group_size=2)
    is_dense("x.parquet --columns a,node", [[0.5, 0], [1, 1], [2, 2]])
    for index in (None, True):
        x.to_parquet("x.parquet", index=index)
        assert "note" not in is_dense("x.parquet", x)

    x.assign(key=[0, 0, 1]).rename_axis("node").to_parquet("split", partition_cols=["key"])
    assert "`node`" in is_dense("split", x)
    refused("export split --columns node -o x.npy", "`node`", "range")


def delta(root, *commits, first=0):
    for version, actions in enumerate(commits, first):
        write(f"{root}/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


def logs():
    old, new = "day=a%3Ab/part-0.parquet", "day=c/part-1.parquet"
    adds = [{"add": {"path": path.replace("%", "%25"), "deletionVector": None}} for path in (old, new)]
    vector = {"add": {**adds[1]["add"], "deletionVector": {"storageType": "u"}}}
    removal = {"remove": {"path": "day=c/part-7.parquet"}}
    field = {"name": "src", "metadata": {"delta.columnMapping.physicalName": "col-1"}}

    def metadata(fields, keys):
        return {"metaData": {"schemaString": json.dumps({"fields": fields}), "partitionColumns": keys}}

    for name, actions, word in (
        ("appended", [metadata([], ["day"])], None),
        ("removed", [removal], "removes"),
        ("vector", [vector], "deletion vectors"),
        ("mapped", [metadata([field], [])], "column mapping"),
        ("keyed", [metadata([], ["region"])], "`region`"),
        ("lost", [{"add": {"path": "day=c/part-9.parquet"}}], "part-9"),
    ):
        for root in (f"commits/{name}", f"checkpoint/{name}"):
            save(f"{root}/{old}", EDGES[:2])
            save(f"{root}/{new}", EDGES[2:])
            save(f"{root}/day=c/part-2.parquet", EDGES)
            if root.startswith("commits"):
                delta(root, adds[:1], actions, adds[1:])
            else:
                state = pa.Table.from_struct_array(pa.array([adds[0], *actions]))
                save(f"{root}/_delta_log/{10:020}.checkpoint.parquet", state)
                delta(root, adds[1:], first=11)
            for folder, edges in ((root, EDGES), (f"{root}/day=c", EDGES[2:])):
                if word:
                    refused(f"export {folder} -o a.npz", "Delta", word)
                else:
                    assert "part-2.parquet" in is_graph(folder, edges)
    refused("export commits -o a.npz", "Delta")
    Path(f"commits/appended/_delta_log/{1:020}.json").unlink()
    refused("export commits/appended -o a.npz", "Delta", "missing")

    for name, edges in (("f1-0_0-1-2_100", EDGES[:2]), ("f2-0_0-1-2_200", EDGES[2:]), ("f1-0_0-1-2_300", EDGES[:1])):
        save(f"hudi/eu/{name}.parquet", edges)
    for name in ("hoodie.properties", "100.commit", "200.commit", "300.inflight"):
        write(f"hudi/.hoodie/{name}", "")
    assert "_300.parquet" in is_graph("hudi")
    for change in (".hoodie/300.commit", ".hoodie/400.replacecommit", "eu/.f1-0_100.log.1_0-1-2"):
        write(f"hudi/{change}", "")
        refused("export hudi -o a.npz", "Hudi")
        refused("export hudi/eu -o a.npz", "Hudi")
        Path(f"hudi/{change}").unlink()

    save("ice/data/0.parquet", EDGES[:2])
    save("ice/data/1.parquet", EDGES[2:])
    write("ice/metadata/snap-1.avro", "")
    for version, operation, files in ((9, "append", "2"), (10, "append", "1"), (11, "overwrite", "2")):
        snapshot = {"snapshot-id": 1, "summary": {"operation": operation, "total-data-files": files}}
        write(f"ice/metadata/v{version}.metadata.json", json.dumps({"current-snapshot-id": 1, "snapshots": [snapshot]}))
        for folder in ("ice", "ice/data"):
            if version == 9:
                is_graph(folder)
            else:
                refused(f"export {folder} -o a.npz", "Iceberg")


def types():
    counts = np.int32([1, 2])
    for kind, word in (
        (pa.date32(), "days"),
        (pa.time32("ms"), "milliseconds since midnight"),
        (pa.time64("ns"), "nanoseconds since midnight"),
        (pa.timestamp("us", "UTC"), "microseconds since 1970"),
        (pa.duration("s"), "durations"),
    ):
        times = pa.array(counts.tolist(), kind)
        save("t.parquet", {"x": [[3], [4]], "src": [0, 1], "dst": [1, 0], "weight": times})
        for said in (run("export t.parquet -o a.npz"), is_dense("t.parquet", [[3, 0, 1, 1], [4, 1, 0, 2]])):
            assert "`weight` holds" in said and word in said and said.count("holds") == 1, said
    save("t.parquet", {"a": counts, "t": pa.array([1, 2], pa.timestamp("ns"))}, use_deprecated_int96_timestamps=True)
    refused("export t.parquet --kind dense -o x.npy", "`t`", "times")

    for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"):
        limits = np.finfo(name) if name[0] == "f" else np.iinfo(name)
        x = np.array([limits.min, 1, limits.max], name)
        save("n.parquet", {"x": x})
        assert "note" not in is_dense("n.parquet", x[:, None])
    for kind in (pa.decimal128(9, 6), pa.decimal128(18, 12), pa.decimal128(38, 18), pa.decimal256(76, 40)):
        values = [Decimal(int(digits)).scaleb(-6) for digits in random.integers(-(10**9) + 1, 10**9, 200)]
        for as_integer in (False, True):
            save("d.parquet", {"x": pa.array(values, kind)}, store_decimal_as_integer=as_integer)
            run("export d.parquet -o x.npy")
            exact = [[float(value)] for value in values]
            assert np.allclose(np.load("x.npy"), exact, 1e-15 if kind.precision > 38 else 0, 0), kind

    names, big = [uuid.UUID(bytes=random.bytes(16)) for _ in range(2)], [2**62 + 1, 2**62 + 2]
    for ids, want in (
        (pa.array([name.bytes for name in names], pa.uuid()), [str(name) for name in names]),
        (pa.array([b"ann", b"\0\xff", b"\\x00ff"]), ["ann", "\\x00ff", "\\x5c7830306666"]),
        (pa.array(map(Decimal, big), pa.decimal128(38, 10)), [str(each) for each in big]),
    ):
        save("i.parquet", {"node": ids, "x": np.ones(len(ids))}, compression="brotli")
        assert ids_of("i.parquet", "node") == want

    members = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    dense, sparse = (1, None, None, [1.0, 0.0, 2.0]), (0, 9, [0, 2, 4], [1.0, 2.0, 3.0])
    save("v.parquet", {"label": [7, 8], "features": pa.array([dense, dense], pa.struct(members))})
    assert "note" not in is_dense("v.parquet", [[7, 1, 0, 2], [8, 1, 0, 2]])
    is_dense("v.parquet --columns features", [[1, 0, 2]] * 2)
    save("v.parquet", {"features": pa.array([dense, sparse], pa.struct(members))})
    for columns in ("", "--columns features.values"):
        refused(f"export v.parquet {columns} -o x.npy", "row 1", "sparse")
    for nested in (
        pa.array([[(0, 1.5), (4, 2.5)]], pa.map_(pa.int32(), pa.float64())),
        pa.array([[{"a": 0.5, "b": 1.5}, {"a": 4.5, "b": 2.5}]]),
        pa.array([{"indices": [0, 4], "values": [1.5, 2.5]}]),
        pa.array([[[1.5], [2.5]]]),
    ):
        save("v.parquet", {"x": nested})
        refused("export v.parquet --kind dense -o x.npy", "`x")
    save("v.parquet", {"x": [{"a": 1, "b": [2.5, 3.5]}]})
    is_dense("v.parquet", [[1, 2.5, 3.5]])


def damage():
    mark = np.float64(1234.5).tobytes()
    for version in ("1.0", "2.0"):
        for dictionary in (False, True):
            options = {"data_page_version": version, "use_dictionary": dictionary, "write_statistics": False}
            save("e.parquet", EDGES.assign(extra=1234.5), write_page_checksum=True, compression="none", **options)
            run("verify e.parquet")
            Path("e.parquet").write_bytes(Path("e.parquet").read_bytes().replace(mark, bytes(8)))
            refused("verify e.parquet", "`extra`", "checksum")
            refused("export e.parquet --weight extra -o a.npz", "`extra`", "checksum")

    # The first page's type, in Thrift, is changed from a dictionary to an index, which readers pass over.
    save("e.parquet", EDGES)
    Path("e.parquet").write_bytes(Path("e.parquet").read_bytes().replace(b"PAR1\x15\x04", b"PAR1\x15\x02"))
    refused("export e.parquet -o a.npz", "`src`", "cannot be decoded")

    # This footer has a schema with no children, and one row group of three rows.
    footer = b"\x15\x02\x19\x1c\x48\x01s\x15\x00\x00\x16\x06\x19\x1c\x19\x0c\x16\x00\x16\x06\x00\x00"
    Path("e.parquet").write_bytes(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    refused("export e.parquet -o a.npz", "e.parquet", "3 rows but no columns")

    EDGES.rename_axis("n").assign(x=[[1, 2]] * 5).to_parquet("e.parquet", row_group_size=3)
    whole = Path("e.parquet").read_bytes()
    for at in random.integers(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole), 60):
        Path("e.parquet").write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
        done = attempt("verify e.parquet --kind dense")
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, (at, done.stderr)


def within(mebibytes, command):
    """Runs through a small process, because a child starts with its parent's peak."""
    between = (
        "import os, sys; _, status, use = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0);"
        "print(status, use.ru_maxrss)"
    )
    arguments = [sys.executable, "-S", "-c", between, sys.argv[1], *command.split(), f"--memory={mebibytes}MiB"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    status, kibibytes = map(int, done.stdout.split()[-2:])
    assert status == 0 and kibibytes <= mebibytes << 10, (command, kibibytes, done.stderr)


def footers():
    ends = random.integers(0, 999, (2, 100_000))
    save("long.parquet", {"source": ends[0], "target": ends[1]}, row_group_size=4)
    within(32, "info long.parquet")
    within(32, "export long.parquet -o a.npz")
    assert (sp.load_npz("a.npz") != sp.coo_array((np.ones(ends.shape[1]), ends[::-1]))).nnz == 0

    x = random.random((6, 20_000), "f4")
    save("wide.parquet", pd.DataFrame(x).rename(columns=str), row_group_size=3)
    within(32, "export wide.parquet --kind dense -o x.npy")
    assert np.array_equal(np.load("x.npy"), x)


globals()[sys.argv[2]]()

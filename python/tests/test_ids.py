"""Ids and data frames, against pandas."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import spmill

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

FOLLOWS = {"user": ["=a", "b", "b", " c"], "follows": ["b", " c", "=a", "007"]}
FEATURES = {"user": ["007", "spare", " c", "b", "=a"], "age": [1.0, 2.0, 4.0, 8.0, 16.0]}


def follows(source=None):
    return spmill.sparse(pd.DataFrame(FOLLOWS) if source is None else source, row="user", col="follows", relabel=True)


def test_three_days_equal_a_join(random):
    Path("spmill").write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m spmill "$@"\n')
    Path("spmill").chmod(0o755)
    script = Path(__file__).parents[2] / "examples/daily.sh"
    Path("features").mkdir()
    days, known = [], []
    for day in range(3):
        users = np.array([f"user-{number}" for number in range(200 + 50 * day)])
        edges = pd.DataFrame({"user": random.choice(users, 500), "follows": random.choice(users, 500)})
        Path(f"follows/{day}").mkdir(parents=True)
        edges[:200].to_parquet(f"follows/{day}/a.parquet")
        edges[200:].to_parquet(f"follows/{day}/b.parquet", index=False)
        features = pd.DataFrame({"user": random.permutation(users), "f": random.normal(size=len(users))})
        features.to_parquet(f"features/{day}.parquet")
        command = ["sh", script, str(day), *[str(day - 1)] * (day > 0)]
        subprocess.run(command, env={**os.environ, "PATH": f"{os.getcwd()}:{os.environ['PATH']}"}, check=True)

        days.append(edges)
        joined = pd.concat(days).drop_duplicates().merge(features.rename(columns={"user": "follows"}))
        got = pd.read_parquet("latest.parquet").set_index("id")["matmul"].str[0]
        assert set(got.index) == set(joined["user"]) | set(joined["follows"])
        np.testing.assert_allclose(got, joined.groupby("user")["f"].mean().reindex(got.index, fill_value=0), atol=1e-12)
        earlier, known = known, spmill.sparse(f"graphs/{day}.spm").row_ids.tolist()
        assert known[: len(earlier)] == earlier and len(known) > len(earlier)


@pytest.mark.parametrize("library", ["pandas", "pyarrow", "stream", "polars"])
def test_frames_are_tables(library):
    make = {"pandas": pd.DataFrame, "pyarrow": pa.table, "stream": lambda columns: pa.table(columns).to_reader(2)}
    make = make.get(library) or pytest.importorskip("polars").DataFrame
    a = follows(make(FOLLOWS))
    assert a.row_ids.tolist() == a.col_ids.tolist() == [" c", "007", "=a", "b"]
    y = spmill.matmul(a, spmill.table(make(FEATURES), id="user"), quiet=True)
    assert y.ravel().tolist() == [1, 0, 8, 20]
    some = spmill.matmul(a, np.arange(4.0), rows=spmill.table(make({"who": ["b", " c"]}), id="who"))
    assert some.tolist() == [2, 1]


def test_rows_are_chosen_by_strings_or_by_a_table_of_integers():
    a, x = follows(), spmill.table(pd.DataFrame(FEATURES).set_index("user"), id="user")
    for ids in (
        np.array(["b", "=a"]),
        pd.Series(["b", "=a"]),
        pa.array(["b", "=a"]),
        spmill.table(np.array(["b", "=a"])),
    ):
        assert spmill.matmul(a, x, rows=ids, quiet=True).ravel().tolist() == [20, 8]
    with pytest.raises(ValueError, match="the table given: the id `7`"):
        spmill.matmul(a, x, rows=np.array(["7"]), quiet=True)

    numbers = spmill.sparse(np.array([[10, 30, 2**40], [30, -5, 10]]), relabel=True)
    assert numbers.row_ids.dtype == np.int64 and numbers.row_ids.tolist() == [-5, 10, 30, 2**40]
    assert spmill.matmul(numbers, np.arange(4.0), rows=spmill.table(np.array([10, -5]))).tolist() == [3, 2]


def test_a_node_without_features_is_named_or_dropped():
    a, features = follows(), pd.DataFrame(FEATURES)[1:]
    with pytest.raises(ValueError, match="the id `007`"):
        spmill.matmul(a, spmill.table(features, id="user"))
    options = {"norm": "none", "self_loops": "keep", "quiet": True}
    hops = spmill.propagate(a, spmill.table(features, id="user", unknown="drop"), 2, **options)
    assert hops[2].ravel().tolist() == [0, 20, 8]


def test_ids_follow_a_matrix():
    ratings = pd.DataFrame({"user": ["bob", "ann", "bob"], "item": [7, 9, 9], "stars": [5, 3, 2]})
    a = spmill.sparse(ratings, row="user", col="item", weight="stars", relabel="separate")
    assert (a.T.row_ids.tolist(), a.T.col_ids.tolist()) == ([7, 9], ["ann", "bob"])
    alike = pickle.loads(pickle.dumps(a @ a.T))
    assert alike.col_ids.tolist() == ["ann", "bob"] and alike.to_scipy().toarray().tolist() == [[9, 6], [6, 29]]

    more = pd.DataFrame({"user": ["al"], "item": [8], "stars": [1]})
    grown = spmill.sparse([a, more], row="user", col="item", weight="stars")
    assert (grown.row_ids.tolist(), grown.col_ids.tolist()) == (["ann", "bob", "al"], [7, 9, 8])
    assert (a + grown).to_scipy().toarray().tolist() == [[0, 6, 0], [10, 4, 0], [0, 0, 1]]
    assert spmill.sparse(np.eye(2)).row_ids is None


def test_a_sparse_result_is_a_table_of_edges():
    a = follows()
    plan = {"inputs": {"a": a}, "step": [{"name": "edges", "op": "convert", "x": "a", "output": "a.parquet"}]}
    spmill.run(plan)
    edges = pd.read_parquet("a.parquet")
    assert list(edges) == ["source", "target"]
    assert sorted(zip(edges["target"], edges["source"], strict=True)) == sorted(zip(*FOLLOWS.values(), strict=True))
    plan["inputs"]["a"] = spmill.sparse(np.array([[0, 2.5], [0, 0]]))
    spmill.run(plan, overwrite=True)
    assert pd.read_parquet("a.parquet").to_dict("list") == {"source": [1], "target": [0], "weight": [2.5]}


def test_plans_take_frames_and_update_their_results():
    edges = {"path": pd.DataFrame(FOLLOWS), "row": "user", "col": "follows", "relabel": True}
    step = {"name": "y", "op": "matmul", "a": "a", "b": "x", "output": "y.parquet"}
    for scale in (1, 2):
        x = spmill.table(pd.DataFrame(FEATURES).eval(f"twice = {scale} * age"), id="user", columns="twice")
        spmill.run({"inputs": {"a": edges, "x": x}, "step": [step]}, update=True, quiet=True)
        assert pd.read_parquet("y.parquet").set_index("id")["y"]["b"] == [20 * scale]


def test_a_frame_of_plain_numbers_is_still_an_array():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    assert spmill.matmul(frame, frame).tolist() == (frame.to_numpy() @ frame.to_numpy()).tolist()
    edges = pd.DataFrame({"dst": [1], "src": [0]})
    assert spmill.matmul(edges, frame).tolist() == [[0, 0], [1, 3]]

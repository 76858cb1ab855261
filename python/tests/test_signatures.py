"""Keywords are spelt out, for type checkers and for `help`, and are the command's."""

import functools
import inspect
import json
import os
import re
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import spmill
from spmill import _options

#: A line that ends in `# wrong` must be refused, and no other may be.
PROGRAM = """
from typing import Any, assert_type
import numpy as np
import spmill

a, x = spmill.sparse("edges.csv", undirected=True, relabel="separate"), np.ones((3, 2))
assert_type(spmill.propagate(a, x, 2, recipe="sgc", keep=[1, 2], memory="1GiB"), dict[int | str, Any])
assert_type(spmill.matmul(a, x, "mean", top_k=3, explain=True), dict[str, Any])
assert_type(spmill.svd(a, 2, center=True), tuple[Any, Any, Any])
h = spmill.lazy("edges.csv", nodes=3).normalized("sym", self_loops="fill") @ (spmill.lazy(x) * 2 + 1)
assert_type((1 - h)[:2].sum(axis=0) > 0, spmill.Lazy)
assert_type(spmill.compute([h], threads=2), tuple[Any, ...])
spmill.propagate(a, x, 2, recipee="sgc")  # wrong
spmill.propagate(a, x, 2, recipe="sgcc")  # wrong
spmill.matmul(a, x, reduce="average")  # wrong
spmill.sparse("edges.csv", duplicates="last")  # wrong
spmill.run("plan.toml", undirected=True)  # wrong
spmill.pagerank(a, threads="two")  # wrong
spmill.info("x.npy", knd="dense")  # wrong
spmill.table("users.csv", unknown="skip")  # wrong
a.matmul(x, topk=3)  # wrong
a.normalized("symmetric")  # wrong
h.compute(memry="1GiB")  # wrong
h.propagate(x, 2, self_loops="all")  # wrong
"""


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "spmill", *arguments], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def test_mypy_refuses_a_wrong_keyword_or_word():
    pytest.importorskip("mypy")
    Path("program.py").write_text(PROGRAM)
    # Reading the types of torch would take a minute.
    Path("mypy.ini").write_text("[mypy]\n[mypy-torch.*,ray.*,scipy.*,pyarrow.*]\nfollow_imports = skip\n")
    found = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={os.devnull}", "program.py"],
        env={**os.environ, "MYPYPATH": str(Path(__file__).parents[1]), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    refused = {int(number) for number in re.findall(r"^program.py:(\d+): error", found, re.MULTILINE)}
    assert refused == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}, found


def test_no_public_function_hides_its_keywords():
    owners = [spmill, spmill.SparseMatrix, spmill.Lazy]
    functions = [getattr(owner, name) for owner in owners for name in dir(owner) if not name.startswith("_")]
    for function in filter(inspect.isfunction, functions):
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds, function
    assert {"recipe", "undirected", "memory"} <= inspect.signature(spmill.propagate).parameters.keys()


@pytest.mark.parametrize("key", ["recipe", "norm", "self_loops", "duplicates", "kind", "unknown", "diagonal"])
def test_the_words_of_a_keyword_are_the_engines(key):
    hints = typing.get_type_hints(_options.HopOptions) | typing.get_type_hints(_options.Selecting)
    function = spmill.matmul if key == "diagonal" else functools.partial(spmill.propagate, hops=1)
    with pytest.raises(ValueError, match="one of") as refusal:
        function(np.eye(2), np.eye(2), **{key: "?"})
    listed = set(re.findall(r"[\w-]+", str(refusal.value).rpartition("one of")[2]))
    assert listed == set(typing.get_args(typing.get_args(hints[key])[0]))


def test_info_is_the_commands():
    Path("edges.csv").write_text("0,1\n1,2\n")
    np.save("x.npy", np.ones((3, 2)))
    assert spmill.info("x.npy") == command("info", "x.npy", "--json")
    assert spmill.info("edges.csv", undirected=True) == command("info", "edges.csv", "--undirected", "--json")


@pytest.mark.parametrize(
    "call",
    [
        lambda **keys: spmill.matmul("edges.csv", "x.npy", "mean", out="out.npy", **keys),
        lambda **keys: spmill.matmul("x.npy", np.ones((2, 2)), top_k=1, **keys),
        lambda **keys: spmill.sparse("edges.csv").matmul(np.ones(4), **keys),
        lambda **keys: spmill.sparse("edges.csv").select([1], out="out.spm", **keys),
        lambda **keys: spmill.map_entries("edges.csv", "2 * value", undirected=True, **keys),
        lambda **keys: spmill.propagate("edges.csv", "x.npy", 2, out="out", **keys),
        lambda **keys: spmill.pagerank("edges.csv", **keys),
        lambda **keys: spmill.svd("x.npy", 1, out="out", **keys),
        lambda **keys: spmill.compute({"out.npy": spmill.lazy("x.npy") + 1}, **keys),
    ],
)
def test_explain_forecasts_the_job_and_writes_nothing(call):
    Path("edges.csv").write_text("0,1\n1,2\n")
    np.save("x.npy", np.eye(3, 2))
    forecast = call(explain=True, memory="64MiB", quiet=True)
    assert forecast["budget_bytes"] == 64 << 20 and not list(Path().glob("out*"))
    call(report="report.json", quiet=True)
    report = json.loads(Path("report.json").read_text())
    assert (forecast["outputs"], forecast["steps"][-1]["op"]) == (report["outputs"], report["steps"][-1]["op"])

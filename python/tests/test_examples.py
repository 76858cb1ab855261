"""Each plan in `examples/` has a twin in Python, which writes the same bytes."""

import runpy
import sys
from pathlib import Path

import pytest
import spmill

ROOT = Path(__file__).resolve().parents[2]
NAMES = sorted(path.stem for path in (ROOT / "examples").glob("*.toml"))
DIVIDER = "\n-----\n"


def make_data(name, monkeypatch):
    """Makes a small data set, and returns the plan and its twin with that set's sizes."""
    both = DIVIDER.join((ROOT / "examples" / f"{name}.{end}").read_text() for end in ("toml", "py"))
    if name == "demo":
        return both.replace("_000_000", "_000").replace("../demo", "out").split(DIVIDER)
    for module in ("scipy", "pyarrow", "safetensors"):
        pytest.importorskip(module)
    # The script edits the sizes in this file.
    Path("plan.toml").write_text(both)
    monkeypatch.setattr(sys, "argv", ["examples.py", "make", name.replace("-", "_"), "100000"])
    runpy.run_path(str(ROOT / "tests/suite/examples.py"))
    return Path("plan.toml").read_text().split(DIVIDER)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".spmill" not in path.parts)
    # The script has FastRP's plan write its noise too, for another test.
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.name != "noise.npy"}


@pytest.mark.parametrize("name", NAMES)
def test_a_twin_writes_the_bytes_of_its_plan(name, monkeypatch):
    plan, twin = make_data(name, monkeypatch)
    Path("plan.toml").write_text(plan)
    spmill.run("plan.toml", quiet=True)
    Path("out").rename("by_plan")
    Path("twin.py").write_text(twin)
    runpy.run_path("twin.py")
    expected, written = contents("by_plan"), contents("out")
    assert expected and written.keys() == expected.keys()
    assert [file for file in expected if written[file] != expected[file]] == []


def test_the_readme_shows_a_twin_as_it_is():
    shown = (ROOT / "README.md").read_text().split("```py\n")[1].split("```")[0]
    assert (ROOT / "examples/graphsage.py").read_text().endswith(shown)

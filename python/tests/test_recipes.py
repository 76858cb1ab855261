"""The page of recipes, run from top to bottom."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_the_recipes_run_as_they_stand():
    pytest.importorskip("torch_geometric")
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})  # noqa: S102
        else:
            program = f'spmill() {{ "{sys.executable}" -m spmill "$@"; }}\n'
            subprocess.run(["bash", "-e", "-c", program + block], check=True)

    assert np.load("hops/hop_3.npy").shape == (1000, 32)
    assert len(rows_of("best.csv")) == 1 + 10 * 5000
    assert rows_of("friends.csv")[0] == ["row", "col", "value", "rank"]
    assert {user: float(mean) for user, mean in rows_of("latest.csv")[1:]} == {"u1": 2, "u2": 4, "u3": 1, "u4": 1}

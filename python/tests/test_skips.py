"""A test that skips must not pass for one that ran."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
{at_import}
def test_needs_a_package(): pytest.importorskip("absent.part")
def test_needs_a_card(): pytest.skip("there is no card")
"""


@pytest.mark.parametrize(
    ("at_import", "may_lack", "passes", "listed"),
    [("", "torch", False, 1), ("", "torch,absent", True, 2), ("pytest.importorskip('absent')", "", False, 0)],
)
def test_a_missing_package_fails_and_other_skips_are_listed(at_import, may_lack, passes, listed):
    shutil.copy(Path(__file__).with_name("conftest.py"), ".")
    Path("test_it.py").write_text(TESTS.format(at_import=at_import))
    skips = Path("skips").absolute()
    skips.touch()
    settings = {"SPMILL_TEST_MAY_LACK": may_lack, "SPMILL_TEST_SKIPS": str(skips)}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert (done.returncode == 0, "this run needs is missing" not in done.stdout) == (passes, passes), done.stdout
    assert len(skips.read_text().splitlines()) == listed

import os
import re
from pathlib import Path

import numpy as np
import pytest

# The reasons that `pytest.importorskip` and our own marks give for a missing package.
MISSING = re.compile(r"could not import '(\w+)|(\w+) is not installed")


def judge_skip(report):
    """Fails a skip for a package that `SPMILL_TEST_MAY_LACK` leaves out. Lists others in `SPMILL_TEST_SKIPS`."""
    if not report.skipped or hasattr(report, "wasxfail"):
        return report
    reason = report.longrepr[2].removeprefix("Skipped: ")
    missing, may_lack = MISSING.search(reason), os.environ.get("SPMILL_TEST_MAY_LACK")
    if missing and may_lack is not None and (missing[1] or missing[2]).lower() not in may_lack.split(","):
        report.outcome, report.longrepr = "failed", f"a package that this run needs is missing: {reason}"
    elif path := os.environ.get("SPMILL_TEST_SKIPS"):
        with open(path, "a") as skips:
            print(f"{report.nodeid}: {reason}", file=skips)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return judge_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return judge_skip((yield))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def data():
    folder = Path(os.environ.get("SPMILL_TEST_DATA", Path(__file__).parent / "../../../shared/data"))
    if not folder.is_dir():
        pytest.skip("there is no folder of public data")
    return folder

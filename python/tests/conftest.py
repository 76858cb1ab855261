import os
from pathlib import Path

import numpy as np
import pytest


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

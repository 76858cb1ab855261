"""What a caller can read out of an exception, and how messages name an option."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import spmill

A = scipy.sparse.csr_array(np.ones((2, 3), np.float32))
X = np.ones((3, 4), np.float32)


def test_a_memory_error_has_a_budget_that_is_enough():
    with pytest.raises(MemoryError, match=r'needs memory="\d+MiB"') as raised:
        spmill.matmul(A, X, memory="1MiB")
    assert raised.value.budget_bytes == 1 << 20
    assert (spmill.matmul(A, X, memory=raised.value.needed_bytes) == 3).all()


def test_a_value_error_has_both_shapes():
    with pytest.raises(ValueError) as raised:
        spmill.matmul(A, X[:2])
    assert (raised.value.shapes, raised.value.path, raised.value.needed_bytes) == (((2, 3), (2, 4)), None, None)


def test_an_option_is_a_keyword_and_a_path_is_left_alone(tmp_path):
    out = tmp_path / "y --overwrite .npy"
    out.touch()
    with pytest.raises(FileExistsError, match="y --overwrite .npy is in the way.* with overwrite=True,") as raised:
        spmill.matmul(A, X, out=out)
    assert Path(raised.value.path) == out

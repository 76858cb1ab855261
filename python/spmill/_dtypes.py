"""The engine's names for NumPy's types."""

import numpy as np

NAMES = {np.dtype(f"{kind}{bits // 8}"): f"{kind}{bits}" for kind in "iu" for bits in (8, 16, 32, 64)}
NAMES |= {np.dtype(f"f{bits // 8}"): f"f{bits}" for bits in (16, 32, 64)} | {np.dtype(bool): "bool"}
# NumPy has no bf16, so it is passed as integers of the same size.
DTYPES = {name: dtype for dtype, name in NAMES.items()} | {"bf16": np.dtype(np.int16)}

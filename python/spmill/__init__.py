"""Multiplies graphs that fit neither GPU memory nor RAM, within a stated memory budget.

    a = spmill.sparse("edges.csv.gz", undirected=True)
    y = spmill.matmul(a, x, reduce="mean", memory="2GiB")
    hops = spmill.propagate(a, x, hops=3, out="hops/")

`spmill.torch` has functions with gradients, which stand in for torch_sparse's, and `spmill.ray` runs a
plan on a cluster.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._forking import FORK_LOCK
from ._native import VERSION

__version__: str = VERSION
__all__ = ["SparseMatrix", "explain", "map_entries", "matmul", "propagate", "run", "sparse"]

if TYPE_CHECKING:
    from ._jobs import explain, map_entries, matmul, propagate, run
    from ._sparse import SparseMatrix, sparse
else:
    # Names load on first use: the `spmill` command comes through here, and NumPy would use up its budget.
    def __getattr__(name: str) -> Any:
        if name in ("torch", "ray"):
            return importlib.import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module 'spmill' has no attribute {name!r}")
        with FORK_LOCK:
            module = importlib.import_module("._sparse" if name in ("SparseMatrix", "sparse") else "._jobs", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

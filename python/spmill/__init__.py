"""Multiplies graphs that fit neither GPU memory nor RAM, within a stated memory budget.

    a = spmill.sparse("edges.csv.gz", undirected=True)
    y = spmill.matmul(a, x, reduce="mean", memory="2GiB")
    hops = spmill.propagate(a, x, hops=3, out="hops/")
    h = numpy.maximum(spmill.lazy(a).normalized("sym") @ (spmill.lazy(x) @ w), 0).compute(memory="2GiB")

`spmill.torch` has functions with gradients, which stand in for torch_sparse's, and `spmill.ray` runs a
plan on a cluster.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._forking import FORK_LOCK
from ._native import VERSION

__version__: str = VERSION
__all__ = [
    "GpuArray",
    "Lazy",
    "SparseMatrix",
    "compute",
    "explain",
    "generate",
    "info",
    "lazy",
    "map_entries",
    "matmul",
    "pagerank",
    "propagate",
    "release_gpus",
    "run",
    "sparse",
    "svd",
    "table",
]

# The module of each name that is not in `_jobs`.
_HOMES = {
    "GpuArray": "._gpu_arrays",
    **dict.fromkeys(["Lazy", "compute", "generate", "lazy"], "._lazy_array"),
    "pagerank": "._solving",
    "svd": "._solving",
    "release_gpus": "._gpu_products",
    "SparseMatrix": "._sparse",
    "sparse": "._sparse",
    "table": "._tables",
}

if TYPE_CHECKING:
    from ._gpu_arrays import GpuArray
    from ._gpu_products import release_gpus
    from ._jobs import explain, info, map_entries, matmul, propagate, run
    from ._lazy_array import Lazy, compute, generate, lazy
    from ._solving import pagerank, svd
    from ._sparse import SparseMatrix, sparse
    from ._tables import table
else:
    # Names load on first use: the `spmill` command comes through here, and NumPy would use up its budget.
    def __getattr__(name: str) -> Any:
        if name in ("torch", "pyg", "ray"):
            return importlib.import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module 'spmill' has no attribute {name!r}")
        with FORK_LOCK:
            module = importlib.import_module(_HOMES.get(name, "._jobs"), __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

"""`SparseMatrix`, and `sparse`, which makes one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._call import Call
from ._compressed import Compressed
from ._interop import is_foreign, to_scipy, to_tensor
from ._matrix import Matrix, Stored, combine, combine_as
from ._operands import refuse_gradients, row_selection
from ._product import multiply, open_result
from ._selective import bind_vectors, run_to_sparse


class SparseMatrix(Matrix):
    """A sparse matrix, in memory or in a store, that never changes. Only `spmill.sparse` makes one."""

    # This makes NumPy leave `array @ matrix` to `__rmatmul__`.
    __array_ufunc__ = None

    def matmul(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """Returns `spmill.matmul(self, other, reduce)`."""
        return multiply(self, other, reduce, options, SparseMatrix)

    def spmm(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """Multiplies it by a dense matrix, as `matmul` does."""
        return self.matmul(other, reduce, **options)

    def spspmm(self, other: Any, reduce: str | None = None, **options: Any) -> Any:
        """Multiplies it by a sparse matrix. The sum is the only reduction."""
        if reduce in ("mean", "min", "max"):
            raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
        return self.matmul(sparse(other), reduce, **options)

    def matvec(self, x: Any) -> Any:
        """Multiplies it by a vector. With the next three methods, this makes it an operator for SciPy's solvers."""
        return self.matmat(x)

    def rmatvec(self, x: Any) -> Any:
        """Multiplies its transpose, which is built once, by a vector."""
        return self.T.matmat(x)

    def matmat(self, x: Any) -> Any:
        """Multiplies it by a dense matrix, in the type that SciPy would, and within the budget it was made with."""
        x = np.asarray(x)
        if x.dtype.kind == "c":
            return self.matmat(x.real) + 1j * self.matmat(x.imag)
        wide = np.ascontiguousarray(x, np.result_type(self.dtype, x.dtype))
        return self.matmul(wide, **self._options)

    def rmatmat(self, x: Any) -> Any:
        """Multiplies its transpose by a dense matrix."""
        return self.T.matmat(x)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def __rmatmul__(self, other: Any) -> Any:
        return multiply(other, self, None, {} if is_foreign(other) else {"kind": "dense"}, SparseMatrix)

    def add(self, other: Any, **options: Any) -> SparseMatrix:
        """Adds another sparse matrix, on the union of their patterns. `a + b` does the same."""
        return combine_as(SparseMatrix, "add", self, sparse(other), Call(options))

    def mul(self, other: Any, **options: Any) -> SparseMatrix:
        """Multiplies entry by entry, on the intersection of their patterns. `a * b` does the same."""
        return combine_as(SparseMatrix, "mul", self, sparse(other), Call(options))

    def map_entries(
        self,
        expr: str | None = None,
        *,
        where: str | None = None,
        top_k: int | None = None,
        inputs: Mapping[str, Any] | None = None,
        out: Any = None,
        **options: Any,
    ) -> Any:
        """Gives the entries new weights, and keeps some of them.

        Args:
            expr: The new weight, such as `"value * scale[col]"`. The default is `value`.
            where: The condition on which an entry stays. It sees the old weight.
            top_k: The number of entries with the largest new weights that each row keeps.
            inputs: The vectors that the expressions read, by name: arrays, tensors or paths.
            out: A path for the result, which is otherwise in memory.
            **options: The command line's, such as `memory` and `dtype`.

        Returns:
            A `SparseMatrix`, or `out` if that is not an `.spm`.
        """
        refuse_gradients((inputs or {}).values())
        call = Call(options)
        name, operands = bind_vectors(call, self, inputs or {})
        step = {"name": "map_entries", "op": "map_entries", "a": name, "expr": expr, "where": where, "top_k": top_k}
        result = run_to_sparse(call, step, operands, out, SparseMatrix)
        return open_result(out, options, SparseMatrix) if result is None else result

    def select(self, rows: Any = None, columns: Any = None, *, out: Any = None, **options: Any) -> Any:
        """Returns some rows and columns, as a sparse matrix. Each choice is ids, a mask, a range or a path."""
        call = Call(options)
        self._bind(call, "x")
        chosen = {"rows": row_selection(call, "rows", rows), "columns": row_selection(call, "columns", columns)}
        result = run_to_sparse(
            call, {"name": "select", "op": "select", "x": "x", "sparse": True, **chosen}, [self], out, SparseMatrix
        )
        return open_result(out, options, SparseMatrix) if result is None else result

    def __add__(self, other: Any) -> SparseMatrix:
        return self.add(other) if isinstance(other, SparseMatrix) else NotImplemented

    def __mul__(self, other: Any) -> SparseMatrix:
        return self.mul(other) if isinstance(other, SparseMatrix) else NotImplemented

    def to_scipy(self) -> Any:
        """Returns a copy in memory, as a `csr_array`. Parallel entries stay apart."""
        return to_scipy(self._in_memory())

    def to_torch(self) -> Any:
        """Returns a copy in memory, as a CSR tensor. Parallel entries are summed, since torch has none."""
        import torch

        zeros = Compressed(self.shape, np.zeros(self.shape[0] + 1, np.int64), np.zeros(0, np.uint32), None)
        merged = combine("add", self, SparseMatrix(zeros), Call({}, notes=False))
        return to_tensor(merged, torch.from_numpy(merged.weights), torch.sparse_csr)

    def __repr__(self) -> str:
        place = f"in {self._data.path}" if isinstance(self._data, Stored) else "in memory"
        return f"<spmill.SparseMatrix of {self.shape[0]} x {self.shape[1]}, with {self.nnz} entries {place}>"


def sparse(matrix: Any, /, weights: Any = None, *, out: Any = None, **options: Any) -> SparseMatrix:
    """Converts a sparse matrix once, for any number of products.

    Args:
        matrix: A path to any sparse file or edge list; a frame of edges; a SciPy, torch or torch_sparse
            matrix; or an `edge_index` of (2, E), in which the edge `source target` becomes `A[target, source]`.
            A list of paths, frames and `SparseMatrix`es has the entries of them all.
            What is in memory is copied, so later changes to it do not show.
        weights: One for each edge of an `edge_index`.
        out: An `.spm` file to keep it in. Otherwise a large file is imported to a temporary one, under
            `scratch` or the system's folder for those, which goes when the matrix does.
        **options: How it is read (`undirected`, `transpose`, `nodes`, `shape`, `relabel`, `unweighted`,
            `duplicates`, ...), and what the import may use (`memory`, `threads`, `scratch`, ...).
    """
    return SparseMatrix._convert(matrix, options, weights, out)

"""`SparseMatrix`, and `sparse`, which makes one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from ._call import Call
from ._combining import combine, combine_as
from ._compressed import Compressed
from ._interop import is_foreign, to_scipy, to_tensor
from ._keywords import Keys
from ._lazy import indexing, reductions
from ._lazy.arithmetic import apply
from ._lazy.inputs import is_number, value_of
from ._lazy.running import Job
from ._lazy.steps import normalized
from ._lazy.values import Deferred, Value
from ._map_entries import map_entries_step
from ._matrix import Matrix
from ._operands import refuse_gradients, row_selection
from ._options import ImportOptions, Norm, Options, PathLike, ProductOptions, Reduce, SelfLoops, spelt_out
from ._product import forecast_product, multiply
from ._results import run_to_sparse
from ._stored import Stored


class SparseMatrix(Matrix):
    """A sparse matrix, in memory or in a store, that never changes. Only `spmill.sparse` makes one."""

    # This makes NumPy leave `array @ matrix` to `__rmatmul__`.
    __array_ufunc__ = None

    # With `__getitem__`, Python would otherwise loop over it with a job for each row.
    __iter__ = None

    @spelt_out
    def matmul(
        self,
        other: Any,
        reduce: Reduce | None = None,
        *,
        out: Any = None,
        rows: Any = None,
        explain: bool = False,
        **options: Unpack[ProductOptions],
    ) -> Any:
        """Returns `spmill.matmul(self, other, reduce)`."""
        keys: Any = options
        keys["out"], keys["rows"] = out, rows
        if explain:
            return forecast_product(self, other, reduce, keys)
        return multiply(self, other, reduce, keys, SparseMatrix)

    @spelt_out
    def spmm(
        self,
        other: Any,
        reduce: Reduce | None = None,
        *,
        out: Any = None,
        rows: Any = None,
        explain: bool = False,
        **options: Unpack[ProductOptions],
    ) -> Any:
        """Multiplies it by a dense matrix, as `matmul` does."""
        return self.matmul(other, reduce, out=out, rows=rows, explain=explain, **options)

    @spelt_out
    def spspmm(
        self,
        other: Any,
        reduce: Reduce | None = None,
        *,
        out: Any = None,
        rows: Any = None,
        explain: bool = False,
        **options: Unpack[ProductOptions],
    ) -> Any:
        """Multiplies it by a sparse matrix. The sum is the only reduction."""
        if reduce in ("mean", "min", "max"):
            raise NotImplementedError(f"a product of two sparse matrices has only the sum, not the {reduce}")
        return self.matmul(sparse(other), reduce, out=out, rows=rows, explain=explain, **options)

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
        return NotImplemented if isinstance(other, Deferred) else multiply(self, other, None, {}, SparseMatrix)

    def __rmatmul__(self, other: Any) -> Any:
        return multiply(other, self, None, {} if is_foreign(other) else {"kind": "dense"}, SparseMatrix)

    @spelt_out
    def add(self, other: Any, **options: Unpack[Options]) -> SparseMatrix:
        """Adds another sparse matrix, on the union of their patterns. `a + b` does the same."""
        return combine_as(SparseMatrix, "add", self, sparse(other), Call(dict(options)))

    @spelt_out
    def mul(self, other: Any, **options: Unpack[Options]) -> SparseMatrix:
        """Multiplies entry by entry, on the intersection of their patterns. `a * b` does the same."""
        return combine_as(SparseMatrix, "mul", self, sparse(other), Call(dict(options)))

    @spelt_out
    def map_entries(
        self,
        expr: str | None = None,
        *,
        where: str | None = None,
        top_k: int | None = None,
        inputs: Mapping[str, Any] | None = None,
        out: PathLike | None = None,
        explain: bool = False,
        **options: Unpack[Options],
    ) -> Any:
        """Gives the entries new weights, and keeps some of them.

        Args:
            expr: The new weight, such as `"value * scale[col]"`. The default is `value`.
            where: The condition on which an entry stays. It sees the old weight.
            top_k: The number of entries with the largest new weights that each row keeps.
            inputs: The vectors that the expressions read, by name: arrays, tensors or paths.
            out: A path for the result, which is otherwise in memory.
            explain: Whether to return the job's forecast, as `spmill.explain` does, and compute nothing.
            **options: The command line's, such as `memory` and `dtype`.

        Returns:
            A `SparseMatrix`, or `out` if that is not an `.spm`.
        """
        refuse_gradients((inputs or {}).values())
        call = Call(dict(options))
        step, operands = map_entries_step(call, self, expr, where, top_k, inputs or {})
        return sparse_result(call, step, operands, out, explain)

    @spelt_out
    def select(
        self,
        rows: Any = None,
        columns: Any = None,
        *,
        out: PathLike | None = None,
        explain: bool = False,
        **options: Unpack[Options],
    ) -> Any:
        """Returns some rows and columns, as a sparse matrix. Each choice is ids, a mask, a range or a path."""
        call = Call(dict(options))
        self._bind(call, "x")
        chosen = {"rows": row_selection(call, "rows", rows), "columns": row_selection(call, "columns", columns)}
        step = {"name": "select", "op": "select", "x": "x", "sparse": True, **chosen}
        return sparse_result(call, step, [self], out, explain)

    def normalized(self, norm: Norm | None = "sym", *, self_loops: SelfLoops | None = None) -> SparseMatrix:
        """Returns it with its loops edited, and then scaled, as a view in a plan is."""
        result: SparseMatrix = self._computed(Value.of(normalized(value_of(self).node, norm, self_loops)))
        return result

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """Sums its entries along an axis, into an array, or all of them, into a number."""
        return self._computed(reductions.reduce("sum", value_of(self), axis, keepdims))

    def mean(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """The same for the mean, which counts the zeros too."""
        return self._computed(reductions.reduce("mean", value_of(self), axis, keepdims))

    def __getitem__(self, key: Any) -> Any:
        """Indexes it as SciPy does. A single row or column is an array."""
        return self._computed(indexing.index(value_of(self), key))

    def __add__(self, other: Any) -> Any:
        return self.add(other) if isinstance(other, SparseMatrix) else self._apply("add", self, other)

    def __radd__(self, other: Any) -> Any:
        return self._apply("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self._apply("subtract", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._apply("subtract", other, self)

    def __mul__(self, other: Any) -> Any:
        return self.mul(other) if isinstance(other, SparseMatrix) else self._apply("multiply", self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._apply("multiply", other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._apply("divide", self, other)

    def __neg__(self) -> SparseMatrix:
        result: SparseMatrix = self._apply("negative", self)
        return result

    def _apply(self, function: str, *operands: Any) -> Any:
        """Applies one of NumPy's functions to it and to a number, an array or another sparse matrix."""
        others = [each for each in operands if each is not self]
        if not all(is_number(each) or isinstance(each, (np.ndarray, Matrix)) or is_foreign(each) for each in others):
            return NotImplemented
        result = self._computed(apply(function, *(sparse(each) if is_foreign(each) else each for each in operands)))
        if all(map(is_number, others)):
            result._grows = self._grows
        return result

    def _computed(self, value: Value) -> Any:
        """Computes something of it, within the budget that it was made with."""
        return Job([(value, None)], dict(self._options)).run(SparseMatrix)[0]

    def toarray(self) -> Any:
        """Returns it as an array, with its zeros."""
        return self._computed(indexing.dense(value_of(self)))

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


def sparse_result(call: Call, step: Keys, operands: list[Any], out: PathLike | None, explain: bool) -> Any:
    if explain:
        return call.forecast_step(step, out, is_sparse=True)
    return run_to_sparse(call, step, operands, out, SparseMatrix)


@spelt_out
def sparse(
    matrix: Any, /, weights: Any = None, *, out: PathLike | None = None, **options: Unpack[ImportOptions]
) -> SparseMatrix:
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
    return SparseMatrix._convert(matrix, dict(options), weights, out)

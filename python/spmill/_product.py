"""One product of any two operands, which is behind both `spmill.matmul` and `SparseMatrix.matmul`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import _gpu_products
from ._arrays import PATHS
from ._call import Call
from ._combining import combine_as
from ._dtypes import DTYPES
from ._gpu_arrays import is_on_gpu, upload, view_of_output
from ._interop import is_foreign, to_class_of
from ._keywords import READING, SELECTING, Keys, refuse_shard, take
from ._matrix import Matrix
from ._operands import File, bind, grown_to_features, grown_together, has_gradient, is_sparse, operand, row_selection
from ._results import run_to_dense, run_to_file, run_to_sparse
from ._selective import bind_patterns
from ._tensors import is_tensor


def multiply(a: Any, x: Any, reduce: str | None, options: Keys, matrix_class: type[Matrix]) -> Any:
    """Does the work of `spmill.matmul`. A sparse result that has no other class gets `matrix_class`."""
    out, rows = options.pop("out", None), options.pop("rows", None)
    is_plain = type(x) is np.ndarray and rows is None and isinstance(a, Matrix)
    if is_plain and (result := a._multiply_prepared(x, reduce, out, options)) is not None:
        return result
    refuse_shard(options)
    if options and (selection := take(options, SELECTING)):
        return multiply_selectively(a, x, {**selection, "reduce": reduce, "rows": rows}, out, options, matrix_class)
    if "torch" in sys.modules:
        suits_torch = out is None and rows is None and (isinstance(a, Matrix) or is_foreign(a))
        if (suits_torch and is_traced_tensor(x)) or has_gradient(x) or has_gradient(a):
            if not suits_torch:
                raise ValueError(
                    "gradients flow only through a sparse `a`, with no `out` or `rows`; detach the tensors"
                )
            from .torch._products import product

            return product(a, x, reduce, options)

    reading, step = (take(options, READING), take(options, ["arg_output"])) if options else ({}, {})
    call = Call(options)
    left = operand(call, a, reading, as_graph=True)
    if is_on_gpu(x) and is_sparse(left) and not step and rows is None and (out is None or is_on_gpu(out)):
        left = as_matrix(call, left)
        if (result := _gpu_products.multiply(left, x, reduce, out, options)) is not None:
            return result
    _gpu_products.take_gpu_of(options, x, a, out)
    right = operand(call, x, {}, as_graph=False)
    step["reduce"], step["rows"] = reduce, None if rows is None else row_selection(call, "rows", rows)
    if is_sparse(right) and is_sparse(left):
        if out is None:
            result = combine_as(matrix_class, "matmul", as_matrix(call, left), as_matrix(call, right), call, **step)
            return to_class_of(a, result._in_memory()) if is_foreign(a) else result
        if not isinstance(out, PATHS):
            raise TypeError("the product of two sparse matrices is sparse, so `out` can only be a path")

    step |= bind_factors(call, *grown_factors(call, left, right))
    if out is not None and isinstance(out, PATHS):
        return run_to_file(call, step, out, matrix_class)
    if is_on_gpu(out):
        target = view_of_output(out)
        on_host = np.empty(target.shape, DTYPES[target.dtype]), target.dtype, False
        call.run(call.job(step), {"matmul": on_host})
        upload(on_host, target)
        return out
    dense_operand = x if type(right) is tuple else a
    return run_to_dense(call, step, out, dense_operand)


def grown_factors(call: Call, left: Any, right: Any) -> tuple[Any, Any]:
    """Returns a product's operands, of which any that has no size of its own has taken that of the other."""
    if isinstance(left, Matrix) and isinstance(right, Matrix):
        return grown_together(left, right)
    return grown_to_features(call, left, right), right


def bind_factors(call: Call, left: Any, right: Any) -> Keys:
    """Makes a product's operands inputs of the call, and returns the step that reads them."""
    bind(call, "a", left)
    bind(call, "x", right)
    return {"name": "matmul", "op": "matmul", "a": "a", "b": "x"}


def is_traced_tensor(value: Any) -> bool:
    """Returns whether a value is a tensor under `torch.compile` or `torch.func`, which may have no memory to read."""
    if not is_tensor(value):
        return False
    from ._tracing import compilers_hook, is_traced

    return is_traced() or bool(compilers_hook())


def multiply_selectively(a: Any, x: Any, keys: Keys, out: Any, options: Keys, matrix_class: type[Matrix]) -> Any:
    """As `multiply`, for a step whose `keys` keep a part of the product."""
    if "torch" in sys.modules and (has_gradient(x) or has_gradient(a)):
        if out is not None or keys["rows"] is not None or keys.get("diagonal") == "only":
            raise ValueError('no gradient flows under `out`, `rows` or diagonal="only"; detach the tensors')
        from .torch._products import masked_product

        # The choice of entries has no gradient, so it is made first, and is then a mask.
        mask = keys.get("mask")
        if keys.keys() != {"mask", "reduce", "rows"}:
            with sys.modules["torch"].no_grad():
                mask = multiply_selectively(a, x, keys, None, dict(options), matrix_class)
        return masked_product(a, x, mask, keys["reduce"], options)

    reading, call = take(options, READING), Call(options)
    left, right = operand(call, a, reading, as_graph=True), operand(call, x, {}, as_graph=False)
    is_between_files = out is not None and isinstance(left, File) and isinstance(right, File)
    if is_sparse(left) and is_sparse(right) and not is_between_files:
        left, right = grown_together(as_matrix(call, left), as_matrix(call, right))
    step = bind_factors(call, left, right) | bind_patterns(call, keys, left, right)
    step["rows"] = row_selection(call, "rows", keys["rows"])
    if keys.get("diagonal") == "only" and not isinstance(out, PATHS):
        return run_to_dense(call, step, out, a)
    result = run_to_sparse(call, step, [left, right], out, matrix_class)
    return to_class_of(a, result._in_memory()) if out is None and is_foreign(a) else result


def forecast_product(a: Any, x: Any, reduce: str | None, options: Keys) -> Keys:
    """Returns the forecast for `multiply`. It imports no file."""
    refuse_shard(options)
    out, rows = options.pop("out", None), options.pop("rows", None)
    reading, selection, step = take(options, READING), take(options, SELECTING), take(options, ["arg_output"])
    _gpu_products.take_gpu_of(options, x, a, out)
    call = Call(options)
    left, right = operand(call, a, reading, as_graph=True), operand(call, x, {}, as_graph=False)
    left, right = grown_factors(call, left, right)
    step |= bind_factors(call, left, right) | bind_patterns(call, selection, left, right)
    step.update(reduce=reduce, rows=row_selection(call, "rows", rows))
    gives_sparse = selection.get("diagonal") != "only" and (bool(selection) or (is_sparse(left) and is_sparse(right)))
    return call.forecast_step(step, None if is_on_gpu(out) else out, gives_sparse)


def as_matrix(call: Call, sparse_operand: File | Matrix) -> Matrix:
    if isinstance(sparse_operand, Matrix):
        return sparse_operand
    return Matrix._convert(sparse_operand.path, sparse_operand.reading | call.resources())

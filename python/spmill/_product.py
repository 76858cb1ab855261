"""One product of any two operands, which is behind both `spmill.matmul` and `SparseMatrix.matmul`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np

from . import _gpu_products
from ._arrays import PATHS, allocate, like
from ._call import Call
from ._dtypes import DTYPES
from ._gpu_arrays import is_on_gpu, upload, view_of_output
from ._interop import is_foreign, to_class_of
from ._keywords import READING, SELECTING, Keys, refuse_shard, take
from ._matrix import Matrix, combine_as
from ._operands import File, bind, grown_to_features, has_gradient, is_sparse, operand, row_selection
from ._selective import bind_patterns, run_to_sparse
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
        if isinstance(left, Matrix) and isinstance(right, Matrix) and not (left._has_ids() and right._has_ids()):
            right = right._grown_to(left.shape[1])

    bind(call, "a", grown_to_features(call, left, right))
    bind(call, "x", right)
    step.update(name="matmul", op="matmul", a="a", b="x")
    if out is not None and isinstance(out, PATHS):
        call.run(call.job({**step, "output": out}), {})
        return open_result(out, options, matrix_class)
    if is_on_gpu(out):
        target = view_of_output(out)
        on_host = np.empty(target.shape, DTYPES[target.dtype]), target.dtype, False
        call.run(call.job(step), {"matmul": on_host})
        upload(on_host, target)
        return out
    _, [result] = call.run(call.job(step), {"matmul": allocate if out is None else call.output(out)})
    dense_operand = x if type(right) is tuple else a
    return like(dense_operand, result) if out is None else out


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
    if (
        is_sparse(left)
        and is_sparse(right)
        and (out is None or not isinstance(left, File) or not isinstance(right, File))
    ):
        left, right = as_matrix(call, left), as_matrix(call, right)
        if not (left._has_ids() and right._has_ids()):
            left, right = left._grown_to(right.shape[0]), right._grown_to(left.shape[1])
    bind(call, "a", left)
    bind(call, "x", right)
    step = bind_patterns(call, keys, left, right)
    step.update(name="matmul", op="matmul", a="a", b="x", rows=row_selection(call, "rows", keys["rows"]))
    if keys.get("diagonal") == "only" and not isinstance(out, PATHS):
        _, [vector] = call.run(call.job(step), {"matmul": allocate if out is None else call.output(out)})
        return like(a, vector) if out is None else out
    if (result := run_to_sparse(call, step, [left, right], out, matrix_class)) is None:
        return open_result(out, options, matrix_class)
    return to_class_of(a, result._in_memory()) if is_foreign(a) else result


def forecast_product(a: Any, x: Any, reduce: str | None, options: Keys) -> Keys:
    """Returns the forecast for `multiply`. It imports no file."""
    refuse_shard(options)
    out, rows = options.pop("out", None), options.pop("rows", None)
    reading, selection, step = take(options, READING), take(options, SELECTING), take(options, ["arg_output"])
    _gpu_products.take_gpu_of(options, x, a, out)
    call = Call(options)
    left, right = operand(call, a, reading, as_graph=True), operand(call, x, {}, as_graph=False)
    left = grown_to_features(call, left, right)
    if isinstance(left, Matrix) and isinstance(right, Matrix) and not (left._has_ids() and right._has_ids()):
        right = right._grown_to(left.shape[1])
    bind(call, "a", left)
    bind(call, "x", right)
    step |= bind_patterns(call, selection, left, right)
    step.update(name="matmul", op="matmul", a="a", b="x", reduce=reduce, rows=row_selection(call, "rows", rows))
    gives_sparse = selection.get("diagonal") != "only" and (bool(selection) or (is_sparse(left) and is_sparse(right)))
    return call.forecast_step(step, None if is_on_gpu(out) else out, gives_sparse)


def as_matrix(call: Call, sparse_operand: File | Matrix) -> Matrix:
    if isinstance(sparse_operand, Matrix):
        return sparse_operand
    return Matrix._convert(sparse_operand.path, sparse_operand.reading | call.resources())


def open_result(path: Any, options: Keys, matrix_class: type[Matrix]) -> Any:
    """Returns a result's file as a memmap or a sparse matrix if its format allows that, and else its path."""
    suffix = None if options.get("format") else Path(path).suffix.lower()
    if suffix == ".npy":
        return np.load(path, mmap_mode="r")
    return matrix_class._convert(path, {}) if suffix == ".spm" else Path(path)

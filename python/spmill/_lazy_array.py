"""`Lazy`, and the functions that make and compute one."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Unpack, overload

import numpy as np

from ._dtypes import DTYPES
from ._keywords import SELECTING, SPREADING, dtype_name, refuse_unknown, take
from ._lazy import arithmetic, indexing, products, reductions
from ._lazy.arithmetic import apply
from ._lazy.functions import FUNCTIONS, clip, dot
from ._lazy.inputs import graph_of, value_of
from ._lazy.outline import outline
from ._lazy.reductions import Axis
from ._lazy.running import Job
from ._lazy.steps import normalized, part, step
from ._lazy.values import Deferred, Value
from ._options import InputKeys, Norm, Options, PathLike, Reduce, Report, Selecting, SelfLoops, Spreading, spelt_out
from ._sparse import SparseMatrix

#: NumPy's functions that call the method or read the attribute of the same name, and their older names.
METHODS = {
    name: name
    for name in [
        "sum",
        "mean",
        "std",
        "var",
        "min",
        "max",
        "argmax",
        "argmin",
        "any",
        "all",
        "astype",
        "transpose",
        "reshape",
        "ravel",
        "squeeze",
    ]
} | {"amin": "min", "amax": "max"}
ATTRIBUTES = ("shape", "ndim", "size")


def operator(function: str, reflected: bool = False) -> Callable[[Lazy, Any], Lazy]:
    def method(self: Lazy, other: Any) -> Lazy:
        if other is None or isinstance(other, (str, complex)):
            return NotImplemented  # type: ignore[no-any-return]
        return wrap(apply(function, other, self) if reflected else apply(function, self, other))

    return method


class Lazy(Deferred):
    """A matrix, a vector or a number that is not computed yet. `spmill.lazy` makes one.

    It behaves as a NumPy array does or, if it is sparse, as a SciPy sparse array does. Each operation is checked
    at once, from headers, and adds a step to a plan. `compute` runs that plan.
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("a Lazy comes from spmill.lazy")

    @property
    def shape(self) -> tuple[int, ...]:
        """Its axes. An edge list or a text table is counted for this, unless a key or another operand gives them."""
        return self._value.shape()

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        """The product of its axes."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The NumPy type of its values, or the text `"bf16"`, for which NumPy has none."""
        return "bf16" if self._value.dtype == "bf16" else DTYPES[self._value.dtype]

    @property
    def is_sparse(self) -> bool:
        return self._value.is_sparse

    # Computing

    @spelt_out
    def compute(self, out: Any = None, *, name: str | None = None, **options: Unpack[Options]) -> Any:
        """Runs its plan.

        Args:
            out: A path, or a contiguous array to fill. Without it the result is in memory.
            name: The name of the last step, and so of a Parquet file's column. The default is the file's.
            **options: The command line's, such as `memory`, `device`, `dtype` and `overwrite`.

        Returns:
            What `spmill.matmul` would: an array, or a tensor if an input is one; a sparse matrix of the first
            sparse input's class, or a `SparseMatrix`; or, for a path, a memmap, a `SparseMatrix` or the path.
        """
        return Job([(self._value, out)], dict(options), name).run(SparseMatrix)[0]

    @spelt_out
    def explain(self, out: Any = None, *, name: str | None = None, **options: Unpack[Options]) -> Report:
        """Returns the report that `compute` is expected to give, as `spmill explain --json` does."""
        return Job([(self._value, out)], dict(options), name).explain()

    @spelt_out
    def plan(self, out: PathLike | None = None, *, name: str | None = None, **options: Unpack[Options]) -> str:
        """Returns its plan as TOML, which writes `out`, or else `result.npy` or `result.spm`. All inputs are files."""
        out = out or ("result.spm" if self.is_sparse else "result.npy")
        return Job([(self._value, out)], dict(options), name).toml()

    # The engine's operations

    @spelt_out
    def matmul(self, other: Any, reduce: Reduce | None = None, *, rows: Any = None, **keys: Unpack[Selecting]) -> Lazy:
        """Returns `self @ other`, with the reduction, the rows and the selection that `spmill.matmul` takes."""
        refuse_unknown(keys, SELECTING)
        return wrap(products.matmul(self._value, value_of(other), {**keys, "reduce": reduce, "rows": rows}))

    @property
    def arg(self) -> Lazy:
        """Of a product with `reduce` of `min` or `max`: the position of each winning entry, in row-major order."""
        if self._value.node.op != "matmul":
            raise AttributeError('only a result of matmul with reduce="min" or "max" has an arg')
        return wrap(self._value.with_node(part(self._value.node, ".arg")))

    def normalized(self, norm: Norm | None = "sym", *, self_loops: SelfLoops | None = None) -> Lazy:
        """Returns a sparse matrix with its loops edited, and then scaled. A product does both as it goes."""
        return wrap(Value.of(normalized(graph_of(self), norm, self_loops)))

    @spelt_out
    def propagate(self, x: Any, hops: int, *, rows: Any = None, fixed: Any = None, **keys: Unpack[Spreading]) -> Lazy:
        """Spreads `x` over this graph, with the keys of `spmill.propagate`.

        Returns the last hop or, with `weights`, the weighted sum. Its method `hop` gives any other.
        """
        refuse_unknown(keys, SPREADING)
        return wrap(products.propagate(self._value, value_of(x), hops, {**keys, "rows": rows, "fixed": fixed}))

    def hop(self, number: int) -> Lazy:
        """Of a result of `propagate`: the hop with this number, where 0 is the features."""
        if self._value.node.op != "propagate":
            raise ValueError("only a result of propagate has hops")
        return wrap(self._value.with_node(part(self._value.node, f"[{number}]")))

    def pagerank(
        self,
        personalize: Any = None,
        *,
        teleport: float | None = None,
        tol: float | None = None,
        hops: int | None = None,
    ) -> Lazy:
        """Ranks this graph's nodes, as `spmill.pagerank` does."""
        return wrap(products.pagerank(self._value, personalize, {"teleport": teleport, "tol": tol, "hops": hops}))

    def svd(
        self, rank: int, *, center: bool = False, tol: float | None = None, seed: int | None = None
    ) -> tuple[Lazy, Lazy, Lazy]:
        """Returns `(u, s, vt)`, as `spmill.svd` does. They come from one step."""
        u, s, vt = map(
            wrap, products.svd(self._value, {"rank": rank, "center": center or None, "tol": tol, "seed": seed})
        )
        return u, s, vt

    def map(self, expr: str, *, inputs: Mapping[str, Any] | None = None) -> Lazy:
        """Evaluates an expression of a plan's `map`, such as `"gelu(x)"`, in which `x` is this value.

        That reaches what NumPy lacks: `relu`, `leaky_relu`, `elu`, `gelu`, `sigmoid`, `softmax` and the rest.
        `inputs` gives the expression's other operands, by name.
        """
        operands = {name: value_of(each) for name, each in {"x": self, **(inputs or {})}.items()}
        return wrap(arithmetic.users_map(expr, operands))

    def map_entries(
        self,
        expr: str | None = None,
        *,
        where: str | None = None,
        top_k: int | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Lazy:
        """Gives a sparse matrix's entries new weights, and keeps some, as `SparseMatrix.map_entries` does."""
        vectors = {name: value_of(each) for name, each in (inputs or {}).items()}
        return wrap(arithmetic.users_map_entries(graph_of(self), expr, where, top_k, vectors))

    def select(self, rows: Any = None, columns: Any = None) -> Lazy:
        """Returns some rows and columns. Each choice is an index, a path, a table of ids, or a list of those."""
        keys = [rows] if columns is None else [rows, columns]
        return wrap(indexing.select(self._value, [[each] if indexing.is_position(each) else each for each in keys]))

    def scatter(self, rows: Any = None, *, size: int | None = None, classes: int | None = None) -> Lazy:
        """Puts its rows at `rows`, among `size` rows of zeros. With `classes`, labels become one-hot rows."""
        return wrap(indexing.scatter(self._value, rows, size, classes))

    def gradient(
        self,
        other: Any,
        upstream: Any,
        *,
        wrt: Literal["a", "b"],
        of: Literal["matmul", "add", "mul"] = "matmul",
        reduce: Reduce | None = None,
        arg: Any = None,
    ) -> Lazy:
        """Returns the gradient of an operation on this sparse matrix, `a`, and `other`, `b`.

        `upstream` is the gradient of the result. That of a sparse operand is a vector, with a value for each entry.
        """
        keys, winners = {"of": of, "wrt": wrt, "reduce": reduce}, None if arg is None else value_of(arg)
        return wrap(products.gradient(self._value, value_of(other), value_of(upstream), winners, keys))

    # NumPy's and SciPy's methods

    @property
    def T(self) -> Lazy:
        return wrap(indexing.transpose(self._value))

    def transpose(self) -> Lazy:
        return self.T

    def astype(self, dtype: Any) -> Lazy:
        """Returns it as booleans, or in a floating-point type. Values are rounded to that when they are written."""
        return wrap(arithmetic.astype(self._value, dtype))

    def toarray(self) -> Lazy:
        """Returns a sparse matrix with its zeros written out. The result is still lazy."""
        return wrap(indexing.dense(self._value))

    def reshape(self, shape: int | Sequence[int], *more: int) -> Lazy:
        """Turns a vector, a row or a column into another of the three."""
        return wrap(indexing.reshape(self._value, [*(shape if isinstance(shape, Sequence) else [shape]), *more]))

    def ravel(self) -> Lazy:
        return self.reshape(-1)

    def squeeze(self) -> Lazy:
        return self.reshape([length for length in self.shape if length != 1])

    def multiply(self, other: Any) -> Lazy:
        return wrap(apply("multiply", self, other))

    def dot(self, other: Any) -> Lazy:
        return wrap(dot(self, other))

    def clip(self, min: Any = None, max: Any = None) -> Lazy:
        return wrap(clip(self, min, max))

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return wrap(reductions.reduce("sum", self._value, axis, keepdims))

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return wrap(reductions.reduce("mean", self._value, axis, keepdims))

    def std(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Lazy:
        return wrap(reductions.deviation(self._value, axis, ddof, keepdims))

    def var(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Lazy:
        return self.std(axis, ddof=ddof, keepdims=keepdims) ** 2

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return wrap(reductions.reduce("min", self._value, axis, keepdims))

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return wrap(reductions.reduce("max", self._value, axis, keepdims))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Lazy:
        return wrap(reductions.reduce("argmax", self._value, axis, keepdims))

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Lazy:
        return (-self).argmax(axis, keepdims=keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return (self != 0).max(axis, keepdims=keepdims) != 0

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Lazy:
        return (self != 0).min(axis, keepdims=keepdims) != 0

    # Operators

    __add__, __radd__ = operator("add"), operator("add", reflected=True)
    __sub__, __rsub__ = operator("subtract"), operator("subtract", reflected=True)
    __mul__, __rmul__ = operator("multiply"), operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = operator("divide"), operator("divide", reflected=True)
    __pow__, __rpow__ = operator("power"), operator("power", reflected=True)
    __and__ = __rand__ = operator("bitwise_and")
    __or__ = __ror__ = operator("bitwise_or")
    __xor__ = __rxor__ = operator("bitwise_xor")
    __lt__, __le__ = operator("less"), operator("less_equal")
    __gt__, __ge__ = operator("greater"), operator("greater_equal")
    __eq__ = operator("equal")  # type: ignore[assignment]
    __ne__ = operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Lazy:
        return wrap(apply("negative", self))

    def __pos__(self) -> Lazy:
        return self

    def __abs__(self) -> Lazy:
        return wrap(apply("absolute", self))

    def __invert__(self) -> Lazy:
        return wrap(apply("invert", self))

    def __matmul__(self, other: Any) -> Lazy:
        return self.matmul(other)

    def __rmatmul__(self, other: Any) -> Lazy:
        return wrap(value_of(other)).matmul(self)

    def __getitem__(self, key: Any) -> Lazy:
        return wrap(indexing.index(self._value, key))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keys: Any) -> Lazy:
        if "out" in keys:
            raise TypeError("a Lazy cannot be written into an array; write `y = y + lazy`, or use compute(out=y)")
        if method != "__call__" or keys:
            what = f"with `{next(iter(keys))}`" if method == "__call__" else f"`.{method}`"
            raise TypeError(f"a Lazy has no np.{ufunc.__name__} {what}; call compute() first")
        if ufunc is np.matmul:
            return wrap(value_of(operands[0])).matmul(operands[1])
        return wrap(apply(ufunc.__name__, *operands))

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], keys: Mapping[str, Any]) -> Any:
        if (name := function.__name__) in FUNCTIONS:
            return wrap(FUNCTIONS[name](*args, **keys))
        if name in METHODS:
            return getattr(self, METHODS[name])(*args[1:], **keys)
        if name in ATTRIBUTES and len(args) == 1 and not keys:
            return getattr(self, name)
        raise TypeError(f"a Lazy has no np.{name}; call compute() first, and apply it to the array")

    # What needs values is refused, since computing them may take hours.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "a Lazy does not turn into an array by itself; call compute(), or wrap the other operands in spmill.lazy"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("a Lazy is not true or false until it is computed; call compute(), or choose with np.where")

    def __float__(self) -> NoReturn:
        raise TypeError("a Lazy is not a number until it is computed; call compute()")

    __int__ = __float__

    def __iter__(self) -> NoReturn:
        raise TypeError("a loop over a Lazy would make a step of each row; call compute(), or work on all rows at once")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a Lazy never changes; make a new one with np.where or scatter")

    def __deepcopy__(self, memo: dict[int, Any]) -> Lazy:
        return self

    def __repr__(self) -> str:
        title, lines = outline(self._value)
        return "\n  ".join([f"<spmill.Lazy: {title}>", *(f"{name} = {what}" for name, what in lines)])

    def _repr_html_(self) -> str:
        title, lines = outline(self._value)
        cell = '<td style="text-align: left"><code>{}</code></td>'
        rows = ("<tr>" + "".join(cell.format(html.escape(text)) for text in line) + "</tr>" for line in lines)
        return f"<p><b>spmill.Lazy</b>: {html.escape(title)}</p><table>{''.join(rows)}</table>"


def wrap(value: Value) -> Lazy:
    made = object.__new__(Lazy)
    made._value = value
    return made


@spelt_out
def lazy(source: Any, /, **keys: Unpack[InputKeys]) -> Lazy:
    """Starts a plan that is written as NumPy code. It reads only the header of a file.

    Args:
        source: A path or a list of them, an array, a tensor, a frame, a `spmill.table` or a sparse matrix. An array
            is not copied, so `compute` sees any later change to it.
        **keys: How it is read, such as `undirected`, `nodes`, `id` and `columns`. Without `kind`, a table of two
            columns of integers, with or without a third column, is edges.
    """
    refuse_unknown(keys, frozenset(InputKeys.__annotations__))
    given = {**keys, "dtype": dtype_name(keys.get("dtype"))}
    return wrap(value_of(source, take(given, InputKeys.__annotations__)))


def generate(
    kind: Literal["power-law", "uniform", "normal"],
    *,
    nodes: int | None = None,
    edges: int | None = None,
    shape: Sequence[int] | None = None,
    seed: int | None = None,
) -> Lazy:
    """Returns a random graph of `nodes` and `edges`, or standard normal values of a `shape`, as a `Lazy`."""
    return wrap(Value.of(step("generate", kind=kind, nodes=nodes, edges=edges, shape=shape, seed=seed)))


@overload
def compute(
    results: Mapping[Any, Lazy] | Sequence[Lazy], /, *, explain: Literal[True], **options: Unpack[Options]
) -> Report: ...
@overload
def compute(
    results: Mapping[Any, Lazy], /, *, explain: Literal[False] = False, **options: Unpack[Options]
) -> dict[Any, Any]: ...
@overload
def compute(
    results: Sequence[Lazy], /, *, explain: Literal[False] = False, **options: Unpack[Options]
) -> tuple[Any, ...]: ...
@spelt_out
def compute(
    results: Mapping[Any, Lazy] | Sequence[Lazy], /, *, explain: bool = False, **options: Unpack[Options]
) -> Any:
    """Computes several lazy values in one job, so that what they share is computed once.

    Args:
        results: A dict from paths to the values that are written there, or a list of values to return.
        explain: Whether to return the job's forecast instead.
        **options: The command line's, such as `memory` and `overwrite`.

    Returns:
        What each value's `compute` would, in a dict with the same keys or in a tuple.
    """
    if isinstance(results, Lazy):
        raise TypeError("spmill.compute takes a dict or a list of values; for one, call its own compute()")
    pairs = list(results.items()) if isinstance(results, Mapping) else [(None, each) for each in results]
    job = Job([(value_of(each), out) for out, each in pairs], dict(options))
    if explain:
        return job.explain()
    made = job.run(SparseMatrix)
    return dict(zip(results, made, strict=True)) if isinstance(results, Mapping) else tuple(made)

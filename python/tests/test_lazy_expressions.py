"""Random programs, written for NumPy and SciPy, give the same values and shapes on lazy operands."""

import numpy as np
import pytest
import spmill

sp = pytest.importorskip("scipy.sparse")

N, W = 7, 3

#: Lines for dense values `x` and `y`, of any shapes. A line that NumPy refuses is drawn again.
DENSE = """
x + y; x - y; x * y; x / (abs(y) + 1); c - x; x * c; x / c; c / (x * x + 1); x ** 2; 2 ** np.tanh(x); -x; +x
np.sqrt(abs(x)); np.exp(np.tanh(x)); np.log(abs(x) + 1); np.log1p(x * x); np.log2(x * x + 2); np.square(x)
np.maximum(x, y); np.minimum(x, c); np.clip(x, -0.5, c * c); x.clip(max=c); np.sign(x - c); np.isnan(x)
x > c; x <= y + c; (x > c) & (y < c); (x > c) | (y > c); ~(x > c); (x > c) ^ (y > c); (x > c) + (y > c)
np.where(x > c, y, c); np.where(x > c, x, y); (x > c).astype(np.float64) * y; (x - c).astype(bool)
x.sum(axis, keepdims=keep); x.mean(axis=axis, keepdims=keep); x.std(axis, keepdims=keep); np.sum(x, axis)
x.min(axis, keepdims=keep); np.max(x, axis=axis, keepdims=keep); x.var(axis, ddof=1); x.sum((0, 1))
x.argmax(axis, keepdims=keep); np.argmin(x, axis); (x > c).any(axis); (x > c).all(axis, keepdims=keep)
np.linalg.norm(x, axis=axis, keepdims=keep); np.linalg.norm(x, 1, axis=-1); np.linalg.norm(x, np.inf, axis=0)
x @ y; x.T @ y; x @ y.T; np.dot(x, y); x.T; np.transpose(x)
x[i]; x[:, i]; x[i, j]; x[i:]; x[:i]; x[::-2]; x[1:100]; x[..., i:]; x[some]; x[:, some]; x[some, j]; x[i, some]
x[np.ix_(some, some)]; x[np.arange(len(x)) % 2 == 0]; x[:, None]; x[None]; x[..., None]; x[i, None]
x.reshape(-1, 1); x.reshape(1, -1); x.ravel(); x.squeeze(); np.expand_dims(x, -1)
np.concatenate([x, y]); np.concatenate([x, y, x], axis=-1); np.hstack([x, y]); np.vstack([x, y])
np.column_stack([x, y]); np.stack([x, y], axis=1)
"""

#: Lines that also have sparse matrices, `a` and `b`.
SPARSE = """
a + b; a - b; a * b; a.multiply(b); a @ b; a.T; a @ b.T; -a; a * c; c * a; a / c; abs(a); a ** 2; a > abs(c)
a @ x; a.T @ x; x @ a; a.dot(x); a * x; x * a; a.multiply(x); a / (abs(x) + 1); a + x; x - a
a.sum(axis); a.mean(axis); a.max(axis); a.min(axis); a.toarray(); a.astype(np.float64)
a[i:]; a[:, :i]; a[some]; a[:, some]; a[np.ix_(some, some)]; a[i, j]
"""

LINES = [line.strip() for text in (DENSE, SPARSE, SPARSE) for line in text.strip().replace("\n", ";").split(";")]


def operands(random):
    dense = [random.standard_normal(shape) for shape in [(N, W), (N, N), (W, W), (N,), (W,), (N, 1), (1, W)]]
    return dense + [sp.random_array(shape, density=0.4, rng=random).tocsr() * 2 for shape in [(N, N), (N, N), (N, W)]]


def run(line, values, chosen, constants):
    return eval(line, {"np": np, **constants, **{name: values[position] for name, position in chosen.items()}})


def as_array(value):
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def is_fair(line, x, result):
    """Leaves out what a Lazy is documented to refuse, and what rounding could decide."""
    array = as_array(result)
    if (
        array.dtype.kind not in "bif"
        or array.ndim > 2
        or not 0 < array.size < 500
        or not (abs(array * 1.0) < 1e4).all()
    ):
        return False
    if line in ("a + x", "x - a") and not x.ndim:
        return False
    if ("reshape" in line or "ravel" in line) and x.ndim == 2 and 1 not in x.shape:
        return False
    return "arg" not in line or (np.diff(np.sort(x, None)) > 1e-3).all()


def random_program(random, values, length):
    """Adds the values of some random lines to `values`, and returns the lines."""
    program = []
    while len(program) < length:
        dense = [position for position, value in enumerate(values) if not sp.issparse(value)]
        sparse = [position for position, value in enumerate(values) if sp.issparse(value)]
        # Recent values are likelier, which makes chains.
        pools = {"x": dense, "y": dense, "a": sparse, "b": sparse}
        chosen = {name: pool[int(len(pool) * random.random() ** 0.6)] for name, pool in pools.items()}
        i, j, *some = random.integers(-W, W, 5).tolist()
        axis, keep = [None, 0, 1, -1][random.integers(4)], bool(random.integers(2))
        constants = {"c": float(random.normal()), "i": i, "j": j, "some": some, "axis": axis, "keep": keep}
        line = LINES[random.integers(len(LINES))]
        try:
            with np.errstate(all="ignore"):
                result = run(line, values, chosen, constants)
        except (ValueError, IndexError, TypeError, NotImplementedError, RuntimeWarning):
            continue
        if is_fair(line, values[chosen["x"]], result):
            program.append((line, chosen, constants))
            values.append(usable(result))
    return program


def usable(result):
    """Returns a result as later lines read it: SciPy's sparse vectors are dense, and booleans are numbers."""
    if sp.issparse(result):
        return result.tocsr().astype(np.float64) if result.ndim == 2 else result.toarray()
    return np.asarray(result, np.float64)


def from_file(value, name):
    path = f"{name}.npz" if sp.issparse(value) else f"{name}.npy"
    (sp.save_npz if sp.issparse(value) else np.save)(path, value)
    return spmill.lazy(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(120))
def test_a_random_program_has_numpys_values_and_shapes(seed):
    random = np.random.default_rng(seed)
    values = operands(random)
    on_files = seed % 4 == 0
    lazy = [from_file(value, number) if on_files else spmill.lazy(value) for number, value in enumerate(values)]
    first = len(values)
    program = random_program(random, values, 12)

    results = []
    for step, expected in zip(program, values[first:], strict=True):
        result = run(step[0], lazy, *step[1:])
        reference = run(step[0], values, *step[1:])
        assert isinstance(result, spmill.Lazy) and result.shape == expected.shape, step
        if result.is_sparse or sp.issparse(reference):
            # Only a product with a full dense matrix, or a vector, is dense where SciPy's is sparse.
            assert result.is_sparse == sp.issparse(reference) or expected.ndim < 2 or "x" in step[0], step
        else:
            assert (result.dtype == bool) == (reference.dtype == bool), step
        results.append(result)
        lazy.append(result.toarray() if not sp.issparse(expected) else result)
        lazy[-1] = (spmill.lazy(expected) if sp.issparse(expected) != lazy[-1].is_sparse else lazy[-1]).astype("f64")

    # The last alone is computed with its chains joined, and all together with none.
    outs = {f"out{number}.{'npz' if each.is_sparse else 'npy'}": each for number, each in enumerate(results)}
    together = spmill.compute(outs, quiet=True).values() if on_files else spmill.compute(results, quiet=True)
    for got, expected, step in zip(
        [*together, results[-1].compute(quiet=True)], [*values[first:], values[-1]], [*program, program], strict=True
    ):
        got = sp.load_npz(got) if hasattr(got, "suffix") else got
        got = got.toarray() if isinstance(got, spmill.SparseMatrix) else as_array(got)
        assert got.shape == expected.shape, step
        np.testing.assert_allclose(got, as_array(expected), rtol=1e-6, atol=1e-6, err_msg=str(step))

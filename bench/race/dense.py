"""The dense product and `map`, against NumPy."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import spmill

from .inputs import normal
from .measures import summary
from .on_disk import agreement, discard, save
from .runners import Array
from .track import OURS, Result, Runner, Track, close_to_first

Formula = Callable[..., Array]

# NumPy reuses a temporary where it can, so each of these is already its best form short of `out=`.
EXPRESSIONS: dict[str, Formula] = {
    "a * b + c * 0.5": lambda a, b, c: a * b + c * 0.5,
    "relu(a + b) * 2": lambda a, b, c: np.maximum(a + b, 0) * 2,
    "a / max(row_l2(a), 1e-12)": lambda a, b, c: a / np.maximum(np.linalg.norm(a, axis=1, keepdims=True), 1e-12),
    "exp(a) / row_sum(exp(a))": lambda a, b, c: (e := np.exp(a)) / e.sum(1, keepdims=True),
}


def in_memory(
    track: Track, expr: str | None, operands: list[Array], y: Array, peers: dict[str, Runner]
) -> dict[str, float]:
    """Times the expression or, without one, the product, into a reused output."""
    step = {"op": "map", "expr": expr} if expr else {"op": "matmul", "a": "a", "b": "b"}
    plan = {"inputs": dict(zip("abc", operands, strict=False)), "step": [{"name": "y", "output": y, **step}]}

    def ours() -> Array:
        spmill.run(plan, device="cpu", threads=track.threads)
        return y

    check = close_to_first(lambda result: result[::97], rtol=1e-4, atol=1e-3)
    return track.take_turns({OURS: ours, **peers}, check, rounds=5)


def between_files(track: Track, race: str, step: str, shapes: list[tuple[int, int]], formula: Formula) -> Result:
    """From cached files to a synced one. Only spmill has a budget."""
    paths = [
        track.generate(f"{race}-{seed}.npy", "normal", "--shape", f"{r},{c}", "--seed", seed)
        for seed, (r, c) in enumerate(shapes)
    ]
    plan, y, reports = track.work / "plan.toml", track.work / "y.npy", []
    inputs = "".join(f"{name} = '{path.name}'\n" for name, path in zip("abc", paths, strict=False))
    plan.write_text(f"[inputs]\n{inputs}[[step]]\nname = 'y'\noutput = 'y.npy'\n{step}\n")

    def ours() -> object:
        reports.append(track.spmill("run", plan, *track.budget()))
        return y

    runners = {OURS: ours, "NumPy": lambda: save(y, formula(*(np.load(path, mmap_mode="r") for path in paths)))}
    seconds = track.take_turns(runners, agreement(), lambda: discard(y))
    for path in [y, *paths]:
        path.unlink()
    return Result(race, f"file to file, {' '.join(track.budget())}", seconds, summary(reports[-1]))


def product(track: Track, rows: int, depth: int, width: int) -> Result:
    x, w, y = normal(rows, depth, 0), normal(depth, width, 1), np.zeros((rows, width), np.float32)
    seconds = in_memory(track, None, [x, w], y, {"NumPy": lambda: np.matmul(x, w, out=y)})
    rate = 2e-9 * rows * depth * width / seconds[OURS]
    return Result("dense", f"{rows} x {depth} by {depth} x {width}", seconds, {"GFLOP/s": rate}, "dense products")


def products(track: Track) -> Iterator[Result]:
    for rows, depth, width in [(1_000_000, 256, 256), (1_000_000, 128, 47), (1_000_000, 256, 1), (20_000, 2048, 2048)]:
        yield product(track, rows // track.shrink, depth, width)
    shapes = [(1_000_000 // track.shrink, 256), (256, 256)]
    yield between_files(track, "dense", "op = 'matmul'\na = 'a'\nb = 'b'", shapes, np.matmul)


def expressions(track: Track) -> Iterator[Result]:
    shape = (500_000 // track.shrink, 128)
    a, b, c = operands = [normal(*shape, seed) for seed in range(3)]
    y, spare = np.zeros((2, *shape), np.float32)
    for expr, formula in EXPRESSIONS.items():
        peers: dict[str, Runner] = {"NumPy": functools.partial(formula, *operands)}
        if expr == "a * b + c * 0.5":
            peers["NumPy, out="] = lambda: np.add(np.multiply(a, b, out=y), np.multiply(c, 0.5, out=spare), out=y)
        yield Result("map", expr, in_memory(track, expr, operands, y, peers), group="expressions")
    expr, formula = next(iter(EXPRESSIONS.items()))
    yield between_files(track, "map", f"op = 'map'\nexpr = '{expr}'", [shape] * 3, formula)

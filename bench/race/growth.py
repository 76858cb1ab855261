"""How the time of work on a held operand grows with its size, in a budget that holds little of it."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .measures import processor_seconds
from .on_disk import digest
from .track import OURS, Result, Track

BUDGET = ["--memory", "24MiB"]

GRADIENT = """
inputs = {{ a = "{a}", x = "{x}", g = "{g}" }}
step = [{{ name = "d", op = "gradient", of = "matmul", wrt = "a", a = "a", b = "x", upstream = "g", output = "{d}" }}]
"""

#: Makes the inputs of a job on so many rows. Returns the job's arguments, and the file that it writes.
Job = Callable[[Track, int], tuple[list[object], Path]]


def gradient_of_values(track: Track, rows: int) -> tuple[list[object], Path]:
    """Eight entries a row, and 32 columns."""
    a, shape = track.graph("uniform", rows, 8 * rows, ".spm"), f"{rows // track.shrink},32"
    x, g = (track.generate(f"{seed}-{shape}.npy", "normal", "--shape", shape, "--seed", seed) for seed in (0, 1))
    plan, result = track.work / "gradient.toml", track.work / "gradient.npy"
    plan.write_text(GRADIENT.format(a=a.name, x=x.name, g=g.name, d=result.name))
    return ["run", plan], result


def nearly_empty_square(track: Track, rows: int) -> tuple[list[object], Path]:
    """One entry in a hundred rows."""
    a, result = track.graph("uniform", rows, rows // 100, ".spm"), track.work / "square.spm"
    return ["matmul", a, a, "-o", result], result


def race(track: Track, job: Job, rows: int) -> dict[str, float]:
    """Runs a job with this spmill and any earlier one, which must give the same bytes."""
    arguments, result = job(track, rows)
    seconds, digests = {}, set()
    for name, program in {**track.earlier, OURS: track.program}.items():
        reports = [track.spmill(*arguments, *BUDGET, program=program) for _ in range(3 if name == OURS else 1)]
        seconds[name] = min(map(processor_seconds, reports))
        digests.add(digest(result))
    assert len(digests) == 1, "the builds give other bytes"
    result.unlink()
    return seconds


def held_operands(track: Track) -> Iterator[Result]:
    """Each job at two sizes, ten times apart, in seconds of processor time."""
    jobs: list[tuple[str, Job, int]] = [
        ("gradient of values", gradient_of_values, 200_000),
        ("square of a nearly empty matrix", nearly_empty_square, 4_000_000),
    ]
    for case, job, rows in jobs:
        small, large = (race(track, job, scale * rows) for scale in (1, 10))
        ratios: dict[str, float | str] = {f"{name}, times a tenth": large[name] / small[name] for name in large}
        yield Result("blocks", f"{case}, {10 * rows // track.shrink} rows, {' '.join(BUDGET)}", large, ratios)

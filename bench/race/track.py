"""What every race shares: the built program, a folder to work in, and one way to take turns."""

import contextlib
import copy
import ctypes
import json
import math
import resource
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

OURS = "spmill"

Runner = Callable[[], Any]

#: Takes a runner's name and its result, and fails if that is wrong.
Check = Callable[[str, Any], None]


@dataclass
class Result:
    """One case of one race: each runner's best time, and whatever else was measured."""

    race: str
    case: str
    seconds: dict[str, float]
    figures: dict[str, float | str] = field(default_factory=dict)
    group: str = ""

    def fastest_peer(self) -> tuple[str, float] | None:
        """Its name, and its time over ours."""
        peers = [(seconds, name) for name, seconds in self.seconds.items() if name != OURS]
        return (min(peers)[1], min(peers)[0] / self.seconds[OURS]) if peers else None


def close_to_first(sample: Callable[[Any], Any], rtol: float, atol: float) -> Check:
    """Holds a sample of each runner's result to that of the first runner's."""
    samples = []

    def check(name: str, result: Any) -> None:
        samples.append(np.array(sample(result)))
        assert np.allclose(samples[-1], samples[0], rtol=rtol, atol=atol), f"{name} disagrees"

    return check


class Track:
    def __init__(self, built: Path, work: Path, threads: int, shrink: int) -> None:
        self.program = built / "spmill"
        self.library = ctypes.CDLL(str(built / "libspmill_bench.so"))
        self.work, self.threads, self.shrink = work, threads, shrink
        self.limits: dict[str, float] = {}
        #: Earlier builds of the program that take part, by their names.
        self.earlier: dict[str, Path] = {}

    def without_earlier(self) -> "Track":
        """The same track, for a job that earlier builds may not know."""
        track = copy.copy(self)
        track.earlier = {}
        return track

    def spmill(self, *arguments: object, program: Path | None = None) -> dict[str, Any]:
        """Runs the program. Returns its report, with the bytes and the processor time that the kernel counted."""
        command = [str(program or self.program), *map(str, arguments), "--json", "--quiet", "--overwrite"]
        command += ["--device", "cpu", "--threads", str(self.threads)]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        report: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        report["disk_read"] = 512 * (after.ru_inblock - before.ru_inblock)
        report["disk_written"] = 512 * (after.ru_oublock - before.ru_oublock)
        report["user_seconds"] = after.ru_utime - before.ru_utime
        report["system_seconds"] = after.ru_stime - before.ru_stime
        return report

    def memory(self, mib: int) -> str:
        """A budget of this size, or of the fraction of it that the mode asks for, as far as a job can run in that."""
        return f"{max(mib // self.shrink, 32)}MiB"

    def budget(self) -> list[str]:
        """The option that allows an eighth of X in the races on files."""
        return ["--memory", self.memory(128)]

    @contextlib.contextmanager
    def calibrated(self) -> Iterator[None]:
        """Plans with this machine's measured rates for a while. The races otherwise plan with the default ones."""
        subprocess.run([self.program, "calibrate", self.work], stdout=subprocess.DEVNULL, check=True)
        yield
        shutil.rmtree(self.work / "cache")

    def generate(self, name: str, *arguments: object) -> Path:
        """A generated file, made once."""
        path = self.work / name
        if not path.exists():
            self.spmill("generate", *arguments, "-o", path)
        return path

    def graph(self, kind: str, nodes: int, entries: int, suffix: str) -> Path:
        """A graph of this size, or of the fraction of it that the mode asks for."""
        nodes, entries = nodes // self.shrink, entries // self.shrink
        return self.generate(f"{kind}-{nodes}-{entries}{suffix}", kind, "--nodes", nodes, "--edges", entries)

    def take_turns(
        self,
        runners: Mapping[str, Runner],
        check: Check,
        prepare: Callable[[], None] = lambda: None,
        rounds: int = 3,
    ) -> dict[str, float]:
        """Each runner's best time. `check` sees each one's first result, in their order.

        A short call is repeated throughout its turn. A peer that takes over a second, and half as
        long again as another peer, has lost, and is not run again.
        """
        best = dict.fromkeys(runners, math.inf)
        for turn in range(1 if self.shrink > 100 else rounds):
            for name, run in runners.items():
                rival = min((seconds for peer, seconds in best.items() if peer != OURS), default=math.inf)
                if turn and name != OURS and best[name] > max(1.0, 1.5 * rival):
                    continue
                prepare()
                time.sleep(0.02)
                until = time.perf_counter() + 0.04
                while True:
                    start = time.perf_counter()
                    result = run()
                    end = time.perf_counter()
                    best[name] = min(best[name], end - start)
                    if end > until:
                        break
                    prepare()
                if not turn:
                    check(name, result)
                del result
        return best

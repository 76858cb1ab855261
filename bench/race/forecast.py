"""What `explain` foretells after `calibrate`, against what then happens."""

import shutil
from collections.abc import Iterator
from functools import partial

from .inputs import features_file
from .measures import summary
from .track import OURS, Result, Track

#: The measured figure over the foretold one must lie between these.
TARGETS = {"peak_memory_bytes": (0.7, 1.0), "bytes_written": (0.8, 1.2), "seconds": (0.5, 2.0)}


def hops(track: Track) -> Iterator[Result]:
    """Two hops under three budgets, each of which calls for another schedule."""
    graph, x = track.graph("power-law", 1_000_000, 20_000_000, ".spm"), features_file(track, 1_000_000, 128)
    out = track.work / "forecast"
    with track.calibrated():
        for mib in (64, 256, 2048):
            job = partial(track.spmill, "propagate", graph, x, "-o", out, "--hops", 2, "--memory", f"{mib}MiB")
            foretold, reports = job("--explain"), []
            for _ in range(1 if track.shrink > 100 else 3):
                reports.append(job())
                shutil.rmtree(out)
            report = min(reports, key=lambda report: report["seconds"])
            report["peak_memory_bytes"] = max(each["peak_memory_bytes"] for each in reports)
            ratios = {key: report[key] / foretold[key] for key in TARGETS}
            assert foretold["calibrated"] and ratios["peak_memory_bytes"] <= 1, "the forecast is no upper bound"
            missed = [key for key, (low, high) in TARGETS.items() if not low <= ratios[key] <= high]
            figures = {
                "chunks": summary(report)["chunks"],
                **{f"{key}, times the forecast": ratio for key, ratio in ratios.items()},
                "missed": ", ".join(missed) or "none",
            }
            yield Result("forecast", f"two hops, --memory {mib}MiB", {OURS: report["seconds"]}, figures)

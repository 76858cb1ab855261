"""The figures that races take from the program's report."""

from typing import Any

Report = dict[str, Any]


def peak(report: Report) -> dict[str, float | str]:
    return {"peak MiB": report["peak_memory_bytes"] / 2**20}


def processor_seconds(report: Report) -> float:
    return float(report["user_seconds"] + report["system_seconds"])


def summary(report: Report) -> dict[str, float | str]:
    counts = " x ".join(str(report["steps"][0][f"{axis}_chunks"]) for axis in ("row", "col", "inner"))
    return {"chunks": counts, **peak(report)}

"""Writes the results as a table, as JSON and as a chart."""

import dataclasses
import itertools
import json
import platform
import statistics
from pathlib import Path

from .runners import optional
from .track import OURS, Result, Track


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def figures(result: Result) -> str:
    return "; ".join(f"{k}: {v if isinstance(v, str) else f'{v:.3g}'}" for k, v in result.figures.items())


def line(result: Result) -> str:
    peer = result.fastest_peer()
    lead = f"{peer[1]:5.2f} x {peer[0]}" if peer else ""
    return f"{result.race:9}{result.case:48}{duration(result.seconds[OURS]):>9}  {lead}  {figures(result)}".rstrip()


def markdown(header: list[str], rows: list[list[str]]) -> str:
    cells = ([cell.replace("|", r"\|") for cell in row] for row in [header, ["---"] * len(header), *rows])
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def table(results: list[Result]) -> str:
    """Each peer's time, as a multiple of ours."""
    peers = list(dict.fromkeys(name for result in results for name in result.seconds if name != OURS))
    rows = [
        [r.case, duration(r.seconds[OURS])]
        + [f"{r.seconds[peer] / r.seconds[OURS]:.2f}" if peer in r.seconds else "" for peer in peers]
        + [figures(r)]
        for r in results
    ]
    return markdown(["Case", OURS, *peers, ""], rows)


def means(results: list[Result]) -> str:
    """For each group of cases, our lead over whichever peer is fastest in each, and over the best single peer."""
    rows = []
    for group in dict.fromkeys(result.group for result in results if result.group and result.fastest_peer()):
        cases = [result for result in results if result.group == group]
        leads = [peer[1] for result in cases if (peer := result.fastest_peer())]
        throughout = set.intersection(*(set(result.seconds) for result in cases)) - {OURS}
        each = [(statistics.geometric_mean(r.seconds[p] / r.seconds[OURS] for r in cases), p) for p in throughout]
        single = "{:.2f} ({})".format(*min(each)) if each else ""
        rows.append([group, str(len(cases)), f"{statistics.geometric_mean(leads):.2f}", f"{min(leads):.2f}", single])
    return markdown(["Group", "Cases", "Lead, geometric mean", "Worst lead", "Over the best single peer"], rows)


def chart(path: Path, processor: str, threads: int, results: list[Result]) -> None:
    titles = {"kernel": "In memory", "files": "File to synced file"}
    shown = [next(r for r in results if r.race == race) for race in titles if any(r.race == race for r in results)]
    if not shown or not (matplotlib := optional("matplotlib.figure")):
        return
    figure = matplotlib.Figure(figsize=(5 * len(shown), 2.9), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        names = sorted(result.seconds, key=result.seconds.__getitem__, reverse=True)
        times = [result.seconds[name] for name in names]
        labels = [
            f"{name}, {result.case.split()[-1]}" if name == OURS and result.race == "files" else name for name in names
        ]
        bars = axes.barh(labels, times, color=["#d9480f" if name == OURS else "#adb5bd" for name in names])
        axes.bar_label(bars, [duration(time) for time in times], padding=3)
        axes.set(title=titles[result.race], xticks=[], xlim=(0, 1.18 * times[0]))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"A power-law graph times 128 columns, on {threads} threads of {processor}", fontsize="small")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(folder: Path, track: Track, results: list[Result]) -> None:
    names = (
        line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    )
    processor = next(names, platform.machine())
    limits = ", ".join(f"{name} {rate / 1e9:.2f} GB/s" for name, rate in track.limits.items())
    text = f"{processor}, {track.threads} threads, 1/{track.shrink} of full size: {limits}\n\n{means(results)}"
    print(f"\n{text}")
    for race, group in itertools.groupby(results, lambda result: result.race):
        text += f"\n## {race}\n\n{table(list(group))}"
    (folder / "results.md").write_text(text)
    machine = {"processor": processor, "threads": track.threads, "shrink": track.shrink, "limits": track.limits}
    everything = {**machine, "results": [dataclasses.asdict(result) for result in results]}
    (folder / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    chart(folder / "chart.svg", processor, track.threads, results)
    print(f"The table, the JSON and the chart are in {folder}")

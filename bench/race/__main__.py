"""The command behind bench/run."""

import argparse
import os
import tempfile
from pathlib import Path

RACES = [
    "kernel",
    "memory",
    "call",
    "variants",
    "algebra",
    "selective",
    "top-k",
    "pagerank",
    "svd",
    "backward",
    "dlmc",
    "files",
    "disk",
    "papers",
    "deflated",
    "planner",
    "forecast",
    "kills",
    "shards",
    "small",
    "rows",
    "sign",
    "gat",
    "sage",
    "dense",
    "map",
    "import",
    "growth",
    "blocks",
    "text",
    "ids",
    "daily",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description="Race spmill against its peers.")
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"any of {', '.join(RACES)} (default: all)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_const", const=8, dest="shrink", help="an eighth of the size")
    size.add_argument("--smoke", action="store_const", const=500, dest="shrink", help="only check the harness")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--against", metavar="COMMIT", help="race this commit, or this program, in the races on files")
    parser.add_argument("--papers", type=int, default=16, metavar="N", help="take 1/N of papers100M's shape")
    parser.add_argument("--graphs", type=Path, help="a folder of real edge lists, plain or gzipped, and SciPy .npz")
    parser.add_argument("--lists", type=Path, help="a file of users' items to factor, such as LightGCN's amazon-book")
    parser.add_argument("--cora", type=Path, help="a folder with Cora's edges.txt and features.npz")
    parser.add_argument("--dlmc", type=Path, help="a folder of .smtx files, as the DLMC data set is laid out")
    parser.add_argument("--sparsity", help="only the DLMC files under a folder of this name, such as 0.9")
    parser.add_argument("--hidden-size", type=int, help="only the DLMC matrices with this many columns")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the table, JSON and chart")
    parser.add_argument("--built", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.races) - set(RACES):
        parser.error(f"no such race: {', '.join(unknown)}")

    # The peers read these as they load. Their threads must be asleep by the next runner's turn.
    os.environ.update(OMP_NUM_THREADS=str(args.threads), MKL_NUM_THREADS=str(args.threads), KMP_BLOCKTIME="5")
    os.environ.update(OPENBLAS_NUM_THREADS=str(args.threads), OPENBLAS_THREAD_TIMEOUT="20")
    from . import (
        algebra,
        backward,
        cold,
        daily,
        dense,
        dlmc,
        earlier,
        files,
        forecast,
        geometric,
        growth,
        hops,
        importing,
        inputs,
        limits,
        memory,
        report,
        resilience,
        selective,
        solving,
    )
    from .track import Track

    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out) as work:
        # The user's calibration neither steers a race nor is replaced by one.
        os.environ["XDG_CACHE_HOME"] = str(Path(work, "cache").resolve())
        track = Track(args.built, Path(work), args.threads, args.shrink or 1)
        if args.against:
            track.earlier[f"spmill {Path(args.against).name}"] = earlier.program(args.against, args.out)
        track.limits = limits.measure(track)
        races = {
            "kernel": lambda: memory.kernel(track),
            "memory": lambda: memory.widths(track, args.graphs),
            "call": lambda: memory.call(track, args.cora),
            "variants": lambda: memory.variants(track),
            "algebra": lambda: algebra.graphs(track, inputs.smaller_graphs(track, args.graphs)),
            "selective": lambda: selective.graphs(track, inputs.smaller_graphs(track, args.graphs)),
            "top-k": lambda: selective.embeddings(track),
            "pagerank": lambda: solving.rankings(track, args.graphs),
            "svd": lambda: solving.factorings(track, args.lists),
            "backward": lambda: backward.graphs(track, inputs.smaller_graphs(track, args.graphs)),
            "dlmc": lambda: dlmc.products(track, args.dlmc, args.sparsity, args.hidden_size),
            "files": lambda: files.product(track),
            "disk": lambda: cold.hops(track),
            "papers": lambda: cold.papers(track, args.papers),
            "deflated": lambda: cold.papers_deflated(track, args.papers),
            "planner": lambda: files.planner(track),
            "forecast": lambda: forecast.hops(track),
            "import": lambda: importing.arrays(track),
            "growth": lambda: importing.growth(track),
            "blocks": lambda: growth.held_operands(track),
            "text": lambda: importing.text(track),
            "ids": lambda: importing.ids(track),
            "daily": lambda: daily.day(track),
            "kills": lambda: resilience.kills(track),
            "shards": lambda: resilience.shards(track),
            "small": lambda: files.small(track, args.cora),
            "rows": lambda: hops.rows(track),
            "sign": lambda: hops.sign(track),
            "gat": lambda: geometric.inference(track, args.graphs),
            "sage": lambda: geometric.training(track, args.graphs),
            "dense": lambda: dense.products(track),
            "map": lambda: dense.expressions(track),
        }
        results = []
        for name in args.races or RACES:
            for result in races[name]():
                print(report.line(result), flush=True)
                results.append(result)
        report.write(args.out, track, results)


if __name__ == "__main__":
    main()

"""Times cuSPARSE, through this machine's own torch, on the graph that spmill-gpu-bench was given.

Usage: peers.py GRAPH.npz OURS.tsv. It prints lines as that program does, with each lead of ours.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch


def best_ms(work: Callable[[], Any], tries: int) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    return min(once() for _ in range(tries))


def main() -> None:
    arrays = np.load(sys.argv[1])
    offsets, columns = (torch.from_numpy(arrays[name]) for name in ("indptr", "indices"))
    nodes = len(offsets) - 1
    lines = (line.split("\t") for line in Path(sys.argv[2]).read_text().splitlines())
    ours = {(what, case): float(value) for what, case, value, _ in lines}

    def rows(first: int, end: int) -> Any:
        start, stop = int(offsets[first]), int(offsets[end])
        parts = (offsets[first : end + 1] - start, columns[start:stop], torch.ones(stop - start))
        return torch.sparse_csr_tensor(*parts, (end - first, nodes))

    def resident(a: Any, width: int) -> float:
        x, y = torch.randn(nodes, width, device="cuda"), torch.zeros(nodes, width, device="cuda")
        return best_ms(lambda: torch.addmm(y, a, x, beta=0, out=y), 5)

    a, leads = rows(0, nodes).cuda(), []
    for width in (1, 16, 47, 100, 128, 256):
        taken = resident(a, width)
        leads.append(taken / ours["resident", f"width {width}"])
        print(f"cuSPARSE\twidth {width}\t{taken:.4f}\tms, {leads[-1]:.2f} times ours")
    print(f"lead over cuSPARSE\tgeometric mean\t{statistics.geometric_mean(leads):.2f}\ttimes")

    step = -(-nodes // 8)
    blocks = [rows(first, min(first + step, nodes)) for first in range(0, nodes, step)]
    panels = torch.randn(nodes, 128).chunk(8, dim=1)

    def chunk_loop() -> Any:
        on_card = (block.cuda() for block in blocks)
        return torch.cat([torch.cat([(block @ panel.cuda()).cpu() for panel in panels], 1) for block in on_card])

    taken = best_ms(chunk_loop, 2)
    print(f"chunk loop\twidth 128\t{taken:.1f}\tms, {taken / ours['streaming', 'width 128']:.2f} times ours")


if __name__ == "__main__":
    main()

"""Times a product of CUDA tensors, and a training step, against cuSPARSE on a graph of ogbn-arxiv's size.

It prints lines as spmill-gpu-bench does.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import spmill
import torch

NODES, EDGES, WIDTH = 169_343, 2_315_598, 128
CALLS = 50


def microseconds(work: Callable[[], Any]) -> float:
    """Returns the mean time of calls that follow each other with no wait."""
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / CALLS


def kernel_microseconds(work: Callable[[], Any]) -> float:
    """Returns the GPU's own time for a call, which is enqueued behind other work so that it never waits for us."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    ballast = torch.ones(8192, 8192, device="cuda")
    ballast @ ballast
    start.record()
    for _ in range(CALLS):
        work()
    end.record()
    end.synchronize()
    return float(1e3 * start.elapsed_time(end) / CALLS)


def main() -> None:
    random = np.random.default_rng(0)
    edges = random.permutation(NODES)[(NODES * random.random((2, EDGES)) ** 3).astype(np.int64)]
    ours = spmill.sparse(edges, random.random(EDGES, np.float32), nodes=NODES, quiet=True)
    theirs = ours.to_torch().cuda()
    x, upstream = torch.randn(NODES, WIDTH, device="cuda"), torch.randn(NODES, WIDTH, device="cuda")
    learned = x.clone().requires_grad_()

    def product() -> Any:
        return ours.matmul(x, device=x.device)

    if not torch.equal(product().cpu(), ours.matmul(x.cpu(), device="cpu")):
        raise SystemExit("a resident product differs from the CPU's")
    call, kernels, peer = microseconds(product), kernel_microseconds(product), microseconds(lambda: theirs @ x)
    print(f"resident call\twidth {WIDTH}\t{call:.0f}\tus, {call - kernels:.0f} beyond its kernels")
    print(f"cuSPARSE call\twidth {WIDTH}\t{peer:.0f}\tus, {peer / call:.2f} times ours")

    step = microseconds(lambda: torch.autograd.grad(ours.matmul(learned, device=x.device), learned, upstream))
    peer = microseconds(lambda: torch.autograd.grad(theirs @ learned, learned, upstream))
    print(f"training step\twidth {WIDTH}\t{step:.0f}\tus")
    print(f"cuSPARSE step\twidth {WIDTH}\t{peer:.0f}\tus, {peer / step:.2f} times ours")


if __name__ == "__main__":
    main()

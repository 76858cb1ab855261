"""PyTorch Geometric's own models, with spmill and without it."""

import ctypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .inputs import normal
from .runners import optional
from .track import OURS, Result, Runner, Track, close_to_first

PEER = "PyTorch Geometric"


def edges(track: Track, folder: Path | None, file: str, nodes: int, count: int) -> tuple[str, Any, int]:
    """Returns a graph's name, its `edge_index` and its nodes. Without its file, it is a generated one of its size."""
    is_real = folder is not None and (folder / file).exists()
    path = Path(folder or "", file) if is_real else track.graph("power-law", nodes, count, ".npz")
    if path.suffix == ".npz":
        a = sp.load_npz(path).tocoo()
        index, nodes = np.stack([a.col, a.row]), a.shape[0]
    else:
        index = np.loadtxt(path, np.int64).T
    return file.split(".")[0] if is_real else "power-law", optional("torch").tensor(index).long().contiguous(), nodes


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_mib(run: Runner) -> float:
    """Returns the most that a call adds to the memory that the process holds."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = resident_mib("VmRSS")
    run()
    return resident_mib("VmHWM") - before


def inference(track: Track, folder: Path | None) -> Iterator[Result]:
    """A GAT over a whole graph. spmill goes from files to a synced file, and the peer stays in memory."""
    if not (geometric := optional("torch_geometric")):
        return
    torch, (name, index, nodes) = optional("torch"), edges(track, folder, "cnr-2000.npz", 325_557, 3_216_152)
    x, memory = torch.from_numpy(normal(nodes, 128, 0)), "128MiB"
    graph, features, out = (track.work / f"gat-{each}.npy" for each in ("edges", "x", "y"))
    np.save(graph, index.numpy())
    np.save(features, x.numpy())
    torch.manual_seed(0)
    model = geometric.nn.GAT(128, 128, num_layers=2, heads=4).eval()
    options = {"out": out, "memory": memory, "device": "cpu", "threads": track.threads, "quiet": True}
    runners: dict[str, Runner] = {
        OURS: lambda: optional("spmill.pyg").predict(model, graph, features, **options),
        PEER: torch.no_grad()(lambda: model(x, index).numpy()),
    }
    check = close_to_first(lambda result: result, rtol=1e-4, atol=1e-4)
    seconds = track.take_turns(runners, check, lambda: out.unlink(missing_ok=True))
    out.unlink(missing_ok=True)
    peaks: dict[str, float | str] = {f"peak MiB of {name}": round(peak_mib(run)) for name, run in runners.items()}
    for path in (graph, features, out):
        path.unlink()
    yield Result("gat", f"{name}, 2 layers of 4 heads, --memory {memory}", seconds, peaks)


def training(track: Track, folder: Path | None) -> Iterator[Result]:
    """A step of a stock GraphSAGE on one CSR tensor, after `enable` and as it comes."""
    if not (geometric := optional("torch_geometric")):
        return
    torch, pyg = optional("torch"), optional("spmill.pyg")
    name, index, nodes = edges(track, folder, "soc-Slashdot0902.txt.gz", 82_168, 948_464)
    torch.manual_seed(0)
    x, labels, adj = torch.from_numpy(normal(nodes, 64, 0)), torch.randint(64, (nodes,)), pyg.adjacency(index, nodes)
    model = geometric.nn.GraphSAGE(64, 64, num_layers=3)
    # The optimiser does all its work, but the weights stay, so that the runners' gradients can be compared.
    optimiser = torch.optim.Adam(model.parameters(), lr=0)

    def step() -> list[Any]:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x, adj), labels).backward()
        optimiser.step()
        return [parameter.grad for parameter in model.parameters()]

    def enabled_step() -> list[Any]:
        pyg.enable()
        try:
            return step()
        finally:
            pyg.disable()

    first: list[Any] = []

    def check(name: str, gradients: Any) -> None:
        first.append(gradients)
        for got, want in zip(gradients, first[0], strict=True):
            assert (got - want).abs().max() <= 1e-3 * want.abs().max(), f"{name} disagrees"

    seconds = track.take_turns({OURS: enabled_step, "torch CSR": step}, check, rounds=7)
    yield Result("sage", f"{name}, 3 layers of 64 columns", seconds)

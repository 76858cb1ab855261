"""The races of whole feature jobs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from .inputs import features_file
from .measures import summary
from .on_disk import agreement, save
from .runners import optional
from .track import OURS, Result, Runner, Track


def rows(track: Track) -> Iterator[Result]:
    """Two hops of which a hundredth of the rows are kept, against the same with all of them."""
    graph, x = track.graph("power-law", 2_000_000, 60_000_000, ".spm"), features_file(track, 2_000_000, 128)
    nodes, listed, out = 2_000_000 // track.shrink, track.work / "rows.npy", track.work / "rows"
    ids = np.random.default_rng(0).choice(nodes, nodes // 100, replace=False)
    np.save(listed, ids)
    memory, reports, kept = track.memory(512), {}, []

    def hops(*options: object) -> Path:
        reports[options] = track.spmill("propagate", graph, x, "-o", out, "--hops", 2, "--memory", memory, *options)
        return out / "hop_2.npy"

    def check(name: str, path: Path) -> None:
        kept.append(np.load(path, mmap_mode="r")[slice(None) if name == OURS else ids].tobytes())
        assert kept[-1] == kept[0], "kept rows differ from those of a full run"

    runners = {OURS: lambda: hops("--rows", listed), "all rows": hops}
    seconds = track.take_turns(runners, check, lambda: shutil.rmtree(out, ignore_errors=True), rounds=2)
    shutil.rmtree(out)
    yield Result("rows", f"1% of two hops, --memory {memory}", seconds, summary(reports["--rows", listed]))


def sign(track: Track) -> Iterator[Result]:
    """Three hops of SIGN, from an array of edges to synced files."""
    a = sp.load_npz(track.graph("power-law", 1_000_000, 15_000_000, ".npz")).tocoo()
    edges, x, out = track.work / "edge_index.npy", features_file(track, 1_000_000, 128), track.work / "sign"
    np.save(edges, np.random.default_rng(0).permutation(np.stack([a.col, a.row], 1)).T.astype(np.int64, order="C"))

    def ours() -> Path:
        track.spmill("propagate", edges, x, "-o", out, "--hops", 3, "--recipe", "sign")
        return out / "hop_3.npy"

    def transform() -> Path:
        tensors = (optional("torch").from_numpy(np.load(path)) for path in (x, edges))
        data = geometric.transforms.SIGN(3)(geometric.data.Data(*tensors))
        out.mkdir()
        return [save(out / f"hop_{hop}.npy", data[f"x{hop}"].numpy()) for hop in (1, 2, 3)][-1]

    runners: dict[str, Runner] = {OURS: ours}
    if geometric := optional("torch_geometric"):
        runners["PyTorch Geometric"] = transform
    seconds = track.take_turns(runners, agreement(), lambda: shutil.rmtree(out, ignore_errors=True), rounds=2)
    shutil.rmtree(out)
    yield Result("sign", f"three hops, {a.nnz} edges, 128 columns", seconds)

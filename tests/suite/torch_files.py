"""Saves tensors with torch, and holds what spmill reads to them. Usage: torch_files.py PROGRAM"""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data, HeteroData

warnings.simplefilter("ignore")


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([sys.argv[1], *arguments], capture_output=True, text=True, check=False)
    assert "panicked" not in done.stderr, done.stderr
    return done


def exported(path: str, output: str, *options: str) -> str:
    done = run("export", path, "-o", output, "--overwrite", *options)
    assert done.returncode == 0, done.stderr
    return output


def refused(path: str, *words: str) -> None:
    done = run("export", path, "-o", "refused.npy")
    assert done.returncode == 1 and all(word in done.stderr for word in words), done.stderr


def names(path: str) -> list[str]:
    return [tensor["name"] for tensor in json.loads(run("info", path, "--json").stdout)["tensors"]]


x = torch.arange(60.0).reshape(5, 12)
dense = {
    "plain": x,
    "turned": x.T,
    "rows": x[2:4],
    "columns": x[:, 3:9],
    "steps": x[::2, 1::5],
    "batch": x.reshape(5, 3, 4).permute(2, 0, 1),
    "repeated": x[1].expand(3, 12),
    "half": x.half(),
    "brain": x.bfloat16(),
    "unsigned": x.to(torch.uint16),
    "mask": x > 7,
    "empty": x[:0],
}
for protocol in (2, 5):
    torch.save({"dense": dense, "note": "text", "pair": (None, [x.double()])}, "t.pt", pickle_protocol=protocol)
    for name, tensor in dense.items():
        got = np.load(exported(f"t.pt:dense.{name}", "y.npy", "--dtype", "f64", "--kind", "dense"))
        assert np.array_equal(got, tensor.double().numpy()), name
    assert names("t.pt") == [f"dense.{name}" for name in dense] + ["pair.1.0"]
refused("t.pt", "dense.plain", "t.pt:NAME")
refused("t.pt:dense.plane", "no array `dense.plane`")

model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(), torch.nn.Linear(2, 4))
for saved in (model.state_dict(), model):
    torch.save(saved, "model.pth")
    assert names("model.pth") == list(model.state_dict())
    assert np.array_equal(np.load(exported("model.pth:2.weight", "y.npy")), model[2].weight.detach())

edges = torch.tensor([[0, 1, 4, 4], [1, 2, 0, 0]])
a = sp.coo_array((np.ones(4), (edges[1], edges[0])), (5, 5)).toarray()
coo = torch.sparse_coo_tensor(edges.flip(0), torch.ones(4), (5, 5))
torch.save({"coo": coo, "csr": coo.to_sparse_csr(), "csc": coo.to_sparse_csc()}, "a.pt")
for name in ("coo", "csr", "csc"):
    assert np.array_equal(sp.load_npz(exported(f"a.pt:{name}", "a.npz")).toarray(), a), name

torch.save(Data(x=x, edge_index=edges), "data.pt")
assert run("matmul", "data.pt:edge_index", "data.pt:x", "-o", "ax.npy").returncode == 0
assert np.array_equal(np.load("ax.npy"), a @ x.numpy())
kinds = HeteroData()
kinds["user"].x, kinds["user", "buys", "item"].edge_index = x, edges
torch.save((kinds, None), "kinds.pt")
assert names("kinds.pt") == ["0.user.x", "0.user__buys__item.edge_index"]


class Call:
    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, ("was-run",)


torch.save({"call": Call(), "x": x}, "call.pt")
assert np.array_equal(np.load(exported("call.pt", "y.npy")), x) and not Path("was-run").exists()

torch.save({"x": x, "z": x * 1j}, "complex.pt")
refused("complex.pt:z", "complex.pt:z", "ComplexFloatStorage")
torch.save(x, "old.pt", _use_new_zipfile_serialization=False)
refused("old.pt", "pickle", "torch.save")
torch.save(x, "damaged.pt")
assert run("verify", "damaged.pt").returncode == 0
Path("damaged.pt").write_bytes(Path("damaged.pt").read_bytes().replace(x[4].numpy().tobytes(), bytes(48)))
assert "checksum" in run("verify", "damaged.pt").stderr

"""Arrays as NumPy, SciPy and safetensors really save and load them. Usage: arrays.py PROGRAM CHECK."""

import itertools
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray

random = np.random.default_rng(1)
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def spmill(command: str) -> str:
    arguments = [sys.argv[1], *command.split(), *(["--overwrite"] if " -o " in command else [])]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def same(got: NDArray[Any], want: NDArray[Any], what: object) -> None:
    assert got.shape == want.shape and got.dtype == want.dtype and np.array_equal(got, want), (what, got, want)


def saved(array: NDArray[Any], how: int) -> str:
    """The array in one of the ways in which NumPy saves it."""
    match how % 5:
        case 0:
            np.savez("a.npz", other=[1], it=array)
            return "a.npz:it"
        case 1:
            np.savez_compressed("a.npz", array)
            return "a.npz"
        case version:
            with open("a.npy", "wb") as file:
                np.lib.format.write_array(file, array, (version - 1, 0))
            return "a.npy"


def dense() -> None:
    types = itertools.product([*INTEGERS, "?", "f2", "f4", "f8", "g"], "<>")
    for how, (code, order) in enumerate(types):
        for shape, fortran in [((7,), False), ((5, 3), how % 4 < 2), ((2, 3, 5, 4), how % 3 > 0)]:
            array = (random.normal(size=shape) * 40).astype("i8" if code in INTEGERS else "f8").astype(order + code)
            spmill(f"export {saved(np.asfortranarray(array) if fortran else array, how)} -o out.npy")
            same(np.load("out.npy"), array.astype("f8" if code == "g" else code), (code, order, shape, how))

    # Fortran batches that take several rounds: of long columns, and of very many matrices.
    for batch in [(3, 50_000, 2), (7, 10_000, 2, 2)]:
        array = np.asfortranarray(random.random(batch, "f4"))
        spmill(f"export {saved(array, 2)} -o out.npy")
        same(np.load("out.npy"), array, batch)

    for how, order in itertools.product(range(3), "CF"):
        array = random.random((6, 4)).copy(order)
        spmill(f"export {saved(array, how)} -o out.npy --transpose")
        same(np.load("out.npy"), array.T, (how, order))


def in_place() -> None:
    """A large stored member is not copied if it is aligned, and is read rightly if it is not."""
    x = random.random((140_000, 128), "f4")
    sp.save_npz("g.npz", sp.eye_array(3, len(x), k=139_990, format="csr"))
    for name, copies in [("ab", 0), ("abc", 1)]:
        np.savez("x.npz", **{name: x})  # type: ignore[arg-type]
        report = json.loads(spmill(f"matmul g.npz x.npz:{name} -o y.npy --json"))
        same(np.load("y.npy"), x[139_990:139_993], name)
        assert report["bytes_written"] // x.nbytes == copies, (name, report)

    np.savez("x.npz", ab=x)
    spmill("verify x.npz")
    with open("x.npz", "r+b") as file:
        file.seek(1 << 20)
        file.write(b"flip")
    assert b"checksum" in subprocess.run([sys.argv[1], "verify", "x.npz"], capture_output=True, check=False).stderr


def edges() -> None:
    for how, (code, order) in enumerate(itertools.product(INTEGERS, "<>")):
        pairs = random.integers(0, 100, (2, 40_000 if how % 4 == 3 else 50)).astype(order + code)
        want = sp.coo_array((np.ones(pairs.shape[1]), (pairs[1].astype(int), pairs[0].astype(int))), shape=(100, 100))
        for array in [pairs, pairs.T, np.asfortranarray(pairs), np.ascontiguousarray(pairs.T)]:
            spmill(f"export {saved(array, how)} -o out.npz --nodes 100")
            assert (sp.load_npz("out.npz") != want).nnz == 0, (code, order, how)


def sparse() -> None:
    for how, (layout, code) in enumerate(itertools.product(["csr", "csc", "coo"], ["f4", "f8", "g", "i2", "u8", "?"])):
        rows, columns = random.integers(0, 30, 400), random.integers(0, 20, 400)
        listed = sp.coo_array((random.integers(0, 9, 400).astype(code), (rows, columns)), shape=(31, 20))
        sp.save_npz("a.npz", listed.asformat(layout), compressed=how % 2 == 0)
        want = listed.tocsr().astype("f8")
        for name, load in [("out.npz", sp.load_npz), ("out.mtx", scipy.io.mmread)]:
            spmill(f"export a.npz -o {name}")
            got = load(name)
            assert got.shape == want.shape and got.nnz == want.nnz and (got != want).nnz == 0, (layout, code, name)
    spmill("export a.npz -o out.smtx")
    sizes, offsets, indices = Path("out.smtx").read_text().splitlines()
    assert sizes == f"31, 20, {want.nnz}"
    assert [list(map(int, line.split())) for line in (offsets, indices)] == [list(want.indptr), list(want.indices)]

    for layout in ["csr", "coo"]:
        sp.save_npz("a.npz", sp.coo_array(np.array([0.0, 2.0, 0.0, 3.0])).asformat(layout))
        spmill("export a.npz -o out.npy")
        same(np.load("out.npy"), np.array([[0.0], [2.0], [0.0], [3.0]]), layout)

    parts = {f"adj_{name}": getattr(want, name) for name in ["data", "indices", "indptr", "shape"]}
    np.savez("parts.npz", labels=[1], **parts)
    spmill("export parts.npz:adj -o out.npy")
    same(np.load("out.npy"), want.toarray(), "parts")


def zeros() -> None:
    for shape in [(9, 7), (3, 40_000), (40_000, 3)]:
        x = random.normal(size=shape) * (random.random(shape) < 0.2 / max(shape) ** 0.3)
        for command in [f"export {saved(x, 2)} -o out.npz", f"export {saved(x, 1)} -o out.npz --kind sparse"]:
            spmill(command)
            assert sp.load_npz("out.npz").nnz == np.count_nonzero(x)
            same(sp.load_npz("out.npz").toarray(), x, command)
        spmill("export out.npz -o out.mtx --kind dense --transpose")
        same(scipy.io.mmread("out.mtx"), x.T, shape)
    spmill(f"export {saved(np.array([[-(2**62), 1, 2]]), 2)} -o out.mtx")
    same(scipy.io.mmread("out.mtx"), np.array([[-(2**62), 1, 2]]), "integers")


def zip64() -> None:
    """More members than a plain archive can count."""
    np.save("a.npy", np.arange(5.0))
    with zipfile.ZipFile("many.npz", "w") as archive:
        for number in range(1 << 16):
            archive.writestr(f"{number}.npy", b"")
        archive.write("a.npy", "last.npy")
    spmill("export many.npz:last -o out.npy")
    same(np.load("out.npy"), np.arange(5.0), "zip64")


def tensors() -> None:
    import safetensors
    from safetensors.numpy import load_file, save_file

    arrays = {f"a/{code}": random.integers(0, 99, (3, 5)).astype(code) for code in [*INTEGERS, "?", "f2", "f4", "f8"]}
    save_file({**arrays, "pairs": np.array([[0, 1, 2], [1, 2, 2]])}, "all.safetensors", {"format": "np"})
    for name, array in arrays.items():
        spmill(f"export all.safetensors:{name} -o out.safetensors")
        same(load_file("out.safetensors")["convert"], array, name)
    assert json.loads(spmill("info all.safetensors:pairs --json"))["nnz"] == 3

    # To nearest, and a tie to even.
    np.save("x.npy", np.array([[1.0], [1.00390625], [1.01171875]], "f4"))
    spmill("export x.npy -o x.safetensors --dtype bf16")
    [(_, tensor)] = safetensors.deserialize(Path("x.safetensors").read_bytes())
    assert (tensor["dtype"], tensor["shape"]) == ("BF16", [3, 1])
    assert list(np.frombuffer(tensor["data"], "u2")) == [0x3F80, 0x3F80, 0x3F82]
    spmill("propagate all.safetensors:pairs x.safetensors -o hops --hops 1 --recipe mean")
    spmill("export hops/hop_1.safetensors -o y.npy --dtype f32")
    same(np.load("y.npy"), np.array([[0.0], [1.0], [1.0078125]], "f4"), "hop")


if __name__ == "__main__":
    globals()[sys.argv[2]]()

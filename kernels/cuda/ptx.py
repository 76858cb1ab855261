"""Compile spmm.cu to spmm.ptx, or check that the committed PTX is current and assembles well.

Needs no GPU, driver or toolkit: only the NVRTC and ptxas wheels that .ci/requirements.txt pins.
NVRTC 12.0 emits ISA 8.0, which every 12.x and 13.x driver accepts; later versions do not.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE = Path(__file__).with_name("spmm.cu")
PTX = SOURCE.with_suffix(".ptx")
WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17", b"--fmad=false"]
CARDS = ["sm_75", "sm_80", "sm_90", "sm_120"]


def compile_ptx(*defines: str) -> str:
    options = OPTIONS + [f"-D{define}".encode() for define in defines]
    nvrtc = ctypes.CDLL(str(WHEELS / "cuda_nvrtc/lib/libnvrtc.so.12"))
    program = ctypes.c_void_p()

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), SOURCE.name.encode(), 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = text("ProgramLog")
    if failed or log.strip():
        sys.exit(log)
    return text("PTX")


def assemble(card: str) -> None:
    command = [str(WHEELS / "cu13/bin/ptxas"), "-v", f"-arch={card}", "-o", os.devnull, str(PTX)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or re.search(r"\b[1-9]\d* bytes (stack frame|spill)", done.stderr):
        sys.exit(f"{done.stderr}\n{PTX.name} does not assemble for {card} without spills")
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", done.stderr)]
    print(f"{card}: {len(registers)} kernels, {min(registers)} to {max(registers)} registers, no spills")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument("--variants", type=Path, metavar="DIR", help="only write other tunings there, to be timed")
    args = parser.parse_args()
    if args.variants:
        for count in (2, 8):
            (args.variants / f"in-flight-{count}.ptx").write_text(compile_ptx(f"IN_FLIGHT={count}"))
        return
    ptx = compile_ptx()
    if not args.check:
        PTX.write_text(ptx)
    elif PTX.read_text() != ptx:
        sys.exit(f"{PTX.name} is not what {SOURCE.name} compiles to: run {sys.argv[0]}")
    for card in CARDS:
        assemble(card)


if __name__ == "__main__":
    main()

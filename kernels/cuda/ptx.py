"""Compile each .cu file here to PTX, or check that the committed PTX is current and assembles well.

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

HERE = Path(__file__).parent
WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17", b"--fmad=false", b"-default-device", b"-I" + bytes(HERE)]
CARDS = ["sm_75", "sm_80", "sm_90", "sm_120"]


def compile_ptx(source: Path, *defines: str) -> str:
    options = OPTIONS + [f"-D{define}".encode() for define in defines]
    nvrtc = ctypes.CDLL(str(WHEELS / "cuda_nvrtc/lib/libnvrtc.so.12"))
    program = ctypes.c_void_p()

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = text("ProgramLog")
    if failed or log.strip():
        sys.exit(log)
    return text("PTX")


def assemble(ptx: Path, card: str) -> None:
    command = [str(WHEELS / "cu13/bin/ptxas"), "-v", f"-arch={card}", "-o", os.devnull, str(ptx)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or re.search(r"\b[1-9]\d* bytes (stack frame|spill)", done.stderr):
        sys.exit(f"{done.stderr}\n{ptx.name} does not assemble for {card} without spills")
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", done.stderr)]
    print(f"{ptx.name}, {card}: {len(registers)} kernels, {min(registers)} to {max(registers)} registers, no spills")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument("--variants", type=Path, metavar="DIR", help="only write other tunings there, to be timed")
    args = parser.parse_args()
    if args.variants:
        for count in (2, 8):
            tuned = compile_ptx(HERE / "spmm.cu", f"IN_FLIGHT={count}")
            (args.variants / f"in-flight-{count}.ptx").write_text(tuned)
        return
    for source in sorted(HERE.glob("*.cu")):
        ptx, text = source.with_suffix(".ptx"), compile_ptx(source)
        if not args.check:
            ptx.write_text(text)
        elif ptx.read_text() != text:
            sys.exit(f"{ptx.name} is not what {source.name} compiles to: run {sys.argv[0]}")
        for card in CARDS:
            assemble(ptx, card)


if __name__ == "__main__":
    main()

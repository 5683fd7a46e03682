"""NVIDIA's own assembler, from the `nvidia-cuda-nvcc-cu12` package."""

import re
import subprocess
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from .errors import Unavailable


class AssemblyError(Exception):
    """ptxas rejected the text. The message is its log, with the lines that it names."""


class Assembly(NamedTuple):
    """Registers per thread in the most demanding kernel, bytes of spill stores in all, and the log."""

    registers: int
    spill_bytes: int
    log: str


@cache
def find_ptxas():
    """The path of the assembler."""
    try:
        return metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    except metadata.PackageNotFoundError:
        raise Unavailable("ptxas needs the nvidia-cuda-nvcc-cu12 package (Linux on x86-64)") from None


def merge_modules(modules):
    """One module with the kernels of many, which assembles much faster. Each has one entry, `kernel`."""
    headers, shared, kernels = [], {}, []
    for number, ptx in enumerate(modules):
        front, kernel = ptx.split(".visible .entry kernel")
        header, *declarations = re.split(r"^(?=\.func|\.extern)", front, flags=re.M)
        headers.append(header)
        shared |= dict.fromkeys(declarations)
        kernels.append(f".visible .entry kernel{number}{kernel}")
    return "".join([max(headers), *shared, *kernels])


def assemble(ptx, target="sm_90"):
    """Compile `ptx` for `target`, from "sm_70" to "sm_90" and not below the text's own `.target`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [find_ptxas(), "--verbose", f"--gpu-name={target}", "kernel.ptx"]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    log = result.stdout + result.stderr
    if result.returncode:
        lines, named = ptx.split("\n"), sorted({int(n) for n in re.findall(r"line (\d+)", log)})
        raise AssemblyError(log + "".join(f"\n{n}: {lines[n - 1].strip()}" for n in named if n <= len(lines)))
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)), default=0)
    return Assembly(registers, sum(map(int, re.findall(r"(\d+) bytes spill stores", log))), log)

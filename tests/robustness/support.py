"""Running a test in an interpreter of its own, where a crash or a hang is just a failure."""

import functools
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np

import jitarrays as dr
from jitarrays.llvm.ad import Float, UInt32

ROOT = Path(__file__).parents[2]


def run_python(code):
    """What a new interpreter prints. It must succeed, and write nothing to stderr."""
    command = [sys.executable, "-X", "faulthandler", "-c", code]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (child.returncode, child.stderr) == (0, ""), child.stderr[-3000:]
    return child.stdout


def isolated(test):
    """Run `test` in a new interpreter. Its arguments must be literals."""
    module = ".".join(Path(test.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)

    @functools.wraps(test)
    def run(**arguments):
        run_python(f"import {module} as tests; tests.{test.__name__}.__wrapped__(**{arguments!r})")

    return run


def measure_resident_bytes():
    """The anonymous memory of this process. The kernel maps and drops the pages of libraries as it likes."""
    resident_pages, file_pages = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident_pages - file_pages) * mmap.PAGESIZE


def run_workload(scale=1.5, size=50_000):
    """Use loops, scatters, the workers and both modes of differentiation, and check the results."""
    x, lane = dr.full(Float, scale, size), dr.arange(UInt32, size)
    dr.enable_grad(x)
    _, y = dr.while_loop((lane % 4, Float(1)), lambda n, y: n > 0, lambda n, y: (n - 1, y * x))
    bins = dr.zeros(Float, 4)
    dr.scatter_add(bins, y, lane % 4)
    dr.backward(bins)
    powers = np.arange(size) % 4
    slopes = powers * scale ** (powers - 1.0)
    np.testing.assert_allclose(x.grad.numpy(), slopes, rtol=1e-6)
    np.testing.assert_allclose(bins.numpy(), np.bincount(powers, scale**powers, 4), rtol=1e-3)
    dr.clear_grad(x)
    dr.set_grad(x, 1)
    np.testing.assert_allclose(dr.forward_to(y).numpy(), slopes, rtol=1e-6)

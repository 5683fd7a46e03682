"""A mock GPU for tests: the real `cuda.bindings.driver` runs on it, and its launches interpret the PTX.

    from tests import mock_cuda

    driver = mock_cuda.install()      # before the process first uses CUDA; later calls return the same driver
    ...                             # any code that uses cuda.bindings.driver
    driver.check()                  # raises the PtxError, with its PTX line, behind a failed call
    for ptx in driver.sources:      # the modules loaded since the last reset
        assert mock_cuda.assemble(ptx, "sm_90").spill_bytes == 0
    driver.reset()                  # clears the error, the records and the settings; memory stays valid

`install` and `assemble` raise `Unavailable`, with a reason to skip, where the machine lacks what they need
(a C compiler, cuda-bindings, ptxas). The mock driver hides a real driver for the rest of the process.

Settings on the driver: `capability = (7, 0)`, `version`, `attributes[number]`, `memory_limit` (bytes),
`has_device = False`, `load_error = "log text"`, `jump_limit` (loop iterations before a launch times out),
`background = True` (launches return at once and run on a thread, as on a GPU).
Records: `calls["cuLaunchKernel"]`, `synchronisations`, `memory_used`, `sources`, `fault`.
As on a GPU, a launch that goes wrong returns success, and every later call fails until `reset`.

Refused: unknown instructions and modifiers; operands of the wrong type; accesses that are misaligned, out
of bounds or to freed memory; stores of values from unwritten registers; `ld.global.nc` of bytes that the
launch writes; shared memory passed between threads without a barrier; a `.sync` whose mask names absent
threads (also those that have returned, which is stricter than PTX, but not those that ran `exit`).
So are unloading a module that a graph uses, and changing pinned memory that a queued copy reads. Fresh memory
is filled with 0xCD, as is the pinned target of a copy until the host waits.

Not seen: ordering between streams, missing fences, races in global memory, the error of `mma` and
`.approx` instructions, contraction of `mul` and `add` without `.rn`, and instructions too new for the
`.target` (`assemble` finds those). Not implemented: packed halves, fp8, `printf`, `bar.red`,
recursion, graphs other than chains of kernels.

To add an instruction, write an `@instruction` function in `arithmetic`, `access`, `control` or `matrices`;
to add a driver call, an `@api` method in `driver`. `interpreter.Module` runs PTX without the driver.
`libraries` has mocks of cuBLAS, cuSOLVER and cuFFT."""

from .assembler import Assembly, AssemblyError, assemble, merge_modules
from .driver import Driver
from .errors import PtxError, Unavailable
from .library import install

__all__ = [
    "Assembly",
    "AssemblyError",
    "Driver",
    "PtxError",
    "Unavailable",
    "assemble",
    "install",
    "merge_modules",
]

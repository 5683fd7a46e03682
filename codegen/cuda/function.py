"""Loading PTX, and queueing launches of it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from codegen.cuda.capture import launch_mode
from codegen.cuda.device import Device, Grid, get_device, with_device
from codegen.cuda.driver import CudaError, call, make_error
from codegen.cuda.parameters import Parameters
from codegen.cuda.status import SLOT_BYTES
from codegen.ir.node import ceil_div

# By text and parameter layout: an unused parameter may fit into padding, and so leave the text unchanged.
_loaded: weakref.WeakValueDictionary[tuple[str, Any], Function] = weakref.WeakValueDictionary()
_unused_modules: list[Any] = []
_MAX_UNUSED_MODULES = 64


class Function:
    """The kernel of a loaded module. The driver compiles the text, and has a disk cache of its own."""

    def __init__(self, source: str, parameters: Parameters) -> None:
        self._device = get_device()
        self.pack = parameters.pack
        # The status slots through which parameters beyond the launch limit travel.
        self.slot_count = ceil_div(parameters.size, SLOT_BYTES) if parameters.in_memory else 0
        self._occupancy: dict[tuple[int, int], int] = {}
        module, self.handle = _load_module(source)
        weakref.finalize(self, _unused_modules.append, module)

    def count_resident_blocks(self, threads: int, shared_bytes: int = 0) -> int:
        """How many blocks of `threads` threads the GPU runs at a time."""
        device, key = self._device, (threads, shared_bytes)
        if key not in self._occupancy:
            query = device.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            self._occupancy[key] = max(device.run_in_context(call, query, self.handle, *key), 1)
        return self._occupancy[key] * device.multiprocessors

    def launch(self, grid: Grid, buffers: Sequence[Any], numbers: Sequence[Any], output: Any) -> None:
        """Queue a kernel with no checks or loops of the user's. It writes `output`, one of `buffers`.

        Its parameters are the addresses of `buffers`, with 0 for None, and then `numbers`.
        """
        addresses = [0 if buffer is None else buffer.address for buffer in buffers]
        self._device.run_in_context(self._enqueue, grid, self.pack(*addresses, *numbers), output)
        if capture := launch_mode.capture:
            capture.add_launch(self, grid, buffers, numbers)
            capture.set_error_sources(output, capture.combine_sources(filter(None, buffers)))

    def _enqueue(self, grid: Grid, block: Any, output: Any) -> None:
        self._device.begin_launch([output])
        self._device.launch(self.handle, grid, block)


def load_function(source: str, parameters: Parameters) -> Function:
    """The function of a text, which is loaded once for as long as something uses it."""
    key = source, parameters.pack
    return _loaded.get(key) or _loaded.setdefault(key, Function(source, parameters))


@with_device
def _load_module(device: Device, source: str) -> tuple[Any, Any]:
    """Return the handles of the module and of its kernel."""
    cu = device.cu
    device.wait_for_loops()
    if len(_unused_modules) > _MAX_UNUSED_MODULES:
        device.wait()
        while _unused_modules:
            call(cu.cuModuleUnload, _unused_modules.pop())
    log = bytearray(8192)
    options = [cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    code, module = cu.cuModuleLoadDataEx(source.encode("ascii"), len(options), options, [log, len(log)])
    if code and log[0]:
        text = log.split(b"\0")[0].decode(errors="replace")
        raise CudaError(f"The CUDA driver could not load a kernel ({code.name}). Its compiler says:\n{text}")
    if code:
        raise make_error("cuModuleLoadDataEx", code)
    return module, call(cu.cuModuleGetFunction, module, b"kernel")

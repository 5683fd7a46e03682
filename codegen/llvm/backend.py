"""The CPU, as the runtime sees it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType
from codegen.ir.memory import LibraryCall
from codegen.ir.node import validate_size
from codegen.ir.slices import find_slice_axes
from codegen.iteration.runner import LoopRunner
from codegen.kernel.kernel import Kernel
from codegen.llvm import copying, jit, transposed_tiles
from codegen.llvm.command_list import repeat_natively
from codegen.llvm.commands import run_commands
from codegen.llvm.kernel_emitter import KernelEmitter
from codegen.llvm.launch import HostKernel, start_loading
from codegen.llvm.library_calls import IMPLEMENTATIONS, get_epilogue, prepare_call
from codegen.llvm.memory import ExternalHostBuffer, HostBuffer, flush, view_elements
from codegen.llvm.replay_lists import group_steps
from codegen.llvm.stages import HostStages, list_stage_kernels
from codegen.llvm.target import get_host_target
from codegen.runtime.backend import Backend
from codegen.runtime.staging import StagedRun

_C_TYPES = {
    "bool": ctypes.c_bool,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
    **{
        f"{sign}int{bits}": getattr(ctypes, f"c_{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}

_MIN_PARTIAL_COPY_SIZE = 1 << 16  # elements of a copy
_MIN_SKIPPED_SIZE = 64  # or else the margins are in the same cache lines


@lru_cache(256)
def _find_margins(size: int, offset: int, *layout: int) -> tuple[list[int], list[tuple[slice, ...]]] | None:
    """The shape of an array in which a view is a box, and the keys of all that lies around it."""
    axes = find_slice_axes(layout[::2], layout[1::2], offset, size)
    if axes is None:
        return None
    keys: list[tuple[slice, ...]] = []
    inside: list[slice] = []
    for i, (length, start, taken, _) in enumerate(axes):
        if taken < length and taken * math.prod(axis.length for axis in axes[i + 1 :]) < _MIN_SKIPPED_SIZE:
            return None
        keys += [
            (*inside, slice(*ends)) for ends in ((0, start), (start + taken, length)) if ends[0] < ends[1]
        ]
        inside.append(slice(start, start + taken))
    return [axis.length for axis in axes], keys


class Host(Backend):
    """Launches finish before they return, except those of `HostKernel.start`."""

    name = "llvm"
    buffer_types = HostBuffer, ExternalHostBuffer

    def upload(self, data: NDArray[Any], dtype: DType) -> HostBuffer:
        buffer = HostBuffer(dtype, validate_size(data.size))
        if data.nbytes >= copying.WORTH_SHARING and data.flags.c_contiguous and data.dtype == dtype.numpy:
            copying.copy(buffer.address, data.ctypes.data, data.nbytes)
        else:
            np.copyto(view_elements(buffer).reshape(data.shape), data)
        return buffer

    def download(self, buffer: Any) -> NDArray[Any]:
        return np.frombuffer(np.asarray(buffer).data.toreadonly(), buffer.dtype.numpy)

    def read_element(self, buffer: Any, index: int) -> Any:
        c_type = _C_TYPES.get(buffer.dtype.name)
        if c_type is None:
            return float(view_elements(buffer)[index])
        return c_type.from_address(buffer.address + index * buffer.dtype.itemsize).value

    def full(self, dtype: DType, size: int, value: Any) -> HostBuffer:
        buffer = HostBuffer(dtype, size)
        if any(value.tobytes()):
            view_elements(buffer).fill(value)
        else:
            copying.copy(buffer.address, 0, size * dtype.itemsize)
        return buffer

    def allocate(self, dtype: DType, size: int) -> HostBuffer:
        return HostBuffer(dtype, size)

    def copy(self, buffer: Any) -> HostBuffer:
        copy = HostBuffer(buffer.dtype, buffer.size)
        copying.copy(copy.address, buffer.address, buffer.size * buffer.dtype.itemsize)
        return copy

    def copy_around(self, buffer: Any, *layout: int) -> HostBuffer:
        margins = _find_margins(buffer.size, *layout) if buffer.size >= _MIN_PARTIAL_COPY_SIZE else None
        if margins is None:
            return self.copy(buffer)
        copy, (shape, keys) = HostBuffer(buffer.dtype, buffer.size), margins
        old, new = view_elements(buffer).reshape(shape), view_elements(copy).reshape(shape)
        for key in keys:
            new[key] = old[key]
        return copy

    def start_compilation(self, kernel: Kernel) -> Callable[[], HostKernel]:
        emitter = KernelEmitter(kernel, get_host_target())
        wait_for_library = start_loading(emitter, "kernel")
        return lambda: HostKernel(kernel, emitter, wait_for_library())

    def can_stage(self, kernel: Kernel) -> bool:
        return not any(map(transposed_tiles.find_row_lengths, kernel.nodes))

    def group_replay_steps(self, steps: list[Any]) -> list[Any]:
        return group_steps(steps)

    def list_stage_kernels(self, staged: StagedRun) -> list[tuple[Kernel, Hashable]]:
        return list_stage_kernels(staged)

    def compile_stages(self, staged: StagedRun) -> HostStages:
        return HostStages(staged, self)

    def launch_in_place(self, executable: Any, commit: Callable[[], None], *arguments: Any) -> list[Any]:
        return executable.launch(*arguments, commit)

    def prepare_library_call(self, library_call: Any, result_indices: Sequence[int]) -> LoopRunner:
        return LoopRunner(library_call, result_indices, self, repeat_natively)

    def source(self, kernel: Kernel, language: str) -> str:
        text = KernelEmitter(kernel, get_host_target()).source
        return jit.compile_to_assembly(text, get_host_target()) if language == "asm" else text

    def synchronize(self) -> None:
        return

    def flush_memory(self) -> None:
        flush()

    def run_library_call(
        self, library_call: LibraryCall, dtype: DType, size: int, operands: Sequence[Any]
    ) -> Any:
        result = HostBuffer(dtype, size)
        if run_commands(partial(prepare_call, library_call, result, operands)):
            if epilogue := get_epilogue(library_call, result, operands):
                epilogue()
            return result
        if (implementation := IMPLEMENTATIONS.get(type(library_call))) is None:
            return super().run_library_call(library_call, dtype, size, operands)
        implementation(
            library_call,
            view_elements(result),
            *(x if isinstance(x, int) else self.download(x) for x in operands),
        )
        return result


CPU = Host()

"""The GPU, as the runtime sees it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.cuda import cufft, cusolver, errors, matmul, memory, recurrence, scan, sort, tensor_cores
from codegen.cuda.array_loops import GraphRepeater
from codegen.cuda.capture import launch_mode
from codegen.cuda.device import Device, get_device, with_device
from codegen.cuda.emitter import KernelEmitter, lower_kernel
from codegen.cuda.graph_steps import group_steps
from codegen.cuda.launch import DeviceKernel, gather_argument, is_precision_change
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.stages import DeviceStages
from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.memory import LibraryCall
from codegen.ir.node import SCALAR, index, make
from codegen.iteration.runner import LoopRunner
from codegen.kernel.kernel import Kernel
from codegen.library.fft import FourierTransform
from codegen.library.lapack import LapackCall
from codegen.library.matmul import Matmul
from codegen.library.scan import Compress, Recurrence, Scan
from codegen.library.sort import Sort
from codegen.runtime.backend import Backend
from codegen.runtime.staging import StagedRun

# Each is called as `implementation(library_call, size, *operands)`.
IMPLEMENTATIONS: dict[type[LibraryCall], Callable[..., DeviceBuffer]] = {
    Scan: scan.scan,
    Compress: scan.compress,
    Matmul: matmul.multiply_matrices,
    tensor_cores.HalfMatmul: tensor_cores.multiply_matrices,
    Sort: sort.sort_rows,
    Recurrence: recurrence.solve_recurrence,
}
# Each is called as `function(backend, library_call, *operands)`. None leaves the work to the host.
_LIBRARY_CALLS: dict[type[LibraryCall], Callable[..., Any]] = {
    FourierTransform: cufft.transform,
    LapackCall: cusolver.factor,
}


class Cuda(Backend):
    """Launches are queued on one stream. Only `source` works without a GPU."""

    name = "cuda"
    buffer_types = memory.DeviceBuffer, memory.ExternalBuffer
    aborts_on_fault = False
    concatenates_replays = True
    max_row_lanes = 4096  # one warp reduces a row

    def __init__(self) -> None:
        super().__init__()
        setting = os.environ.get("JITARRAYS_TENSOR_CORES") or "0"
        if setting not in ("0", "1"):
            raise ValueError(
                f"The environment variable JITARRAYS_TENSOR_CORES must be 0 or 1, not {setting!r}."
            )
        if setting == "1":
            self.rule = tensor_cores.simplify_for_tensor_cores

    def upload(self, data: NDArray[Any], dtype: DType) -> DeviceBuffer:
        return memory.upload(data, dtype)

    def download(self, buffer: Any) -> NDArray[Any]:
        data = memory.download(buffer)  # its wait resolves the buffer's error too
        errors.raise_if_poisoned(buffer)
        return data

    def read_element(self, buffer: Any, index: int) -> Any:
        element = memory.read_element(buffer, index)
        errors.raise_if_poisoned(buffer)
        return element

    def full(self, dtype: DType, size: int, value: Any) -> DeviceBuffer:
        bits = np.asarray(value, dtype.numpy).view(to_unsigned(dtype).numpy).item()
        # The driver fills with at most 4 bytes, and a graph holds only kernels.
        if not size or ((dtype.itemsize < 8 or bits >> 32 == bits % 2**32) and not launch_mode.capture):
            return memory.fill(dtype, size, bits % 2**32, min(dtype.itemsize, 4))
        (buffer,) = _get_fill_kernel(to_unsigned(dtype)).launch(size, None, (), [bits])
        buffer.dtype, buffer.is_fill = dtype, True
        return buffer

    def copy(self, buffer: Any) -> DeviceBuffer:
        if not ((capture := launch_mode.capture) and buffer.size):
            return memory.copy(buffer)
        (result,) = _get_copy_kernel(buffer.dtype).launch(buffer.size, None, [buffer], ())
        result.error = buffer.error
        capture.set_error_sources(result, capture.combine_sources([buffer], is_target=True))
        return result

    def start_compilation(self, kernel: Kernel) -> Callable[[], DeviceKernel]:
        return partial(DeviceKernel, kernel)

    def can_stage(self, kernel: Kernel) -> bool:
        return not any(map(is_precision_change, kernel.stores))  # that passes on a recoverable error

    def compile_stages(self, staged: StagedRun) -> DeviceStages:
        return DeviceStages(staged, self)

    def prepare_library_call(self, library_call: Any, result_indices: Sequence[int]) -> LoopRunner:
        return LoopRunner(library_call, result_indices, self, GraphRepeater(IMPLEMENTATIONS))

    def source(self, kernel: Kernel, language: str) -> str:
        return KernelEmitter(lower_kernel(kernel)).source

    def synchronize(self) -> None:
        device = get_device()
        device.run_in_context(device.wait)

    def raise_if_poisoned(self, buffer: Any) -> None:
        errors.raise_if_poisoned(buffer)

    def raise_deferred_errors(self) -> None:
        errors.raise_unraised_faults()

    def flush_memory(self) -> None:
        memory.flush()

    def run_library_call(
        self, library_call: LibraryCall, dtype: DType, size: int, operands: Sequence[Any]
    ) -> Any:
        implementation = IMPLEMENTATIONS.get(type(library_call))
        if implementation is None:
            call_library = _LIBRARY_CALLS.get(type(library_call))
            result = call_library(self, library_call, *operands) if call_library and size else None
            return result or super().run_library_call(library_call, dtype, size, operands)
        result = implementation(library_call, size, *operands) if size else DeviceBuffer(dtype, 0)
        if inherited := [x.error for x in operands if not isinstance(x, int) and x.error]:
            device = get_device()
            result.error = device.run_in_context(device.tracker.combine_errors, inherited)
        return result

    def launch_in_place(self, executable: Any, commit: Callable[[], None], *arguments: Any) -> list[Any]:
        return _launch_and_commit(executable, commit, arguments)

    def group_replay_steps(self, steps: list[Any]) -> list[Any]:
        return group_steps(steps, IMPLEMENTATIONS)

    def defer_checks(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_run_as_replay, function)


@with_device
def _launch_and_commit(
    device: Device, kernel: DeviceKernel, commit: Callable[[], None], arguments: Sequence[Any]
) -> list[Any]:
    launch_count = device.launch_count
    try:
        results = kernel.launch(*arguments)
        commit()
    except BaseException:
        if device.launch_count != launch_count:
            commit()
        raise
    return results


def _run_as_replay(function: Callable[..., Any], *arguments: Any) -> Any:
    before = launch_mode.is_replay
    try:
        launch_mode.is_replay = True
        return function(*arguments)
    finally:
        launch_mode.is_replay = before


@cache
def _get_fill_kernel(dtype: DType) -> DeviceKernel:
    return DeviceKernel(Kernel((), (dtype,), (), (make(SCALAR, dtype, 1, (), 0),), (), (), ()))


@cache
def _get_copy_kernel(dtype: DType) -> DeviceKernel:
    return DeviceKernel(Kernel((dtype,), (), (), (gather_argument(dtype, 0, index(1)),), (), (), ()))


GPU = Cuda()

"""Launching a fused kernel: allocating its outputs, deferring its errors, and finishing its reductions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from codegen.cuda import status
from codegen.cuda.capture import Capture, ErrorSources, launch_mode
from codegen.cuda.dependence import Sources
from codegen.cuda.device import get_device
from codegen.cuda.emitter import KernelEmitter, lower_kernel
from codegen.cuda.errors import raise_if_poisoned
from codegen.cuda.function import Function, load_function
from codegen.cuda.launch_config import KernelRequirements, LaunchConfig, LaunchRequest
from codegen.cuda.layout import Layout, is_stream
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.tracker import DeferredError
from codegen.ir.dtypes import UINT8, DType
from codegen.ir.memory import GATHER
from codegen.ir.node import BUFFER, EXTERNAL, Node, Op, index, make
from codegen.ir.ops import CAST, TRUE
from codegen.kernel.kernel import Kernel
from codegen.runtime import cache as caches
from codegen.runtime import faults

_INITIAL_CAPACITY = 128
_MAX_CAPACITY = 2**30
_MAX_CONFIGS = 64


class DeviceKernel:
    """A kernel on the GPU."""

    from_disk = False

    def __init__(self, kernel: Kernel, layout: Layout | None = None) -> None:
        # Which results are versions of a scatter target. Low-precision targets are accumulated in float32.
        self._is_target = [is_precision_change(node) for node in kernel.stores]
        self._is_target += [False] * len(kernel.reduced) + [True] * len(kernel.effects)
        self._kernel = kernel = lower_kernel(kernel)
        emitter = KernelEmitter(kernel, layout)
        self.source, self.digest = emitter.source, caches.compute_digest(emitter.source)
        self._device = get_device()
        self._functions = {emitter.layout: load_function(emitter.source, emitter.parameters)}
        self._has_loop, self._poll_interval = emitter.polls, emitter.poll_interval
        self._can_grow = bool(emitter.scratch.per_element)
        dependence = emitter.dependence
        self._has_checks, self._slot_count = bool(dependence.checks), len(dependence.slots)
        self._loop_sources = [
            (dependence.slots[loop], dependence.get_sources(loop)) for loop in dependence.loops
        ]
        self._result_sources = [dependence.get_sources(node) for node in kernel.roots]
        self._targets = emitter.effect_targets
        self._requirements = KernelRequirements(
            kernel, emitter.layout, emitter.scratch, emitter.get_accumulated_targets()
        )
        sources = (node.args[0] for node in kernel.nodes if is_stream(node))
        self._external = [source.attr for source in sources if source.op is EXTERNAL]
        self._depends_on_buffers = bool(self._external or self._requirements.accumulated)
        self._capacity = _INITIAL_CAPACITY
        self._configs: dict[tuple[Any, ...], LaunchConfig] = {}

    def launch(
        self, lanes: int, axis: tuple[int, int] | None, buffers: Sequence[Any], scalars: Sequence[Any]
    ) -> list[Any]:
        """Queue the kernel. A failed check raises where a result that depends on it is read."""
        request: tuple[Any, ...] = lanes, axis, self._capacity
        if self._depends_on_buffers:
            sizes = tuple([buffers[number].size for number, _ in self._requirements.accumulated])
            request += self._allows_vectors(lanes, buffers), sizes
        config = self._configs.get(request) or self._create_config(request)
        results = outputs = [DeviceBuffer(*output) for output in config.outputs]
        if self._targets:
            results = outputs + self._prepare_targets(buffers)
        arguments = [*buffers, *outputs]
        if config.workspace_bytes:
            arguments.append(DeviceBuffer(UINT8, config.workspace_bytes))
        reason = self._device.run_in_context(self._enqueue, config, arguments, scalars, results)
        if reason == status.CAPACITY_EXCEEDED:
            for result in results:
                raise_if_poisoned(result)
            self._grow_capacity()
        if launch_mode.capture:
            self._add_to_capture(launch_mode.capture, config, arguments, scalars, results)
        for i, operator in config.unfinished:
            finisher = get_reduction_kernel(operator, outputs[i].dtype, self._kernel.axis)
            (outputs[i],) = finisher.launch(outputs[i].size, config.partials[1:], [outputs[i]], ())
        return outputs

    def _create_config(self, request: tuple[Any, ...]) -> LaunchConfig:
        if len(self._configs) >= _MAX_CONFIGS:
            self._configs.clear()
        config = LaunchConfig(self._requirements, LaunchRequest(*request), self._get_function)
        return self._configs.setdefault(request, config)

    def _enqueue(
        self, config: LaunchConfig, arguments: list[Any], scalars: Sequence[Any], results: list[Any]
    ) -> int:
        """Launch on the buffers `arguments`. If that waits, return why the kernel stopped early; else 0."""
        device, function = self._device, config.function
        addresses, has_errors = [], self._has_checks
        for buffer in arguments:
            addresses.append(buffer.address)
            if buffer.error:
                has_errors = True
        must_wait = self._can_grow or (self._has_loop and not launch_mode.is_replay)
        if must_wait:
            device.wait_for_loops()
        slot_count = self._slot_count + function.slot_count
        slot = device.begin_launch(results, self._has_loop and not must_wait, slot_count)
        # With a countdown of 0, the loops poll their flags after one iteration.
        is_cancelled = has_errors and self._propagate_errors(arguments, results, slot)
        countdown = 0 if is_cancelled else self._poll_interval
        block = function.pack(slot, countdown, *scalars, *addresses, *config.parameters)
        if function.slot_count:
            block = device.stage_parameters(block, slot + self._slot_count)
        if must_wait:
            return device.launch_and_wait(device.launch, function.handle, config.grid, block)
        device.launch(function.handle, config.grid, block)
        return 0

    def _add_to_capture(
        self,
        capture: Capture,
        config: LaunchConfig,
        arguments: list[Any],
        scalars: Sequence[Any],
        results: list[Any],
    ) -> None:
        first_slot, header = capture.slot_count, (0, self._poll_interval)
        launch = capture.add_launch(
            config.function, config.grid, arguments, config.parameters, header, scalars
        )
        launch.first_slot = first_slot if self._slot_count else None
        capture.slot_count += self._slot_count

        def describe(sources: Sources, is_target: bool = False) -> ErrorSources:
            buffers = [arguments[number] for number in sources.buffers]
            return capture.combine_sources(buffers, (first_slot + x for x in sources.checks), is_target)

        capture.loops += [(first_slot + slot, describe(sources)) for slot, sources in self._loop_sources]
        described = list(map(describe, self._result_sources, self._is_target))  # before a target's change
        for result, error_sources in zip(results, described, strict=True):
            capture.set_error_sources(result, error_sources)

    def _prepare_targets(self, buffers: Sequence[Any]) -> list[Any]:
        """Return the targets. Raise, outside replays, before poisoned inputs can destroy earlier results."""
        targets = [buffers[number] for number in self._targets]
        for target, sources in zip(targets, self._result_sources[-len(targets) :], strict=True):
            if not (target.is_fill or launch_mode.is_replay):
                for number in sources.buffers:
                    if buffers[number].error and buffers[number] is not target:
                        raise_if_poisoned(buffers[number])
            target.is_fill = False
        return targets

    def _propagate_errors(self, inputs: Sequence[Any], results: Sequence[Any], first_slot: int) -> bool:
        """Attach the errors of `inputs` and of this launch's checks to `results` and its loops.

        Return True if a loop depends on a check that has already failed.
        """
        tracker = self._device.tracker
        inherited = [(number, buffer.error) for number, buffer in enumerate(inputs) if buffer.error]
        errors: dict[tuple[Sources, bool], DeferredError | None] = {}

        def get_error(sources: Sources, is_target: bool = False) -> DeferredError | None:
            key = sources, is_target
            if key not in errors:
                causes = [error for number, error in inherited if number in sources.buffers]
                slots = [first_slot + check for check in sources.checks]
                errors[key] = tracker.combine_errors(causes, slots, is_target)
            return errors[key]

        for i, sources in enumerate(self._result_sources):
            results[i].error = get_error(sources, self._is_target[i])
        has_poisoned_loop = False
        for slot, sources in self._loop_sources:
            if error := get_error(sources):
                has_poisoned_loop |= tracker.watch_loop(first_slot + slot, error)
        return has_poisoned_loop

    def _allows_vectors(self, lanes: int, buffers: Sequence[Any]) -> bool:
        """External memory may be unaligned, and has no padding."""
        width = self._requirements.layout.width
        return all(
            lanes % width == 0 and buffers[i].address % (width * buffers[i].dtype.itemsize) == 0
            for i in self._external
        )

    def _get_function(self, layout: Layout) -> Function:
        if layout not in self._functions:
            emitter = KernelEmitter(self._kernel, layout)
            self._functions[layout] = load_function(emitter.source, emitter.parameters)
        return self._functions[layout]

    def _grow_capacity(self) -> None:
        if self._capacity >= _MAX_CAPACITY:
            raise MemoryError("A loop has run for more than 2**30 iterations, too many to differentiate.")
        self._capacity *= 4
        raise faults.CapacityExceeded


def is_precision_change(node: Node) -> bool:
    """Whether a kernel's store only casts an input to or from a low-precision float."""
    return (
        node.op is CAST
        and is_stream(node.args[0])
        and (node.dtype.is_low_precision or node.args[0].dtype.is_low_precision)
    )


def gather_argument(dtype: DType, argument: int, element_index: Node, mask: Node = TRUE) -> Node:
    """An element of the buffer `argument`, in a kernel that the backend builds for itself."""
    return make(GATHER, dtype, 1, (make(BUFFER, dtype, 1, (), argument), element_index, mask))


@cache
def get_reduction_kernel(operator: Op, dtype: DType, axis: str) -> DeviceKernel:
    """The kernel that reduces partial results further."""
    kernel = Kernel((dtype,), (), (), (), (gather_argument(dtype, 0, index(1)),), ((operator, axis),), ())
    return DeviceKernel(kernel, Layout(4, packed=False))

"""The engines that run generated programs: the real backends, and the CPU with interpreted kernels."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

import jitarrays as dr
from codegen.ir import loops, memory, ops
from codegen.ir.node import BUFFER, EXTERNAL, INDEX, SCALAR, make
from codegen.ir.traversal import rewrite
from codegen.iteration.runner import repeat_in_python
from codegen.llvm.backend import CPU
from codegen.llvm.memory import view_elements
from codegen.reference import interpret
from codegen.runtime.evaluate import clear_plans

# With these values, small programs take the paths that are meant for long programs and large arrays.
LOW_THRESHOLDS = {
    "codegen.runtime.steps.MIN_DONATED_SIZE": (0, 0.6),  # the value, and the probability of using it
    "codegen.runtime.evaluate.MAX_UNPARTITIONED_NODES": (20, 0.05),
    "codegen.runtime.plan._MIN_OVERLAPPED_NODES": (0, 0.5),
    "codegen.runtime.speculation.MIN_SAVED_COST": (1, 0.5),
    "codegen.runtime.speculation.MIN_SAVED_FRACTION": (0, 0.8),
    "codegen.transforms.batching.unrolling.MAX_OPERATION_COUNT": (0, 0.5),
    "codegen.llvm.work_partition._BLOCK_LANES": (64, 0.5),
    "codegen.ir.memory.HUGE_BROADCAST_SIZE": (64, 0.1),
    "codegen.ir.components._MIN_SIZE": (4, 0.5),
    "codegen.ir.memory._MIN_CHANNEL_SIZE": (0, 0.5),
    "codegen.library.join._MIN_RULE_SIZE": (0, 0.3),
    "codegen.ir.components._MIN_ROWS_PER_COMPONENT": (0, 0.8),
    "codegen.scheduling.partitioning.MIN_PARTITION_COST": (120, 0.1),
    "codegen.passes.branch_conversion.MIN_ARM_COST": (2, 0.2),
    "codegen.passes.branch_conversion._MIN_GUARDED_COST": (4, 0.5),
    "codegen.lowering.affine_strips._MIN_SAVED_RATIO": (0, 0.8),
    "codegen.llvm.suspension.MIN_LOOP_COST": (0, 0.8),
    "codegen.llvm.suspension.MIN_BRANCH_COST": (0, 0.5),
    "codegen.llvm.suspension._MAX_OVERHEAD": (1000, 0.6),
    "codegen.scheduling.fusion.STORE_COST": (2, 0.1),
    "codegen.llvm.work_partition._WORK_PER_THREAD": (500, 0.2),
    "codegen.llvm.work_partition._STREAMING_BYTES": (0, 0.2),
    "codegen.llvm.launch._FIRST_CAPACITY": (1, 0.5),
    "codegen.ir.records.MIN_RECORD_COUNT": (2, 0.5),
    "codegen.ir.records._MIN_ROW_LENGTH": (2, 0.5),
    "codegen.runtime.specialization.MIN_RUN_COUNT": (1, 0.3),
}


class InterpretedKernel:
    """An `Executable` that runs a kernel's graph in the NumPy interpreter, which needs no compilation."""

    source, digest, from_disk = "", "", False

    def __init__(self, kernel):
        self.kernel = kernel

    def launch(self, lane_count, axis, buffers, scalars, commit=None):
        def widen_node(node, operands):
            """The kernel describes one lane, and the interpreter takes the lane count from the nodes."""
            if node.op is BUFFER or node.op is EXTERNAL:
                leaf = make(BUFFER, node.dtype, 1)
                leaf.buffer = buffers[node.attr]
                return leaf
            if node.op is SCALAR:
                return make(SCALAR, node.dtype, 1, (), scalars[node.attr])
            if node.op is memory.SCATTER or node.op is memory.ATOMIC:
                operands = (operands[0], ops.broadcast(operands[1], lane_count), *operands[2:])
            size = lane_count if node.op is INDEX or node.op is loops.LOOP else 1
            copy = make(node.op, node.dtype, size, operands, node.attr)
            copy.flags = node.flags
            return copy

        kernel = self.kernel
        widened = rewrite(kernel.roots, widen_node)
        values = iter(interpret([widened[root] for root in kernel.roots], CPU.download))
        results = [
            CPU.upload(np.broadcast_to(next(values), lane_count), node.dtype) for node in kernel.stores
        ]
        for node, (operator, axis_name) in zip(kernel.reduced, kernel.reductions, strict=True):
            shape = (1, lane_count, 1) if axis_name == "all" else (-1, *axis)
            terms = np.broadcast_to(next(values), lane_count).reshape(shape)
            with np.errstate(all="ignore"):
                total = operator.reference.reduce(terms, 1, float if node.dtype.is_float else terms.dtype)
                results.append(CPU.upload(total.astype(terms.dtype), node.dtype))
        for version in kernel.effects:
            view_elements(buffers[find_target(version).attr])[:] = next(values)
        if commit:
            commit()
        return results


def find_target(version):
    """Return the kernel argument of which `version` is a later version."""
    while version.op is not BUFFER:
        if version.op is loops.RESULT and version.args[0].op is loops.LOOP:
            version = loops.Loop.of(version.args[0]).initial[version.attr[0]]
        else:
            version = version.args[0]
    return version


@contextmanager
def use_engine(engine, random):
    """Yield the array module of `engine`, with empty plan caches and a random choice of LOW_THRESHOLDS."""
    with ExitStack() as stack:
        clear_plans()
        stack.callback(clear_plans)
        for name, (value, probability) in LOW_THRESHOLDS.items():
            if random.random() < probability:
                stack.enter_context(patch(name, value))
        if engine == "interpreter":
            stack.enter_context(
                patch.object(CPU, "start_compilation", lambda kernel: partial(InterpretedKernel, kernel))
            )
            stack.enter_context(patch.object(CPU, "group_replay_steps", list))
            stack.enter_context(patch.object(CPU, "can_stage", lambda kernel: False))
            stack.enter_context(patch("codegen.llvm.backend.repeat_natively", repeat_in_python))
        yield dr.cuda if engine == "cuda" else dr.llvm

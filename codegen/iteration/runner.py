"""Choosing how a loop over whole arrays runs, and the way that works on any backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from codegen.ir.dtypes import UINT32, DType
from codegen.ir.functions import make_placeholder
from codegen.ir.memory import GATHER, SCATTER, Write
from codegen.ir.node import BUFFER, SCALAR, index, make
from codegen.ir.ops import TRUE
from codegen.iteration.fusion import fuse_loop
from codegen.iteration.program import Program
from codegen.kernel.kernel import Kernel
from codegen.runtime.backend import Backend, Executable
from codegen.transforms.array_loops import ArrayLoop
from codegen.transforms.batching.unrolling import NotUnrollable

# From a loop, the program of its body and its operands to its last carries and its outputs.
Repeater = Callable[[ArrayLoop, Program, list[Any], Backend], list[Any]]


def repeat_in_python(loop: ArrayLoop, body: Program, operands: list[Any], backend: Backend) -> list[Any]:
    """Run `body` once for each iteration."""
    count, start, length = loop.carry_count, loop.capture_start, loop.length or 0
    carries, arrays, captures = operands[:count], operands[count:start], operands[start:]
    outputs = [
        backend.full(x.dtype, x.size * length, x.dtype.numpy.type(0)) for x in loop.body.results[count:]
    ]
    for iteration in loop.list_iterations():
        if loop.length is None and not backend.read_element(carries[0], 0):
            break
        carries += [_read_row(backend, array, array.size // length, iteration) for array in arrays] + captures
        carries = body.run(carries)
        for output, row in zip(outputs, carries[count:], strict=True):
            if row.size:
                writer = _compile_row_kernel(backend, row.dtype, True)
                writer.launch(row.size, None, [row, output], [iteration * row.size])
        del carries[count:]
    return carries + outputs


def _read_row(backend: Backend, array: Any, size: int, row_index: int) -> Any:
    if size == array.size:
        return array
    return _compile_row_kernel(backend, array.dtype, False).launch(size, None, [array], [row_index * size])[0]


@cache
def _compile_row_kernel(backend: Backend, dtype: DType, is_write: bool) -> Executable:
    """The kernel that reads from buffer 0 at an offset; or that writes all of it to buffer 1 at an offset."""
    lane, source = index(1), make(BUFFER, dtype, 1, (), 0)
    shifted = make(SCALAR, UINT32, 1, (), 0) + lane
    element = make(GATHER, dtype, 1, (source, lane if is_write else shifted, TRUE))
    if not is_write:
        return backend.compile(Kernel((dtype,), (UINT32,), (), (element,), (), (), ()))
    write = make(
        SCATTER, dtype, 1, (make(BUFFER, dtype, 1, (), 1), element, shifted, TRUE), Write(None, True)
    )
    return backend.compile(Kernel((dtype, dtype), (UINT32,), (1,), (), (), (), (write,)))


class LoopRunner:
    """Computes the results of `loop` at `result_indices` from the buffers of its operands."""

    def __init__(
        self,
        loop: ArrayLoop,
        result_indices: Sequence[int],
        backend: Backend,
        repeat: Repeater = repeat_in_python,
    ) -> None:
        loop, self._operand_indices, self._result_indices = loop.specialize(result_indices)
        self._backend, parameters = backend, loop.body.parameters
        self._run: Callable[[list[Any]], list[Any]]
        if loop.length == 1:
            self._run = Program(parameters, loop.body, backend).run
            return
        operands = [
            make_placeholder(x.dtype, x.size * (loop.length or 0))
            if loop.carry_count <= i < loop.capture_start
            else x
            for i, x in enumerate(parameters)
        ]
        try:
            self._run = Program(operands, partial(fuse_loop, loop), backend).run
        except NotUnrollable:
            body = Program(parameters, loop.body, backend)
            self._run = lambda operands: repeat(loop, body, operands, backend)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        used = map(operands.__getitem__, self._operand_indices)
        results = self._run([self._backend.copy(x) if x.is_external else x for x in used])
        return [results[i] for i in self._result_indices]

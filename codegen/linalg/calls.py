"""The nodes of LAPACK calls, and of the checks that unrolled code makes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.errors import LinAlgError
from codegen.ir.interleaving import interleave_by_scatters
from codegen.ir.memory import GATHER, STRIDED
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import FALSE, SELECT, TRUE, both, broadcast, detach
from codegen.library.lapack import LapackCall, MatrixShape
from codegen.linalg.matrices import Dense, Unrolled
from codegen.linalg.numbers import Number
from codegen.runtime.checks import make_check


class Origin(NamedTuple):
    """The user's call: its name and source line for errors, and the lanes in which an error counts."""

    description: str
    active: Node = TRUE


def guard_results(results: Unrolled, origin: Origin, has_failed: Node, problem: str) -> Unrolled:
    """`results`, whose values and derivatives raise LinAlgError if `has_failed` holds in an active lane."""
    if has_failed is FALSE:
        return results
    check = make_check(both(origin.active, has_failed), f"{origin.description}: {problem}.", LinAlgError)
    return results.map(lambda number: number.map(lambda part: SELECT(check, 0, part)))


def _interleave_parts(parts: Sequence[Node], size: int) -> Node:
    """One array from the `size` real and imaginary parts, or from the real ones alone."""
    if len(parts) == 1:
        return broadcast(parts[0], size)
    sources = {_find_interleaved_source(part, i) for i, part in enumerate(parts)}
    if len(sources) == 1 and (source := sources.pop()):
        return source
    return interleave_by_scatters(parts, size)


def _find_interleaved_source(part: Node, offset: int) -> Node | None:
    """The array of which `part` is every second element, unless the gradient of `part` may be asked for."""
    if part.op is not GATHER or part.buffer is not None or part.flags & TRACKED:
        return None
    source, indices, mask = part.args
    if (
        mask is not TRUE
        or indices.op is not STRIDED
        or indices.buffer is not None
        or source.size != 2 * part.size
    ):
        return None
    return source if memory.get_strided_layout(indices) == ([part.size], [2], offset) else None


def call_lapack(
    driver: Callable[..., Any],
    operands: Sequence[Dense],
    result_shapes: Sequence[MatrixShape],
    *options: Any,
    origin: Origin | None = None,
    is_complex: bool = False,
) -> list[Dense]:
    """The results of `driver`, without derivatives. They are complex if `is_complex` or if an operand is."""
    is_complex = is_complex or any(x.is_complex for x in operands)
    dtype, batch_size, width = operands[0].dtype, operands[0].batch_size, 1 + is_complex
    arrays = []
    for operand in operands:
        number = operand.get_elements()
        parts = [detach(part or constant(dtype, 0)) for part in (number.re, number.im)[:width]]
        arrays.append(_interleave_parts(parts, operand.size))
    shapes = tuple(x.shape for x in operands), tuple(result_shapes)
    library_call = LapackCall(driver, options, *shapes, is_complex, origin.description if origin else "")
    records = library_call(dtype, batch_size * library_call.record_size, arrays, [batch_size])
    results, offset = [], 0
    for shape in result_shapes:
        layout = (batch_size, math.prod(shape)), (library_call.record_size, width)
        number = Number(*[memory.view(records, *layout, offset + i) for i in range(width)])
        results.append(Dense([number], shape, dtype, batch_size))
        offset += math.prod(shape) * width
    return results

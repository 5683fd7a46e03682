"""Linear recurrences, by fused kernels. Each launch doubles the span that is finished."""

from __future__ import annotations

from functools import cache
from typing import Any

from codegen.cuda.launch import DeviceKernel, gather_argument
from codegen.ir.dtypes import FLOAT64, UINT32, DType
from codegen.ir.node import SCALAR, Node, index, make
from codegen.ir.ops import EQ, SELECT, cast
from codegen.kernel.kernel import Kernel
from codegen.library.scan import Recurrence
from codegen.lowering.primitives import QUOTIENT

_SCALARS = (UINT32,) * 3  # the span, and the length and the stride of the axis


def solve_recurrence(library_call: Recurrence, size: int, a: Any, b: Any, length: int, inner: int) -> Any:
    """The solution, by composing the steps in pairs, in float64."""
    dtype, operands, spans = a.dtype, [a, b], _list_spans(length)
    for span in spans:
        kernel = _get_composition_kernel(
            library_call, operands[0].dtype, dtype if span == spans[-1] else None
        )
        operands = kernel.launch(size, None, operands, [span, length, inner])
    return operands[0]


def _list_spans(length: int) -> list[int]:
    return [1 << k for k in range(max((length - 1).bit_length(), 1))]


def _get_coordinates() -> tuple[Node, Node, Node, Node]:
    """The scalars, and where each lane lies along the axis."""
    span, length, inner = (make(SCALAR, dtype, 1, (), i) for i, dtype in enumerate(_SCALARS))
    row = QUOTIENT(index(1), inner)
    return span, length, inner, row - QUOTIENT(row, length) * length


@cache
def _get_composition_kernel(library_call: Recurrence, dtype: DType, final: DType | None) -> DeviceKernel:
    """Each step `y -> a * y + b` takes in the one a span before. The `final` launch keeps only `b`."""
    span, length, inner, coordinate = _get_coordinates()
    exists = span < length - coordinate if library_call.reverse else span <= coordinate
    before = index(1) + span * inner if library_call.reverse else index(1) - span * inner
    a, b = (cast(gather_argument(dtype, i, index(1)), FLOAT64) for i in range(2))
    earlier_a, earlier_b = (cast(gather_argument(dtype, i, before, exists), FLOAT64) for i in range(2))
    b = b + SELECT(EQ(earlier_b, 0), 0, a * earlier_b)
    stores = (cast(b, final),) if final else (a * earlier_a, b)
    return DeviceKernel(Kernel((dtype, dtype), _SCALARS, (), stores, (), (), ()))

"""The library calls that the CPU does better than their NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from codegen.ir.memory import LibraryCall
from codegen.library.fft import FourierTransform
from codegen.library.lapack import LapackCall
from codegen.library.matmul import Matmul
from codegen.library.scan import Compress, Recurrence, Scan
from codegen.library.sort import Sort
from codegen.llvm import compression, fft, matmul, pool, scans
from codegen.llvm.commands import Allocator, Command
from codegen.llvm.memory import view_elements


def _write_in_place(library_call: Any, result: Any, *operands: Any) -> None:
    """NumPy's own code is the best there is, once it writes straight to the result."""
    library_call.reference(*operands, out=result)


def _transform_in_parallel(library_call: FourierTransform, result: Any, *operands: Any) -> None:
    library_call.reference(*operands, out=result, thread_count=pool.thread_count())


# Each is called as `implementation(library_call, result, *operands)`, on flat NumPy arrays and extents.
IMPLEMENTATIONS: dict[type[LibraryCall], Callable[..., None]] = {
    Compress: compression.compress,
    Matmul: _write_in_place,
    Sort: _write_in_place,
    LapackCall: _write_in_place,
    FourierTransform: _transform_in_parallel,
}

_GENERATED: dict[type[LibraryCall], Callable[..., list[Command]]] = {
    Matmul: matmul.prepare_product,
    FourierTransform: fft.prepare_transform,
    Scan: scans.prepare_scan,
    Recurrence: scans.prepare_scan,
}
NATIVE_LIBRARY_CALLS = IMPLEMENTATIONS.keys() | _GENERATED.keys()  # which copy neither operands nor results


def get_epilogue(
    library_call: LibraryCall, result: Any, operands: Sequence[Any]
) -> Callable[[], None] | None:
    """What Python must run after the commands of `prepare_call`, if anything."""
    if not isinstance(library_call, Matmul) or not library_call.skips_zero_lanes:
        return None
    output, a, b = map(view_elements, (result, *operands[:2]))
    return partial(library_call.recompute_without_zero_lanes, output, a, b, *operands[2:])


def has_commands(library_call: LibraryCall) -> bool:
    """Whether the commands of `prepare_call`, if there are any, are all that `library_call` needs."""
    return type(library_call) in _GENERATED and not (
        isinstance(library_call, Matmul) and library_call.skips_zero_lanes
    )


def prepare_call(
    library_call: LibraryCall, result: Any, operands: Sequence[Any], allocate: Allocator
) -> list[Command]:
    """The commands that write the result of `library_call`. With none, it runs in Python."""
    prepare = _GENERATED.get(type(library_call))
    return prepare(library_call, result, operands, allocate) if prepare else []

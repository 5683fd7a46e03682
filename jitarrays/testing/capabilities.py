"""What each backend does with each operation and dtype.

Nothing here is listed by hand. Each operation is traced, and its entry describes the graph that comes out,
or the refusal: so the table is the dispatch, read back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from codegen.ir.dtypes import DType
from codegen.ir.memory import LIBRARY_CALL, REDUCE, get_storage
from codegen.ir.node import Node
from codegen.ir.ops import SELECT
from codegen.ir.subgraphs import inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.transforms.array_loops import ArrayLoop
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.runtime.devices import JitBackend, parse_backend
from jitarrays.testing.catalogue import DTYPES_OF_ARRAYS, Example, Samples, list_examples
from jitarrays.testing.composites import COMPOSITES

# Where each backend dispatches the library calls that it runs itself. Reading this needs no device.
_LIBRARY_CALLS = {
    "llvm": "codegen.llvm.library_calls:NATIVE_LIBRARY_CALLS",
    "cuda": "codegen.cuda.backend:IMPLEMENTATIONS",
}


class Level(Enum):
    """How something is supported."""

    NATIVE = "native"
    WIDER = "in a wider type"
    COPY = "through a copy"
    NONE = "not supported"


class Capability(NamedTuple):
    """One operation on operands of one dtype, on one backend.

    `level` is COPY where the work is done on the host. The last four say how the operation reads its inputs,
    writes its result, writes it to a strided view, and adds it to an array.
    """

    backend: str
    operation: str
    dtype: DType
    level: Level
    output: DType | None = None
    read: Level = Level.NONE
    write: Level = Level.NONE
    strided_write: Level = Level.NONE
    accumulate: Level = Level.NONE


def capabilities(backend: JitBackend | str) -> Mapping[tuple[str, str], Capability]:
    """The entries of a backend by (operation, dtype name). This works whether or not it is available."""
    name = (parse_backend(backend) if isinstance(backend, str) else backend).name.lower()
    if name not in _LIBRARY_CALLS:
        raise ValueError(f"capabilities(): the backend must be 'llvm' or 'cuda', not {backend!r}.")
    library_calls = resolve_name(_LIBRARY_CALLS[name])
    dtypes = dict.fromkeys(list_examples(), tuple(DTYPES_OF_ARRAYS)) | {
        x: y for x, (_, y) in COMPOSITES.items()
    }
    return {
        (operation, dtype.name): _describe(name, operation, dtype, library_calls)
        for operation in dtypes
        for dtype in dtypes[operation]
    }


def get_example(operation: str) -> Example:
    """The function that applies an operation of the table to sample operands."""
    return COMPOSITES[operation][0] if operation in COMPOSITES else list_examples()[operation]


class _Trace(NamedTuple):
    output: DType
    widens: bool
    is_lanewise: bool  # so the kernel that computes it can go on to scatter it
    library_calls: frozenset[type]


@cache
def _get_samples(dtype: DType) -> Samples:
    return Samples("llvm", dtype)  # graphs are the same on all backends


@cache
def _trace(operation: str, dtype: DType) -> _Trace | None:
    try:
        results = [array.node for array in list_flat_arrays(get_example(operation)(_get_samples(dtype)))]
    except OperandError:
        return None
    inline_calls(results)
    nodes = postorder(results, get_unevaluated_operands)
    return _Trace(
        results[0].dtype,
        dtype.is_low_precision and operation != "cast" and any(map(_computes_with_floats, nodes)),
        not any(
            node.op is REDUCE or node.op is LIBRARY_CALL or get_storage(node) == "array" for node in nodes
        ),
        frozenset(type(x.attr) for x in nodes if x.op is LIBRARY_CALL and type(x.attr) is not ArrayLoop),
    )


def _computes_with_floats(node: Node) -> bool:
    if node.op is LIBRARY_CALL and type(node.attr) is ArrayLoop:
        return any(map(_computes_with_floats, postorder(node.attr.body.results)))
    if node.op.arity:
        return node.op is not SELECT and node.args[-1].dtype.is_float
    return node.dtype.is_float and not node.dtype.is_low_precision


def _describe(backend: str, operation: str, dtype: DType, library_calls: Any) -> Capability:
    trace = _trace(operation, dtype)
    if trace is None:
        return Capability(backend, operation, dtype, Level.NONE)
    on_host = not trace.library_calls.issubset(library_calls)
    level = Level.COPY if on_host else Level.WIDER if trace.widens else Level.NATIVE
    # A library call takes and gives whole arrays, so widening makes copies of them.
    access = Level.COPY if trace.library_calls and level is not Level.NATIVE else Level.NATIVE
    onward = Level.NATIVE if trace.is_lanewise else Level.COPY
    adding = _trace("scatter_reduce(Add)", trace.output)
    accumulate = (
        Level.NONE if adding is None else Level.WIDER if adding.widens and trace.is_lanewise else onward
    )
    return Capability(backend, operation, dtype, level, trace.output, access, access, onward, accumulate)


def as_markdown(entries: Iterable[Capability]) -> str:
    """A table of the supported entries. Operations and dtypes with the same levels share a row."""
    dtypes: dict[tuple[str, tuple[str, ...]], list[DType]] = defaultdict(list)
    for entry in entries:
        if entry.level is not Level.NONE:
            output = (
                "same" if entry.output is entry.dtype and not _has_fixed_output(entry) else str(entry.output)
            )
            levels = entry.read, entry.write, entry.strided_write, entry.accumulate
            cells = entry.level.name.lower(), output, *(level.name.lower() for level in levels)
            dtypes[entry.operation, cells].append(entry.dtype)
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (operation, cells), found in dtypes.items():
        rows[_summarize_dtypes(found), *cells].append(f"`{operation}`")
    header = "Operations", "Dtypes", "Level", "Output", "Read", "Write", "Strided write", "Accumulate"
    lines = [header, ["---"] * len(header), *([", ".join(names), *cells] for cells, names in rows.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _has_fixed_output(entry: Capability) -> bool:
    """Whether other dtypes give this output too, as with comparisons."""
    if entry.operation in COMPOSITES:
        return False
    traces = (_trace(entry.operation, dtype) for dtype in DTYPES_OF_ARRAYS if dtype is not entry.dtype)
    return any(trace and trace.output is entry.output for trace in traces)


def _summarize_dtypes(dtypes: Sequence[DType]) -> str:
    names = [dtype.name for dtype in dtypes]
    for group, is_member in (
        ("integers", lambda t: t.is_integer),
        ("float8", lambda t: t.is_float and t.bits == 8),
    ):
        members = [dtype.name for dtype in DTYPES_OF_ARRAYS if is_member(dtype)]
        if set(members).issubset(names):
            names = list(dict.fromkeys(group if name in members else name for name in names))
    return ", ".join(names)

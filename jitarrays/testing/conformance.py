"""What `python -m jitarrays info` and `python -m jitarrays selftest` do."""

from __future__ import annotations

import platform
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from codegen.cuda.device import get_device
from codegen.cuda.layers import HALF_TYPES
from codegen.cuda.tensor_cores import MIN_CAPABILITY, simplify_for_tensor_cores
from codegen.ir import elementary
from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.node import Node, Op, make
from codegen.ir.ops import cast
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.llvm.pool import thread_count
from codegen.llvm.target import get_host_target
from codegen.reference import interpret
from codegen.runtime.evaluate import evaluate
from jitarrays.arrays.backends import BACKENDS, get_auto_variant, get_backend, is_available
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.testing.capabilities import Capability, Level, as_markdown, capabilities, get_example
from jitarrays.testing.catalogue import Samples
from jitarrays.testing.comparators import assert_exact, assert_within_ulp
from jitarrays.testing.composites import COMPOSITES

_FUNCTIONS = {op for op in vars(elementary).values() if isinstance(op, Op) and op.cost > 4}
_FUNCTION_ULPS = 4.5  # the promised 3.5, and 1 for the reference
_SUM_TOLERANCES = {2: 3e-2, 4: 1e-5, 8: 1e-12}  # by the bytes of an element


def _describe_device(backend: str) -> str:
    try:
        get_backend(backend)
    except RuntimeError as error:
        return str(error)
    if backend == "llvm":
        target = get_host_target()
        return f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, {thread_count()} threads"
    device = get_device()
    return (
        f"{device.name}, compute capability {'.'.join(map(str, device.capability))}, "
        f"{device.multiprocessors} multiprocessors, {device.memory_bytes / 2**30:.1f} GiB"
    )


def info() -> bool:
    """Describe this machine's backends, and print the capability table of each."""
    print(f"Python {platform.python_version()}, NumPy {np.__version__}; auto is {get_auto_variant()}")
    for backend in BACKENDS:
        print(f"{backend}: {_describe_device(backend)}")
    for backend in BACKENDS:
        print(f"\nCapabilities of {backend}:\n\n{as_markdown(capabilities(backend).values())}")
    return True


def selftest() -> bool:
    """Run every supported operation on each available backend, and compare it with the reference."""
    passed = True
    for backend in BACKENDS:
        print(f"{backend}: {_describe_device(backend)}", flush=True)
        if not is_available(backend):
            continue
        entries = [entry for entry in capabilities(backend).values() if entry.level is not Level.NONE]
        passed &= _check_entries(entries)
        if backend == "cuda" and get_device().capability >= MIN_CAPABILITY:
            passed &= _check_tensor_cores(entries)
    return passed


def _check_entries(entries: Sequence[Capability], condition: str = "") -> bool:
    start, failure_count = time.perf_counter(), 0
    for entry, problem in failures(entries):
        print(f"  FAILED {entry.operation} on {entry.dtype}{condition}: {problem}", flush=True)
        failure_count += 1
    seconds = time.perf_counter() - start
    print(f"  {len(entries) - failure_count} of {len(entries)} entries passed{condition} in {seconds:.0f} s")
    return not failure_count


def _check_tensor_cores(entries: Sequence[Capability]) -> bool:
    """Run the half-precision products again with tensor cores, whether or not they are switched on."""
    backend = get_backend("cuda")
    products = [x for x in entries if x.operation in ("matmul", "einsum", "nn") and x.dtype in HALF_TYPES]
    rule, backend.rule = backend.rule, simplify_for_tensor_cores
    try:
        return _check_entries(products, " on tensor cores")
    finally:
        backend.rule = rule


def failures(entries: Iterable[Capability]) -> Iterator[tuple[Capability, str]]:
    """Run supported entries, and give those that differ from the reference or raise, with the reason."""
    ordered = sorted(entries, key=lambda entry: (entry.backend, entry.dtype.name))
    for (name, dtype), group in groupby(ordered, lambda entry: (entry.backend, entry.dtype)):
        samples, backend = Samples(name, dtype), get_backend(name)
        traced = {}
        for entry in group:
            try:
                nodes = _trace_example(entry, samples)
                # The interpreter expands macros in place, which would hide them from the backend.
                copies = _trace_example(entry, samples) if entry.operation in COMPOSITES else nodes
                traced[entry] = (
                    nodes,
                    _get_tolerance(nodes),
                    interpret(list(map(_use_precise_references, copies)), backend.download),
                )
            except Exception as error:
                yield entry, repr(error)
        with suppress(Exception):  # Together they compile faster. Below, an error shows where it belongs.
            evaluate([node for nodes, _, _ in traced.values() for node in nodes], backend)
        for entry, (nodes, ulps, expected) in traced.items():
            try:
                evaluate(nodes, backend)
                for node, values in zip(nodes, expected, strict=True):
                    found = backend.download(node.buffer)
                    if entry.operation in COMPOSITES:
                        _compare_sums(found, values)
                    else:
                        _compare(found, values, ulps if node.dtype.is_float else None)
            except Exception as error:
                yield entry, str(error) if isinstance(error, AssertionError) else repr(error)


def _trace_example(entry: Capability, samples: Samples) -> list[Node]:
    return [array.node for array in list_flat_arrays(get_example(entry.operation)(samples))]


def _get_tolerance(nodes: Sequence[Node]) -> float:
    if not any(node.op in _FUNCTIONS for node in postorder(nodes, get_unevaluated_operands)):
        return 0
    return 1 if nodes[0].dtype.is_low_precision else _FUNCTION_ULPS


def _use_precise_references(node: Node) -> Node:
    """NumPy's float32 functions are no better than ours, so those are computed in float64."""
    if node.op not in _FUNCTIONS or node.dtype is not FLOAT32:
        return node
    return cast(make(node.op, FLOAT64, node.size, tuple(cast(arg, FLOAT64) for arg in node.args)), FLOAT32)


def _compare_sums(found: Any, expected: Any) -> None:
    """Sums round differently in another order, by an amount that follows the largest element."""
    tolerance = _SUM_TOLERANCES[expected.itemsize] * float(abs(expected).max())
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=tolerance)


def _compare(found: Any, expected: Any, ulps: float | None) -> None:
    if ulps is None:
        assert_exact(found, expected)
    else:
        assert_within_ulp(found, expected, ulps)

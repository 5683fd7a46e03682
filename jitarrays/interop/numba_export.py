"""Exporting a traced function, for Numba code to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

from codegen.ir.dtypes import DTYPES
from codegen.ir.node import Node, make_buffer_node
from codegen.llvm import standalone
from jitarrays.arrays.base import Flat, class_of
from jitarrays.arrays.containers import flatten
from jitarrays.arrays.descriptor import VECTOR, Descriptor
from jitarrays.arrays.errors import get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays


def _make_placeholder(index: int, numba_type: Any, length: int) -> Flat:
    is_array = hasattr(numba_type, "ndim")
    dtype = DTYPES.get(str(numba_type.dtype if is_array else numba_type))
    if dtype is None or dtype.kind == "c" or (is_array and numba_type.ndim != 1):
        raise standalone.NotExportable(
            f"an argument must be a real number or an array of them with one axis, not {numba_type}"
        )
    cls = class_of(Descriptor("llvm", True, VECTOR, (), dtype))
    return cls.of(make_buffer_node(standalone.Argument(index, dtype, length if is_array else 1)))


def _trace_function(
    function: Callable[..., Any], types: Sequence[Any], length: int
) -> tuple[list[Node], bool]:
    """The nodes of the result, and whether it is more than one flat array."""
    result = function(*(_make_placeholder(index, own, length) for index, own in enumerate(types)))
    evaluate_arrays(())  # refuses a print or an assertion that waits for the arguments
    leaves = flatten(result)[0]
    for leaf in leaves or [result]:
        if not isinstance(leaf, Flat) or leaf.descriptor.backend != "llvm":
            raise standalone.NotExportable(
                f"the function must return llvm arrays, not a {get_type_name(type(leaf))}"
            )
    return [leaf.node for leaf in leaves], not isinstance(result, Flat)


def to_numba(function: Callable[..., Any], /) -> Any:
    """A function of flat `llvm.ad` arrays as a Numba function of NumPy arrays of one length, and numbers.

    It is traced when Numba compiles a call, and then runs the kernels with no help from Python. It returns
    a NumPy array, or a number for an array of one element, or a tuple of these for a container or a vector.
    """
    import numba
    from numba.extending import overload

    def traced(*args: Any) -> Any:
        raise NotImplementedError("Only Numba calls this.")

    @overload(traced, strict=False)  # or it would compare annotations
    def _(*args: Any) -> Any:
        types = list(map(numba.types.unliteral, args))
        (roots, as_tuple), (longer, _) = (_trace_function(function, types, n) for n in standalone.LENGTHS)
        arrays = [i for i, own in enumerate(types) if hasattr(own, "ndim")]
        return standalone.make_numba_function(roots, longer, arrays, as_tuple)

    exported = numba.njit(lambda *args: traced(*args))
    return update_wrapper(exported, function, assigned=("__name__", "__doc__"), updated=())

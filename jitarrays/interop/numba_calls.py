"""Calling a scalar Numba function on arrays, from within their fused kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce, update_wrapper
from types import FunctionType
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, UINT8, DType
from codegen.ir.native import Native
from codegen.ir.node import Node
from codegen.ir.ops import both, cast
from codegen.transforms.edges import NotDifferentiable
from jitarrays.arrays import lattice
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.construction import is_foreign_array, make_flat_node, to_plain_data
from jitarrays.arrays.descriptor import TENSOR, VECTOR, Descriptor
from jitarrays.arrays.elementwise import zip_components
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import SEQUENCES, category, from_numpy_dtype, make_unsupported_error, promote
from jitarrays.arrays.selection import select_lanes, unwrap_selections
from jitarrays.tensors.arranging import broadcast_to
from jitarrays.tensors.numpy_types import convert_operands
from jitarrays.tensors.shapes import common_shape
from jitarrays.tensors.tensor import get_tensor_class
from jitarrays.tracing import regions
from jitarrays.tracing.recording import WRAPPERS

_COST = 40  # a call is not vectorised
_FLOAT = Descriptor("llvm", True, VECTOR, (), FLOAT32)

_ADAPTERS = """
def value({names}):
    return function({elements})

def guarded(result, {names}):
    try:
        result[0] = function({elements}){pick}
    except Exception:
        return 1
    return 0
"""


class NumbaFunction:
    """A scalar function that applies to each element of arrays. `from_numba` makes one."""

    __name__: str

    def __init__(self, function: Any, derivative: Any) -> None:
        import numba

        if not callable(function):
            raise OperandError(f"jitarrays.from_numba(): expected a function, not {function!r}.")
        update_wrapper(self, function, updated=())
        self._function = numba.njit(function) if isinstance(function, FunctionType) else function
        self._given, self.identity = (function, derivative), object()
        if isinstance(derivative, (list, tuple)):
            self._derivative: Any = [slope and _on_arrays(slope) for slope in derivative]
        else:
            self._derivative = derivative and _on_arrays(derivative)
        self._ops: dict[tuple[DType, ...], Native | tuple[Native, ...]] = {}

    def __call__(self, *operands: Any) -> Any:
        try:
            return self._apply(operands)
        except OperandError as error:
            error.operation = self.__name__
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return NumbaFunction, self._given

    def __repr__(self) -> str:
        return f"from_numba({self.__name__})"

    def _apply(self, operands: Sequence[Any]) -> Any:
        if all(category(type(x)) for x in operands):
            return self._function(*operands)
        # Integers and masks keep their own types, so only arrays have a say in the class.
        joined = promote([x for x in operands if isinstance(x, ArrayBase)] or [0.0])
        if joined.backend == "cuda":
            raise OperandError(
                "A Numba function runs on the CPU only. Convert the operands to jitarrays.llvm, "
                "or write the function with array operations."
            )
        if joined.kind not in (VECTOR, TENSOR) or joined.dtype.kind == "c":
            raise OperandError(f"Expected real numbers, not a {joined.name}. Pass its parts one by one.")
        if joined.kind is TENSOR:
            tensors = convert_operands([class_of(joined)(), *operands])[1:]
            shape = common_shape([x.shape for x in tensors if isinstance(x, ArrayBase)])
            flat = [broadcast_to(x, shape).array if isinstance(x, ArrayBase) else x for x in tensors]
            return _map_results(lambda y: get_tensor_class(y.descriptor)(y, shape), self._apply(flat))
        if joined.shape:
            results = [self._apply(elements) for elements in zip_components(operands, joined.shape[0])]
            if results and isinstance(results[0], tuple):
                return tuple(_make_vector(joined, elements) for elements in zip(*results, strict=True))
            return _make_vector(joined, results)
        return self._on_lanes(joined._replace(backend="llvm"), operands)

    def _on_lanes(self, variant: Descriptor, operands: Sequence[Any]) -> Any:
        """The function may raise, so it is not called for lanes that a branch or a selection leaves out."""
        operands, selected = unwrap_selections(operands) or (operands, None)
        operands = [
            to_plain_data(x) if isinstance(x, SEQUENCES) or is_foreign_array(x) else x for x in operands
        ]
        dtypes = [_get_dtype(x) for x in operands if not category(type(x))]
        floats = [dtype for dtype in dtypes if dtype.is_float]
        precision = reduce(lattice.join, floats) if floats else FLOAT32

        wide = FLOAT32 if precision.is_low_precision else precision

        def node_of(x: Any) -> Node:
            dtype = _get_dtype(x)
            return make_flat_node(class_of(variant.with_dtype(wide if dtype.is_float else dtype)), x)

        def result_of(op: Native) -> Flat:
            node = cast(op.make_node(mask, nodes), precision if op.result.is_float else op.result)
            array = class_of(variant.with_dtype(node.dtype)).of(node)
            return array if selected is None else select_lanes(array, selected)

        nodes = list(map(node_of, operands))
        mask = regions.get_active_mask() if selected is None else both(regions.get_active_mask(), selected)
        signature = tuple(node.dtype for node in nodes)
        if signature not in self._ops:
            self._ops[signature] = _compile_op(self.__name__, self._function, self._derivative, signature)
        return _map_results(result_of, self._ops[signature])


WRAPPERS[NumbaFunction] = ("identity", "_derivative")  # all that `freeze` must check: compiled code is fixed


def _get_dtype(operand: Any) -> DType:
    if number := category(type(operand)):
        return {bool: BOOL, int: INT64}.get(number, FLOAT64)
    if not isinstance(operand, (Flat, np.ndarray)):
        raise make_unsupported_error(operand)
    return operand.dtype if isinstance(operand, Flat) else from_numpy_dtype(operand.dtype)


def _map_results(function: Callable[[Any], Any], results: Any) -> Any:
    return tuple(map(function, results)) if isinstance(results, tuple) else function(results)


def _make_vector(joined: Descriptor, elements: Sequence[Any]) -> Any:
    dtype = promote(elements).dtype
    is_rounded = not joined.is_jit and dtype.is_float and joined.dtype.is_float  # Python's floats are doubles
    return class_of(joined if is_rounded else joined.with_dtype(dtype))(list(elements))


def _on_arrays(function: Any) -> Any:
    return NumbaFunction(function, None) if hasattr(function, "_numba_type_") else function


def _compile_op(
    name: str, function: Any, derivative: Any, dtypes: Sequence[DType]
) -> Native | tuple[Native, ...]:
    """The op for operands of these types; or an op for each result, if the function returns a tuple."""
    import numba

    names = [f"operand{i}" for i in range(len(dtypes))]
    elements = ", ".join(f"{name}[0]" + " != 0" * (t is BOOL) for name, t in zip(names, dtypes, strict=True))
    precision = numba.float64 if FLOAT64 in dtypes else numba.float32  # a derivative has its operand's type

    def pointers(*targets: DType) -> tuple[Any, ...]:
        return tuple(
            numba.types.CPointer(numba.from_dtype((UINT8 if t is BOOL else t).numpy)) for t in targets
        )

    def adapter(which: str, index: int | None = None) -> Any:
        pick, namespace = "" if index is None else f"[{index}]", {"function": function}
        exec(_ADAPTERS.format(names=", ".join(names), elements=elements, pick=pick), namespace)
        return namespace[which]

    def op_for(returned: Any, index: int | None = None) -> Native:
        returned = numba.types.unliteral(returned)
        returned = precision if isinstance(returned, numba.types.Float) else returned
        result = DTYPES.get(str(returned))
        if result is None or result.kind == "c":
            raise OperandError(f"The function must return a real number or a tuple of them, not {returned}.")
        signature = numba.int32(*pointers(result, *dtypes))
        code: Any = numba.cfunc(signature)(adapter("guarded", index))
        return Native(
            name,
            1 + len(dtypes),
            reference=partial(_call_per_lane, function, index, result),
            partials=partial(_compute_partials, name, derivative, index),
            cost=_COST,
            result=result,
            address=code.address,
            owner=code,
        )

    returned: Any = numba.njit(pointers(*dtypes))(adapter("value")).nopython_signatures[0].return_type
    if hasattr(returned, "types"):  # a tuple
        return tuple(op_for(item, index) for index, item in enumerate(returned.types))
    return op_for(returned)


def _call_per_lane(function: Any, index: int | None, result: DType, mask: Any, *operands: Any) -> Any:
    values = np.zeros(mask.shape, result.numpy)
    for lane in np.flatnonzero(mask):
        arguments = [x[lane] for x in operands]
        try:
            value = function(*arguments)
        except Exception as error:
            error.add_note(f"In {function.__name__}({', '.join(map(str, arguments))}), called on arrays.")
            raise
        values[lane] = value if index is None else value[index]
    return values


def _compute_partials(
    name: str, derivative: Any, index: int | None, out: Node, mask: Node, *operands: Node
) -> list[Any]:
    if derivative is None:
        raise NotDifferentiable(
            f"{name}() is a Numba function with no derivative. Pass one to from_numba(), "
            "or call it on detach(x)."
        )
    arrays = [class_of(_FLOAT.with_dtype(node.dtype)).of(node) for node in operands]
    with regions.inside(regions.Region(0, mask)):
        slopes = (
            [f and f(*arrays) for f in derivative] if isinstance(derivative, list) else derivative(*arrays)
        )
    slopes = slopes if index is None else slopes[index]
    slopes = slopes if isinstance(slopes, (list, tuple)) else [slopes]
    if len(slopes) != len(operands):
        raise NotDifferentiable(
            f"{name}() has {len(operands)} argument(s), but its derivative gives {len(slopes)} slope(s)."
        )
    cls = class_of(_FLOAT.with_dtype(out.dtype))
    return [None, *(None if slope is None else make_flat_node(cls, slope) for slope in slopes)]


def from_numba(function: Any = None, /, derivative: Any = None) -> Any:
    """A scalar `@njit` function as one on arrays, which runs inside their fused CPU kernel.

    `derivative` takes the same arguments and gives the slope by each, as a tuple if there are several; or it
    is a list with a function or None for each. These may be `@njit` functions, results of `from_numba`, or
    Python functions on arrays. Without `function`, this gives a decorator.
    """
    if function is None:
        return partial(from_numba, derivative=derivative)
    return NumbaFunction(function, derivative)

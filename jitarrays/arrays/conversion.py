"""What an array tells Python about itself: its shape, its values, its state."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.node import SYMBOLIC, TRACKED, SizeError, is_literal, make
from codegen.ir.ops import TRUE
from codegen.runtime.background import finish_launches
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, extends
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import COMPLEX, DYNAMIC
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import observe_size, observe_values, read, read_element
from jitarrays.tracing import tape
from jitarrays.tracing.variables import has_tracked_elements


class VarState(Enum):
    """How far an array is from having its values in memory."""

    Invalid = 0
    Undefined = 1
    Literal = 2
    Unevaluated = 3
    Evaluated = 4
    Dirty = 5
    Symbolic = 6
    Mixed = 7


def _get_state(array: Flat) -> VarState:
    finish_launches()
    node = array.node
    if node.flags & SYMBOLIC:
        return VarState.Symbolic
    if node.size == 0:
        return VarState.Invalid
    if node.buffer is not None:
        return VarState.Evaluated
    return VarState.Literal if is_literal(node) else VarState.Unevaluated


def _stack_into(array: Nested, shape: tuple[int, ...], out: NDArray[Any]) -> NDArray[Any]:
    """Fill `out` with the elements, which broadcast."""
    if len(shape) == 1:
        out[...] = array.components
        return out
    for index in range(shape[0]):
        component = array.components[index if len(array.components) > 1 else 0]
        if isinstance(component, Flat):
            out[index] = read(component)
        else:
            _stack_into(component, shape[1:], out[index])
    return out


@extends(ArrayBase)
class _Conversion:
    @property
    def ndim(self: Any) -> int:
        """The number of axes."""
        return len(self.descriptor.shape) + self.descriptor.is_jit

    @property
    def state(self) -> VarState:
        """Whether the values are literal, pending, stored or symbolic."""
        states = set(map(_get_state, list_flat_arrays(self))) or {VarState.Evaluated}
        return states.pop() if len(states) == 1 else VarState.Mixed

    def item(self: Any) -> Any:
        """The only element, as a Python number."""
        if self.descriptor.kind is COMPLEX:
            return complex(*(part.item() if isinstance(part, Flat) else part for part in self.components))
        if any(length != 1 for length in self.shape):
            raise OperandError(
                f"Only an array with one element converts to a Python number, but this "
                f"{get_type_name(type(self))} has the shape {self.shape}. Index it, reduce it, or use "
                ".numpy()."
            )
        return read_element(self, 0) if isinstance(self, Flat) else self.numpy().item()

    def to_numpy(self: Any) -> NDArray[Any]:
        """The same as `numpy()`."""
        return self.numpy()

    def tolist(self: Any) -> Any:
        """The elements, as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and not (isinstance(self, Flat) and self.descriptor.backend == "llvm"):
            raise ValueError(f"A {get_type_name(type(self))} cannot become a NumPy array with copy=False.")
        return np.array(read(self) if isinstance(self, Flat) else self.numpy(), dtype, copy=copy)

    @property
    def _data(self: Any) -> NDArray[Any]:
        """What `numpy.ma` reads of an operand. Its operators never defer to ours."""
        if not tape.is_suspended() and any(x.node.flags & TRACKED for x in list_flat_arrays(self)):
            raise OperandError(
                "Arithmetic on a masked array runs in NumPy, which would drop the gradient of this "
                f"{get_type_name(type(self))}. Call filled() on the masked array, or detach() on this one."
            )
        return np.asarray(self)

    def __bool__(self: Any) -> bool:
        if any(array.node.flags & SYMBOLIC for array in list_flat_arrays(self)):
            problem = "is symbolic, so each lane has its own"
        elif any(length != 1 for length in self.shape):
            problem = f"has the shape {self.shape}"
        else:
            with tape.set_tracking(False, None):  # a truth value has no derivative to lose
                return bool(self.item())
        raise OperandError(
            f"Python needs one truth value here, but this {get_type_name(type(self))} {problem}. Use "
            "select() or @syntax to decide lane by lane, & and | to combine masks, or all() and any() to "
            "reduce them."
        )

    def __float__(self: Any) -> float:
        return float(self.item())

    def __int__(self: Any) -> int:
        return int(self.item())

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __format__(self: Any, specification: str) -> str:
        with tape.set_tracking(False, None):
            return format(self.item(), specification) if specification else str(self)

    def __copy__(self: Any) -> Any:
        return type(self)(self)

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return type(self)(self)


@extends(Flat)
class _FlatConversion:
    def __len__(self: Any) -> int:
        return observe_size(self)

    def __iter__(self: Any) -> Iterator[Any]:
        if has_tracked_elements(self.node):
            return iter([self[index] for index in range(len(self))])
        return iter(read(self).tolist())

    @property
    def shape(self: Any) -> tuple[int, ...]:
        """The length of each axis."""
        return (observe_size(self),)

    @property
    def array(self) -> Any:
        """The array itself."""
        return self

    @property
    def index(self: Any) -> int:
        """A number that two arrays share exactly if they hold the same node; 0 for an empty array."""
        return id(self.node) if self.node.size else 0

    @property
    def label(self: Any) -> str | None:
        """The name by which `whos` and graphs show this array."""
        return getattr(self.node, "label", None)

    @label.setter
    def label(self: Any, text: str) -> None:
        if self.node is TRUE:  # which everyone shares
            self.node = make(TRUE.op, TRUE.dtype, 1, (), TRUE.attr)
        self.node.label = str(text)

    def numpy(self: Any) -> NDArray[Any]:
        """A copy of the elements."""
        return np.array(read(self))


@extends(Nested)
class _NestedConversion:
    @property
    def index(self) -> int:
        """0, as only a flat array holds one node."""
        return 0

    def __len__(self: Any) -> int:
        return len(self.components)

    def __iter__(self: Any) -> Iterator[Any]:
        return iter(self.components)

    @property
    def shape(self: Any) -> tuple[int, ...]:
        """The length of each axis, once the elements are broadcast."""
        if not issubclass(self.value_type, ArrayBase):
            return (len(self.components),)
        if not self.components:
            axes = self.descriptor.shape + (DYNAMIC,) * self.descriptor.is_jit
            return tuple(max(length, 0) for length in axes)
        shapes = {component.shape for component in self.components}
        shapes = shapes - {(1,)} or shapes
        try:
            return (
                len(self.components),
                *(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)),
            )
        except ValueError:
            listed = ", ".join(str(component.shape) for component in self.components)
            raise SizeError(
                f"This {get_type_name(type(self))} is ragged: its elements have shapes {listed}."
            ) from None

    @property
    def array(self: Any) -> Any:
        """The elements as a plain vector."""
        return class_of(self.descriptor.with_shape(self.descriptor.shape))(self)

    def numpy(self: Any) -> NDArray[Any]:
        """A copy of the elements, with the lanes last."""
        shape = self.shape
        observe_values(list_flat_arrays(self))
        data = _stack_into(self, shape, np.empty(shape, self.descriptor.dtype.numpy))
        if self.descriptor.kind is not COMPLEX:
            return data
        numbers = np.empty(shape[1:], np.result_type(data.dtype, np.complex64))
        numbers.real, numbers.imag = data
        return numbers

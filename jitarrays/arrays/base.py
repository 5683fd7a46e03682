"""The data layout of arrays, and the generation of their classes."""

from __future__ import annotations

from collections.abc import Callable
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Self

from codegen.ir.dtypes import DType
from codegen.ir.node import TRACKED, Node
from jitarrays.arrays.descriptor import COMPLEX, DYNAMIC, VECTOR, Descriptor, Kind
from jitarrays.arrays.lattice import get_complex_dtype
from jitarrays.tracing.regions import open_regions, record_assignment
from jitarrays.tracing.tape import record
from jitarrays.tracing.variables import drop_gradient

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}

_new = object.__new__


class ArrayBase:
    """The base of all arrays and tensors.

    A new kind subclasses this (or `Algebra`) with `kind=...`, and defines `__init__`, `map`, `assign`
    and `filled`. It changes single operations with `Elementwise.override`, and tells `containers` how
    to take it apart.
    """

    __slots__ = ("__weakref__",)

    descriptor: ClassVar[Descriptor]
    dtype: ClassVar[DType]  # as users see it: complex for the complex kind
    value_type: ClassVar[Any]  # the class of `x[0]`

    __array_priority__ = 100  # NumPy's operators give way to ours
    __pandas_priority__ = 5000  # and so do those of a Series or a DataFrame, which would drop gradients
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init_subclass__(cls, kind: Kind | None = None) -> None:
        if kind:
            kind.base = cls

    if TYPE_CHECKING:  # the methods that other modules add with `extends`

        def __init__(self, *values: Any, **options: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

        __add__: Callable[..., Any]
        __radd__: Callable[..., Any]
        __sub__: Callable[..., Any]
        __rsub__: Callable[..., Any]
        __mul__: Callable[..., Any]
        __rmul__: Callable[..., Any]
        __truediv__: Callable[..., Any]
        __rtruediv__: Callable[..., Any]
        __floordiv__: Callable[..., Any]
        __mod__: Callable[..., Any]
        __pow__: Callable[..., Any]
        __and__: Callable[..., Any]
        __or__: Callable[..., Any]
        __xor__: Callable[..., Any]
        __lshift__: Callable[..., Any]
        __rshift__: Callable[..., Any]
        __lt__: Callable[..., Any]
        __le__: Callable[..., Any]
        __gt__: Callable[..., Any]
        __ge__: Callable[..., Any]
        __pos__: Callable[..., Any]
        __neg__: Callable[..., Any]
        __invert__: Callable[..., Any]
        __len__: Callable[..., int]
        __iter__: Callable[..., Any]
        __getitem__: Callable[..., Any]
        __setitem__: Callable[..., None]


class Flat(ArrayBase):
    """A JIT array with one axis: a handle that can be rebound to another node."""

    __slots__ = ("gradient_slot", "node")

    node: Node
    gradient_slot: Any  # keeps the gradient of a tracked node alive

    @classmethod
    def of(cls, node: Node) -> Self:
        """A new handle to `node`, which has this class's dtype."""
        self = _new(cls)
        if node.flags & TRACKED:
            node = record(node, self) if cls.descriptor.ad else drop_gradient(node)
        self.node = node
        return self

    def rebind(self, node: Node) -> None:
        """Make this handle hold `node`."""
        if node.flags & TRACKED:
            node = record(node, self) if self.descriptor.ad else drop_gradient(node)
        self.node = node

    def assign(self, other: Flat) -> None:
        """Take the value of an array of the same class."""
        if open_regions():
            record_assignment(self)
        self.rebind(other.node)


class Nested(ArrayBase, kind=VECTOR):
    """An array of arrays, or in `scalar` of Python numbers. No other array holds the same element handles."""

    __slots__ = ("components",)

    components: list[Any]
    jit_length: ClassVar[int]  # the static length of the first axis of a JIT class, and otherwise DYNAMIC

    @classmethod
    def of(cls, components: list[Any]) -> Self:
        """An array that takes over `elements`, which are of `value_type`."""
        self = _new(cls)
        self.components = components
        return self

    def assign(self, other: Nested) -> None:
        """Take the value of a temporary array of the same class. Whoever holds a component sees it change."""
        if len(self.components) != len(other.components) or is_number_list(self):
            self.components = other.components
            return
        for index, new in enumerate(other.components):
            if type(new) is self.value_type:
                self.components[index].assign(new)
            else:  # a selection, which must stay lazy
                self.components[index] = new


class Algebra(Nested):
    """A nested array that is one number: only `componentwise` functions apply to its elements one by one."""

    __slots__ = ()

    @classmethod
    def unit(cls, value: Any) -> list[Any]:
        """What to build the elements from, for `value` (a number or a flat array) times one."""
        raise NotImplementedError


# What Python adds to a class body to describe the class itself.
_CLASS_METADATA = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__static_attributes__",
}
_CLASS_METADATA |= {"__annotations__", "__annotate_func__", "__annotations_cache__"}


def extends(target: type) -> Callable[[type], type]:
    """Add the methods of the decorated class to `target`, so that each topic can have its own module."""

    def add(methods: type) -> type:
        for name, method in vars(methods).items():
            if name not in _CLASS_METADATA:
                setattr(target, name, method)
        return methods

    return add


class _Classes(dict[Descriptor, Any]):
    def __missing__(self, descriptor: Descriptor) -> Any:
        number = PYTHON_TYPES[descriptor.dtype.kind]
        if descriptor.is_leaf and not descriptor.is_jit:
            return self.setdefault(descriptor, number)
        base = Flat if descriptor.is_leaf else descriptor.kind.base
        if base is None:
            raise TypeError(f"There is no class {descriptor.module}.{descriptor.name}.")
        shape, dtype = descriptor.shape, descriptor.dtype
        summary = (base.__doc__ or "").partition("\n")[0]
        namespace = {
            "__slots__": (),
            "__module__": descriptor.module,
            "__doc__": f"{summary} Its scalar type is {dtype}.",
            "descriptor": descriptor,
            "dtype": get_complex_dtype(dtype) if descriptor.kind is COMPLEX else dtype,
            "jit_length": shape[0] if shape and descriptor.is_jit else DYNAMIC,
            "value_type": self[descriptor.with_shape(shape[1:])] if shape else number,
        }
        return self.setdefault(descriptor, type(descriptor.name, (base,), namespace))


# The one class that has a descriptor.
class_of: Callable[[Descriptor], Any] = _Classes().__getitem__


def get_retyped_class(array: Any, dtype: DType) -> Any:
    """The class like `array` (a class or an instance) whose elements have `dtype`."""
    return class_of(array.descriptor.with_dtype(dtype))


def get_untracked_class(array: Any) -> Any:
    """The class like `array` (a class or an instance) that tracks no gradients."""
    backend, _, kind, shape, dtype = array.descriptor
    return class_of(Descriptor(backend, False, kind, shape, dtype))


def is_array_class(value: Any) -> bool:
    """Whether a user's argument is a class of arrays or tensors."""
    return isinstance(value, type) and issubclass(value, ArrayBase)


def is_number_list(value: Any) -> bool:
    """Whether `value` is a `scalar` vector of numbers, which plays the part of a flat array there."""
    return isinstance(value, Nested) and not issubclass(value.value_type, ArrayBase)


def get_leaf_class(array: Any) -> Any:
    """The flat class, or in `scalar` the Python type, that `array` (a class or an instance) is built from."""
    return class_of(array.descriptor.with_shape(()))

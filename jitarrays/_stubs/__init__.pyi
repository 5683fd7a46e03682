"""The bases that type checkers see for the generated array classes. None of this exists at run time.

A class names its variant, its form and its scalar type, each as the set of all that promote to it. So
one class is a subtype of another's `Promotes` exactly if an operation on the two gives the latter.
Where the result is a third class, it is `Any`.
"""

# mypy: disable-error-code="assignment, misc, overload-overlap, override"

from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar, overload

import numpy as np

from jitarrays._stubs import generated
from jitarrays.arrays.base import ArrayBase

Variant = TypeVar("Variant", covariant=True)
Form = TypeVar("Form", covariant=True)
Scalar = TypeVar("Scalar", covariant=True)
Mask = TypeVar("Mask")  # what a comparison gives
Real = TypeVar("Real")  # what an operation with a Python float gives
Component = TypeVar("Component")  # what `x[0]` gives
AnyArray = TypeVar("AnyArray", bound=ArrayBase)

Data: TypeAlias = complex | Sequence[Any] | np.ndarray[Any, Any] | np.generic

class Promotes(Generic[Variant, Form, Scalar]): ...

class KeepsClass(Protocol):
    """A function of one operand whose result has the same class."""

    @overload
    def __call__(self, x: AnyArray, /) -> AnyArray: ...
    @overload
    def __call__(self, x: Data, /) -> Any: ...

class Array(
    generated.ArrayMembers,
    Promotes[Variant, Form, Scalar],
    Generic[Variant, Form, Scalar, Mask, Real, Component],
):
    __getattr__: None  # unlike in `ArrayBase`, a name that is not listed is a mistake

    def __init__(self, *values: Any, **options: Any) -> None: ...

    # With a higher array on the right, no overload fits, which leaves the result to that array's `__radd__`.
    @overload
    def __add__(self: Promotes[Any, Any, generated.Bool], other: int, /) -> Any: ...
    @overload
    def __add__(self, other: Promotes[Variant, Form, Scalar] | int, /) -> Self: ...
    @overload
    def __add__(self, other: float, /) -> Real: ...
    @overload
    def __add__(self, other: Data, /) -> Any: ...
    @overload
    def __radd__(self: Promotes[Any, Any, generated.Bool], other: int, /) -> Any: ...
    @overload
    def __radd__(self, other: Promotes[Variant, Form, Scalar] | int, /) -> Self: ...
    @overload
    def __radd__(self, other: float, /) -> Real: ...
    @overload
    def __radd__(self, other: ArrayBase | Data, /) -> Any: ...
    __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __add__
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
    __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __radd__
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __radd__

    @overload
    def __eq__(self, other: Promotes[Variant, Form, Any] | float, /) -> Mask: ...
    @overload
    def __eq__(self, other: object, /) -> Any: ...
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def __neg__(self) -> Self: ...
    __pos__ = __invert__ = __neg__

    def __abs__(self) -> Any: ...
    def __matmul__(self, other: ArrayBase | Data, /) -> Any: ...
    __rmatmul__ = __matmul__

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Component]: ...
    @overload
    def __getitem__(self, key: int, /) -> Component: ...
    @overload
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    @property
    def grad(self) -> Self:
        """The gradient, as `grad` and `set_grad` see it."""
    @grad.setter
    def grad(self, value: Any) -> None: ...

class Flat(Array[Variant, Form, Scalar, Mask, Real, Component], generated.FlatMembers):
    def __abs__(self) -> Self: ...
    @overload
    def __getitem__(self, key: int, /) -> Component: ...
    @overload
    def __getitem__(self, key: slice | ArrayBase | Data, /) -> Self: ...
    @overload
    def __getitem__(self, key: Any, /) -> Any: ...

class Nested(Array[Variant, Form, Scalar, Mask, Real, Component], generated.NestedMembers):
    @property
    def x(self) -> Component:
        """A component."""
    @x.setter
    def x(self, value: Any) -> None: ...
    y = z = w = x

class Vector(Nested[Variant, Form, Scalar, Mask, Real, Component]):
    def __abs__(self) -> Self: ...

class Complex(Nested[Variant, Form, Scalar, Mask, Real, Component], generated.ComplexMembers):
    def __abs__(self) -> Component: ...
    @property
    def real(self) -> Component:
        """One of the two parts."""
    @real.setter
    def real(self, value: Any) -> None: ...
    imag = real

class Quaternion(Nested[Variant, Form, Scalar, Mask, Real, Component], generated.QuaternionMembers):
    def __abs__(self) -> Component: ...

class Matrix(Nested[Variant, Form, Scalar, Mask, Real, Component], generated.MatrixMembers):
    @overload
    def __mul__(self, other: Promotes[Variant, Form, Scalar] | float, /) -> Self: ...
    @overload
    def __mul__(self, other: Component, /) -> Component: ...
    @overload
    def __mul__(self, other: ArrayBase | Data, /) -> Any: ...
    __matmul__ = __mul__

    @property
    def T(self) -> Self:
        """The transpose."""

class Tensor(Array[Variant, Form, Scalar, Mask, Real, Component], generated.TensorMembers):
    def __iter__(self) -> Iterator[Self]: ...
    def __getitem__(self, key: Any, /) -> Self: ...
    @overload
    def __matmul__(self, other: Promotes[Variant, Form, Scalar], /) -> Self: ...
    @overload
    def __matmul__(self, other: ArrayBase | Data, /) -> Any: ...
    @property
    def T(self) -> Self:
        """The tensor with its axes in reverse order."""

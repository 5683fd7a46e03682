"""The data layout of tensors: a flat array, or a complex pair of them, and a shape."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType
from codegen.ir.node import Node, SizeError, constant, make_buffer_node
from codegen.ir.ops import broadcast
from codegen.reference import interpret
from jitarrays.arrays import containers
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.descriptor import COMPLEX, DYNAMIC, TENSOR, VECTOR, Descriptor
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import observe_size
from jitarrays.arrays.lattice import get_complex_dtype, get_real_dtype
from jitarrays.arrays.retention import collect_if_memory_grew
from jitarrays.tensors.shapes import Shape
from jitarrays.tensors.views import View, resolve_view
from jitarrays.tracing import regions

# Scalar tensors build the same graphs as others, over buffers of this backend, and NumPy runs them at once.
HOST = "llvm"


@cache
def get_array_class(tensor: Descriptor) -> Any:
    """The class of the `.array` of a tensor."""
    backend, ad, _, _, dtype = tensor
    components = () if tensor.is_jit else (DYNAMIC,)
    if dtype.kind == "c":
        return class_of(Descriptor(backend, ad, COMPLEX, (2, *components), get_real_dtype(dtype)))
    return class_of(Descriptor(backend, ad, VECTOR, components, dtype))


@cache
def get_tensor_class(array: Descriptor) -> Any:
    """The class of tensors with the variant and the numbers of an array class."""
    dtype = get_complex_dtype(array.dtype) if array.kind is COMPLEX else array.dtype
    return class_of(Descriptor(array.backend, array.ad, TENSOR, (), dtype))


@cache
def _get_classes(variant: Any, dtype: DType, parts: int) -> tuple[Any, Any, Any]:
    """The classes of a tensor with these parts, of its array, and of the array of one part."""
    real = variant.descriptor.with_dtype(dtype)
    whole = real.with_dtype(get_complex_dtype(dtype)) if parts == 2 else real
    return class_of(whole), get_array_class(whole), get_array_class(real)


def upload_node(data: NDArray[Any], dtype: DType, backend: str) -> Node:
    """The node of a copy of `data`, which has `dtype`, for tensors of a backend."""
    if data.size == 0:
        return constant(dtype, 0, 0)
    collect_if_memory_grew()
    return make_buffer_node(get_backend(HOST if backend == "scalar" else backend).upload(data, dtype))


class Tensor(ArrayBase, kind=TENSOR):
    """An array with any number of axes, which broadcasts and is indexed as NumPy's are.

    Operations work on its *parts*: one node of real elements, or two for complex ones.
    """

    __slots__ = ("_array", "_shape", "base_reference", "is_modified", "selected_from")

    _array: Any
    _shape: Shape
    # Set for `t[mask]` while its length is unknown: the shape of `t`. The array is then a `Selection`.
    selected_from: Shape | None
    # For detecting writes that NumPy code expects to reach another tensor.
    base_reference: weakref.ref[Tensor] | None
    is_modified: bool  # unset until it applies
    __hash__: ClassVar[Any]

    @classmethod
    def holding(cls, array: Any, shape: Shape, selected_from: Shape | None = None) -> Self:
        """A tensor that takes over `array`, which is of its `get_array_class`."""
        self = object.__new__(cls)
        self._array, self._shape, self.selected_from = array, shape, selected_from
        self.base_reference = None
        return self

    @classmethod
    def of(cls, parts: Sequence[Node], shape: Shape) -> Any:
        """A tensor of this variant with the dtype of `parts`. Those with one element are repeated."""
        size = math.prod(shape)
        tensor, array, real = _get_classes(cls, parts[0].dtype, len(parts))
        if issubclass(array, Flat):
            return tensor.holding(array.of(broadcast(parts[0], size)), shape)
        if issubclass(real, Flat):
            arrays = [real.of(broadcast(part, size)) for part in parts]
        else:
            values = interpret([broadcast(part, size) for part in parts], get_backend(HOST).download)
            arrays = [real.of(data.tolist()) for data in values]
        return tensor.holding(arrays[0] if array is real else array.of(arrays), shape)

    @property
    def array(self) -> Any:
        """The elements in C order, as a flat array. Writing to it changes this tensor."""
        return self._array

    @array.setter
    def array(self, components: Any) -> None:
        self._array.assign(type(self)(components, self.shape).array)

    @property
    def handles(self) -> list[Any]:
        """The real arrays that hold the parts."""
        return self._array.components if self.dtype.kind == "c" else [self._array]

    @property
    def shape(self) -> Shape:
        """The length of each axis. Whatever depends on a tensor's shape gets it from here."""
        return self._shape if self.selected_from is None else (observe_size(self.handles[0]),)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def parts(self, whole: bool = False) -> list[Node]:
        """The nodes of the elements. Ask for them `whole` to read at other indices than a lane's own."""
        if self.selected_from is None and isinstance(array := self._array, Flat):
            node = regions.get_readable_node(array) if whole else array.node
            if node.size == math.prod(self._shape):
                return [node]
        size, parts = math.prod(self.shape), []
        for handle in self.handles:
            if isinstance(handle, Flat):
                node = regions.get_readable_node(handle) if whole else handle.node
            else:
                node = upload_node(np.array(handle.components, handle.dtype.numpy), handle.dtype, "scalar")
            if node.size != size and node.size != 1:
                raise SizeError(f"The .array of this tensor of shape {self.shape} has {node.size} elements.")
            parts.append(broadcast(node, size))
        return parts

    def get_real_node(self) -> Node:
        """The node of the elements, for work that needs to order them."""
        if self.dtype.kind == "c":
            raise OperandError("Complex numbers have no order. Take abs() or .real of the tensor first.")
        return self.parts()[0]

    def viewed(self, change: Callable[[View], View], shape: Shape | None = None) -> Any:
        """The elements at `change(where they are now)`, optionally seeing this tensor in another shape."""
        shape = self.shape if shape is None else shape
        locations = [resolve_view(part, shape) for part in self.parts(whole=True)]
        views = [(source, change(view)) for source, view in locations]
        return self.of([view.read(source) for source, view in views], views[0][1].shape)

    def reshaped(self, shape: Shape) -> Self:
        """The same elements in a shape of the same size."""
        return self.holding(type(self._array)(self._array), shape)

    def has_live_base(self) -> bool:
        """Whether in NumPy this would be a view of another tensor that is still alive."""
        return self.base_reference is not None and self.base_reference() is not None

    def mark_view(self, view: Any) -> Any:
        """Record that in NumPy `view` would share the memory of this tensor, and return it."""
        reference = self.base_reference
        view.base_reference = weakref.ref(self) if reference is None or reference() is None else reference
        return view

    def __pos__(self) -> Self:
        return self.reshaped(self.shape)

    def assign(self, other: Tensor) -> None:
        """Take the value and the shape of a temporary tensor of the same class."""
        if other.selected_from is None:
            for handle, new in zip(self.handles, other.handles, strict=True):
                handle.assign(new)
        else:
            self._array = other._array
        self._shape, self.selected_from, self.is_modified = other._shape, other.selected_from, True


def _join(cls: Any, shape: Shape, children: list[Any]) -> Any:
    """The array may have changed class, as in a cast, or have one element for all, as a gradient may."""
    (array,) = children
    if not isinstance(array, ArrayBase):
        raise OperandError(
            f"A tensor cannot hold a '{get_type_name(type(array))}' in the place of its .array."
        )
    tensor = get_tensor_class(array.descriptor).holding(array, shape)
    size = math.prod(shape)
    for handle in tensor.handles:
        if isinstance(handle, Flat) and handle.node.size == 1 != size:
            handle.rebind(broadcast(handle.node, size))
    return tensor


containers.register(Tensor, containers.Layout(lambda t: ([t.array], t.shape), _join, lambda *_: ".array"))

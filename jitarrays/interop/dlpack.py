"""DLPack and `__cuda_array_interface__`, in both directions.

Both directions copy by default. A lazy reader of shared memory would see the producer's later writes, our
arrays share buffers among themselves, and neither protocol can stop a consumer from writing.
"""

from __future__ import annotations

import math
import weakref
from abc import ABC
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.node import Node, constant, is_literal, make_buffer_node, validate_size
from codegen.llvm.memory import ExternalHostBuffer
from codegen.runtime.backend import Buffer
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, class_of, extends
from jitarrays.arrays.construction import adopt_array
from jitarrays.arrays.descriptor import TENSOR, Descriptor
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import observe_values, read
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.promotion import from_numpy_dtype
from jitarrays.interop import capsules
from jitarrays.interop.capsules import CPU, CUDA, Memory
from jitarrays.tensors.construction import as_tensor
from jitarrays.tensors.joining import stack
from jitarrays.tensors.shapes import count_elements, get_dense_strides
from jitarrays.tensors.views import View

_X64_HINT = 'Call jax.config.update("jax_enable_x64", True), or cast the array to 32 bits first.'


def _cuda() -> Any:
    """`codegen.cuda.exchange`, which like its backend is loaded only where there is a GPU."""
    get_backend("cuda")
    return import_module("codegen.cuda.exchange")


# Importing


def _get_capsule(source: Any) -> Any:
    if hasattr(source, "resolve_conj"):  # PyTorch exports no tensor with a gradient or a pending sign
        source = source.detach().resolve_conj().resolve_neg()
    on_gpu = source.__dlpack_device__()[0] in (CUDA, capsules.CUDA_MANAGED)
    options = {"stream": _cuda().get_stream_handle()} if on_gpu else {}
    try:
        return source.__dlpack__(max_version=capsules.VERSION, **options)
    except TypeError:  # the standard's way to recognise a producer from before version 1
        return source.__dlpack__(**options)


def _parse_array_interface(
    interface: dict[str, Any], device: int, dtype: np.dtype[Any], owner: Any
) -> Memory:
    """The memory that an array interface describes."""
    shape, own = tuple(interface["shape"]), from_numpy_dtype(dtype)
    steps = interface.get("strides") or [stride * own.itemsize for stride in get_dense_strides(shape)]
    if dtype != own.numpy or any(step % own.itemsize for step in steps) or interface.get("mask") is not None:
        raise OperandError(
            "Only unmasked data in native byte order, with strides of whole elements, can be shared. "
            "Omit copy=False to copy it."
        )
    return Memory(device, interface["data"][0], own, shape, tuple(n // own.itemsize for n in steps), owner)


def _get_memory(source: Any) -> Memory:
    if isinstance(source, np.ndarray):  # which DLPack would refuse if it holds a type of ml_dtypes
        if np.ma.is_masked(source):
            raise OperandError("A masked array cannot be shared. Replace its masked elements with .filled().")
        return _parse_array_interface(source.__array_interface__, CPU, source.dtype, source.view())
    if hasattr(source, "__dlpack__"):
        return capsules.unpack_capsule(_get_capsule(source))
    if type(source).__name__ == "PyCapsule":
        memory = capsules.unpack_capsule(source)
        if memory.device == CUDA:  # a raw capsule does not identify the stream that writes it
            _cuda().wait_for_all_streams()
        return memory
    if interface := getattr(source, "__cuda_array_interface__", None):
        _cuda().wait_for_all_streams()
        return _parse_array_interface(interface, CUDA, np.dtype(interface["typestr"]), source)
    raise OperandError(
        f"A '{get_type_name(type(source))}' has neither __dlpack__ nor __cuda_array_interface__."
    )


def _on_host(memory: Memory) -> NDArray[Any]:
    if not math.prod(memory.shape):
        return np.empty(memory.shape, memory.dtype.numpy)
    return np.asarray(memory).view(memory.dtype.numpy)


def _share_parts(memory: Memory, copy: bool) -> list[Node]:
    """Views of one buffer, which reaches from the lowest element to the highest."""
    dtype = get_real_dtype(memory.dtype)
    count = memory.dtype.itemsize // dtype.itemsize
    if not count_elements(memory.shape):
        return [constant(dtype, 0, 0)] * count
    strides = [stride * count for stride in memory.strides]
    reaches = [stride * (length - 1) for stride, length in zip(strides, memory.shape, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    address, size = memory.address - below * dtype.itemsize, validate_size(sum(map(abs, reaches)) + count)
    buffer: Buffer
    if memory.device == CPU:
        span = replace(memory, address=address, dtype=dtype, shape=(size,), strides=(1,))
        buffer = ExternalHostBuffer(np.asarray(span), dtype)
    else:
        buffer = _cuda().wrap_external_memory(address, dtype, size, memory.owner)
    if copy:
        buffer = get_backend("cuda").copy(buffer)
        _cuda().wait_for_all_streams()  # the caller may change the source next
    source = make_buffer_node(buffer)
    return [View(memory.shape, strides, below + part).read(source) for part in range(count)]


def _make_tensor(memory: Memory, copy: bool = False) -> Any:
    cls = class_of(Descriptor("llvm" if memory.device == CPU else "cuda", True, TENSOR, (), memory.dtype))
    return cls.of(_share_parts(memory, copy), memory.shape)


@operation
def from_dlpack(source: Any, /, *, copy: bool | None = None) -> Any:
    """A copy of another library's array, as a tensor of `llvm.ad` or `cuda.ad`.

    `source` has `__dlpack__` or `__cuda_array_interface__`, or is a capsule. With `copy=False` the tensor
    shares its memory and never writes to it; keep `source` unchanged until all its readers are evaluated.
    """
    if copy is not None and not copy:
        return _make_tensor(_get_memory(source))
    return copy_array(source if isinstance(source, np.ndarray) else _adopt_source(source))


class _Exporter(ABC):  # noqa: B024
    """The classes that offer either protocol."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return hasattr(other, "__dlpack__") or hasattr(other, "__cuda_array_interface__")


@adopt_array.register(_Exporter)
def _adopt_source(source: Any) -> Any:
    memory = _get_memory(source)
    return _on_host(memory) if memory.device == CPU else _make_tensor(memory, copy=True)


def copy_array(source: Any, backend: str | None = None) -> Any:
    """Another library's array as an AD tensor with memory of its own, by default on the same device."""
    value = adopt_array(source)
    if isinstance(value, ArrayBase):
        return class_of(value.descriptor._replace(backend=backend or "cuda"))(value)
    return class_of(Descriptor(backend or "llvm", True, TENSOR, (), from_numpy_dtype(value.dtype)))(value)


# Exporting


def _snapshot(array: Any, device: int) -> Memory:
    """A copy of the elements in C order, with the shape of `array.numpy()`."""
    dtype: DType = array.dtype
    tensor = as_tensor(array)
    shape = tensor.shape
    elements = stack([tensor.real, tensor.imag], -1).array if dtype.kind == "c" else tensor.array
    if not tensor.descriptor.is_jit:
        elements = class_of(elements.descriptor._replace(backend="llvm", shape=()))(elements)
    observe_values([elements])
    node, backend = elements.node, get_backend("llvm" if device == CPU else "cuda")
    if is_literal(node) or backend.name != elements.descriptor.backend:
        buffer = backend.upload(read(elements).view(to_unsigned(node.dtype).numpy), to_unsigned(node.dtype))
    else:
        buffer = backend.copy(node.buffer)
    owner = buffer if device == CPU else _cuda().ExportedBuffer(buffer)
    return Memory(device, buffer.address, dtype, shape, tuple(get_dense_strides(shape)), owner)


# By the id of an array. A consumer of `__cuda_array_interface__` keeps only the array alive.
_retained_snapshots: dict[int, list[Memory]] = {}


def _have_equal_bits(a: Memory, b: Memory) -> bool:
    """Whether two snapshots of arrays of one class are interchangeable."""
    if a.shape != b.shape:
        return False
    word = to_unsigned(get_real_dtype(a.dtype))
    word_count = math.prod(a.shape) * a.dtype.itemsize // word.itemsize
    left, right = (_make_tensor(replace(x, dtype=word, shape=(word_count,), strides=(1,))) for x in (a, b))
    return bool((left == right).all())


def _retain_snapshot(array: Any) -> Memory:
    """A snapshot that lives as long as `array`. The last one is reused unless either side has changed."""
    if id(array) not in _retained_snapshots:
        weakref.finalize(array, _retained_snapshots.pop, id(array))
    retained, snapshot = _retained_snapshots.setdefault(id(array), []), _snapshot(array, CUDA)
    if not retained or not _have_equal_bits(retained[-1], snapshot):
        retained.append(snapshot)
    return retained[-1]


def get_jax_dtype(dtype: np.dtype[Any], allow_narrower_integers: bool = True) -> np.dtype[Any]:
    """The dtype that JAX stores `dtype` as. Raise if that loses precision."""
    import jax

    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype and not (allow_narrower_integers and dtype.kind in "iu"):
        raise OperandError(f"JAX would narrow {dtype} to {narrowed}. {_X64_HINT}")
    return narrowed


def cast_for_jax(data: NDArray[Any]) -> NDArray[Any]:
    """`data` in the dtype that JAX stores it as. Raise if that changes a value."""
    narrowed = data.astype(get_jax_dtype(data.dtype), copy=False)
    if narrowed is not data and (overflows := narrowed != data).any():
        raise OperandError(f"{data[overflows][0]} does not fit JAX's {narrowed.dtype}. {_X64_HINT}")
    return narrowed


@extends(ArrayBase)
class _Export:
    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return CUDA if self.descriptor.backend == "cuda" else CPU, 0

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        device = own if dl_device is None else tuple(dl_device)
        if device not in (own, (CPU, 0)):
            raise BufferError(
                f"A {get_type_name(type(self))} cannot be exported to the DLPack device {device}."
            )
        if copy is False:
            raise BufferError(
                "Other arrays may share this memory, so an export copies it. Leave out copy=False."
            )
        return capsules.pack_capsule(_snapshot(self, device[0]), max_version)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        if self.descriptor.backend != "cuda":
            raise AttributeError(f"A {get_type_name(type(self))} is not on the GPU.")
        memory = _retain_snapshot(self)
        return {
            "version": 3,
            "typestr": memory.dtype.numpy.str,
            "shape": memory.shape,
            "strides": None,
            "data": (memory.address if math.prod(memory.shape) else 0, False),  # PyTorch rejects read-only
            "stream": None,  # the copy is finished
        }

    def memview(self: Any) -> memoryview:
        """A copy of the elements, for the buffer protocol."""
        return self.numpy().data

    def torch(self) -> Any:
        """A copy as a PyTorch tensor on the same device, with the shape of `numpy()` and no gradient."""
        import torch

        return torch.from_dlpack(self)

    def jax(self: Any) -> Any:
        """A copy as a JAX array, with the shape of `numpy()` and no gradient.

        Without `jax_enable_x64`, double precision raises, and so does an integer that needs over 32 bits.
        """
        import jax

        is_on_gpu = self.descriptor.backend == "cuda" and jax.default_backend() == "gpu"
        if is_on_gpu and get_real_dtype(self.dtype).bits < 64:
            return jax.dlpack.from_dlpack(self)
        return jax.numpy.asarray(cast_for_jax(self.numpy()))

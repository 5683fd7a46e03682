"""DLPack capsules, to and from a plain description of strided memory.

NumPy makes and consumes every capsule, and we only rewrite the fields that it cannot express. Its deleters
are C functions, which unlike Python callbacks are safe during an exception and at shutdown.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from codegen.ir import dtypes as t
from codegen.ir.dtypes import DTYPES, DType
from jitarrays.arrays.errors import OperandError
from jitarrays.tensors.shapes import Shape

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # DLPack's device types
VERSION = (1, 1)

_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_CODES = {dtype: _KIND_CODES[dtype.kind] for dtype in DTYPES.values()} | {
    t.BFLOAT16: 4,
    t.FLOAT8_E4M3FN: 10,
    t.FLOAT8_E4M3FNUZ: 11,
    t.FLOAT8_E5M2: 12,
    t.FLOAT8_E5M2FNUZ: 13,
}
_BY_CODE = {(code, dtype.bits, 1): dtype for dtype, code in _CODES.items()}
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_FLAGS_OFFSET = 24  # in a versioned capsule
_IS_COPIED = 2

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True)
class Memory:
    """Elements that stay where they are as long as `owner` lives. Strides count elements."""

    device: int
    address: int
    dtype: DType
    shape: Shape
    strides: Shape
    owner: Any

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """The bits, in a type that NumPy knows. Only those in main memory may be looked at."""
        itemsize = self.dtype.itemsize
        return {
            "version": 3,
            "typestr": "<c16" if itemsize == 16 else f"<u{itemsize}",
            "shape": self.shape,
            "strides": tuple(stride * itemsize for stride in self.strides),
            "data": (self.address, False),
        }


def _get_tensor(capsule: Any) -> _DLTensor:
    name = _name_of(capsule)
    if name not in _TENSOR_OFFSETS:
        raise OperandError("This capsule holds no DLPack tensor, or has been consumed already.")
    return _DLTensor.from_address(_pointer_in(capsule, name) + _TENSOR_OFFSETS[name])


def pack_capsule(memory: Memory, max_version: tuple[int, int] | None) -> Any:
    """A capsule for `memory`, which is a copy that the consumer owns."""
    capsule = np.asarray(memory).__dlpack__(max_version=max_version)
    tensor = _get_tensor(capsule)
    tensor.device_type, tensor.code = memory.device, _CODES[memory.dtype]
    if (name := _name_of(capsule)) == b"dltensor_versioned":
        ctypes.c_uint64.from_address(_pointer_in(capsule, name) + _FLAGS_OFFSET).value |= _IS_COPIED
    return capsule


def unpack_capsule(capsule: Any) -> Memory:
    """Consume a capsule."""
    tensor = _get_tensor(capsule)
    device, code = tensor.device_type, tensor.code
    dtype = _BY_CODE.get((code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise OperandError(f"There is no scalar type for DLPack's code {code} with {tensor.bits} bits.")
    if device not in (CPU, CUDA_HOST) and (device not in (CUDA, CUDA_MANAGED) or tensor.device_id):
        raise OperandError(
            f"The data is on device {tensor.device_id} of DLPack's type {device}. "
            "Move it to main memory or to the first CUDA device."
        )
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    address = tensor.data + tensor.byte_offset

    tensor.device_type, tensor.code = CPU, _KIND_CODES["c" if dtype.itemsize == 16 else "u"]
    source: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    view = np.from_dlpack(source)
    # CuPy divides a negative byte stride as unsigned. NumPy's multiplication wraps it back.
    strides = tuple(stride // view.itemsize for stride in view.strides)
    tensor.device_type, tensor.code = device, code
    return Memory(CPU if device in (CPU, CUDA_HOST) else CUDA, address, dtype, shape, strides, view.base)

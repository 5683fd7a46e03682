"""Large Fourier transforms by cuFFT: along one axis at a time, which a fused kernel moves to the end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from codegen.cuda.device import Device, with_device
from codegen.cuda.libraries import call_library, create_sample, matches_host, open_library, store_node
from codegen.cuda.memory import DeviceBuffer, copy
from codegen.ir import memory
from codegen.ir.dtypes import FLOAT32, UINT8, DType
from codegen.ir.node import Node, extent, index, make_buffer_node, scalar
from codegen.ir.ops import EQ, SELECT
from codegen.library.fft import FourierTransform
from codegen.runtime.backend import Backend

MIN_SIZE = 1 << 14  # elements; for fewer, making a plan takes longer than many copies to the host
_MAX_SIZE = 2**30
_MAX_PLANS = 16
_MAX_SAMPLE_RANK = 6
# The cufftType of each kind of transform. Its function is "exec_" and the kind.
_TYPES = {"r2c": 0x2A, "c2r": 0x2C, "c2c": 0x29, "d2z": 0x6A, "z2d": 0x6C, "z2z": 0x69}

plans: dict[tuple[str, int, int], tuple[int, int]] = {}  # a handle and workspace size, in order of last use


def transform(backend: Backend, library_call: FourierTransform, *operands: Any) -> Any:
    """The result, or None if the host should compute it."""
    shape = [x for x in operands if isinstance(x, int)]
    is_large = MIN_SIZE <= math.prod(shape) <= _MAX_SIZE and all(
        shape[axis] > 1 for axis in library_call.axes
    )
    if (
        is_large
        and len(shape) <= _MAX_SAMPLE_RANK
        and is_usable(backend, library_call, operands[0].dtype, len(shape))
    ):
        return _transform_axes(backend, library_call, *operands)
    return None


@cache
def is_usable(backend: Backend, library_call: FourierTransform, dtype: DType, rank: int) -> bool:
    """Whether cuFFT is installed, and gets a sample of this transform right."""
    shape = (2, 3, 2, 3, 5, 4)[-rank:]
    size = math.prod(library_call.get_spectrum_shape(shape) if library_call.is_inverse else shape)
    part_count = 1 if library_call.is_real and not library_call.is_inverse else 2
    samples = [create_sample(size, dtype, 50 * i) for i in range(part_count)]
    return matches_host(
        "cufft", library_call, partial(_transform_axes, backend, library_call), samples, dtype, shape
    )


def _transform_axes(backend: Backend, library_call: FourierTransform, *operands: Any) -> Any:
    shape = [x for x in operands if isinstance(x, int)]
    parts = [make_buffer_node(x) for x in operands if not isinstance(x, int)]
    spectrum_shape, dtype = library_call.get_spectrum_shape(shape), parts[0].dtype
    lengths = list(spectrum_shape if library_call.is_inverse else shape)
    values, order = _interleave_parts(parts), list(range(len(shape)))  # `order` lists the axes as stored
    axes = [axis % len(shape) for axis in library_call.axes]
    for axis in axes if library_call.is_inverse else axes[::-1]:
        new_order = [other for other in order if other != axis] + [axis]
        values, order = _permute_axes(values, lengths, order, new_order), new_order
        batch, kind, part_count = math.prod(lengths) // lengths[axis], "c2c", 2
        if library_call.is_real and axis == axes[-1] and library_call.is_inverse:
            values, kind, part_count = _clear_unpaired_bins(values, batch, shape[axis]), "c2r", 1
            lengths[axis] = shape[axis]
        elif library_call.is_real and axis == axes[-1]:
            kind, lengths[axis] = "r2c", spectrum_shape[axis]
        source, result = store_node(values, backend), DeviceBuffer(dtype, math.prod(lengths) * part_count)
        if source in operands:  # cuFFT may overwrite its input, which must be aligned
            source = copy(source)
        kind = kind if dtype is FLOAT32 else kind.replace("r", "d").replace("c", "z")
        _execute_plan((kind, shape[axis], batch), source, result, 1 if library_call.is_inverse else -1)
        result.error, values = source.error, make_buffer_node(result)
    values = _permute_axes(values, lengths, order, sorted(order))
    exponent = (
        0.5 if library_call.norm == "ortho" else (library_call.norm == "backward") == library_call.is_inverse
    )
    scale = scalar(dtype, math.prod(shape[axis] for axis in axes) ** -float(exponent))
    return store_node(values * scale if exponent else values, backend)


def _interleave_parts(parts: Sequence[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    lane = index(2 * parts[0].size)
    return SELECT(EQ(lane & 1, 0), *(memory.gather(part, lane >> 1) for part in parts))


def _permute_axes(
    values: Node, lengths: Sequence[int], order: Sequence[int], new_order: Sequence[int]
) -> Node:
    """Real or interleaved `values` whose axes are stored in `order`, stored in `new_order`."""
    part_count = values.size // math.prod(lengths)
    strides = {
        axis: part_count * math.prod(lengths[x] for x in order[i + 1 :]) for i, axis in enumerate(order)
    }
    new_shape = [*(lengths[axis] for axis in new_order), part_count]
    return memory.view(values, new_shape, [*(strides[axis] for axis in new_order), 1])


def _clear_unpaired_bins(spectra: Node, batch: int, length: int) -> Node:
    """Zero the imaginary parts at frequency 0 and Nyquist's. NumPy ignores them, but cuFFT may not."""
    element = memory.strided((batch, spectra.size // batch), (0, 1))
    is_unpaired = EQ(element, 1) | EQ(element, extent(length + 1 if length % 2 == 0 else 1))
    return SELECT(is_unpaired, 0, spectra)


@with_device
def _execute_plan(
    device: Device, key: tuple[str, int, int], source: Any, result: Any, direction: int
) -> None:
    """The device's lock keeps other threads from changing the plan's workspace meanwhile."""
    library, (kind, length, batch) = open_library("cufft"), key
    assert library
    cufft = library.module
    if key not in plans:
        device.wait()  # making a plan may block, and a destroyed one must not be in use
        if len(plans) >= _MAX_PLANS:
            cufft.destroy(plans.pop(next(iter(plans)))[0])
        plan = cufft.create()
        cufft.set_auto_allocation(plan, 0)
        workspace_bytes = cufft.make_plan1d(plan, length, _TYPES[kind], batch)
        cufft.set_stream(plan, int(device.stream))
        plans[key] = plan, workspace_bytes
    plan, workspace_bytes = plans[key] = plans.pop(key)
    workspace = DeviceBuffer(UINT8, workspace_bytes)
    cufft.set_work_area(plan, workspace.address)
    directions = [direction] if kind in ("c2c", "z2z") else []
    call_library(getattr(cufft, f"exec_{kind}"), plan, source, result, *directions)

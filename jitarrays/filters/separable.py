"""`resample` and `convolve`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from codegen.ir.dtypes import FLOAT32
from codegen.ir.ops import cast
from jitarrays.arrays.base import ArrayBase, Flat, is_number_list
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.autodiff.gradients import grad_enabled
from jitarrays.filters.matrices import DiagonalMatrix, EllpackMatrix, Layout, SparseMatrix, ToeplitzMatrix
from jitarrays.filters.presets import check_radius, get_preset
from jitarrays.operations.creation import ones
from jitarrays.operations.layout import concat
from jitarrays.operations.reductions import normalize_axes
from jitarrays.operations.scalar_types import promote_types
from jitarrays.tensors.borders import pad
from jitarrays.tensors.construction import as_tensor, as_tensors, contains_arrays, convert_like
from jitarrays.tensors.shapes import count_elements, parse_integers
from jitarrays.tensors.tensor import Tensor
from jitarrays.tensors.windows import correlate_axis

Matrices = Sequence[SparseMatrix]

_MAX_SHORT_AXIS = 2**15
MAX_TABLE_SIZE = 2**27  # weights for one axis
_MAX_BOUNDARY_TABLE_SIZE = 2**17  # beyond this, padding the source costs less than reading the table

# The name of each boundary in `pad` and `np.pad`.
_PAD_MODES: dict[str, Any] = {
    "zero": "constant",
    "nearest": "edge",
    "wrap": "wrap",
    "reflect": "symmetric",
    "mirror": "reflect",
}


def _check_arguments(source: Any, boundary: Any, mode: Any) -> Any:
    """Return `source` as a tensor."""
    is_supported = isinstance(source, (Tensor, Flat)) or is_number_list(source)
    if not is_supported or source.descriptor.dtype.kind not in "fc":
        raise OperandError(
            f"source must be a floating-point tensor or 1D array, not {get_type_name(type(source))}."
        )
    if not isinstance(boundary, str) or boundary not in _PAD_MODES:
        raise OperandError(f"boundary must be one of {', '.join(map(repr, _PAD_MODES))}, not {boundary!r}.")
    if mode not in (None, "evaluated", "symbolic"):
        raise OperandError(f"mode must be 'evaluated', 'symbolic' or None, not {mode!r}.")
    return as_tensor(source)


def _check_table_size(size: float) -> None:
    if size > MAX_TABLE_SIZE:
        raise OperandError(
            f"The filter needs {size:.3g} weights for one axis; the limit is {MAX_TABLE_SIZE}."
        )


def _invert_sums(sums: NDArray[Any]) -> NDArray[Any]:
    if not sums.all():
        raise OperandError(
            f"The weights of output sample {np.argmin(sums != 0)} add up to 0, so they cannot be normalized."
        )
    return 1 / sums


def _multiply_axis(tensor: Any, axis: int, matrices: Matrices, mode: str | None) -> Any:
    before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
    shape = (*before, matrices[-1].row_count, *after)
    count_elements(shape)
    layout = Layout(math.prod(before), math.prod(after), tensor.descriptor.backend, mode == "symbolic")
    results = []
    for part in tensor.parts(whole=True):
        result = cast(part, FLOAT32) if part.dtype.is_low_precision else part
        for matrix in matrices:
            result = matrix.multiply(result, layout)
        results.append(cast(result, part.dtype))
    return tensor.of(results, shape)


def _cache_matrices(build: Callable[..., Matrices]) -> Callable[..., Matrices]:
    """Cache many results for short axes, and few for long ones, as the first two arguments tell."""
    short, long = lru_cache(32)(build), lru_cache(2)(build)
    return lambda *arguments: (short if max(arguments[:2]) <= _MAX_SHORT_AXIS else long)(*arguments)


def _make_columns(first_columns: NDArray[Any], tap_count: int, length: int, boundary: str) -> NDArray[Any]:
    """The sample that each tap of each row reads, on an axis that `boundary` extends."""
    margin = max(-first_columns[0], first_columns[-1] + tap_count - length, 0)
    samples = np.pad(np.arange(length, dtype=np.uint32), margin, _PAD_MODES[boundary])
    return sliding_window_view(samples, tap_count)[first_columns + margin].T


def _find_offsets(source_length: int, length: int, radius: float) -> tuple[int, NDArray[Any]]:
    """All offsets in (-radius, radius] from an output to an input sample, and the step of the first.

    Samples lie at the centres of their cells, and the unit is the larger cell. Input `i` and output `j` are
    `(i * length - j * source_length) / gcd(source_length, length)` steps apart.
    """
    unit, step = 2 * max(source_length, length), 2 * math.gcd(source_length, length)
    _check_table_size(radius * unit + length)
    shift = length - source_length
    first, last = (math.floor((end * unit - shift) / step) for end in (-radius, radius))
    return first + 1, (np.arange(first + 1, last + 1) * step + shift) / unit


@_cache_matrices
def _get_resampling(
    source_length: int, length: int, filter: str | tuple[float, ...], radius: float, boundary: str
) -> Matrices:
    """`filter` is the name of a preset, or a function's values at the offsets of `_find_offsets`."""
    first_step, offsets = _find_offsets(source_length, length, radius)
    values = get_preset(filter).evaluate(offsets) if isinstance(filter, str) else np.array(filter)
    divisor = math.gcd(source_length, length)
    phase_count = length // divisor
    first_columns, phases = np.divmod(
        -first_step - np.arange(length) * (source_length // divisor), phase_count
    )
    first_columns = -first_columns  # the quotient is now rounded up
    weights = np.pad(values, (0, -len(values) % phase_count)).reshape(-1, phase_count).take(phases, 1)
    if boundary == "zero":
        taps = np.arange(len(weights))[:, None]
        weights[(taps < -first_columns) | (taps >= source_length - first_columns)] = 0
    weights *= _invert_sums(weights.sum(0))
    columns = _make_columns(first_columns, len(weights), source_length, boundary)
    return [EllpackMatrix(source_length, columns, weights)]


@operation
def resample(
    source: Any,
    shape: Sequence[int],
    filter: str | Callable[[float], float] = "cubic",
    filter_radius: float | None = None,
    boundary: str = "zero",
    mode: str | None = None,
) -> Any:
    """A tensor or a 1D array at the resolution `shape`. Axes that keep their length are not filtered.

    `filter` is "box", "linear", "hamming", "cubic", "lanczos", "gaussian", or a function with its
    `filter_radius`. `boundary` is as in `convolve`, but the weights of each output always add up to 1.
    """
    tensor, shape = _check_arguments(source, boundary, mode), parse_integers(shape, "the shape")
    if len(shape) != tensor.ndim or min((*shape, *tensor.shape), default=1) < 1:
        raise OperandError(
            f"Cannot resample the shape {tensor.shape} to {shape}: both need the same number of axes, "
            "and every length must be at least 1."
        )
    count_elements(shape)
    if callable(filter):
        radius = check_radius(filter_radius)
    elif filter_radius is None:
        radius = get_preset(filter).radius
    else:
        raise OperandError(f"filter_radius must be None for the preset {filter!r}, not {filter_radius!r}.")
    # Inner axes are the slowest to filter, so they shrink last and grow first.
    shrinking = [axis for axis, length in enumerate(shape) if length < tensor.shape[axis]]
    growing = [axis for axis, length in enumerate(shape) if length > tensor.shape[axis]]
    for axis in shrinking + growing[::-1]:
        lengths = tensor.shape[axis], shape[axis]
        values: Any = filter
        if callable(filter):  # sampled on each call, since its values may change
            values = list(map(filter, _find_offsets(*lengths, radius)[1].tolist()))
            if grad_enabled(values):
                raise OperandError(
                    "filter returns tracked values, but only source is differentiable. "
                    "Detach them, or apply the filter with convolve()."
                )
            values = tuple(map(float, values))
        tensor = _multiply_axis(tensor, axis, _get_resampling(*lengths, values, radius, boundary), mode)
    return convert_like(source, +tensor)


@lru_cache(32)
def _sample_preset(name: str, scale: float) -> tuple[tuple[float, ...], int]:
    evaluate, radius = get_preset(name)
    _check_table_size(2 * radius * scale)
    offsets = np.arange(math.floor(-radius * scale) + 1, math.floor(radius * scale) + 1)
    weights = evaluate(offsets / scale)
    first, last = np.flatnonzero(weights)[[0, -1]]
    return tuple(weights[first : last + 1].tolist()), int(offsets[first])


def _sample_filter(filter: Any, radius: Any, backend: str) -> tuple[Any, int]:
    """The weights of consecutive input samples, and the offset of the first from the output sample.

    They are a tensor if they are tracked or on the JIT `backend` already, and otherwise a tuple of floats.
    """
    if isinstance(filter, str):
        return _sample_preset(filter, 1.0 if radius is None else check_radius(radius))
    if callable(filter):
        extent = math.floor(check_radius(radius))
        _check_table_size(2 * extent)
        filter = [filter(float(offset)) for offset in range(-extent, extent + 1)]
        if not grad_enabled(filter):
            return tuple(map(float, filter[::-1])), -extent
    elif radius is not None:
        raise OperandError(f"filter_radius must be None for a sequence of weights, not {radius!r}.")
    if contains_arrays(filter):
        filter = concat([weight.reshape(1) for weight in as_tensors(filter)])
    is_on_backend = isinstance(filter, ArrayBase) and filter.descriptor.backend == backend != "scalar"
    weights = as_tensor(filter) if is_on_backend or grad_enabled(filter) else np.asarray(filter)
    if weights.ndim != 1 or not weights.size or weights.dtype.kind not in "biuf":
        raise OperandError(
            "filter must be a preset's name, a function, or a 1D sequence of real numbers, not "
            f"{get_type_name(type(filter))} of shape {weights.shape} and dtype {weights.dtype}."
        )
    taps = weights[::-1]
    return taps if isinstance(taps, Tensor) else tuple(taps.astype(float).tolist()), -(len(taps) // 2)


@_cache_matrices
def _get_convolution(
    length: int, first_offset: int, weights: tuple[float, ...], boundary: str, normalize: bool
) -> Matrices:
    """The factors of a convolution. If the first has more than `length` columns, the source needs padding."""
    values = np.array(weights)
    if boundary != "zero":
        values = values * _invert_sums(values.sum(keepdims=True)) if normalize else values
        if length * len(values) > _MAX_BOUNDARY_TABLE_SIZE:
            return [ToeplitzMatrix(length, length + len(values) - 1, values, 0)]
        columns = _make_columns(np.arange(length) + first_offset, len(values), length, boundary)
        return [EllpackMatrix(length, columns, np.broadcast_to(values[:, None], columns.shape))]
    matrices: list[SparseMatrix] = [ToeplitzMatrix(length, length, values, first_offset)]
    if normalize:
        first_taps, totals = -first_offset - np.arange(length), np.concatenate([[0], np.cumsum(values)])
        start, stop = (totals.take(first_taps + end, mode="clip") for end in (0, length))
        matrices.append(DiagonalMatrix(_invert_sums(stop - start)))
    return matrices


def _pad_axis(tensor: Any, axis: int, before: int, tap_count: int, boundary: str) -> Any:
    """`tensor` with the samples that `tap_count` taps read past both ends of `axis`."""
    margins = [(before, tap_count - 1 - before) if i == axis else (0, 0) for i in range(tensor.ndim)]
    return pad(tensor, margins, _PAD_MODES[boundary])


def _convolve_traced(tensor: Any, weights: Any, axes: Sequence[int], boundary: str, normalize: bool) -> Any:
    """The convolution with a tensor of `weights`, whose values are not read on the host."""

    def filter_axis(values: Any, axis: int) -> Any:
        return correlate_axis(_pad_axis(values, axis, len(taps) // 2, len(taps), boundary), taps, axis)

    dtype = tensor.dtype
    result = tensor.astype(promote_types(dtype, FLOAT32))
    taps = weights.astype(get_real_dtype(result.dtype))
    for axis in axes:
        result = filter_axis(result, axis)
        if normalize:
            sums = filter_axis(ones(type(taps), tensor.shape[axis]), 0)
            result = result / sums.reshape(-1, *[1] * (tensor.ndim - 1 - axis))
    return result.astype(dtype)


@operation
def convolve(
    source: Any,
    filter: str | Callable[[float], Any] | Sequence[Any] | ArrayBase,
    filter_radius: float | None = None,
    *,
    axis: int | tuple[int, ...] | None = None,
    boundary: str = "zero",
    normalize: bool = False,
    mode: str | None = None,
) -> Any:
    """A tensor or a 1D array convolved with a 1D filter along each `axis`, or all of them.

    `filter` is a sequence of weights, a function that is sampled at the integers within `filter_radius`, or a
    preset of `resample` that is stretched by `filter_radius`. `boundary` is "zero", "nearest", "wrap",
    "reflect" or "mirror", as in `scipy.ndimage`. With `normalize`, the weights of each output add up to 1.
    Gradients reach both `source` and the weights.
    """
    tensor = _check_arguments(source, boundary, mode)
    axes = [index for index in normalize_axes(axis, tensor.ndim) if tensor.size]
    weights, first_offset = _sample_filter(filter, filter_radius, tensor.descriptor.backend)
    if isinstance(weights, Tensor):
        return convert_like(source, _convolve_traced(tensor, weights, axes, boundary, bool(normalize)))
    for index in axes:
        matrices = _get_convolution(tensor.shape[index], first_offset, weights, boundary, bool(normalize))
        if matrices[0].column_count > tensor.shape[index]:
            tensor = _pad_axis(tensor, index, -first_offset, len(weights), boundary)
        tensor = _multiply_axis(tensor, index, matrices, mode)
    return convert_like(source, +tensor)

"""Discrete Fourier transforms, with NumPy's conventions. Single precision stays single precision."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from codegen.ir.dtypes import FLOAT32
from codegen.ir.ops import cast
from codegen.library.fft import ADJOINT_NORMS, FourierTransform
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy import creation, manipulation
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.elementwise import where
from jitarrays.tensors.numpy_types import cast_to_inexact
from jitarrays.tensors.shapes import count_elements, parse_integers, resolve_axes, resolve_axis
from jitarrays.tensors.windows import slice_axis

__all__ = [
    *("fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft"),
    *("irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn"),
]


def _parse_norm(norm: str | None) -> str:
    if norm is not None and norm not in ADJOINT_NORMS:
        raise OperandError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return norm or "backward"


def _resize(x: Any, shape: Sequence[int]) -> Any:
    """`x` cropped, or padded with zeros, at the end of each axis."""
    for axis, length in enumerate(shape):
        x = slice_axis(x, axis, 0, length) if length < x.shape[axis] else x
    widths = [(0, length - own) for length, own in zip(shape, x.shape, strict=True)]
    return manipulation.pad(x, widths) if any(width for _, width in widths) else x


def _transform(a: Any, s: Any, axes: Any, norm: str | None, is_inverse: bool, is_real: bool) -> Any:
    x = cast_to_inexact(a)
    if is_real and not is_inverse and x.dtype.kind == "c":
        raise OperandError(
            f"A real FFT needs a real tensor, not one of {x.dtype}. Use fft(), or pass x.real."
        )
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = [resolve_axis(axis, x.ndim) - x.ndim for axis in parse_integers(axes, "the axes")]
    lengths = [None] * len(axes) if s is None else [n if n is None else operator.index(n) for n in s]
    if len(lengths) != len(axes):
        raise OperandError(f"s has {len(lengths)} lengths, but there are {len(axes)} axes.")
    if not axes:
        return +x
    if len(set(axes)) < len(axes):  # NumPy transforms a repeated axis again
        if is_real and is_inverse:
            x = _transform(x, lengths[:1], axes[:1], norm, True, False)
            return _transform(x, lengths[1:], axes[1:], norm, True, True)
        x = _transform(x, lengths[-1:], axes[-1:], norm, is_inverse, is_real)
        return _transform(x, lengths[:-1], axes[:-1], norm, is_inverse, False)
    shape = list(x.shape)
    if is_real and is_inverse and lengths[-1] is None:
        shape[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = shape[axis] if length is None or length == -1 else length
        if shape[axis] < 1:
            raise OperandError(f"An FFT needs at least 1 point along axis {axis}, not {shape[axis]}.")
    count_elements(tuple(shape))
    library_call = FourierTransform(tuple(axes), is_inverse, is_real, _parse_norm(norm))
    spectrum_shape = library_call.get_spectrum_shape(shape)
    x = _resize(x, spectrum_shape if is_inverse else shape)
    parts = [cast(part, FLOAT32) if part.dtype.is_low_precision else part for part in x.parts(whole=True)]
    parts = library_call.split_result(library_call.make_node(parts, shape))
    return x.of(parts, tuple(shape) if is_inverse else spectrum_shape)


def _define_transforms(name: str, summary: str, is_inverse: bool, is_real: bool) -> Any:
    """The functions for one axis, for two and for any number."""

    def along_one(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
        if n is not None and n < 1:
            raise OperandError(f"{name}(): n must be at least 1, not {n}.")
        return _transform(a, [n], [axis], norm, is_inverse, is_real)

    def along_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Any:
        return _transform(a, s, axes, norm, is_inverse, is_real)

    def along_all(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
        return _transform(a, s, axes, norm, is_inverse, is_real)

    functions = along_one, along_two, along_all
    for function, suffix, detail in zip(
        functions, ("", "2", "n"), ("`axis`", "`axes`", "`axes`"), strict=True
    ):
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"{summary} along {detail}, as `numpy.fft.{name}{suffix}`."
    return functions


fft, fft2, fftn = _define_transforms("fft", "The spectrum", False, False)
ifft, ifft2, ifftn = _define_transforms("ifft", "The signal of a spectrum", True, False)
rfft, rfft2, rfftn = _define_transforms("rfft", "The half spectrum of a real signal", False, True)
irfft, irfft2, irfftn = _define_transforms("irfft", "The real signal of a half spectrum", True, True)


def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return irfft(cast_to_inexact(a).conj(), n, axis, ADJOINT_NORMS[_parse_norm(norm)])


def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The inverse of `hfft`."""
    return rfft(a, n, axis, ADJOINT_NORMS[_parse_norm(norm)]).conj()


def _scale_frequencies(indices: Any, n: int, d: Any, dtype: Any) -> Any:
    if operator.index(n) < 1:
        raise OperandError(f"The number of points must be at least 1, not {n}.")
    return asarray(indices * (1 / (n * d)), dtype)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    """The frequencies of `fft` for `n` points at the spacing `d`."""
    indices = creation.arange(n, dtype="float64", device=device)
    return _scale_frequencies(where(indices < (n + 1) // 2, indices, indices - n), n, d, dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    """The frequencies of `rfft` for `n` points at the spacing `d`."""
    return _scale_frequencies(creation.arange(n // 2 + 1, dtype="float64", device=device), n, d, dtype)


def _shift(x: Any, axes: Any, direction: int) -> Any:
    x = asarray(x)
    axes = tuple(range(x.ndim)) if axes is None else resolve_axes(axes, x.ndim)
    return manipulation.roll(x, [x.shape[axis] // 2 * direction for axis in axes], axes) if axes else +x


def fftshift(x: Any, axes: Any = None) -> Any:
    """`x` with the frequency 0 moved to the centre of `axes`, by default of all."""
    return _shift(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Any:
    """The inverse of `fftshift`."""
    return _shift(x, axes, -1)

"""Linear layers, activations and frequency encodings. Each takes a `CoopVec` or a tensor."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.ir import ops
from codegen.ir.dtypes import FLOAT32, UINT64
from codegen.ir.elementary import COS, SIN
from codegen.ir.node import Node
from jitarrays.arrays.base import get_retyped_class
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import fma
from jitarrays.nn.modules import Module
from jitarrays.nn.operators import Map
from jitarrays.nn.storage import Matrix, get_index
from jitarrays.nn.vectors import CoopVec, apply_operator, cast, check_width, make_elementwise_function
from jitarrays.nn.views import MatrixView, matvec, view
from jitarrays.operations.creation import zeros
from jitarrays.operations.elementary import exp, exp2, tanh
from jitarrays.random.generator import Generator
from jitarrays.tensors.tensor import Tensor, get_tensor_class

_MAX_OCTAVES = 64


def apply_to_columns(layer: Module, function: Callable[[CoopVec], CoopVec], arg: Any) -> Any:
    """`function(arg)` for a vector; for a tensor of shape (features, samples), that of each column."""
    if isinstance(arg, CoopVec):
        return function(arg)
    name = type(layer).__name__
    if not isinstance(arg, Tensor) or not arg.descriptor.is_jit:
        raise OperandError(f"{name}(): expected a CoopVec or a JIT tensor, not a {get_type_name(type(arg))}.")
    if arg.ndim != 2 or not arg.shape[0]:
        raise OperandError(f"{name}(): expected a tensor of shape (features, samples), not {arg.shape}.")
    result = function(CoopVec.of(type(arg.array), Matrix(arg.get_real_node(), arg.shape[0])))
    cls = get_tensor_class(result.type.descriptor)
    return cls.of([result.storage.matrix], (len(result), arg.shape[1]))


class Linear(Module):
    """`weights @ x + bias`.

    `in_features=-1` takes the width of the previous layer, and `out_features=-1` keeps the width. `alloc`
    draws the weights uniformly from [-k, k] with k = 1 / sqrt(in_features), and sets the bias to 0.
    """

    def __init__(self, in_features: int = -1, out_features: int = -1, bias: bool = True) -> None:
        for width in in_features, out_features:
            if operator.index(width) != -1:
                check_width("Linear", width)
        self.config = operator.index(in_features), operator.index(out_features), bool(bias)
        self.weights: Any = None
        self.bias: Any = None

    def _alloc(self, dtype: Any, size: int, rng: Generator, /) -> tuple[Module, int]:
        in_features, out_features, has_bias = self.config
        if in_features < 0 and size < 0:
            raise OperandError(f"The input width of {self!r} is unknown. Pass it to alloc() as size.")
        if 0 <= size != in_features >= 0:
            raise OperandError(f"{self!r} takes shape ({in_features},), but its input has shape ({size},).")
        in_features = max(in_features, size)
        out_features = in_features if out_features < 0 else out_features
        check_width("Linear", in_features)
        result, bound = copy.copy(self), 1 / math.sqrt(in_features)
        result.config = in_features, out_features, has_bias
        result.weights = rng.uniform(dtype, (out_features, in_features), -bound, bound)
        result.bias = zeros(dtype, (out_features,)) if has_bias else None
        return result, out_features

    def __call__(self, arg: Any, /) -> Any:
        if self.weights is None:
            raise OperandError(f"{self!r} has no weights. Call net = net.alloc(TensorXf, size) first.")
        weights, bias = self.weights, self.bias
        if not isinstance(weights, MatrixView):
            weights = view(weights)
        if bias is not None and not isinstance(bias, MatrixView):
            bias = view(bias)
        return apply_to_columns(self, lambda x: matvec(weights, x, bias), arg)

    def __repr__(self) -> str:
        in_features, out_features, has_bias = self.config
        option = "" if has_bias else ", bias=False"
        return f"Linear(in_features={in_features}, out_features={out_features}{option})"


_relu = make_elementwise_function("relu", lambda x: ops.SELECT(x < 0, 0, x))
_leaky_relu = make_elementwise_function("leaky_relu", lambda x, slope: ops.SELECT(x < 0, x * slope, x))


class ReLU(Module):
    """`max(x, 0)`, with slope 1 at 0."""

    def __call__(self, arg: Any, /) -> Any:
        return _relu(arg)


class LeakyReLU(Module):
    """`x` where it is at least 0, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: Any = 0.01) -> None:
        self.negative_slope = negative_slope

    def __call__(self, arg: Any, /) -> Any:
        return _leaky_relu(arg, self.negative_slope)


class Exp(Module):
    """`exp(x)`."""

    def __call__(self, arg: Any, /) -> Any:
        return exp(arg)


class Exp2(Module):
    """`2 ** x`."""

    def __call__(self, arg: Any, /) -> Any:
        return exp2(arg)


class Tanh(Module):
    """`tanh(x)`."""

    def __call__(self, arg: Any, /) -> Any:
        return tanh(arg)


class ScaleAdd(Module):
    """`x * scale + offset`. Either may be None."""

    def __init__(self, scale: Any = None, offset: Any = None) -> None:
        self.scale, self.offset = scale, offset

    def __call__(self, arg: Any, /) -> Any:
        if self.scale is None:
            return arg if self.offset is None else arg + self.offset
        return arg * self.scale if self.offset is None else fma(arg, self.scale, self.offset)


class Cast(Module):
    """Converts the components to the array class `dtype`."""

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def __call__(self, arg: Any, /) -> Any:
        if self.dtype is None:
            return arg
        return (
            get_retyped_class(arg, self.dtype.dtype)(arg)
            if isinstance(arg, Tensor)
            else cast(arg, self.dtype)
        )

    def __repr__(self) -> str:
        return f"Cast(dtype={getattr(self.dtype, '__name__', None)})"


@dataclass(frozen=True)
class Octaves(Map):
    """A pair of waves for each component and octave."""

    octave_count: int
    shift: float
    _compute_waves: Callable[[Node], Sequence[Node]]  # from a phase in [-0.5, 0.5]

    def compute_group(self, group_index: Node, *operands: Node) -> Sequence[Node]:
        dtype = FLOAT32 if self.dtype.is_low_precision else self.dtype
        octave = ops.MOD(group_index, get_index(self.octave_count))
        phase = _wrap_phase(ops.cast(operands[0], dtype) * ops.cast(1 << ops.cast(octave, UINT64), dtype))
        if self.shift:
            phase = _wrap_phase(ops.FMA(ops.cast(octave, dtype), self.shift, phase))
        return [ops.cast(wave, self.dtype) for wave in self._compute_waves(phase)]


def _wrap_phase(phase: Node) -> Node:
    return phase - ops.ROUND(phase)


class _FrequencyEncoding(Module):
    @staticmethod
    def _compute_waves(phase: Node) -> Sequence[Node]:
        """The sine-like and the cosine-like wave at a `phase` in [-0.5, 0.5]."""
        raise NotImplementedError

    def __init__(self, octaves: int = 0, shift: float = 0) -> None:
        if not 0 <= operator.index(octaves) <= _MAX_OCTAVES:
            raise OperandError(f"octaves must be at most {_MAX_OCTAVES} and not negative, but is {octaves}.")
        self.octaves, self.shift, self.channels = operator.index(octaves), float(shift), -1

    def _alloc(self, dtype: Any, size: int, rng: Generator, /) -> tuple[Module, int]:
        result = copy.copy(self)
        result.channels = size
        return result, 2 * self.octaves * size if size >= 0 else -1

    def __call__(self, arg: Any, /) -> Any:
        return apply_to_columns(self, self._encode, arg)

    def _encode(self, x: CoopVec) -> CoopVec:
        width, cls = 2 * self.octaves * len(x), type(self)
        check_width(cls.__name__, width)
        if not x.type.dtype.is_float:
            raise OperandError(f"{cls.__name__}(): the input must hold floats, not {x.type.dtype}.")
        waves = Octaves(x.type.dtype, width, 2, int(self.octaves), float(self.shift), cls._compute_waves)
        return apply_operator(waves, x.type, [x])

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(octaves={self.octaves}, shift={self.shift:g}, "
            f"in_channels={self.channels}, out_features={2 * self.octaves * self.channels})"
        )


class SinEncode(_FrequencyEncoding):
    """For each component `x` and each `i` below `octaves`, the sine and cosine of `2π (2**i x + i shift)`."""

    @staticmethod
    def _compute_waves(phase: Node) -> Sequence[Node]:
        angle = phase * math.tau
        return SIN(angle), COS(angle)


class TriEncode(_FrequencyEncoding):
    """As `SinEncode`, with triangle waves that have the same extrema and zeros."""

    @staticmethod
    def _compute_waves(phase: Node) -> Sequence[Node]:
        return [ops.FMA(ops.ABS(x), -4, 1) for x in (_wrap_phase(phase - 0.25), phase)]

"""The methods of a generator that draw from distributions with array parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import FLOAT64, UINT32, UINT64
from codegen.ir.errors import DomainError
from codegen.ir.node import Node, constant
from codegen.ir.ops import MINIMUM, SELECT, both, cast
from codegen.runtime.checks import make_check, merge_lanes
from jitarrays.arrays.base import class_of
from jitarrays.arrays.containers import list_flat_arrays, map_arrays
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError
from jitarrays.autodiff.gradients import detach
from jitarrays.operations.creation import Shape, as_shape, zeros
from jitarrays.operations.elementary import exp
from jitarrays.random import rejection, variates
from jitarrays.random.engine import get_result_descriptor
from jitarrays.tensors.views import View
from jitarrays.tracing import regions
from jitarrays.tracing.sites import format_user_line


def _guard(value: Node, is_valid: Node, requirement: str) -> Node:
    """`value`, which raises DomainError when it is read unless `is_valid` holds in all active lanes."""
    name, condition = requirement.split(": ")
    active = regions.get_active_mask()
    failed = both(active if active.flags or active.size == value.size else merge_lanes(active), ~is_valid)
    return SELECT(make_check(failed, f"{name} at {format_user_line()}: {condition}.", DomainError), 0, value)


class Distributions:
    """Part of `Generator`. Parameters broadcast to `shape`; invalid ones raise ValueError when read."""

    integers: Callable[..., Any]

    def _draw_elements(
        self, cls: Any, kinds: str, shape: Shape, formula: Callable[..., Node], *parameters: Any
    ) -> Any:
        """An array of `formula(key, *parameters)` on float64 nodes, with a random key for each element."""
        descriptor = get_result_descriptor(cls, kinds)
        is_number = descriptor.is_leaf and not descriptor.is_jit
        is_tensor = descriptor.kind is TENSOR or not descriptor.is_jit
        plain = descriptor.with_shape(() if is_tensor else descriptor.shape)
        plain = plain._replace(kind=TENSOR) if is_tensor else plain
        if is_tensor:
            shape = () if is_number else zeros(cls, as_shape(shape)).shape
        keys = self.integers(class_of(plain.with_dtype(UINT64)), shape, 2**64)
        wide = class_of(plain.with_dtype(FLOAT64))
        arrays = [wide(parameter) + zeros(wide, keys.shape) for parameter in parameters]
        if any(array.shape != keys.shape for array in arrays):
            raise OperandError(
                f"The parameters of the distribution must broadcast to the shape {keys.shape}."
            )
        if is_tensor:
            node = formula(*[array.parts()[0] for array in (keys, *arrays)])
            result = wide.of([cast(node, descriptor.dtype)], keys.shape)
            return result.item() if is_number else result if descriptor.kind is TENSOR else cls(result)
        columns = zip(*map(list_flat_arrays, (keys, *arrays)), strict=True)
        flat = class_of(descriptor.with_shape(()))
        return cls(
            map_arrays(lambda _: flat.of(cast(formula(*[x.node for x in next(columns)]), flat.dtype)), keys)
        )

    def gamma(self, dtype: Any, shape: Shape, concentration: Any, scale: Any = 1.0) -> Any:
        """Gamma numbers with the mean `concentration * scale`. Gradients flow to both."""

        def formula(key: Node, concentration: Node, scale: Node) -> Node:
            is_valid = (concentration > 0) & (concentration < math.inf) & (scale >= 0)
            requirement = "gamma(): concentration must be positive and finite, and scale must not be negative"
            return _guard(rejection.draw_gamma(key, concentration) * scale, is_valid, requirement)

        return self._draw_elements(dtype, "f", shape, formula, concentration, scale)

    def beta(self, dtype: Any, shape: Shape, a: Any, b: Any) -> Any:
        """Beta numbers with the mean `a / (a + b)`. Gradients flow to both."""

        def formula(key: Node, a: Node, b: Node) -> Node:
            is_valid = (a > 0) & (b > 0) & (a + b < math.inf)
            return _guard(
                rejection.draw_beta(key, a, b), is_valid, "beta(): a and b must be positive and finite"
            )

        return self._draw_elements(dtype, "f", shape, formula, a, b)

    def poisson(self, dtype: Any, shape: Shape, lam: Any = 1.0) -> Any:
        """Poisson counts with the mean `lam`, in an integer or a float class."""
        result_dtype = get_result_descriptor(dtype, "iuf").dtype
        limit = min(result_dtype.limits[1], rejection.MAX_POISSON_RATE)

        def formula(key: Node, rate: Node) -> Node:
            count = rejection.draw_poisson(key, rate)
            requirement = f"poisson(): lam must not be negative, and the counts must not exceed {limit}"
            return _guard(count, (rate >= 0) & (count <= limit), requirement)

        return self._draw_elements(dtype, "iuf", shape, formula, lam)

    def categorical(self, dtype: Any, shape: Shape, logits: Any) -> Any:
        """Indices along the last axis of the tensor `logits`, with the probabilities `softmax(logits, -1)`.

        The other axes of `logits` broadcast to `shape`.
        """
        descriptor = get_result_descriptor(dtype, "iu")
        tensor_class = class_of(descriptor.with_shape(()).with_dtype(FLOAT64)._replace(kind=TENSOR))
        logits = tensor_class(detach(logits))
        count = logits.shape[-1] if logits.ndim else 0
        if not 0 < count <= descriptor.dtype.limits[1] + 1:
            raise OperandError(
                f"categorical(): logits of shape {logits.shape} have no {descriptor.dtype} indices."
            )
        sums = exp(logits - logits.max(-1, keepdims=True)).cumsum(-1).parts()[0]
        starts = View(logits.shape[:-1], View.dense(logits.shape).strides[:-1])

        def formula(key: Node, start: Node) -> Node:
            start = cast(start, UINT32)
            total, result = memory.gather(sums, start + (count - 1)), constant(UINT32, 0)
            target = variates.to_uniform(key, FLOAT64) * total
            for bit in reversed(range((count - 1).bit_length())):  # count the sums up to `target`
                probe = MINIMUM(result + ((1 << bit) - 1), count - 1)
                result = SELECT(memory.gather(sums, start + probe) <= target, probe + 1, result)
            return _guard(
                result, total > 0, "categorical(): the maximum of each row of logits must be finite"
            )

        offsets = tensor_class.of([cast(starts.indices(), FLOAT64)], starts.shape) if starts.shape else 0
        return self._draw_elements(dtype, "iu", shape, formula, offsets)

"""The update rules."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from codegen.ir.node import Node
from codegen.ir.ops import FLOATS, SQRT
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.autodiff.gradients import detach
from jitarrays.operations import reductions
from jitarrays.operations.arithmetic import maximum
from jitarrays.operations.elementary import expm1, sqrt
from jitarrays.opt.optimizer import Moments, Optimizer, ParameterState, Rate
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.recording import apply_symbolically

Parameters = Mapping[str, Any] | None


def _check_range(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise OperandError(f"{name} must be in [0, {below}), not {value}.")
    return value


def _descend_scaled(value: Node, rate: Node, direction: Node, square: Node, epsilon: Node) -> Node:
    return value - rate * (direction / (SQRT(square) + epsilon))


_weighted_sum = Elementwise("step", "", lambda a, x, b, y: a * x + b * y, FLOATS, composite=True)
_scaled_descent = Elementwise("step", "", _descend_scaled, FLOATS, composite=True)


def _update_average(mean: Any, sample: Any, decay: float) -> Any:
    return _weighted_sum(decay, mean, 1 - decay, sample)


def _compute_bias_correction(decay: float, steps: Any) -> Any:
    """`1 - decay**steps`, the total weight of a moving average. It is a number if `steps` is."""
    if isinstance(steps, int):
        return 1 - apply_symbolically(float, decay) ** steps
    return -expm1(steps * (math.log(decay) if decay else -math.inf))


class SGD(Optimizer):
    """Gradient descent, optionally with momentum, which may be of Nesterov's kind."""

    def __init__(
        self,
        lr: Rate,
        params: Parameters = None,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        mask_updates: bool = False,
        promote_fp16: bool = True,
    ) -> None:
        if nesterov and not momentum:
            raise OperandError("nesterov=True needs a momentum above 0.")
        self.momentum, self.nesterov = _check_range("momentum", momentum), nesterov
        self._moment_count = int(momentum > 0)
        super().__init__(lr, params, mask_updates=mask_updates, promote_fp16=promote_fp16)

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        direction, moments = self._compute_direction(gradient, moments)
        return value - lr * direction, moments

    def _compute_direction(self, gradient: Any, moments: Moments) -> tuple[Any, Moments]:
        if not self.momentum and not moments:
            return gradient, ()
        velocity = self.momentum * moments[0] + gradient if moments else gradient
        return self.momentum * velocity + gradient if self.nesterov else velocity, (velocity,)


class RMSProp(Optimizer):
    """Divides the gradient by the root of a moving average of its square, which decays by `alpha`."""

    _moment_count = 1

    def __init__(
        self,
        lr: Rate,
        params: Parameters = None,
        *,
        alpha: float = 0.99,
        epsilon: float = 1e-8,
        mask_updates: bool = False,
        promote_fp16: bool = True,
    ) -> None:
        self.alpha, self.epsilon = _check_range("alpha", alpha, 1), _check_range("epsilon", epsilon)
        super().__init__(lr, params, mask_updates=mask_updates, promote_fp16=promote_fp16)

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        square = _update_average(moments[0], gradient * gradient, self.alpha)
        return _scaled_descent(value, lr, gradient, square, self.epsilon), (square,)


class Adam(Optimizer):
    """Kingma and Ba's method: moving averages of the gradient and its square, corrected for their start at 0.

    `uniform` scales all elements of a parameter by their largest mean square. `amsgrad` scales each by
    the largest that it ever had.
    """

    _counts_steps = True

    def __init__(
        self,
        lr: Rate,
        params: Parameters = None,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        mask_updates: bool = False,
        promote_fp16: bool = True,
        uniform: bool = False,
        amsgrad: bool = False,
    ) -> None:
        self.beta_1, self.beta_2 = _check_range("beta_1", beta_1, 1), _check_range("beta_2", beta_2, 1)
        self.epsilon, self.uniform = _check_range("epsilon", epsilon), uniform
        self.amsgrad, self._moment_count = amsgrad, 3 if amsgrad else 2
        super().__init__(lr, params, mask_updates=mask_updates, promote_fp16=promote_fp16)

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        mean = _update_average(moments[0], gradient, self.beta_1)
        square = _update_average(moments[1], gradient * gradient, self.beta_2)
        moments = (mean, square, *(maximum(peak, square) for peak in moments[2:]))
        scale = (
            reduce(maximum, map(reductions.max, list_flat_arrays(moments[-1])))
            if self.uniform
            else moments[-1]
        )
        steps = steps if isinstance(steps, int) else type(lr)(steps)
        # Both corrections are folded into the two scalars, which saves two divisions for each element.
        root = _compute_bias_correction(self.beta_2, steps) ** 0.5
        rate = lr * (root / _compute_bias_correction(self.beta_1, steps))
        return _scaled_descent(
            value, rate, mean, scale, apply_symbolically(float, self.epsilon) * root
        ), moments


class AdamW(Adam):
    """`Adam`, with each step also shrinking the parameters by `lr * weight_decay` of themselves."""

    def __init__(
        self,
        lr: Rate,
        params: Parameters = None,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        mask_updates: bool = False,
        promote_fp16: bool = True,
        uniform: bool = False,
        amsgrad: bool = False,
    ) -> None:
        self.weight_decay = _check_range("weight_decay", weight_decay)
        super().__init__(
            lr,
            params,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            mask_updates=mask_updates,
            promote_fp16=promote_fp16,
            uniform=uniform,
            amsgrad=amsgrad,
        )

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        return super()._update(value - lr * self.weight_decay * value, gradient, lr, steps, moments)


class Muon(SGD):
    """For matrices, held as tensors with two axes: SGD's step, with its singular values moved close to 1.

    That takes `ns_steps` Newton-Schulz iterations. `weight_decay` is as in `AdamW`.
    """

    _extract_operand = staticmethod(partial(detach, preserve_type=False))

    def __init__(
        self,
        lr: Rate,
        params: Parameters = None,
        *,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_steps: int = 5,
        weight_decay: float = 0.0,
        mask_updates: bool = False,
        promote_fp16: bool = True,
    ) -> None:
        self.ns_steps = int(_check_range("ns_steps", ns_steps))
        self.weight_decay = _check_range("weight_decay", weight_decay)
        super().__init__(
            lr,
            params,
            momentum=momentum,
            nesterov=nesterov and momentum > 0,
            mask_updates=mask_updates,
            promote_fp16=promote_fp16,
        )

    def _make_parameter(self, key: str, value: Any) -> ParameterState:
        if not isinstance(value, Tensor) or len(value.shape) != 2:
            raise OperandError(f"Muon takes tensors with two axes. Give {key!r} to another optimiser.")
        return super()._make_parameter(key, value)

    def _update(
        self, value: Any, gradient: Any, lr: Any, steps: Any, moments: Moments
    ) -> tuple[Any, Moments]:
        direction, moments = self._compute_direction(gradient, moments)
        rows, columns = value.shape
        direction = self._orthogonalize(direction.T).T if rows > columns else self._orthogonalize(direction)
        scale = math.sqrt(max(1, rows / columns))
        return value - lr * (self.weight_decay * value + scale * direction), moments

    def _orthogonalize(self, wide: Any) -> Any:
        """The coefficients are Jordan's, which trade exactness for a steep slope at 0."""
        wide = wide / (sqrt(reductions.sum(wide * wide, axis=None)) + 1e-7)
        for _ in range(self.ns_steps):
            gram = wide @ wide.T
            wide = 3.4445 * wide + (2.0315 * (gram @ gram) - 4.775 * gram) @ wide
        return wide

"""Loss scaling, which keeps half-precision gradients from underflowing."""

from __future__ import annotations

from functools import reduce
from operator import and_
from typing import Any

from codegen.ir.dtypes import FLOAT32, UINT32
from jitarrays.arrays import containers
from jitarrays.arrays.base import class_of, get_retyped_class
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import schedule
from jitarrays.arrays.operators import where
from jitarrays.autodiff.gradients import grad
from jitarrays.operations import reductions
from jitarrays.operations.arithmetic import isfinite
from jitarrays.opt.optimizer import BY_ATTRIBUTES, Optimizer, list_parameters
from jitarrays.pickling import Picklable


class GradScaler(Picklable):
    """Call `backward(scaler.scale(loss))`, and then `scaler.step(opt)` instead of `opt.step()`.

    A step whose gradients are not all finite is skipped, and multiplies the scale by `backoff_factor`.
    `growth_interval` consecutive finite steps multiply it by `growth_factor`. `debug` prints it at each step.
    """

    def __init__(
        self,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        debug: bool = False,
    ) -> None:
        if not (init_scale > 0 and 0 < backoff_factor <= 1 <= growth_factor and growth_interval >= 1):
            raise OperandError(
                "GradScaler needs init_scale > 0, 0 < backoff_factor <= 1 <= growth_factor and "
                "growth_interval >= 1."
            )
        self.scale_factor: Any = float(init_scale)
        self.good_steps: Any = 0
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor
        self.growth_interval, self.debug = growth_interval, debug

    def _get_factor(self, like: Any) -> Any:
        """The scale as a float32 array, since half precision may not hold it."""
        flat = list_flat_arrays(like)[0].descriptor._replace(ad=False, dtype=FLOAT32)
        return class_of(flat)(self.scale_factor)

    def scale(self, arg: Any, /) -> Any:
        """`arg` times the scale."""
        return arg * self._get_factor(arg)

    def unscale(self, arg: Any, /) -> Any:
        """`arg` divided by the scale."""
        return arg / self._get_factor(arg)

    def step(self, opt: Optimizer, **kwargs: Any) -> None:
        """Take a step with the unscaled gradients, if they are finite, and adapt the scale."""
        gradients = list_flat_arrays(
            grad([parameter.value for parameter in list_parameters(opt.state)], preserve_type=False)
        )
        if not gradients:
            return
        is_finite = reduce(and_, (reductions.all(isfinite(gradient)) for gradient in gradients))
        factor = self._get_factor(gradients)
        streak = where(is_finite, get_retyped_class(factor, UINT32)(self.good_steps) + 1, 0)
        grows = streak >= self.growth_interval
        good_steps = where(grows, 0, streak)
        scale_factor = factor * where(is_finite, where(grows, self.growth_factor, 1.0), self.backoff_factor)
        schedule(scale_factor, good_steps)
        opt.step(grad_scale=1 / factor, active=is_finite & kwargs.pop("active", True), **kwargs)
        self.scale_factor, self.good_steps = scale_factor, good_steps  # last, as the step may raise
        if self.debug:
            print(f"GradScaler: the scale is {self.scale_factor[0]}.")


containers.register(GradScaler, BY_ATTRIBUTES)

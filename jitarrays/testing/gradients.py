"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitarrays.arrays.base import Flat, class_of
from jitarrays.arrays.containers import list_flat_arrays, map_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import evaluate_arrays, read
from jitarrays.transforms import jvp, vjp

Function = Callable[..., Any]
Vector = NDArray[np.float64]

_MODES = {"fwd": "forward", "forward": "forward", "rev": "reverse", "reverse": "reverse"}
# By the width of the narrowest float: the step of the differences, and the relative tolerance.
_DEFAULTS = {64: (1e-4, 1e-6), 32: (1e-2, 5e-3), 16: (0.125, 0.1)}
_STENCIL = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}  # central, of the fourth order


def _list_floats(tree: Any) -> list[Flat]:
    return [array for array in list_flat_arrays(tree) if array.descriptor.dtype.is_float]


def _flatten_floats(tree: Any) -> Vector:
    """All floats in `tree`, in a row."""
    arrays = _list_floats(tree)
    evaluate_arrays(arrays)
    return np.concatenate([np.zeros(0), *(read(array).astype(np.float64) for array in arrays)])


def _unflatten_floats(model: Any, vector: Vector) -> Any:
    """The inverse of `_flatten_floats`, in AD classes."""
    parts = iter(np.split(vector, np.cumsum([array.node.size for array in _list_floats(model)])))

    def leaf(array: Flat) -> Flat:
        cls = class_of(array.descriptor._replace(ad=True))
        return cls(next(parts) if array.descriptor.dtype.is_float else array)

    return map_arrays(leaf, model)


@dataclass
class _Checker:
    modes: Sequence[str]
    step: float
    atol: float
    rtol: float
    random: np.random.Generator

    def direction(self, size: int) -> Vector:
        """No element is small, so that each counts."""
        return self.random.uniform(0.5, 1, size) * self.random.choice([-1, 1], size)

    def check(self, function: Function, args: tuple[Any, ...], order: int, path: tuple[str, ...]) -> None:
        point = _flatten_floats(args)
        along = self.direction(len(point))
        samples = {k: function(*_unflatten_floats(args, point + k * self.step * along)) for k in _STENCIL}
        expected = sum(weight * _flatten_floats(samples[k]) for k, weight in _STENCIL.items()) / self.step
        assert isinstance(expected, np.ndarray)
        if not expected.size:
            raise OperandError("check_grads(): the function returns no float array.")

        def forward(args: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
            return jvp(function, args, tangents)[1]

        def reverse(args: tuple[Any, ...], cotangent: Any) -> Any:
            return vjp(function, *args)[1](cotangent)

        derived: list[tuple[Function, tuple[Any, ...], str]] = []
        if "forward" in self.modes:
            given = args, _unflatten_floats(args, along)
            self.compare(_flatten_floats(forward(*given)), expected, abs(expected), (*path, "forward"))
            derived.append((forward, given, "forward"))
        if "reverse" in self.modes:  # the same number, as weights . (J along) and as (weights J) . along
            weights = self.direction(len(expected))
            given = args, _unflatten_floats(samples[1], weights)
            found = _flatten_floats(reverse(*given)) @ along
            self.compare(found, weights @ expected, np.linalg.norm(expected), (*path, "reverse"))
            derived.append((reverse, given, "reverse"))
        for derivative, given, mode in derived if order > 1 else ():
            self.check(derivative, given, order - 1, (*path, mode))

    def compare(self, found: Any, expected: Any, scale: Any, path: tuple[str, ...]) -> None:
        found, expected = np.atleast_1d(found, expected)
        wrong = np.flatnonzero(~(abs(found - expected) <= self.atol + self.rtol * scale))
        if wrong.size:
            at = wrong[0]
            raise AssertionError(
                f"check_grads(): the derivative of order {len(path)} ({' over '.join(reversed(path))} mode) "
                f"is {found[at]:.9g} in a random direction, but finite differences give {expected[at]:.9g}"
                f"{f' (element {at} of the results)' if path[-1] == 'forward' else ''}. "
                "If the function is not smooth here, move the arguments or change eps."
            )


def check_grads(
    function: Function,
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    seed: int = 0,
) -> None:
    """Raise AssertionError unless the derivatives of `function` at `args` agree with finite differences.

    It tries random directions, and each combination of `modes` up to `order`. Arguments and results may be
    containers. `eps` is the step. The default tolerance is 1e-6 with Float64 arguments, and 5e-3 with Float.
    """
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    modes = [modes] if isinstance(modes, str) else modes
    if order < 1 or not modes or not set(modes) <= _MODES.keys():
        raise OperandError("check_grads(): the order must be at least 1, and the modes 'fwd', 'rev' or both.")
    if not _list_floats(args):
        raise OperandError("check_grads(): there is nothing to differentiate by. Pass float arrays.")
    step, tolerance = _DEFAULTS[max(16, min(array.descriptor.dtype.bits for array in _list_floats(args)))]
    checker = _Checker(
        [_MODES[mode] for mode in modes],
        step if eps is None else eps,
        tolerance / 10 if atol is None else atol,
        tolerance if rtol is None else rtol,
        np.random.default_rng(seed),
    )
    checker.check(function, _unflatten_floats(args, _flatten_floats(args)), order, ())

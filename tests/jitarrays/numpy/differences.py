"""Comparing derivatives with finite differences. The reference interpreter evaluates, so nothing compiles."""

import numpy as np

import jitarrays as dr
import jitarrays.numpy as xp
from codegen.llvm.backend import CPU
from codegen.reference import interpret


def interpret_tensor(tensor):
    parts = [x.reshape(tensor.shape) for x in interpret(tensor.parts(), CPU.download)]
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]


def make_random(shape, is_complex=False, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=shape) + (1j * random.normal(size=shape) if is_complex else 0)


def to_tensor(data):
    return xp.asarray(data, device="llvm")


def check_derivatives(function, reference, x, order=2, tolerance=2e-6):
    """Compare `function` and both modes with `reference` on the ndarray `x`, and so on for its gradient."""
    expected = np.asarray(reference(x))
    direction = make_random(x.shape, np.iscomplexobj(x), order)
    weights = make_random(expected.shape, np.iscomplexobj(expected), order + 10)
    slope = (reference(x + 1e-6 * direction) - reference(x - 1e-6 * direction)) / 2e-6
    bound = tolerance * max(1, np.abs(slope).max())

    def compute_gradient(x):
        return dr.transforms.grad(lambda x: (function(x) * to_tensor(weights.conj())).real.sum())(x)

    value, tangent = dr.transforms.jvp(function, (to_tensor(x),), (to_tensor(direction),))
    np.testing.assert_allclose(interpret_tensor(value), expected, rtol=1e-9, atol=1e-10, strict=True)
    np.testing.assert_allclose(interpret_tensor(tangent), slope, atol=bound)
    gradient = interpret_tensor(compute_gradient(to_tensor(x)))
    np.testing.assert_allclose(
        np.vdot(gradient, direction).real, np.vdot(weights, slope).real, atol=10 * bound
    )
    if order > 1:
        check_derivatives(
            compute_gradient,
            lambda x: interpret_tensor(compute_gradient(to_tensor(x))),
            x,
            order - 1,
            tolerance,
        )

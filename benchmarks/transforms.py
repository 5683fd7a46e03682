"""Programs with `vmap`, `scan` and `while_loop`, under `freeze`, `jax.jit` and `torch.compile`.

A suite defines `PEERS`, `THROUGHPUT`, `LATENCY` and `prepare`. Each program builds seeded inputs and returns
`run`, which does the whole job and returns a few numbers to compare.
"""

import os
from functools import partial
from types import SimpleNamespace

import numpy as np


def load_jitarrays(backend):
    import jitarrays as dr
    from jitarrays import transforms

    def while_loop(cond, body, state):
        return dr.while_loop(state, lambda *values: cond(values), lambda *values: body(values))

    classes = {"array": getattr(dr, backend).ad.TensorXf, "indices": getattr(dr, backend).ad.TensorXi}
    functions = {name: getattr(transforms, name) for name in transforms.__all__}
    return SimpleNamespace(xp=np, jit=dr.freeze, while_loop=while_loop, **classes, **functions)


def load_jax(backend):
    os.environ["JAX_PLATFORMS"] = "cpu" if backend == "llvm" else "cuda"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    import jax

    functions = {name: getattr(jax, name) for name in ("jit", "grad", "value_and_grad", "hessian", "vmap")}
    functions |= {"array": jax.numpy.asarray, "indices": jax.numpy.asarray}
    return SimpleNamespace(xp=jax.numpy, scan=jax.lax.scan, while_loop=jax.lax.while_loop, **functions)


def load_torch(backend):
    """It has no loops, as `torch.compile` would unroll hundreds of iterations."""
    import torch

    jit = partial(torch.compile, dynamic=False)
    upload = partial(torch.as_tensor, device="cpu" if backend == "llvm" else "cuda")
    functions = {name: getattr(torch.func, name) for name in ("grad", "hessian", "vmap")}
    return SimpleNamespace(xp=torch, array=upload, indices=upload, jit=jit, **functions)


def upload_arrays(lib, *values):
    return [lib.array(np.ascontiguousarray(value, dtype=np.float32)) for value in values]


def summarize_results(*values):
    values = (value.cpu() if hasattr(value, "cpu") else value for value in values)
    return [np.abs(np.asarray(value)).sum(dtype=np.float64) for value in values]


def apply_laplacian(xp, u):
    padded = xp.pad(u, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u


def conjugate_gradients(lib, n=128):
    """A screened Poisson equation on a grid, solved until the residual is small."""
    xp = lib.xp
    (source,) = upload_arrays(lib, np.random.default_rng(0).normal(size=(n, n)))

    def iterate(state):
        x, residual, direction, squared = state
        product = 0.002 * direction - apply_laplacian(xp, direction)
        step = squared / xp.sum(direction * product)
        x, residual = x + step * direction, residual - step * product
        next_squared = xp.sum(residual * residual)
        return x, residual, residual + next_squared / squared * direction, next_squared

    @lib.jit
    def solve(b):
        return lib.while_loop(
            lambda state: state[3] > 1e-6, iterate, (xp.zeros_like(b), b, b, xp.sum(b * b))
        )[0]

    return lambda: summarize_results(solve(source))


def wave_inversion(lib, n=128, steps=400):
    """The gradient of a seismogram's misfit by the wave speed in each cell."""
    xp, grid, time = lib.xp, np.linspace(-1, 1, n), np.arange(steps)
    bump = np.exp(-200 * (grid[:, None] ** 2 + grid**2))
    speed, source, wavelet, observed = upload_arrays(
        lib,
        0.5 + 0.1 * np.sin(3 * grid[:, None]) * np.cos(2 * grid),
        bump,
        np.sin(0.3 * time) * np.exp(-(((time - 30) / 15) ** 2)),
        0.1 * np.sin(0.05 * time[:, None] + 4 * grid),
    )

    def compute_misfit(speed):
        def advance(state, amplitude):
            u, previous = state
            new = 2 * u - previous + speed * speed * apply_laplacian(xp, u) + amplitude * source
            return (new, u), new[10]

        zeros = xp.zeros_like(speed)
        return xp.mean((lib.scan(advance, (zeros, zeros), wavelet)[1] - observed) ** 2)

    evaluate = lib.jit(lib.value_and_grad(compute_misfit))
    return lambda: summarize_results(*evaluate(speed))


def ode_fit(lib, count=256, steps=200):
    """Five descent steps on the Lotka-Volterra rates of many trajectories, integrated by RK4."""
    xp, random, dt = lib.xp, np.random.default_rng(1), 0.02
    initial_rates, starts, observed = upload_arrays(
        lib, [1.2, 0.8, 2.5, 0.9], 1 + random.random((count, 2)), 1 + 2 * random.random((count, steps, 2))
    )

    def compute_error(rates, start, targets):
        def get_slope(y):
            return xp.stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])

        def advance(y, target):
            k1 = get_slope(y)
            k2 = get_slope(y + dt / 2 * k1)
            k3 = get_slope(y + dt / 2 * k2)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + get_slope(y + dt * k3))
            return y, xp.sum((y - target) ** 2)

        return xp.mean(lib.scan(advance, start, targets)[1])

    @lib.jit
    def descend(rates):
        errors = lib.vmap(compute_error, (None, 0, 0))
        loss, slope = lib.value_and_grad(lambda rates: xp.mean(errors(rates, starts, observed)))(rates)
        return rates - 0.02 * slope, loss

    def run():
        rates = initial_rates
        for _ in range(5):
            rates, loss = descend(rates)
        return summarize_results(rates, loss)

    return run


def per_example_gradients(lib, count=256):
    """The mean of a perceptron's per-example gradients, each clipped to unit norm."""
    xp, random = lib.xp, np.random.default_rng(2)
    shapes = (64, 128), (128,), (128, 10), (10,)
    parameters = upload_arrays(lib, *(0.1 * random.normal(size=shape) for shape in shapes))
    inputs, labels = upload_arrays(
        lib, random.normal(size=(count, 64)), np.eye(10)[random.integers(10, size=count)]
    )

    def compute_loss(parameters, x, label):
        logits = xp.tanh(x @ parameters[0] + parameters[1]) @ parameters[2] + parameters[3]
        return xp.log(xp.sum(xp.exp(logits))) - xp.sum(logits * label)

    def clip_gradient(parameters, x, label):
        slopes = lib.grad(compute_loss)(parameters, x, label)
        norm = xp.sqrt(sum(xp.sum(slope * slope) for slope in slopes))
        return [slope / xp.clip(norm, 1, None) for slope in slopes]

    @lib.jit
    def average(parameters, inputs, labels):
        return [xp.mean(x, axis=0) for x in lib.vmap(clip_gradient, (None, 0, 0))(parameters, inputs, labels)]

    return lambda: summarize_results(*average(parameters, inputs, labels))


def dense_hessian(lib, n=200):
    """The Hessian of a logistic loss plus a Rosenbrock chain."""
    xp, random = lib.xp, np.random.default_rng(3)
    features, point = upload_arrays(lib, random.normal(size=(300, n)) / n**0.5, random.normal(size=n))

    def compute_energy(x):
        chain = xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
        return 1e-3 * chain + xp.sum(xp.log1p(xp.exp(features @ x)))

    evaluate = lib.jit(lib.hessian(compute_energy))
    return lambda: summarize_results(evaluate(point))


LIBRARIES = {"jitarrays": load_jitarrays, "jax": load_jax, "torch": load_torch}
PROGRAMS = {
    program.__name__: program
    for program in (conjugate_gradients, wave_inversion, ode_fit, per_example_gradients, dense_hessian)
}
PEERS, THROUGHPUT, LATENCY = ["jax", "torch"], list(PROGRAMS), []


def prepare(library, backend, name):
    if library == "torch" and PROGRAMS[name] not in (per_example_gradients, dense_hessian):
        return None
    return PROGRAMS[name](LIBRARIES[library](backend))

"""Scientific programs on linear algebra and FFTs, run unchanged by JAX under `jit` and by us under `freeze`.

Each builds seeded inputs and returns `run`, which does the whole job and returns a few numbers to compare.
"""

import math
import os
from types import SimpleNamespace

import numpy as np


def load_jitarrays(backend):
    import jitarrays as dr
    import jitarrays.numpy as xp

    return SimpleNamespace(
        xp=xp,
        to_array=lambda data: xp.asarray(data, "float32", device=backend),
        jit=dr.freeze,
        solve_triangular=xp.linalg.solve_triangular,
        transforms=dr.transforms,
        scan=lambda *args: dr.transforms.scan(*args),
    )


def load_jax(backend):
    os.environ["JAX_PLATFORMS"] = "cpu" if backend == "llvm" else "cuda"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    import jax
    import jax.numpy as xp

    return SimpleNamespace(
        xp=xp,
        to_array=lambda data: xp.asarray(data, "float32"),
        jit=jax.jit,
        solve_triangular=jax.scipy.linalg.solve_triangular,
        transforms=jax,
        scan=jax.lax.scan,
    )


def pack_values(*values):
    return np.concatenate([np.asarray(value).ravel() for value in values])


def gaussian_process(library, point_count=800, dimension=4):
    """The marginal likelihood of a Matern-5/2 process with one length scale per input, and its gradient."""
    xp, random = library.xp, np.random.default_rng(1)
    points = random.uniform(-2, 2, (point_count, dimension))
    observations = np.sin(points).sum(1) + 0.3 * random.normal(size=point_count)
    x, y, start = map(library.to_array, (points, observations, [0.3] * dimension + [0.1, -1]))

    def compute_loss(log_parameters, x, y):
        parameters = xp.exp(log_parameters)
        scaled = x / parameters[:dimension]
        distance = xp.sqrt(5 * xp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1) + 1e-6)
        covariance = parameters[-2] * (1 + distance + distance**2 / 3) * xp.exp(-distance)
        factor = xp.linalg.cholesky(covariance + parameters[-1] * xp.eye(point_count, dtype=x.dtype))
        whitened = library.solve_triangular(factor, y, lower=True)
        return 0.5 * xp.sum(whitened**2) + xp.sum(xp.log(xp.diagonal(factor)))

    evaluate = library.jit(library.transforms.value_and_grad(compute_loss))
    return lambda: pack_values(*evaluate(start, x, y))


def spectral_flow(library, size=128, step_count=10):
    """Pseudo-spectral 2-D vorticity transport, and the gradient of the enstrophy by the initial field."""
    xp, random = library.xp, np.random.default_rng(2)
    rows, columns = np.meshgrid(
        np.fft.fftfreq(size, 1 / size), np.fft.rfftfreq(size, 1 / size), indexing="ij"
    )
    squares = rows**2 + columns**2
    field = np.fft.irfft2(np.fft.rfft2(random.normal(size=(size, size))) * np.exp(-squares / 50))
    time_step = 0.02
    decay = np.exp(-1e-3 * time_step * squares) * (squares < (size / 3) ** 2)
    start, kx, ky, inverse, decay = map(
        library.to_array, (field / field.std(), columns, rows, 1 / np.maximum(squares, 1), decay)
    )

    def compute_enstrophy(vorticity):
        spectrum = xp.fft.rfft2(vorticity)
        for _ in range(step_count):
            stream = spectrum * inverse
            u, v = xp.fft.irfft2(1j * ky * stream), xp.fft.irfft2(-1j * kx * stream)
            advection = u * xp.fft.irfft2(1j * kx * spectrum) + v * xp.fft.irfft2(1j * ky * spectrum)
            spectrum = (spectrum - time_step * xp.fft.rfft2(advection)) * decay
        return xp.sum(xp.fft.irfft2(spectrum) ** 2)

    evaluate = library.jit(library.transforms.value_and_grad(compute_enstrophy))

    def run():
        loss, gradient = evaluate(start)
        return pack_values(loss, np.abs(np.asarray(gradient)).sum())

    return run


def filter_bank(library, filter_count=2000, length=100):
    """Kalman filters with 4 states and 2 measurements, each with its own noise level, by vmap and scan."""
    xp, random = library.xp, np.random.default_rng(3)
    tracks = np.cumsum(random.normal(size=(filter_count, length, 2)), axis=1)
    tracks, noises, transition, observation, identity = map(
        library.to_array,
        (
            tracks,
            random.uniform(0.2, 2, filter_count),
            np.eye(4) + 0.1 * np.eye(4, k=2),
            np.eye(2, 4),
            np.eye(4),
        ),
    )

    def compute_likelihood(track, noise):
        def advance(state, measurement):
            mean, covariance = state
            mean, covariance = transition @ mean, transition @ covariance @ transition.T + 0.1 * identity
            innovation = measurement - observation @ mean
            spread = observation @ covariance @ observation.T + noise * identity[:2, :2]
            gain = xp.linalg.solve(spread, observation @ covariance).T
            cost = innovation @ xp.linalg.solve(spread, innovation) + xp.linalg.slogdet(spread)[1]
            state = mean + gain @ innovation, covariance - gain @ spread @ gain.T
            return state, -0.5 * cost - math.log(2 * math.pi)

        (mean, _), terms = library.scan(advance, (0 * identity[0], identity), track)
        return xp.sum(terms), mean

    evaluate = library.jit(library.transforms.vmap(compute_likelihood))
    return lambda: pack_values(*(np.abs(np.asarray(x)).mean() for x in evaluate(tracks, noises)))


LIBRARIES = {"jitarrays": load_jitarrays, "jax": load_jax}
PROGRAMS = {program.__name__: program for program in (gaussian_process, spectral_flow, filter_bank)}
PEERS, THROUGHPUT, LATENCY = ["jax"], list(PROGRAMS), []


def prepare(library, backend, name):
    return PROGRAMS[name](LIBRARIES[library](backend))

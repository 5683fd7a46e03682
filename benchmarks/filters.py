"""Resampling, convolution and grid traversal, in programs that run unchanged on Dr.Jit and on jitarrays.

A name is an operation, then `small` or `large`, and `grad` if it also runs a backward pass.
"""

import importlib
import itertools

import numpy as np
from applications import read_results, to_float32

IMAGE_OPERATIONS = {
    "shrink": lambda dr, x: dr.resample(x, (x.shape[0] // 3, x.shape[1] // 3, 3)),
    "grow": lambda dr, x: dr.resample(x, (x.shape[0] * 3 // 2, x.shape[1] * 3 // 2, 3), "lanczos"),
    "blur": lambda dr, x: dr.convolve(x, "gaussian", 5, axis=(0, 1), normalize=True),
    "stencil": lambda dr, x: dr.convolve(x, [1, 4, 6, 4, 1], axis=(0, 1), boundary="reflect"),
}
PEERS = ["drjit"]
THROUGHPUT = [
    f"{operation}_{size}{suffix}"
    for operation, size, suffix in itertools.product(
        [*IMAGE_OPERATIONS, "integrate"], ["small", "large"], ["", "_grad"]
    )
] + ["tomography"]
LATENCY = []


def build_timed_call(dr, function, source, has_gradient):
    def run():
        x = type(source)(source)
        dr.set_grad_enabled(x, has_gradient)
        result = function(x)
        result = result.array if dr.is_tensor_v(result) else result
        if has_gradient:
            dr.backward(dr.sum(dr.square(result)))
            result = dr.grad(x).array
        dr.eval(result)
        return [result[len(result) // 7], result[len(result) // 2]]

    return run


def generate_rays(dr, ad, view_count, resolution):
    """Cone-beam rays from a helix around the cube [-1, 1]^3, through a square detector."""
    ray = dr.arange(ad.UInt32, view_count * resolution**2)
    view = ad.Float(ray // resolution**2) / view_count
    u, v = (2.4 * (ad.Float(i % resolution) + 0.5) / resolution - 1.2 for i in (ray, ray // resolution))
    sine, cosine = dr.sincos(dr.two_pi * view + 0.1)
    origin = ad.Array3f(4 * cosine, 4 * sine, view - 0.5)
    return origin, dr.normalize(ad.Array3f(-u * sine, u * cosine, v) - origin)


def make_phantom(resolution):
    """Return the attenuation of a hollow ellipsoid with three inclusions."""
    z, y, x = np.meshgrid(*[np.linspace(-1, 1, resolution)] * 3, indexing="ij")
    radius = np.sqrt((x / 0.7) ** 2 + (y / 0.9) ** 2 + (z / 0.8) ** 2)
    density = 1.0 * (radius < 1) - 0.7 * (radius < 0.85)
    for cx, cy, cz, size in (0.2, 0.3, 0, 0.2), (-0.25, -0.1, 0.2, 0.15), (0, -0.4, -0.3, 0.12):
        density += 0.6 * ((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < size**2)
    return to_float32(density)


def build_tomography(dr, ad, traversal):
    """Reconstruct a volume from simulated X-ray images: backprojection with `dda`, then Adam."""
    Float, UInt32, Array3f, TensorXf = ad.Float, ad.UInt32, ad.Array3f, ad.TensorXf
    Adam = importlib.import_module(f"{dr.__name__}.opt").Adam
    resolution, view_count, detector_resolution, step_count = 32, 16, 40, 5
    shape, voxel_count = (resolution,) * 3, resolution**3
    phantom = TensorXf(make_phantom(resolution))
    origin, direction = generate_rays(dr, ad, view_count, detector_resolution)
    dr.eval(origin, direction)

    def project_volume(volume):
        return traversal.integrate(origin, direction, Float(dr.inf), Array3f(-1), Array3f(1), volume)

    def measure_attenuation():
        """Apply the Beer-Lambert law, add detector noise, and convert back to line integrals."""
        transmittance = dr.exp(-project_volume(phantom))
        noise = ad.PCG32(dr.width(origin)).next_float32() - 0.5
        attenuation = -dr.log(transmittance + 0.01 * dr.sqrt(transmittance) * noise)
        dr.eval(attenuation)
        return attenuation

    def backproject(attenuation):
        """Average the measurements over the rays that cross each voxel, weighted by chord length."""
        totals, lengths = dr.zeros(Float, voxel_count), dr.zeros(Float, voxel_count)

        def visit_voxel(value, index, element, exit, active):
            voxel = (index.x * resolution + index.y) * resolution + index.z
            length = dr.norm(exit - element)
            dr.scatter_add(totals, length * value, UInt32(voxel), active)
            dr.scatter_add(lengths, length, UInt32(voxel), active)
            return value, ad.Bool(True)

        grid = ad.Array3u(resolution), Array3f(-1), Array3f(1)
        traversal.dda(origin, direction, Float(dr.inf), *grid, visit_voxel, Float(attenuation), ad.Bool(True))
        return TensorXf(0.4 * totals / (lengths + 1e-3), shape)

    def compute_roughness(volume):
        """A smoothed L1 norm of the difference from the blurred volume."""
        detail = volume - dr.convolve(volume, [1, 2, 1], normalize=True)
        return dr.sum(dr.sqrt(dr.square(detail.array) + 1e-4))

    def run():
        attenuation = measure_attenuation()
        optimizer = Adam(lr=0.04)
        optimizer["volume"] = backproject(attenuation)
        losses = []
        for _ in range(step_count):
            residual = project_volume(optimizer["volume"]) - attenuation
            loss = dr.sum(dr.square(residual)) + 0.05 * compute_roughness(optimizer["volume"])
            dr.backward(loss)
            optimizer.step()
            optimizer["volume"] = dr.maximum(optimizer["volume"], 0)
            losses.append(dr.detach(loss))
        preview = dr.resample(dr.detach(optimizer["volume"]) - phantom, (8, 8, 8), "linear")
        return read_results(dr, *losses, dr.mean(dr.abs(preview.array)))

    return run


def prepare(library, backend, name):
    """Return the job of the program `name` on `library`."""
    dr, traversal = importlib.import_module(library), importlib.import_module(f"{library}.dda")
    ad = getattr(dr, backend).ad
    if name == "tomography":
        return build_tomography(dr, ad, traversal)
    operation, size, *has_gradient = name.split("_")
    if operation in IMAGE_OPERATIONS:
        shape = (96, 96, 3) if size == "small" else (1080, 1440, 3)
        image = ad.TensorXf(to_float32(np.random.default_rng(1).uniform(0, 1, shape)))
        return build_timed_call(dr, lambda x: IMAGE_OPERATIONS[operation](dr, x), image, bool(has_gradient))
    resolution, view_count = (16, 4) if size == "small" else (64, 16)
    rays = generate_rays(dr, ad, view_count, resolution)
    dr.eval(rays)
    arguments = *rays, ad.Float(dr.inf), ad.Array3f(-1), ad.Array3f(1)
    volume = ad.TensorXf(make_phantom(resolution))
    return build_timed_call(dr, lambda x: traversal.integrate(*arguments, x), volume, bool(has_gradient))

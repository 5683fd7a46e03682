"""Optimise an aspheric Cooke triplet with Adam, by differentiable ray tracing at three wavelengths."""

import importlib
import math

import numpy as np

from applications import read_results, to_float32

STEP_COUNT, NEWTON_ITERATION_COUNT, PUPIL_RADIUS, FOCAL_LENGTH = 4, 3, 4.5, 50.0
FIELD_ANGLES, WAVELENGTHS = (0.0, 6.0, 11.0, 15.0), (0.486, 0.588, 0.656)  # degrees, micrometres
# Each surface: radius of curvature, distance to the next, and Cauchy's A and B of the medium behind it.
SURFACES = [
    (22.0, 3.3, 1.605, 0.0054),
    (-436.0, 6.0, 1.0, 0.0),
    (-22.2, 1.0, 1.594, 0.0089),
    (20.3, 4.8, 1.0, 0.0),
    (79.7, 3.0, 1.605, 0.0054),
    (-18.4, 41.5, 1.0, 0.0),
]


def build_job(dr, backend, scale):
    ad = backend.ad
    Float, UInt32, Array2f, Array3f = ad.Float, ad.UInt32, ad.Array2f, ad.Array3f
    Adam = importlib.import_module(f"{dr.__name__}.opt").Adam
    field_count, rays_per_field = len(FIELD_ANGLES), len(WAVELENGTHS) * 2048 * scale
    field_angles, wavelengths = Float(to_float32(np.radians(FIELD_ANGLES))), Float(WAVELENGTHS)

    def generate_rays():
        """Fill the entrance pupil with a Fibonacci spiral, for each field angle and wavelength."""
        ray = dr.arange(UInt32, field_count * rays_per_field)
        field, sample = ray // rays_per_field, ray % rays_per_field
        radius = PUPIL_RADIUS * dr.sqrt((Float(sample) + 0.5) / rays_per_field)
        sine, cosine = dr.sincos(Float(sample % 2584) * (dr.two_pi * 987 / 2584))
        field_sine, field_cosine = dr.sincos(dr.gather(Float, field_angles, field))
        direction = Array3f(0, field_sine, field_cosine)
        origin = Array3f(radius * cosine, radius * sine, 9) - 12 * direction
        return origin, direction, dr.gather(Float, wavelengths, sample % len(WAVELENGTHS)), field

    def evaluate_sag(point, curvature, aspheric):
        """Return the height of the surface above `point`, and its unnormalised normal."""
        r2 = dr.square(point.x) + dr.square(point.y)
        root = dr.safe_sqrt(1 - dr.square(curvature) * r2)
        sag = curvature * r2 / (1 + root) + dr.square(r2) * (1e-4 * aspheric.x + 1e-6 * aspheric.y * r2)
        slope = curvature / root + r2 * (4e-4 * aspheric.x + 6e-6 * aspheric.y * r2)
        return sag, Array3f(-slope * point.x, -slope * point.y, 1)

    def intersect_surface(origin, direction, curvature, aspheric):
        """Run Newton's method. Only the last iteration is differentiated, which is exact at the root."""
        distance = -dr.detach(origin.z / direction.z)
        for iteration in range(NEWTON_ITERATION_COUNT):
            point = dr.fma(direction, distance, origin)
            sag, normal = evaluate_sag(point, curvature, aspheric)
            distance = distance - (point.z - sag) / dr.dot(normal, direction)
            if iteration < NEWTON_ITERATION_COUNT - 1:
                distance = dr.detach(distance)
        point = dr.fma(direction, distance, origin)
        return point, dr.normalize(evaluate_sag(point, curvature, aspheric)[1])

    def refract_ray(direction, normal, eta):
        cosine = dr.dot(direction, normal)
        return eta * direction + (dr.safe_sqrt(1 - eta * eta * (1 - cosine * cosine)) - eta * cosine) * normal

    def compute_loss(parameters):
        point, direction, wavelength, field = generate_rays()
        refractive_index = 1.0
        for i, (_, _, cauchy_a, cauchy_b) in enumerate(SURFACES):
            surface = dr.full(UInt32, i, dr.width(field))
            curvature = 0.01 * dr.gather(Float, parameters["curvature"], surface)
            thickness = dr.gather(Float, parameters["thickness"], surface)
            aspheric = dr.gather(Array2f, parameters["aspheric"], surface)
            point, normal = intersect_surface(point, direction, curvature, aspheric)
            next_index = cauchy_a + cauchy_b / dr.square(wavelength)
            direction = refract_ray(direction, normal, refractive_index / next_index)
            point, refractive_index = point - Array3f(0, 0, thickness), next_index
        hit = Array2f(point.x, point.y) - Array2f(direction.x, direction.y) * (point.z / direction.z)
        centroid_height = dr.block_sum(hit.y, rays_per_field) / rays_per_field
        offset = hit - Array2f(0, dr.gather(Float, centroid_height, field))
        spot_radius = dr.sqrt(dr.block_sum(dr.squared_norm(offset), rays_per_field) / rays_per_field)
        distortion = centroid_height - FOCAL_LENGTH * dr.tan(field_angles)
        thickness_penalty = dr.sum(dr.square(dr.maximum(1.2 - parameters["thickness"], 0)))
        return dr.sum(spot_radius + 0.1 * dr.square(distortion)) + thickness_penalty

    def run():
        optimizer = Adam(lr=2e-3)
        optimizer["curvature"] = Float([100 / surface[0] for surface in SURFACES])
        optimizer["thickness"] = Float([surface[1] for surface in SURFACES])
        optimizer["aspheric"] = dr.zeros(Array2f, len(SURFACES))
        losses = []
        for step in range(STEP_COUNT):
            optimizer.set_learning_rate(2e-3 * (1 + math.cos(math.pi * step / STEP_COUNT)))
            loss = compute_loss(optimizer)
            dr.backward(loss)
            optimizer.step()
            losses.append(dr.detach(loss))
        return read_results(dr, *losses, dr.detach(optimizer["curvature"]))

    return run

"""Shade a grid of spinning spheres with five materials, selected by `switch`, under sampled area lights."""

import math

import numpy as np

from applications import read_results, to_float32

GRID_SIZE, FRAME_COUNT, SAMPLES_PER_PIXEL = 8, 5, 4
LIGHTS = [((-4.0, 5.0, 6.0), (60.0, 52.0, 44.0)), ((6.0, -1.0, 4.0), (12.0, 18.0, 30.0))]  # centre, intensity


def build_job(dr, backend, scale):
    Float, UInt32, Array3f, Quaternion4f = (
        backend.Float,
        backend.UInt32,
        backend.Array3f,
        backend.Quaternion4f,
    )
    resolution, sphere_count, random = 256 * math.isqrt(scale), GRID_SIZE**2, np.random.default_rng(17)
    sample_count = resolution**2 * SAMPLES_PER_PIXEL
    material_indices = UInt32(random.integers(5, size=sphere_count).astype(np.uint32))
    base_colors = Array3f(to_float32(random.uniform(0.15, 0.95, (3, sphere_count))))
    roughnesses = Float(to_float32(random.uniform(0.2, 0.6, sphere_count)))
    spin_axes = dr.normalize(Array3f(to_float32(random.normal(size=(3, sphere_count)))))
    rest_poses = dr.normalize(Quaternion4f(to_float32(random.normal(size=(4, sphere_count)))))
    dr.eval(spin_axes, rest_poses)

    def evaluate_fresnel(reflectance, cosine):
        return reflectance + (1 - reflectance) * (1 - cosine) ** 5

    def evaluate_ggx(normal, view, light, roughness, reflectance):
        half, alpha2 = dr.normalize(view + light), roughness**4
        distribution = alpha2 / (dr.pi * dr.square(dr.square(dr.dot(normal, half)) * (alpha2 - 1) + 1))
        cosines = dr.abs(dr.dot(normal, view)), dr.abs(dr.dot(normal, light))
        first, second = (c + dr.sqrt(alpha2 + (1 - alpha2) * c * c) for c in cosines)
        return evaluate_fresnel(reflectance, dr.dot(view, half)) * distribution / (first * second)

    def shade_checkerboard(normal, view, light, color, roughness):
        u, v = dr.atan2(normal.y, normal.x) * dr.inv_pi + 1, dr.safe_acos(normal.z) * dr.inv_pi
        is_dark = (UInt32(4 * u) + UInt32(6 * v)) % 2 == 0
        return dr.select(is_dark, 0.2 * color, color) * dr.inv_pi

    def shade_metal(normal, view, light, color, roughness):
        return evaluate_ggx(normal, view, light, roughness, color)

    def shade_marble(normal, view, light, color, roughness):
        turbulence = sum(dr.abs(dr.sum(dr.sin(normal * 2.3**octave))) / 2**octave for octave in range(1, 5))
        albedo = dr.lerp(color, Array3f(0.9), 0.5 + 0.5 * dr.sin(6 * normal.x + 3 * turbulence))
        return albedo * dr.inv_pi + evaluate_ggx(normal, view, light, roughness, 0.04)

    def shade_velvet(normal, view, light, color, roughness):
        sine2 = dr.maximum(1 - dr.square(dr.dot(normal, dr.normalize(view + light))), 1e-4)
        return color * (0.1 + (2 + 1 / roughness) * dr.power(sine2, 0.5 / roughness) * dr.inv_two_pi)

    def shade_thin_film(normal, view, light, color, roughness):
        path_length = (900 + 300 * normal.z) * dr.sqrt(1 - (1 - dr.square(dr.dot(normal, view))) / 1.77)
        reflectance = 0.5 + 0.4 * dr.cos(dr.two_pi * path_length / Array3f(650, 530, 450))
        return evaluate_ggx(normal, view, light, roughness, reflectance)

    materials = [shade_checkerboard, shade_metal, shade_marble, shade_velvet, shade_thin_film]

    def render_frame(rng, frame):
        pixel = dr.arange(UInt32, sample_count) // SAMPLES_PER_PIXEL
        x = (Float(pixel % resolution) + rng.random(Float, sample_count)) * (GRID_SIZE / resolution)
        y = (Float(pixel // resolution) + rng.random(Float, sample_count)) * (GRID_SIZE / resolution)
        column, row = dr.minimum(UInt32(x), GRID_SIZE - 1), dr.minimum(UInt32(y), GRID_SIZE - 1)
        sphere, dx, dy = (
            row * GRID_SIZE + column,
            2.1 * (x - Float(column) - 0.5),
            2.1 * (y - Float(row) - 0.5),
        )
        is_hit = dx * dx + dy * dy < 1
        normal = dr.normalize(Array3f(dx, dy, dr.safe_sqrt(1 - dx * dx - dy * dy)))
        position = Array3f(x - GRID_SIZE / 2, y - GRID_SIZE / 2, 0.5 * normal.z)

        # Each sample has its own shutter time, which blurs the rotation. Materials work in object space.
        rest_pose = dr.gather(Quaternion4f, rest_poses, sphere)
        spun_pose = dr.rotate(Quaternion4f, dr.gather(Array3f, spin_axes, sphere), 2.0) * rest_pose
        time = (frame + 0.5 * rng.random(Float, sample_count)) / FRAME_COUNT
        inverse_pose = dr.conj(dr.slerp(rest_pose, spun_pose, time))
        local_normal, view = (dr.quat_apply(inverse_pose, v) for v in (normal, Array3f(0, 0, 1)))
        color, roughness = dr.gather(Array3f, base_colors, sphere), dr.gather(Float, roughnesses, sphere)
        material, radiance = dr.gather(UInt32, material_indices, sphere), 0.03 * color
        for center, intensity in LIGHTS:
            offset = Array3f(*center) + 0.5 * rng.normal(Array3f, (3, sample_count)) - position
            light = dr.quat_apply(inverse_pose, dr.normalize(offset))
            brdf = dr.switch(material, materials, local_normal, view, light, color, roughness)
            cosine = dr.maximum(dr.dot(local_normal, light), 0)
            radiance += brdf * Array3f(*intensity) * cosine / dr.squared_norm(offset)
        radiance = dr.select(is_hit, radiance, 0.05)
        dr.eval(radiance)
        image = (
            Array3f([dr.block_sum(channel, SAMPLES_PER_PIXEL) for channel in radiance]) / SAMPLES_PER_PIXEL
        )
        return dr.linear_to_srgb(image / (1 + image))

    def run():
        rng = dr.rng(seed=5)
        means = [dr.mean(render_frame(rng, dr.opaque(Float, frame)), axis=1) for frame in range(FRAME_COUNT)]
        return read_results(dr, *means)

    return run

"""Texture lookups in Dr.Jit's API, which run unchanged on Dr.Jit and on jitarrays.

A program's name is `LOOKUP[_gradient]_SIZE`. The gradient is that of a squared error, by texels and
positions. Large programs have 2**19 lanes and small ones 256, which measures tracing and launching.
"""

import importlib
import math
import os

import numpy as np
from workloads import probe, uniform

SCALE = int(os.environ.get("WORKLOAD_SCALE", 1))
SIZES = {"large": SCALE << 19, "small": 256}

# The texture's shape for large and for small programs, its options, and the lookup.
LOOKUPS = {
    "nearest": ((512, 512, 4), (32, 32, 4), {"filter_mode": "Nearest"}, lambda t, p: t.eval(p)),
    "bilinear": ((512, 512, 3), (32, 32, 3), {"wrap_mode": "Repeat"}, lambda t, p: t.eval(p)),
    "trilinear": ((64, 64, 64, 1), (8, 8, 8, 1), {}, lambda t, p: t.eval(p)),
    "bicubic": ((512, 512, 3), (32, 32, 3), {"wrap_mode": "Mirror"}, lambda t, p: t.eval_cubic(p)),
    "tricubic": ((64, 64, 64, 1), (8, 8, 8, 1), {}, lambda t, p: t.eval_cubic(p)),
    "lod": ((512, 512, 3), (32, 32, 3), {"mip_filter": "Linear"}, lambda t, p: t.eval_lod(p, 4 * p.x)),
    "anisotropic": (
        (512, 512, 3),
        (32, 32, 3),
        {"mip_filter": "Linear"},
        lambda t, p: t.eval_filtered(p, p * 0.02, p.yx * 0.005),
    ),
    "srgb": ((512, 512, 4), (32, 32, 4), {"srgb": True}, lambda t, p: t.eval(p)),
}
PEERS = ["drjit"]
THROUGHPUT = [
    f"{lookup}{mode}_{size}"
    for size in SIZES
    for lookup in LOOKUPS
    for mode in ("", "_gradient")
    if not (mode and lookup == "srgb")
] + ["material_fit", "sphere_tracing"]
LATENCY = []


def build_lookup(dr, backend, name):
    """Return the job that evaluates one kind of lookup at random positions."""
    kind, *modes, size = name.split("_")
    large_shape, small_shape, settings, lookup = LOOKUPS[kind]
    shape = large_shape if size == "large" else small_shape
    enums = {"filter_mode": dr.FilterMode, "wrap_mode": dr.WrapMode, "mip_filter": dr.MipFilter}
    options = {key: getattr(enums[key], x) if key in enums else x for key, x in settings.items()}
    dimension, data = len(shape) - 1, uniform(1, shape)
    texels = backend.TensorXu8((data * 256).astype(np.uint8)) if kind == "srgb" else backend.TensorXf(data)
    texture = getattr(backend, f"Texture{dimension}f{'8u' * (kind == 'srgb')}")(texels, **options)
    positions = getattr(backend, f"Array{dimension}f")(uniform(2, (dimension, SIZES[size])))

    def evaluate():
        return probe(dr, dr.sum(lookup(texture, positions)))

    def differentiate():
        parameters, points = type(texels)(texels), type(positions)(positions)
        dr.enable_grad(parameters, points)
        texture.set_tensor(parameters)
        dr.backward(dr.squared_norm(lookup(texture, points) - 0.25))
        return probe(dr, parameters.grad.array, dr.sum(points.grad))

    return differentiate if modes else evaluate


def build_material_fit(dr, backend):
    """Return the job that recovers the albedo, roughness and height of a floor from flash photographs."""
    Float, Array2f, Array3f, TensorXf = backend.Float, backend.Array2f, backend.Array3f, backend.TensorXf
    resolution, side, step_count = 128, 256 * math.isqrt(SCALE), 12
    repeat = {"wrap_mode": dr.WrapMode.Repeat}

    def make_material(maps):
        return {
            "albedo": backend.Texture2f(maps["albedo"], mip_filter=dr.MipFilter.Linear, **repeat),
            "roughness": backend.Texture2f(maps["roughness"], **repeat),
            "height": backend.Texture2f(maps["height"], **repeat),
        }

    def make_reference_maps():
        v, u = (np.mgrid[:resolution, :resolution] + 0.5) / resolution
        is_mortar = ((v * 8) % 1 < 0.12) | ((u * 4 + np.floor(v * 8) / 2) % 1 < 0.06)
        brick = np.array([0.6, 0.25, 0.15]) + uniform(3, (resolution, resolution, 1), -0.1, 0.1)
        maps = {
            "albedo": np.where(is_mortar[..., None], 0.7, brick),
            "roughness": np.where(is_mortar, 0.8, 0.35)[..., None],
            "height": (0.5 + 0.5 * np.sin(8 * np.pi * u) * np.sin(16 * np.pi * v))[..., None],
        }
        return {name: TensorXf(data.astype(np.float32)) for name, data in maps.items()}

    def intersect_floor(origin, forward, right, up, x, y):
        direction = forward + right * x + up * y
        return origin - direction * (origin.z / direction.z)

    def shade(albedo, roughness, normal, to_eye, to_light):
        """Lambertian diffuse plus GGX specular reflection of a point light."""
        falloff, to_light = 4 / dr.squared_norm(to_light), dr.normalize(to_light)
        half = dr.normalize(to_eye + to_light)
        cos_light, cos_eye = (dr.maximum(dr.dot(normal, v), 1e-3) for v in (to_light, to_eye))
        alpha2 = dr.square(dr.square(roughness)) + 1e-3
        distribution = alpha2 / (dr.pi * dr.square(dr.square(dr.dot(normal, half)) * (alpha2 - 1) + 1))
        light_term, eye_term = (c + dr.sqrt(alpha2 + (1 - alpha2) * c * c) for c in (cos_light, cos_eye))
        fresnel = 0.04 + 0.96 * (1 - dr.dot(half, to_eye)) ** 5
        specular = distribution * fresnel / (light_term * eye_term)
        return (albedo * dr.inv_pi + specular) * (cos_light * falloff)

    def render(material, view):
        angle = 2.4 * view
        origin = Array3f(*(dr.opaque(Float, x) for x in (1.5 * math.cos(angle), 1.5 * math.sin(angle), 1.2)))
        forward = dr.normalize(-origin)
        right = dr.normalize(dr.cross(forward, Array3f(0, 0, 1)))
        camera = origin, forward, right, dr.cross(right, forward)
        x, y = dr.meshgrid(*[dr.linspace(Float, -0.4, 0.4, side)] * 2)
        point, pitch = intersect_floor(*camera, x, y), 0.8 / side
        uv = point.xy
        ddx = intersect_floor(*camera, x + pitch, y).xy - uv
        ddy = intersect_floor(*camera, x, y + pitch).xy - uv

        def read_height(du, dv):
            return material["height"].eval_cubic(uv + Array2f(du, dv) / resolution)[0]

        centre = read_height(0, 0)
        normal = dr.normalize(Array3f(centre - read_height(1, 0), centre - read_height(0, 1), 1))
        albedo, roughness = material["albedo"].eval_filtered(uv, ddx, ddy), material["roughness"].eval(uv)[0]
        return shade(albedo, roughness, normal, dr.normalize(origin - point), origin + 0.2 - point)

    reference = make_material(make_reference_maps())
    photographs = [render(reference, view) for view in range(4)]
    dr.eval(photographs)
    channel_counts = {"albedo": 3, "roughness": 1, "height": 1}

    def run():
        maps = {
            name: dr.full(TensorXf, 0.5, (resolution, resolution, n)) for name, n in channel_counts.items()
        }
        optimizer = importlib.import_module(f"{dr.__name__}.opt").Adam(lr=0.02, epsilon=1e-6, params=maps)
        material, losses = make_material(maps), []
        for step in range(step_count):
            for name, texture in material.items():
                texture.set_tensor(optimizer[name])
            loss = dr.mean(dr.squared_norm(render(material, step % 4) - photographs[step % 4]))
            dr.backward(loss)
            dr.schedule(loss)
            optimizer.step()
            for name in maps:
                optimizer[name] = dr.clip(optimizer[name], 0.05, 1)
            losses.append(loss)
        return [100 * loss[0] for loss in losses[:: step_count - 1]]

    return run


def build_sphere_tracing(dr, backend):
    """Return the job that finds the surface of a distance grid in a symbolic loop, and its normals."""
    Float, Array3f, side = backend.Float, backend.Array3f, 384 * math.isqrt(SCALE)
    z, y, x = (np.mgrid[:64, :64, :64] + 0.5) / 64 - 0.5
    distances = np.hypot(np.hypot(x, y) - 0.28, z) - 0.12 + 0.01 * np.sin(40 * x) * np.sin(40 * y)
    grid = backend.Texture3f(backend.TensorXf(distances[..., None].astype(np.float32)))

    def run():
        origin = Array3f(*dr.meshgrid(*[dr.linspace(Float, 0, 1, side)] * 2), 0)
        direction = dr.normalize(Array3f(0.1, 0.2, 1))

        def advance(depth, _):
            distance = grid.eval(origin + direction * depth)[0]
            return depth + 0.9 * distance, distance

        start = dr.zeros(Float, side * side), dr.ones(Float, side * side)
        depth, _ = dr.while_loop(start, lambda depth, distance: (depth < 1) & (distance > 1e-3), advance)
        _, (normal,) = grid.eval_cubic_grad(origin + direction * depth)
        return [dr.mean(dr.select(depth < 1, -dr.normalize(normal).z, 0))[0]]

    return run


def prepare(library, backend, name):
    """Return the job of program `name` on `library`."""
    dr, module = importlib.import_module(library), importlib.import_module(f"{library}.{backend}.ad")
    applications = {"material_fit": build_material_fit, "sphere_tracing": build_sphere_tracing}
    return applications[name](dr, module) if name in applications else build_lookup(dr, module, name)

"""Programs of other kinds than those in `workloads`, in the same form, but for any number of lanes."""

import importlib

import numpy as np
from workloads import probe, uniform


def kepler_float64(dr, on, n):
    mean, eccentricity = on.Float64(uniform(1, n, 0, 6)), on.Float64(uniform(2, n, 0, 0.6))

    def run():
        anomaly = mean
        for _ in range(4):
            sine, cosine = dr.sincos(anomaly)
            anomaly = anomaly - (anomaly - eccentricity * sine - mean) / (1 - eccentricity * cosine)
        return probe(dr, anomaly)

    return run


def hash_uint64(dr, on, n):
    def run():
        z = dr.arange(on.UInt64, n) * 0x9E3779B97F4A7C15
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return [dr.sum((z ^ (z >> 31)) % 1000)[0]]

    return run


def trilinear_lookup(dr, on, n):
    side = 64
    volume, points = on.Float(uniform(1, side**3)), on.Array3f(uniform(2, (3, n), 0, side - 1.01))

    def run():
        cell = on.Array3u(points)
        weight = points - on.Array3f(cell)

        def along_x(dy, dz):
            start = cell.x + side * (cell.y + dy + side * (cell.z + dz))
            ends = (dr.gather(on.Float, volume, start + dx) for dx in (0, 1))
            return dr.lerp(*ends, weight.x)

        near, far = (dr.lerp(along_x(0, dz), along_x(1, dz), weight.y) for dz in (0, 1))
        return probe(dr, dr.lerp(near, far, weight.z))

    return run


def splat_image(dr, on, n):
    side = 1024
    x, y, energy = on.Float(uniform(1, n)), on.Float(uniform(2, n)), on.Float(uniform(3, n))

    def run():
        image = dr.zeros(on.Float, side * side)
        pixel = on.UInt32(y * (side - 1.5)) * side + on.UInt32(x * (side - 1.5))
        for offset in (0, 1, side, side + 1):
            dr.scatter_add(image, 0.25 * energy, pixel + offset)
        return [dr.sum(image * image)[0]]

    return run


def mesh_area_gradient(dr, on, n):
    Array3f = on.ad.Array3f
    count = n // 2 + 40
    start = on.ad.Float(uniform(1, 3 * count))
    first = np.arange(n) // 2
    faces = on.ad.Array3u(np.array([first, first + 1 + np.arange(n) % 2, first + 32], np.uint32))

    def run():
        vertices = on.ad.Float(start)
        dr.enable_grad(vertices)
        a, b, c = (dr.gather(Array3f, vertices, corner) for corner in faces)
        dr.backward(dr.sum(dr.norm(dr.cross(b - a, c - a))))
        return probe(dr, dr.grad(vertices))

    return run


def material_switch(dr, on, n):
    x, kind = on.Float(uniform(1, n)), on.UInt32(np.arange(n, dtype=np.uint32) // 200 % 4)
    materials = [
        lambda x: x * 0.318,
        lambda x: dr.power(x + 0.1, 17.5) + dr.exp(-x),
        lambda x: dr.sin(9 * x) * dr.atan(x),
        lambda x: dr.log(1 + x) / dr.cosh(x),
    ]
    return lambda: probe(dr, dr.switch(kind, materials, x))


def compact_and_scan(dr, on, n):
    x = on.Float(uniform(1, n))

    def run():
        kept = dr.gather(on.Float, x, dr.compress(x > 0.5))
        return probe(dr, dr.cumsum(on.UInt32(kept * 16)))

    return run


def complex_filter(dr, on, n):
    def run():
        angle = dr.linspace(on.Float, 0, 3, n)
        z = dr.exp(on.Complex2f(0, angle))
        response = on.Complex2f(1, 0)
        for k in range(4):
            response *= (z - on.Complex2f(0.9, 0.1 * k)) / (z - on.Complex2f(0.2 * k, 0.5))
        return probe(dr, abs(response))

    return run


def adam_fit(dr, on, n):
    Float = on.ad.Float
    x, y = Float(uniform(1, n)), Float(uniform(2, n))
    optimisers = importlib.import_module(f"{dr.__name__}.opt")

    def run():
        fit = optimisers.Adam(lr=0.01, params={"a": Float(1), "b": Float(0.5), "c": Float(0)})
        for _ in range(5):
            dr.backward(dr.mean(dr.square(fit["a"] * dr.tanh(fit["b"] * x) + fit["c"] - y)))
            fit.step()
        return [fit[name][0] for name in "abc"]

    return run


def standardise(dr, on, n):
    x = on.Float(uniform(1, n))

    def run():
        y = dr.sqrt(x) * 3 + 1
        dr.eval(y)
        mean = dr.mean(y)
        deviation = dr.sqrt(dr.mean(dr.square(y - mean)))
        return [*probe(dr, (y - mean) / deviation), dr.max(y)[0]]

    return run


KINDS = [
    kepler_float64, hash_uint64, trilinear_lookup, splat_image, mesh_area_gradient, material_switch,
    compact_and_scan, complex_filter, adam_fit, standardise,
]  # fmt: skip

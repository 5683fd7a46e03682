"""More programs in the form of `everyday`, from graphics and simulation."""

import numpy as np
from workloads import probe, uniform


def rgba_texture(dr, on, n):
    side = 512
    texels, uv = on.Float(uniform(1, 4 * side * side)), on.Array2f(uniform(2, (2, n), 0, side - 1.01))

    def run():
        cell = on.Array2u(uv)
        weight, corner = uv - on.Array2f(cell), cell.x + side * cell.y
        a, b, c, d = (dr.gather(on.Array4f, texels, corner + step) for step in (0, 1, side, side + 1))
        colour = dr.lerp(dr.lerp(a, b, weight.x), dr.lerp(c, d, weight.x), weight.y)
        return probe(dr, *(colour.xyz * colour.w))

    return run


def particles_to_grid(dr, on, n):
    side = 32
    place, velocity = (on.Array3f(uniform(seed, (3, n), 0, side - 0.01)) for seed in (1, 2))

    def run():
        grid, cell = dr.zeros(on.Float, 4 * side**3), on.Array3u(place)
        dr.scatter_add(grid, on.Array4f(*velocity, 1), cell.x + side * (cell.y + side * cell.z))
        return [dr.sum(grid * grid)[0]]

    return run


def skinning(dr, on, n):
    bones = on.Float(uniform(1, 4 * 64, -1, 1))
    points = on.Float(uniform(2, 3 * n))
    bone = on.UInt32(np.arange(n, dtype=np.uint32) * 7 % 64)

    def run():
        turn = dr.normalize(on.Quaternion4f(dr.gather(on.Array4f, bones, bone)))
        moved = dr.quat_apply(turn, dr.unravel(on.Array3f, points))
        return probe(dr, dr.ravel(moved))

    return run


def sample_by_search(dr, on, n):
    table = np.cumsum(uniform(1, 4096), dtype=np.float32)
    cdf, u = on.Float(table / table[-1]), on.Float(uniform(2, n))

    def run():
        found = dr.binary_search(0, 4095, lambda i: dr.gather(on.Float, cdf, i) < u)
        return [dr.mean(on.Float(found))[0]]

    return run


def spring_forces(dr, on, n):
    count = n // 2 + 70
    place, first = on.Array3f(uniform(1, (3, count))), np.arange(n, dtype=np.uint32) // 2
    ends = on.UInt32(first), on.UInt32(first + 1 + 63 * (np.arange(n, dtype=np.uint32) % 2))

    def run():
        offset = dr.gather(on.Array3f, place, ends[1]) - dr.gather(on.Array3f, place, ends[0])
        pull, force = offset * (1 - 0.3 / dr.norm(offset)), dr.zeros(on.Array3f, count)
        dr.scatter_add(force, pull, ends[0])
        dr.scatter_add(force, -pull, ends[1])
        return probe(dr, *force)

    return run


def lorenz_float64(dr, on, n):
    start = on.Array3f64(uniform(1, (3, n), 1, 2))

    def slope(p):
        return on.Array3f64(10 * (p.y - p.x), p.x * (28 - p.z) - p.y, p.x * p.y - 2.667 * p.z)

    def step(i, p):
        return i + 1, p + 0.01 * slope(p + 0.005 * slope(p))

    return lambda: probe(
        dr, *dr.while_loop((on.UInt32(0), on.Array3f64(start)), lambda i, _: i < 20, step)[1]
    )


def rejection_sampling(dr, on, n):
    def attempt(rng, _):
        return rng, on.Array3f(*(2 * rng.next_float32() - 1 for _ in range(3)))

    def run():
        state = on.PCG32(n), dr.ones(on.Array3f, n)
        _, point = dr.while_loop(state, lambda _, p: dr.squared_norm(p) > 1, attempt)
        return [dr.mean(dr.norm(point))[0]]

    return run


def microfacet_gradient(dr, on, n):
    Float, Array3f = on.ad.Float, on.ad.Array3f
    light, view = (Array3f(uniform(seed, (3, n), 0.1, 1)) for seed in (1, 2))
    start = Float(uniform(3, n, 0.2, 0.8))

    def run():
        dr.enable_grad(roughness := Float(start))
        towards, half = dr.normalize(light), dr.normalize(dr.normalize(light) + dr.normalize(view))
        alpha = roughness * roughness
        density = alpha / (dr.pi * dr.square(half.z * half.z * (alpha - 1) + 1))
        shadow = 2 * towards.z / (towards.z + dr.sqrt(alpha + (1 - alpha) * towards.z * towards.z))
        fresnel = 0.04 + 0.96 * (1 - dr.dot(towards, half)) ** 5
        dr.backward(dr.log(1 + density * shadow * fresnel))
        return probe(dr, dr.grad(roughness))

    return run


def tone_mapping(dr, on, n):
    radiance = on.Array3f(uniform(1, (3, n), 0, 8))

    def run():
        brightness = dr.dot(radiance, on.Array3f(0.2126, 0.7152, 0.0722))
        exposed = radiance * (0.18 / dr.exp(dr.mean(dr.log(brightness + 1e-4))))
        level = on.Array3u(255 * dr.power(exposed / (1 + exposed), 1 / 2.2) + 0.5)
        return probe(dr, level.x << 16 | level.y << 8 | level.z)

    return run


def conjugate_gradients(dr, on, n):
    Float, right = on.Float, on.Float(uniform(1, n))

    def run():
        i = dr.arange(on.UInt32, n)
        x, residual, direction = dr.zeros(Float, n), Float(right), Float(right)
        error = dr.sum(residual * residual)
        for _ in range(3):
            sides = dr.gather(Float, direction, i - 1, i > 0) + dr.gather(Float, direction, i + 1, i < n - 1)
            product = 2.5 * direction - sides
            length = error / dr.sum(direction * product)
            x, residual, before = x + length * direction, residual - length * product, error
            error = dr.sum(residual * residual)
            direction = residual + error / before * direction
            dr.eval(x, residual, direction, error)
        return probe(dr, x)

    return run


KINDS = [
    rgba_texture, particles_to_grid, skinning, sample_by_search, spring_forces, lorenz_float64,
    rejection_sampling, microfacet_gradient, tone_mapping, conjugate_gradients,
]  # fmt: skip

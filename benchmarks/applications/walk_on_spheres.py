"""Solve a Poisson problem on a star-shaped polygon with a hole, by the walk-on-spheres method."""

import math

import numpy as np

from applications import read_results, to_float32

WALKS_PER_POINT, MAX_STEP_COUNT, SHELL_THICKNESS = 32, 96, 2e-3
HOLE_CENTER, HOLE_RADIUS = (0.15, 0.1), 0.2


def get_outline_radius(angle):
    return 0.8 + 0.15 * np.cos(5 * angle)


def make_outline(segment_count):
    """Return the start points and the edge vectors of a closed polygon, each of shape (2, segment_count)."""
    angle = np.linspace(0, 2 * np.pi, segment_count, endpoint=False)
    vertices = get_outline_radius(angle) * np.stack([np.cos(angle), np.sin(angle)])
    return vertices, np.roll(vertices, -1, axis=1) - vertices


def make_probe_points(resolution):
    """Return the points of a regular grid that lie inside the domain, shape (2, n)."""
    x, y = np.indices((resolution, resolution)).reshape(2, -1) * 2 / resolution - 1
    inside = np.hypot(x, y) < get_outline_radius(np.arctan2(y, x)) - 0.03
    inside &= np.hypot(x - HOLE_CENTER[0], y - HOLE_CENTER[1]) > HOLE_RADIUS + 0.01
    return np.stack([x[inside], y[inside]])


def build_job(dr, backend, scale):
    Float, UInt32, Bool, Array2f = backend.Float, backend.UInt32, backend.Bool, backend.Array2f
    segment_count = 40
    starts, edges = (Array2f(to_float32(values)) for values in make_outline(segment_count))
    probes = Array2f(to_float32(make_probe_points(56 * math.isqrt(scale))))
    probe_count = dr.width(probes)

    def evaluate_solution(point):
        """The manufactured solution, which also gives the Dirichlet data."""
        return dr.sin(3 * point.x) * dr.cos(2 * point.y) + dr.exp(point.x) * dr.sin(point.y) + 2

    def evaluate_source(point):
        """The negative Laplacian of the manufactured solution."""
        return 13 * dr.sin(3 * point.x) * dr.cos(2 * point.y)

    def compute_boundary_distance(point):
        def visit_segment(segment, closest):
            offset, edge = point - dr.gather(Array2f, starts, segment), dr.gather(Array2f, edges, segment)
            fraction = dr.clip(dr.dot(offset, edge) / dr.squared_norm(edge), 0, 1)
            return segment + 1, dr.minimum(closest, dr.squared_norm(offset - fraction * edge))

        state = UInt32(0), dr.full(Float, dr.inf, dr.width(point))
        _, closest = dr.while_loop(state, lambda segment, _: segment < segment_count, visit_segment)
        return dr.minimum(dr.sqrt(closest), dr.norm(point - Array2f(*HOLE_CENTER)) - HOLE_RADIUS)

    def sample_direction(rng):
        sine, cosine = dr.sincos(dr.two_pi * rng.next_float32())
        return Array2f(cosine, sine)

    def advance_walk(rng, point, estimate, step_count, active):
        radius = compute_boundary_distance(point)
        active = active & (radius > SHELL_THICKNESS) & (step_count < MAX_STEP_COUNT)
        # One uniform sample of the disk estimates the source term, weighted by the Green's function.
        relative_radius = dr.sqrt(dr.maximum(rng.next_float32(), 1e-7))
        sample = point + radius * relative_radius * sample_direction(rng)
        weight = -0.5 * dr.square(radius) * dr.log(relative_radius)
        estimate = estimate + dr.select(active, weight * evaluate_source(sample), 0)
        point = dr.select(active, point + radius * sample_direction(rng), point)
        return rng, point, estimate, step_count + 1, active

    def run():
        walk_count = probe_count * WALKS_PER_POINT
        origin = dr.gather(Array2f, probes, dr.arange(UInt32, walk_count) // WALKS_PER_POINT)
        state = backend.PCG32(walk_count), origin, dr.zeros(Float, walk_count), UInt32(0), Bool(True)
        _, exit_point, estimate, step_count, _ = dr.while_loop(state, lambda *state: state[-1], advance_walk)
        estimate += evaluate_solution(exit_point)
        dr.eval(estimate, step_count)
        mean = dr.block_sum(estimate, WALKS_PER_POINT) / WALKS_PER_POINT
        variance = dr.block_sum(dr.square(estimate), WALKS_PER_POINT) / WALKS_PER_POINT - dr.square(mean)
        error = dr.sqrt(dr.mean(dr.square(mean - evaluate_solution(probes))))
        return read_results(dr, dr.mean(mean), dr.mean(variance), error, dr.mean(Float(step_count)))

    return run

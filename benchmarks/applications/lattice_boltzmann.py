"""Channel flow past cylinders and a plate, with a D2Q9 lattice-Boltzmann method and a Smagorinsky model."""

import math

import numpy as np

from applications import read_results, to_float32

STEP_COUNT, INFLOW_SPEED, RELAXATION_TIME, SMAGORINSKY_CONSTANT = 60, 0.08, 0.53, 0.16
VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
OPPOSITES = [VELOCITIES.index((-cx, -cy)) for cx, cy in VELOCITIES]


def make_obstacles(width, height):
    """Return the mask of solid cells, shape (height, width): two walls, three cylinders and a plate."""
    y, x = (np.indices((height, width)) + 0.5) / height
    solid = (np.abs(y - 0.5 + 0.4 * (x - 2.1)) < 0.015) & (np.abs(x - 2.1) < 0.25)
    for center_x, center_y, radius in (0.5, 0.52, 0.11), (1.1, 0.28, 0.07), (1.3, 0.73, 0.08):
        solid |= np.hypot(x - center_x, y - center_y) < radius
    solid[[0, -1]] = True
    return solid


def build_job(dr, backend, scale):
    Float, Int32, Bool, Array2f = backend.Float, backend.Int32, backend.Bool, backend.Array2f
    width, height = 480 * math.isqrt(scale), 160 * math.isqrt(scale)
    solid = Bool(make_obstacles(width, height).ravel())
    inflow_profile = Float(to_float32(INFLOW_SPEED * np.sqrt(np.sin(np.linspace(0.01, 3.13, height)))))

    def get_coordinates():
        cell = dr.arange(Int32, width * height)
        return cell % width, cell // width

    def gather_neighbor(dtype, field, dx, dy):
        """Clamping the coordinates gives the outlet a zero gradient."""
        x, y = get_coordinates()
        return dr.gather(dtype, field, dr.clip(y + dy, 0, height - 1) * width + dr.clip(x + dx, 0, width - 1))

    def compute_equilibrium(density, velocity):
        kinetic = 1.5 * dr.squared_norm(velocity)
        projections = [3 * (cx * velocity.x + cy * velocity.y) for cx, cy in VELOCITIES]
        pairs = zip(WEIGHTS, projections, strict=True)
        return [weight * density * (1 + p + 0.5 * p * p - kinetic) for weight, p in pairs]

    def compute_moments(populations):
        density = sum(populations)
        momentum = sum(Array2f(*c) * f for c, f in zip(VELOCITIES, populations, strict=True))
        return density, dr.select(solid, 0, momentum / density)

    def stream_populations(populations):
        """Pull from the neighbors, with bounce-back at solid cells. Also return the drag on the solids."""
        streamed, drag = [], Float(0)
        for direction, (cx, cy) in enumerate(VELOCITIES):
            blocked = gather_neighbor(Bool, solid, -cx, -cy)
            reflected = populations[OPPOSITES[direction]]
            streamed.append(
                dr.select(blocked, reflected, gather_neighbor(Float, populations[direction], -cx, -cy))
            )
            drag = drag - dr.select(blocked & ~solid, 2 * cx * reflected, 0)
        return streamed, drag

    def collide_populations(populations):
        density, velocity = compute_moments(populations)
        x, y = get_coordinates()
        is_inlet = x == 0
        velocity = dr.select(is_inlet, Array2f(dr.gather(Float, inflow_profile, y), 0), velocity)
        equilibrium = compute_equilibrium(dr.select(is_inlet | solid, 1, density), velocity)
        deviations = [f - e for f, e in zip(populations, equilibrium, strict=True)]
        xx, xy, yy = (
            sum(c[i] * c[j] * deviation for c, deviation in zip(VELOCITIES, deviations, strict=True))
            for i, j in ((0, 0), (0, 1), (1, 1))
        )
        stress = dr.sqrt(2 * (xx * xx + 2 * xy * xy + yy * yy))
        eddy_term = 18 * SMAGORINSKY_CONSTANT**2 * stress / density
        rate = dr.select(is_inlet | solid, 1, 2 / (RELAXATION_TIME + dr.sqrt(RELAXATION_TIME**2 + eddy_term)))
        return [f - rate * deviation for f, deviation in zip(populations, deviations, strict=True)]

    def run():
        speed = dr.select(solid, 0, dr.gather(Float, inflow_profile, get_coordinates()[1]))
        populations, drags = compute_equilibrium(1, Array2f(speed, 0)), []
        for step in range(STEP_COUNT):
            populations, drag = stream_populations(populations)
            populations = collide_populations(populations)
            dr.schedule(populations)
            if step % 10 == 9:
                drags.append(dr.sum(drag))
            dr.eval(drags)
        density, velocity = compute_moments(populations)
        vorticity = gather_neighbor(Float, velocity.y, 1, 0) - gather_neighbor(Float, velocity.y, -1, 0)
        vorticity -= gather_neighbor(Float, velocity.x, 0, 1) - gather_neighbor(Float, velocity.x, 0, -1)
        enstrophy, peak_speed = dr.sum(dr.square(vorticity)), dr.max(dr.norm(velocity))
        return read_results(dr, *drags, dr.mean(density), enstrophy, peak_speed)

    return run

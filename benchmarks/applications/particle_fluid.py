"""A dam break with weakly compressible SPH: counting sort into a grid, then density and force loops."""

import math

import numpy as np

from applications import read_results, to_float32

SPACING, SMOOTHING_RADIUS, TIME_STEP, STEP_COUNT = 0.02, 0.04, 4e-4, 8
REST_DENSITY, SOUND_SPEED, VISCOSITY = 1000.0, 20.0, 0.02
MASS = REST_DENSITY * SPACING**3
POLY6_FACTOR = 315 / (64 * math.pi * SMOOTHING_RADIUS**9)
SPIKY_FACTOR = 45 / (math.pi * SMOOTHING_RADIUS**6)


def build_job(dr, backend, scale):
    Float, UInt32, Array3f, Array3u = backend.Float, backend.UInt32, backend.Array3f, backend.Array3u
    random = np.random.default_rng(7)
    block_shape = (20, 28, 20 * scale)
    lattice = np.indices(block_shape).reshape(3, -1)
    particle_count = lattice.shape[1]
    initial_positions = Array3f(
        to_float32((lattice + 0.5 + random.uniform(-0.2, 0.2, lattice.shape)) * SPACING)
    )
    initial_velocities = Array3f(to_float32(random.normal(0, 0.1, lattice.shape)))
    tank_size = [2 * block_shape[0] * SPACING, 1.5 * block_shape[1] * SPACING, block_shape[2] * SPACING]
    # One empty layer of cells on each side keeps every neighbouring cell index in range.
    nx, ny, nz = (int(length / SMOOTHING_RADIUS) + 3 for length in tank_size)

    def get_cell_index(position):
        cell = Array3u(position / SMOOTHING_RADIUS) + 1
        return cell.x + nx * (cell.y + ny * cell.z)

    def sort_particles(position, velocity):
        """Return the particles in cell order, and the index of the first particle of each cell."""
        cell, counts = get_cell_index(position), dr.zeros(UInt32, nx * ny * nz + 1)
        rank = dr.scatter_inc(counts, cell)
        dr.eval(rank, counts)
        cell_starts = dr.prefix_sum(counts)
        destination = dr.gather(UInt32, cell_starts, cell) + rank
        sorted_position, sorted_velocity = (
            dr.zeros(Array3f, particle_count),
            dr.zeros(Array3f, particle_count),
        )
        dr.scatter(sorted_position, position, destination)
        dr.scatter(sorted_velocity, velocity, destination)
        dr.eval(sorted_position, sorted_velocity)
        return sorted_position, sorted_velocity, cell_starts

    def sum_over_neighbors(position, cell_starts, initial, get_term):
        """Sum `get_term(j, offset, squared_distance)` over the particles j within the smoothing radius."""
        cell = get_cell_index(position)

        def add_particle(j, end, total):
            offset = position - dr.gather(Array3f, position, j)
            squared_distance = dr.squared_norm(offset)
            term = get_term(j, offset, squared_distance)
            return j + 1, end, total + dr.select(squared_distance < SMOOTHING_RADIUS**2, term, 0)

        def add_row(row, total):
            # The three cells of a row along x are contiguous in the sorted arrays.
            first_cell = cell + nx * (row % 3 + ny * (row // 3)) - (1 + nx + nx * ny)
            start, end = (dr.gather(UInt32, cell_starts, first_cell + offset) for offset in (0, 3))
            return row + 1, dr.while_loop((start, end, total), lambda j, end, total: j < end, add_particle)[2]

        return dr.while_loop((dr.zeros(UInt32, particle_count), initial), lambda row, _: row < 9, add_row)[1]

    def compute_density(position, cell_starts):
        def get_term(j, offset, squared_distance):
            return MASS * POLY6_FACTOR * (SMOOTHING_RADIUS**2 - squared_distance) ** 3

        return sum_over_neighbors(position, cell_starts, Float(0), get_term)

    def compute_acceleration(position, velocity, density, pressure, cell_starts):
        def get_term(j, offset, squared_distance):
            other_density, other_pressure = dr.gather(Float, density, j), dr.gather(Float, pressure, j)
            distance = dr.sqrt(squared_distance + 1e-12)
            falloff = SMOOTHING_RADIUS - distance
            symmetric_pressure = pressure / dr.square(density) + other_pressure / dr.square(other_density)
            repulsion = offset * (symmetric_pressure * falloff * falloff / distance)
            friction = (dr.gather(Array3f, velocity, j) - velocity) * (VISCOSITY * falloff / other_density)
            return MASS * SPIKY_FACTOR * (repulsion + friction)

        return sum_over_neighbors(position, cell_starts, Array3f(0), get_term) + Array3f(0, -9.81, 0)

    def integrate_motion(position, velocity, acceleration):
        velocity = velocity + TIME_STEP * acceleration
        position = position + TIME_STEP * velocity
        upper = Array3f(tank_size)
        velocity[(position < 0) | (position > upper)] *= -0.3
        return dr.clip(position, 0, upper), velocity

    def run():
        position, velocity = initial_positions, initial_velocities
        for _ in range(STEP_COUNT):
            position, velocity, cell_starts = sort_particles(position, velocity)
            density = compute_density(position, cell_starts)
            stiffness = REST_DENSITY * SOUND_SPEED**2 / 7
            pressure = dr.maximum(stiffness * ((density / REST_DENSITY) ** 7 - 1), 0)
            dr.eval(density, pressure)
            acceleration = compute_acceleration(position, velocity, density, pressure, cell_starts)
            position, velocity = integrate_motion(position, velocity, acceleration)
            dr.eval(position, velocity)
        kinetic_energy = 0.5 * MASS * dr.sum(dr.squared_norm(velocity))
        return read_results(
            dr,
            kinetic_energy,
            dr.mean(density),
            dr.max(density),
            dr.mean(pressure),
            dr.mean(position, axis=1),
        )

    return run

"""Networks and hash encodings in NumPy."""

import itertools
import math

import numpy as np

PRIMES = 1, 2654435761, 805459861


def make_random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape)


def evaluate_network(parameters, widths, x):
    """Linear layers with tanh between them, from packed `parameters`."""
    offset = 0
    for i, (columns, rows) in enumerate(itertools.pairwise(widths)):
        weights, bias = np.split(parameters[offset : offset + rows * (columns + 1)], [rows * columns])
        x = weights.reshape(rows, columns) @ (np.tanh(x) if i else x) + bias[:, None]
        offset += rows * (columns + 1)
    return x


def differentiate(function, x, direction, step=1e-6):
    """The central difference of `function` at `x` along `direction`."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def list_cube_vertices(fractions):
    for steps in itertools.product((0, 1), repeat=len(fractions)):
        yield np.array(steps), np.where(steps, fractions, 1 - fractions).prod()


def list_simplex_vertices(fractions):
    order = np.argsort(-fractions, kind="stable")
    for count, weight in enumerate(-np.diff([1, *fractions[order], 0])):
        yield np.isin(np.arange(len(order)), order[:count]), weight


def encode_point(encoding, table, point):
    is_grid, count = "Grid" in type(encoding).__name__, encoding.n_features_per_level
    rows, features = table.reshape(-1, count), []
    for level in range(encoding.n_levels):
        scale = encoding.base_resolution * encoding.per_level_scale**level - 1
        resolution, start = math.ceil(scale) + 1, encoding.level_offset(level)
        size = encoding.level_offset(level + 1) - start
        cell, fractions = np.divmod(point * scale + 0.5 * (not encoding.align_corners), 1)
        total = 0
        for steps, weight in (list_cube_vertices if is_grid else list_simplex_vertices)(fractions):
            index = 0
            for axis, key in enumerate(map(int, cell + steps)):
                if resolution ** len(point) <= size:
                    index += key * resolution**axis
                else:
                    index = index ^ key * PRIMES[axis] if is_grid else (index + key) * 2531011
            total = total + weight * rows[start + index % 2**32 % size]
        features += list(total)
    return features


def encode_points(encoding, table, points):
    return np.transpose([encode_point(encoding, table, point) for point in points.T])

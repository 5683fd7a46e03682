"""Fit a tetrahedral bar to twisted landmarks with Adam, under a corotated elastic energy."""

import importlib
import itertools

import numpy as np

from applications import read_results, to_float32

STEP_COUNT, POLAR_ITERATION_COUNT, LANDMARK_COUNT = 5, 5, 4000
SHEAR_MODULUS, BULK_MODULUS, LANDMARK_WEIGHT = 1.0, 4.0, 300.0


def build_bar(cell_counts):
    """Return the vertices (n, 3) and the tetrahedra (m, 4) of a grid with six tetrahedra per unit cube."""
    shape = np.add(cell_counts, 1)
    vertices = np.indices(shape).reshape(3, -1).T.astype(np.float64)
    origins = np.ravel_multi_index(np.indices(cell_counts).reshape(3, -1), shape)
    strides = (shape[1] * shape[2], shape[2], 1)
    corner_offsets = np.array([np.cumsum((0, *path)) for path in itertools.permutations(strides)])
    return vertices, (origins[:, None, None] + corner_offsets).reshape(-1, 4)


def twist_points(points, angle_per_unit):
    x, y, z = (points - points.mean(0)).T
    sine, cosine = np.sin(angle_per_unit * x), np.cos(angle_per_unit * x)
    return np.stack([x, cosine * y - sine * z, sine * y + cosine * z], 1) + points.mean(0)


def build_job(dr, backend, scale):
    Float, UInt32, Array3f, Matrix3f = (
        backend.ad.Float,
        backend.ad.UInt32,
        backend.ad.Array3f,
        backend.ad.Matrix3f,
    )
    Adam = importlib.import_module(f"{dr.__name__}.opt").Adam
    random = np.random.default_rng(11)
    vertices, tetrahedra = build_bar((48 * scale, 20, 20))
    vertices += random.uniform(-0.1, 0.1, vertices.shape)
    rest_edges = (vertices[tetrahedra[:, 1:]] - vertices[tetrahedra[:, :1]]).transpose(0, 2, 1)
    rest_inverse = Matrix3f(to_float32(np.linalg.inv(rest_edges).transpose(1, 2, 0)))
    rest_volume = Float(to_float32(np.abs(np.linalg.det(rest_edges)) / 6))
    corners = [UInt32(tetrahedra[:, i].astype(np.uint32)) for i in range(4)]
    initial_positions = twist_points(vertices, 0.02) + random.normal(0, 0.03, vertices.shape)

    # A landmark is a point inside one tetrahedron, given by barycentric weights.
    landmark_tetrahedra = tetrahedra[random.integers(len(tetrahedra), size=LANDMARK_COUNT)]
    barycentric = random.dirichlet(np.ones(4), LANDMARK_COUNT)
    twisted_corners = twist_points(vertices, 0.03)[landmark_tetrahedra]
    landmark_targets = Array3f(to_float32(np.einsum("lc,lcx->xl", barycentric, twisted_corners)))
    landmark_corners = [UInt32(landmark_tetrahedra[:, i].astype(np.uint32)) for i in range(4)]
    landmark_weights = [Float(to_float32(barycentric[:, i])) for i in range(4)]

    def sum_squares(matrix):
        return sum(dr.squared_norm(matrix[row]) for row in range(3))

    def compute_deformation_gradient(positions):
        origin, *others = (dr.gather(Array3f, positions, corner) for corner in corners)
        return Matrix3f(*(point - origin for point in others)).T @ rest_inverse

    def compute_rotation(matrix):
        """Return the orthogonal factor of the polar decomposition, by Newton's iteration with scaling."""
        for _ in range(POLAR_ITERATION_COUNT):
            inverse_transpose = dr.rcp(matrix).T
            gamma = dr.sqrt(dr.sqrt(sum_squares(inverse_transpose) / sum_squares(matrix)))
            matrix = Matrix3f(*(0.5 * (gamma * matrix[i] + inverse_transpose[i] / gamma) for i in range(3)))
        return matrix

    def compute_elastic_energy(positions):
        deformation = compute_deformation_gradient(positions)
        # The rotation minimises the distance to `deformation`, so its own derivative contributes nothing.
        rotation = compute_rotation(dr.detach(deformation))
        volume_change = dr.det(deformation) - 1
        density = SHEAR_MODULUS * sum_squares(deformation - rotation)
        density += 0.5 * BULK_MODULUS * dr.square(volume_change)
        return dr.sum(rest_volume * density), dr.detach(volume_change)

    def compute_landmark_error(positions):
        pairs = zip(landmark_weights, landmark_corners, strict=True)
        points = sum(weight * dr.gather(Array3f, positions, corner) for weight, corner in pairs)
        return dr.mean(dr.sqrt(dr.squared_norm(points - landmark_targets) + 0.01))

    def run():
        optimizer = Adam(lr=0.01)
        optimizer["positions"] = Array3f(to_float32(initial_positions.T))
        losses = []
        for _ in range(STEP_COUNT):
            energy, volume_change = compute_elastic_energy(optimizer["positions"])
            loss = energy + LANDMARK_WEIGHT * compute_landmark_error(optimizer["positions"])
            dr.backward(loss)
            optimizer.step()
            losses.append(dr.detach(loss))
        positions = dr.detach(optimizer["positions"])
        return read_results(dr, *losses, dr.mean(dr.abs(volume_change)), dr.mean(positions, axis=1))

    return run

"""NumPy-style programs on arrays of points, colours and small matrices, in the form of `transforms`."""

import numpy as np
from transforms import LIBRARIES, summarize_results, upload_arrays


def make_grid_mesh(side):
    """The vertices and the triangles of a wavy sheet."""
    v, u = np.mgrid[:side, :side] / side
    vertices = np.stack([u, v, 0.1 * np.sin(9 * u) * np.cos(7 * v)], -1).reshape(-1, 3)
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return vertices, np.concatenate([np.add(corners, x) for x in ([0, 1, side], [1, side + 1, side])])


def rotate_points(xp, quaternions, points):
    twice_cross = 2 * xp.linalg.cross(quaternions[..., :3], points)
    return points + quaternions[..., 3:] * twice_cross + xp.linalg.cross(quaternions[..., :3], twice_cross)


def bundle_adjustment(lib, count=200_000):
    """The gradient of a robust reprojection error by the cameras and the points."""
    xp, random = lib.xp, np.random.default_rng(0)
    poses = np.add(0.1 * random.normal(size=(50, 7)), [0, 0, 0, 1, 0, 0, 8])
    poses, points, pixels = upload_arrays(
        lib, poses, random.normal(size=(count // 10, 3)), random.random((count, 2))
    )
    cameras, tracks = lib.indices(random.integers(50, size=count)), lib.indices(np.arange(count) // 10)

    def compute_error(poses, points):
        pose = poses[cameras]
        rotation = pose[:, :4] / xp.linalg.norm(pose[:, :4], axis=1, keepdims=True)
        local = rotate_points(xp, rotation, points[tracks]) + pose[:, 4:]
        projected = local[:, :2] / local[:, 2:]
        distorted = projected * (1 + 0.1 * xp.sum(projected**2, axis=1, keepdims=True))
        return xp.sum(xp.log1p(xp.sum((distorted - pixels) ** 2, axis=1)))

    evaluate = lib.jit(lib.grad(compute_error, (0, 1)))
    return lambda: summarize_results(*evaluate(poses, points))


def cloth_forces(lib, side=200):
    """The gradient of a membrane's Saint Venant-Kirchhoff energy."""
    xp, (rest, triangles) = lib.xp, make_grid_mesh(side)
    edges = rest[triangles[:, 1:], :2] - rest[triangles[:, :1], :2]
    vertices, inverses, identity = upload_arrays(lib, 1.1 * rest, np.linalg.inv(edges), np.eye(2))
    triangles = lib.indices(triangles)

    def compute_energy(vertices):
        corners = vertices[triangles]
        deformation = inverses @ (corners[:, 1:] - corners[:, :1])
        strain = 0.5 * (deformation @ xp.swapaxes(deformation, 1, 2) - identity)
        return xp.sum(strain**2) + 2 * xp.sum((strain[:, 0, 0] + strain[:, 1, 1]) ** 2)

    evaluate = lib.jit(lib.grad(compute_energy))
    return lambda: summarize_results(evaluate(vertices))


def point_registration(lib, count=100_000):
    """Five steps of a weighted point-to-plane alignment."""
    xp, random = lib.xp, np.random.default_rng(1)
    cloud, normals = random.normal(size=(2, count, 3))
    source, target, normals = upload_arrays(lib, cloud + 0.05 * cloud[:, ::-1] + 0.1, cloud, normals)

    @lib.jit
    def align(points):
        distances = xp.sum((target - points) * normals, axis=1)
        rows = xp.concatenate([xp.linalg.cross(points, normals), normals], 1)
        weighted = rows / (1 + distances[:, None] ** 2)
        twist = xp.linalg.solve(weighted.T @ rows, distances @ weighted)
        return points + xp.linalg.cross(xp.broadcast_to(twist[:3], points.shape), points) + twist[3:]

    def run():
        points = source
        for _ in range(5):
            points = align(points)
        return summarize_results(points[:100])

    return run


def colour_grading(lib, side=512):
    """The gradient of an image difference by a colour matrix, a lift and a saturation."""
    xp, random = lib.xp, np.random.default_rng(2)
    image, reference = upload_arrays(lib, *random.random((2, side, side, 3)))
    luminance, *parameters = upload_arrays(
        lib, [0.21, 0.72, 0.07], np.eye(3) + 0.1, [0.02, 0.01, 0.03], [1.2]
    )

    def compute_difference(matrix, lift, saturation):
        linear = image * image @ matrix + lift
        grey = xp.sum(linear * luminance, axis=-1, keepdims=True)
        graded = xp.clip(grey + saturation * (linear - grey), 1e-3, 10)
        return xp.mean((xp.sqrt(graded / (1 + graded)) - reference) ** 2)

    evaluate = lib.jit(lib.grad(compute_difference, (0, 1, 2)))
    return lambda: summarize_results(*evaluate(*parameters))


def particle_forces(lib, count=20_000):
    """Densities, pressure and viscosity from lists of 32 neighbours."""
    xp, random = lib.xp, np.random.default_rng(3)
    positions, velocities = upload_arrays(lib, *random.random((2, count, 3)))
    neighbours = lib.indices((np.arange(count)[:, None] + random.integers(1, 500, (count, 32))) % count)

    @lib.jit
    def accelerate(positions, velocities):
        offsets = positions[:, None] - positions[neighbours]
        distances = xp.linalg.norm(offsets, axis=-1)
        weights = xp.clip(1 - distances, 0, 1)
        pressures = xp.sum(weights**3, axis=1) - 1
        repulsion = (pressures[:, None] + pressures[neighbours]) * weights**2 / distances
        drag = weights[..., None] * (velocities[neighbours] - velocities[:, None])
        return xp.sum(repulsion[..., None] * offsets + 0.1 * drag, axis=1)

    return lambda: summarize_results(accelerate(positions, velocities))


def gaussian_projection(lib, count=100_000):
    """The screen-space covariances of anisotropic Gaussians, and the gradient of their areas."""
    xp, random = lib.xp, np.random.default_rng(4)
    centres = np.add(random.normal(size=(count, 3)), [0, 0, 8])
    identity, *parameters = upload_arrays(
        lib, np.eye(3), centres, random.normal(size=(count, 4)), 0.3 * random.normal(size=(count, 3))
    )

    def compute_area(centres, quaternions, log_scales):
        rotation = quaternions / xp.linalg.norm(quaternions, axis=1, keepdims=True)
        axes = [rotate_points(xp, rotation, xp.broadcast_to(identity[i], centres.shape)) for i in range(3)]
        frame = xp.stack(axes, -1) * xp.exp(log_scales)[:, None]
        depth = centres[:, 2:, None]
        projected = (frame[:, :2] - centres[:, :2, None] / depth * frame[:, 2:]) / depth
        covariance = projected @ xp.swapaxes(projected, 1, 2)
        return xp.sum(xp.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1] - covariance[:, 0, 1] ** 2 + 1e-6))

    evaluate = lib.jit(lib.grad(compute_area, (0, 1, 2)))
    return lambda: summarize_results(*(gradient[:100] for gradient in evaluate(*parameters)))


KINDS = (
    bundle_adjustment,
    cloth_forces,
    point_registration,
    colour_grading,
    particle_forces,
    gaussian_projection,
)
PROGRAMS = {program.__name__: program for program in KINDS}
PEERS, THROUGHPUT, LATENCY = ["jax", "torch"], list(PROGRAMS), []


def prepare(library, backend, name):
    return PROGRAMS[name](LIBRARIES[library](backend))

"""A path tracer over a BVH of triangles, with diffuse, metal, glass and emissive materials.

Dr.Jit's `@syntax` loses closure variables, so decorated functions receive them as default arguments.
"""

import math

import numpy as np

from applications import read_results, to_float32

DIFFUSE, METAL, GLASS, EMITTER = range(4)
LEAF_SIZE, TREE_DEPTH, SAMPLES_PER_PIXEL = 4, 10, 4
FIRST_LEAF = 1 << TREE_DEPTH


def tessellate_surface(get_point, resolution):
    """Return 2 * resolution**2 triangles, shape (n, 3, 3), of a surface parameterised over [0, 1]^2."""
    grid = np.stack(get_point(*np.meshgrid(*[np.linspace(0, 1, resolution + 1)] * 2)), -1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.concatenate([np.stack([a, b, c], 2), np.stack([a, c, d], 2)]).reshape(-1, 3, 3)


def build_scene():
    """Return the triangles of a terrain and four spheres, and the object index of each triangle."""

    def get_terrain_point(u, v):
        return 8 * v - 4, 0.12 * np.sin(17 * u) * np.cos(13 * v) - 0.1, 8 * u - 4

    meshes = [tessellate_surface(get_terrain_point, 32)]
    unit_sphere = tessellate_surface(
        lambda u, v: (
            np.sin(np.pi * v) * np.cos(2 * np.pi * u),
            np.cos(np.pi * v),
            np.sin(np.pi * v) * np.sin(2 * np.pi * u),
        ),
        16,
    )
    for x, z, radius in [(-1.4, 0.3, 0.7), (0.1, 0.9, 0.8), (0.7, -0.8, 0.6), (1.9, 0.6, 0.45)]:
        meshes.append(radius * unit_sphere + (x, radius + 0.05, z))
    return np.concatenate(meshes), np.repeat(np.arange(len(meshes)), [len(mesh) for mesh in meshes])


def build_bvh(triangles):
    """Return the triangle order and the node bounds of a complete median-split tree in heap order."""
    order, bounds = np.arange(len(triangles)), np.zeros((2, 2 * FIRST_LEAF, 3))
    for level in range(TREE_DEPTH + 1):
        groups = triangles[order].reshape(1 << level, -1, 3, 3)
        bounds[:, 1 << level : 2 << level] = groups.min((1, 2)) - 1e-4, groups.max((1, 2)) + 1e-4
        centroids = groups.mean(2)
        keys = np.take_along_axis(centroids, np.ptp(centroids, axis=1).argmax(1)[:, None, None], 2)[..., 0]
        order = np.take_along_axis(order.reshape(keys.shape), keys.argsort(1, kind="stable"), 1).ravel()
    return order, bounds


def build_job(dr, backend, scale):
    Float, UInt32, Bool, Array3f = backend.Float, backend.UInt32, backend.Bool, backend.Array3f
    resolution = 144 * math.isqrt(scale)
    triangles, object_indices = build_scene()
    order, bounds = build_bvh(triangles)
    triangles, object_indices = triangles[order], UInt32(object_indices[order].astype(np.uint32))
    box_minima, box_maxima = (Float(to_float32(corner).ravel()) for corner in bounds)
    vertices = Float(to_float32(triangles[:, 0]).ravel())
    edges = [Float(to_float32(triangles[:, i] - triangles[:, 0]).ravel()) for i in (1, 2)]
    materials = UInt32(DIFFUSE, DIFFUSE, METAL, GLASS, EMITTER)
    colors = Float(0.6, 0.65, 0.5, 0.8, 0.25, 0.2, 0.95, 0.8, 0.5, 0.97, 0.97, 1.0, 2.0, 1.7, 1.2)

    def intersect_box(node, origin, inverse_direction, max_distance):
        t0 = (dr.gather(Array3f, box_minima, node) - origin) * inverse_direction
        t1 = (dr.gather(Array3f, box_maxima, node) - origin) * inverse_direction
        near, far = dr.max(dr.minimum(t0, t1)), dr.min(dr.maximum(t0, t1))
        return near, (near <= far) & (far > 0) & (near < max_distance)

    def intersect_leaf(node, origin, direction, distance, triangle):
        for offset in range(LEAF_SIZE):
            index = (node - FIRST_LEAF) * LEAF_SIZE + offset
            e1, e2 = (dr.gather(Array3f, edge, index) for edge in edges)
            s, p = origin - dr.gather(Array3f, vertices, index), dr.cross(direction, e2)
            q, determinant = dr.cross(s, e1), dr.dot(e1, p)
            inverse = dr.rcp(determinant)
            u, v, t = dr.dot(s, p) * inverse, dr.dot(direction, q) * inverse, dr.dot(e2, q) * inverse
            hit = (dr.abs(determinant) > 1e-9) & (u >= 0) & (v >= 0) & (u + v <= 1)
            hit &= (t > 1e-3) & (t < distance)
            distance, triangle = dr.select(hit, t, distance), dr.select(hit, index, triangle)
        return distance, triangle

    @dr.syntax
    def intersect_scene(
        origin, direction, dr=dr, backend=backend, intersect_box=intersect_box, intersect_leaf=intersect_leaf
    ):
        stack = dr.alloc_local(backend.UInt32, TREE_DEPTH + 2, value=backend.UInt32(1))
        stack_size = dr.ones(backend.UInt32, dr.width(direction))
        distance, triangle, inverse_direction = backend.Float(dr.inf), backend.UInt32(0), dr.rcp(direction)
        while stack_size > 0:
            stack_size -= 1
            node = stack[stack_size]
            if node >= FIRST_LEAF:
                distance, triangle = intersect_leaf(node, origin, direction, distance, triangle)
            else:
                left_distance, left_hit = intersect_box(2 * node, origin, inverse_direction, distance)
                right_distance, right_hit = intersect_box(2 * node + 1, origin, inverse_direction, distance)
                left_first = left_distance < right_distance
                near_child = dr.select(left_first, 2 * node, 2 * node + 1)
                if dr.select(left_first, right_hit, left_hit):
                    stack[stack_size] = near_child ^ 1
                    stack_size += 1
                if dr.select(left_first, left_hit, right_hit):
                    stack[stack_size] = near_child
                    stack_size += 1
        return distance, triangle

    def sample_direction(rng, material, direction, normal):
        cos_incident = -dr.dot(direction, normal)
        eta = dr.select(cos_incident > 0, Float(1 / 1.5), Float(1.5))
        normal, cos_incident = dr.select(cos_incident > 0, normal, -normal), dr.abs(cos_incident)
        z = 1 - 2 * rng.next_float32()
        sine, cosine = dr.sincos(dr.two_pi * rng.next_float32())
        radius = dr.safe_sqrt(1 - z * z)
        on_sphere = Array3f(radius * cosine, radius * sine, z)
        reflected = direction + 2 * cos_incident * normal
        discriminant = 1 - eta * eta * (1 - cos_incident * cos_incident)
        refracted = eta * direction + (eta * cos_incident - dr.safe_sqrt(discriminant)) * normal
        reflects = (discriminant < 0) | (rng.next_float32() < 0.04 + 0.96 * (1 - cos_incident) ** 5)
        result = dr.select(reflects, reflected, refracted)
        result[material == METAL] = reflected + 0.15 * on_sphere
        result[material == DIFFUSE] = normal + 0.999 * on_sphere
        return dr.normalize(result)

    def extend_path(rng, origin, direction, throughput, radiance, depth, active):
        distance, triangle = intersect_scene(origin, direction)
        hit = distance < dr.inf
        sky = dr.lerp(Array3f(1, 0.95, 0.9), Array3f(0.3, 0.5, 0.9), dr.abs(direction.y))
        object_index = dr.gather(UInt32, object_indices, triangle, hit)
        material, color = dr.gather(UInt32, materials, object_index), dr.gather(Array3f, colors, object_index)
        radiance = radiance + throughput * dr.select(hit, dr.select(material == EMITTER, color, 0), sky)
        normal = dr.normalize(dr.cross(*(dr.gather(Array3f, edge, triangle) for edge in edges)))
        origin = origin + distance * direction
        direction = sample_direction(rng, material, direction, normal)
        throughput = throughput * color
        survival_probability = dr.select(depth < 2, 1, dr.minimum(dr.max(throughput), 0.9))
        active = hit & (material != EMITTER) & (rng.next_float32() < survival_probability) & (depth < 12)
        return rng, origin, direction, throughput / survival_probability, radiance, depth + 1, active

    def run():
        sample_count = resolution * resolution * SAMPLES_PER_PIXEL
        rng, pixel = backend.PCG32(sample_count), dr.arange(UInt32, sample_count) // SAMPLES_PER_PIXEL
        u = (Float(pixel % resolution) + rng.next_float32()) / resolution - 0.5
        v = (Float(pixel // resolution) + rng.next_float32()) / resolution - 0.5
        direction = dr.normalize(Array3f(u, -0.4 - 0.7 * v, 0.9 - 0.3 * v))
        state = rng, Array3f(0.1, 2.3, -4.2), direction, Array3f(1), Array3f(0), UInt32(0), Bool(True)
        *_, radiance, depth, _ = dr.while_loop(state, lambda *state: state[-1], extend_path)
        dr.eval(radiance, depth)
        image = (
            Array3f([dr.block_sum(channel, SAMPLES_PER_PIXEL) for channel in radiance]) / SAMPLES_PER_PIXEL
        )
        return read_results(dr, dr.mean(image / (1 + image), axis=1), dr.mean(Float(depth)))

    return run

"""Quaternions, rotations, transforms and spherical harmonics, against SciPy."""

import numpy as np
import pytest
from scipy import linalg, special
from scipy.spatial.transform import Rotation, Slerp

import jitarrays as dr
from jitarrays import scalar


def as_complex_matrices(q):
    x, y, z, w = q.T
    return np.moveaxis(np.array([[w + 1j * x, y + 1j * z], [-y + 1j * z, w - 1j * x]]), -1, 0)


def as_quaternions(m):
    return np.stack([m[:, 0, 0].imag, m[:, 0, 1].real, m[:, 0, 1].imag, m[:, 0, 0].real], 1)


def test_quaternion_algebra(on, rng, lanes, check):
    x, y = rng.normal(size=(2, 7, 4))
    x[0, :3], x[0, 3] = 0, 2
    p, q = lanes(on.Quaternion4f64, x), lanes(on.Quaternion4f64, y)
    a, b = as_complex_matrices(x), as_complex_matrices(y)
    logarithms = np.array([linalg.logm(m) for m in a])
    results = [
        (p * q + 1, a @ b + np.eye(2)),
        (p / q, a @ np.linalg.inv(b)),
        (dr.fma(p, 2, dr.conj(q)), 2 * a + b.conj().mT),
        (p**-2, np.linalg.matrix_power(a, -2)),
        (p**0.3, linalg.expm(0.3 * logarithms)),
        (dr.exp(p), linalg.expm(a)),
        (dr.log(p), logarithms),
        (dr.sqrt(p), linalg.expm(0.5 * logarithms)),
        (dr.rsqrt(p), linalg.expm(-0.5 * logarithms)),
    ]
    dr.eval(results)
    for result, expected in results:
        check(result, as_quaternions(expected), 1e-10)
    check(abs(p), np.linalg.norm(x, axis=1))
    check(dr.imag(p) * dr.real(p), x[:, :3] * x[:, 3:])


def test_real_quaternions_have_roots_and_logarithms():
    assert dr.sqrt(scalar.Quaternion4f(-4)).tolist() == pytest.approx([2, 0, 0, 0], abs=1e-6)
    assert dr.log(scalar.Quaternion4f(-1)).tolist() == pytest.approx([np.pi, 0, 0, 0], abs=1e-6)
    assert dr.exp(scalar.Quaternion4f(0)).tolist() == [0, 0, 0, 1]


def test_conversions(on, rng, lanes, check):
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3))
    rotations = Rotation.concatenate([Rotation.from_quat(rng.normal(size=(40, 4))), half_turns])
    q, points = lanes(on.Quaternion4f, rotations.as_quat()), rng.normal(size=(43, 3))
    check(dr.quat_apply(q, lanes(on.Array3f, points)), rotations.apply(points))
    check(dr.quat_to_matrix(on.Matrix3f, q), rotations.as_matrix())
    check(abs(dr.dot(dr.matrix_to_quat(dr.quat_to_matrix(on.Matrix4f, q)), q)), np.ones(43))
    check(dr.quat_to_euler(q)[:, :40], rotations[:40].as_euler("xyz"), 1e-4)
    check(dr.euler_to_quat(lanes(on.Array3f, points)), Rotation.from_euler("xyz", points).as_quat())
    turns = lanes(on.Array3f, points)
    check(
        dr.rotate(on.Quaternion4f, dr.normalize(turns), dr.norm(turns)),
        Rotation.from_rotvec(points).as_quat(),
    )
    check(dr.rotate(on.Matrix3f, (0, 0, 1), np.pi / 2), [[[0, -1, 0], [1, 0, 0], [0, 0, 1]]])


@pytest.mark.parametrize("pitch", [np.pi / 2, -np.pi / 2, np.pi / 2 - 1e-4, 1e-5 - np.pi / 2])
def test_euler_angles_at_gimbal_lock_give_the_same_rotation(pitch):
    q = dr.euler_to_quat(scalar.Array3f(0.3, pitch, 0.5))
    assert dr.quat_to_euler(q).y == pytest.approx(pitch, abs=1e-6)
    np.testing.assert_allclose(dr.euler_to_quat(dr.quat_to_euler(q)), q, atol=1e-6)


@pytest.mark.parametrize("angle", [0, 1e-9, 5e-4, 1e-3, 1, 3, 5])
def test_slerp_takes_the_short_way(on, check, angle):
    start = Rotation.from_rotvec([0.1, 0.2, 0.3])
    ends, times = Rotation.concatenate([start, start * Rotation.from_rotvec([0, angle, 0])]), [0, 0.3, 1]
    q = dr.slerp(*map(on.Quaternion4f64, ends.as_quat()), on.Float64(times))
    check(dr.quat_to_matrix(on.Matrix3f64, q), Slerp([0, 1], ends)(times).as_matrix(), 1e-12)


def test_polar_decomposition(on, rng, lanes, check):
    x = rng.normal(size=(6, 3, 3)) * np.array([1, 1, 1e-3, 1e3, 1, 1])[:, None, None] * [1, 30, 1]
    for found, expected in zip(
        dr.polar_decomp(lanes(on.Matrix3f64, x)), zip(*map(linalg.polar, x), strict=True), strict=True
    ):
        check(found, expected, 1e-9)


def test_transforms_come_apart_and_together_again(on, rng, lanes, check):
    x = rng.normal(size=(8, 4, 4))
    x[:, 3], x[0, :3, 0] = [0, 0, 0, 1], 0
    scale, rotation, shift = dr.transform_decompose(lanes(on.Matrix4f, x))
    dr.eval(scale, rotation)
    check(dr.transform_compose(scale, rotation, shift), x)
    check((scale - scale.T)[:, :, 1:], np.zeros((7, 3, 3)))
    check(shift, x[:, :3, 3])


def test_spherical_harmonics(on, rng, check):
    theta, phi = rng.uniform(0, np.pi, (2, 5))
    values = dr.sh_eval(dr.sphdir(on.Float64(theta), on.Float64(phi)), 11)
    dr.eval(values)
    assert len(values) == 144
    for degree in range(12):
        for m in range(-degree, degree + 1):
            y = special.sph_harm_y(degree, abs(m), theta, phi) * (2**0.5 if m else 1)
            check(values[degree * (degree + 1) + m], y.imag if m < 0 else y.real, 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dr.rotate(scalar.Array4f, (0, 0, 1), 1), "class such as Quaternion4f"),
        (lambda: dr.rotate(scalar.Quaternion4f, (0, 1), 1), "three components"),
        (lambda: dr.quat_to_matrix(scalar.Matrix2f, scalar.Quaternion4f(1)), "3 x 3 or 4 x 4"),
        (lambda: dr.matrix_to_quat(scalar.Matrix2f(1)), "3 x 3 or 4 x 4"),
        (lambda: dr.quat_apply(scalar.Array4f(1), (1, 2, 3)), "Expected a quaternion"),
        (lambda: dr.transform_decompose(scalar.Matrix3f(1)), "4 x 4"),
        (lambda: dr.sh_eval((0, 0, 1), -1), "order"),
    ],
)
def test_bad_operands(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize("handedness", [1, -1])
def test_transform_decompose_qr(handedness):
    matrix = np.array([[1, 2, 3, 4], [0, -2, 1, 5], [3, 1, 2, 6], [0, 0, 0, 1.0]]) * [1, 1, handedness, 1]
    scale, shear, rotation, translation = dr.transform_decompose_qr(dr.scalar.Matrix4f64(matrix))
    q, r = np.linalg.qr(matrix[:3, :3])
    signs = np.sign(np.diag(r)) * [1, 1, handedness]
    q, r = q * signs, signs[:, None] * r
    np.testing.assert_allclose([scale, shear, translation], [np.diag(r), r[np.triu_indices(3, 1)], [4, 5, 6]])
    np.testing.assert_allclose(dr.quat_to_matrix(dr.scalar.Matrix3f64, rotation), q, atol=1e-12)

"""Grid traversal, against dense sampling of SciPy's interpolant and finite differences."""

import numpy as np
import pytest
from scipy import ndimage

import jitarrays as dr
from jitarrays import llvm, scalar
from jitarrays.dda import dda, integrate, integrate_ref
from jitarrays.llvm import ad
from jitarrays.testing import check_grads

VOLUME = np.random.default_rng(5).uniform(0, 1, (3, 4, 5))
LOWER, UPPER = np.array([-1.0, 0, 0.5]), np.array([1.0, 1.5, 2])
# Oblique, from inside, parallel to an axis, through corners, too short, a miss, and backwards.
ORIGINS = np.array(
    [[-2, -0.1, 0.3], [0.1, 0.7, 1.1], [0.3, -1, 1], LOWER, [-2, 1, 1], [3, 3, 3], [2, 2, 2.5]]
).T
DIRECTIONS = np.array(
    [[1, 0.4, 0.5], [-1, 0.2, 0.3], [0, 2, 0], [1, 1, 1.5], [0.4, 0, 0], [0, 1, 0], [-1, -0.7, -0.6]]
).T
RAY_MAX = 4.0


def integrate_numerically(origin, direction, volume=VOLUME, sample_count=40_000):
    t = (np.arange(sample_count) + 0.5) * RAY_MAX / sample_count
    unit = (origin + t[:, None] * direction - LOWER[: volume.ndim]) / (UPPER - LOWER)[: volume.ndim]
    values = ndimage.map_coordinates(volume, (unit[:, ::-1] * (np.array(volume.shape) - 1)).T, order=1)
    return values.mean() * RAY_MAX * np.linalg.norm(direction)


def make_arguments(on, volume=VOLUME):
    vector = on.Array3f
    return (
        vector(ORIGINS),
        vector(DIRECTIONS),
        on.Float(RAY_MAX),
        vector(*LOWER),
        vector(*UPPER),
        on.TensorXf(volume),
    )


EXPECTED = np.array([integrate_numerically(*ray) for ray in zip(ORIGINS.T, DIRECTIONS.T, strict=True)])


def test_integrate(on):
    np.testing.assert_allclose(integrate(*make_arguments(on)), EXPECTED, atol=3e-4)


def test_integrate_evaluated_with_mask():
    is_active = np.arange(7) != 1
    result = integrate(*make_arguments(llvm), llvm.Bool(is_active), mode="evaluated")
    np.testing.assert_allclose(result, EXPECTED * is_active, atol=3e-4)


def test_integrate_ref():
    np.testing.assert_allclose(integrate_ref(*make_arguments(llvm), 500), EXPECTED, atol=3e-4)


def test_integrate_scalar_2d():
    origin, direction, vector = ORIGINS[:2, 0], DIRECTIONS[:2, 0], scalar.Array2f
    bounds = vector(LOWER[:2]), vector(UPPER[:2])
    result = integrate(vector(origin), vector(direction), np.inf, *bounds, scalar.TensorXf(VOLUME[0]))
    assert result == pytest.approx(integrate_numerically(origin, direction, VOLUME[0]), abs=3e-4)


def test_degenerate_rays_give_zero():
    origins = llvm.Array3f([np.nan, np.inf, 0, 0, 0, 1e30], 1, 1)
    directions = llvm.Array3f([1, -1, 0, np.nan, np.inf, 1], 0, 0)
    result = integrate(origins, directions, llvm.Float(np.inf), *make_arguments(llvm)[3:])
    np.testing.assert_array_equal(result, np.zeros(6))


def test_derivatives_by_volume_and_ray():
    def compute_integrals(origin, volume):
        return integrate(
            origin, ad.Array2f64([1, 0], [0.3, 1]), np.inf, ad.Array2f64(0), ad.Array2f64(1), volume
        )

    origin = ad.Array2f64([-0.2, 0.3], [0.23, 0.1])
    check_grads(compute_integrals, (origin, ad.TensorXf64(VOLUME[0, :3, :3])), order=2, modes=["rev"])


@pytest.mark.filterwarnings("error")
def test_integrate_frozen():
    frozen = dr.freeze(integrate)
    for factor in 1, 2:
        np.testing.assert_allclose(
            frozen(*make_arguments(llvm, factor * VOLUME)), factor * EXPECTED, atol=6e-4
        )
    assert frozen.n_recordings == 1


def test_dda_visits_cells_in_order():
    def record_cell(cells, index, entry, exit, active):
        return [*cells, (*index, *entry, *exit)], True

    vector = scalar.Array2f
    cells = dda(
        vector(-1, 0),
        vector(2, 1),
        1.25,
        scalar.Array2u(2, 4),
        vector(0),
        vector(4, 2),
        record_cell,
        [],
        True,
    )
    np.testing.assert_allclose(cells, [(0, 0, 0, 0.5, 1, 1), (1, 1, 0, 0, 0.5, 0.25)])


def test_dda_scatters_and_stops_early(on):
    visits = dr.zeros(on.UInt32, 8)

    def count_cell(count, index, entry, exit, active):
        dr.scatter_add(visits, 1, index.x * 4 + index.y, active)
        return count + 1, count < 2

    origins, directions = on.Array2f([-1, 0.9, 5], [0.2, 2, 5]), on.Array2f([1, 0, 1], [0, -1, 1])
    bounds = on.Array2f(0), on.Array2f(1)
    counts = dda(
        origins,
        directions,
        on.Float(np.inf),
        on.Array2u(2, 4),
        *bounds,
        count_cell,
        on.UInt32(0),
        on.Bool(True),
    )
    np.testing.assert_array_equal(counts, [3, 2, 0])
    np.testing.assert_array_equal(visits, [1, 1, 1, 1, 0, 0, 0, 1])


def test_wrong_ranks_name_both_shapes():
    with pytest.raises(RuntimeError, match=r"\(3,\).*\(4, 5\)"):
        integrate(*make_arguments(llvm, VOLUME[0]))
    with pytest.raises(RuntimeError, match=r"grid_res has the shape \(2,\), but ray_o has \(3,\)"):
        dda(*make_arguments(llvm)[:3], llvm.Array2u(4), llvm.Array3f(0), llvm.Array3f(1), print, 0, True)


def test_derivatives_by_volume_integrate_other_volumes():
    *arguments, volume = make_arguments(ad)
    other = VOLUME[::-1, :, ::-1] ** 2
    expected = [integrate_numerically(*ray, other) for ray in zip(ORIGINS.T, DIRECTIONS.T, strict=True)]
    dr.enable_grad(volume)
    dr.set_grad(volume, ad.TensorXf(other))
    np.testing.assert_allclose(dr.forward_to(integrate(*arguments, volume)), expected, atol=3e-4)
    dr.clear_grad(volume)
    dr.backward(dr.sum(integrate(*arguments, volume)))
    assert np.sum(volume.grad.numpy() * other) == pytest.approx(sum(expected), rel=3e-4)


def test_integrate_in_a_symbolic_loop():
    origins, directions, *arguments = make_arguments(llvm)

    def add_integral(count, total):
        return count - 1, total + integrate(origins, directions * llvm.Float(count > 0), *arguments)

    _, total = dr.while_loop(
        (dr.arange(llvm.Int, 7), llvm.Float(0)), lambda count, _: count > 0, add_integral
    )
    np.testing.assert_allclose(total, np.arange(7) * EXPECTED, atol=2e-3)

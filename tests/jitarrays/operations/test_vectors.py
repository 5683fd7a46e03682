"""Products, norms and extrema of vectors: their precision, their operands and their ties."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import llvm, scalar
from jitarrays.arrays.inline_caches import SAMPLING_PERIOD
from jitarrays.llvm import ad
from jitarrays.transforms import grad


@pytest.mark.parametrize("scale", [100, 2**-14])
def test_float16_norms_neither_overflow_nor_underflow(on, scale):
    values = [3 * scale, 4 * scale]
    for vector in (on.Array2f16(values), on.Float16(values), on.TensorXf16(values), scalar.Array2f16(values)):
        assert float(dr.norm(vector)) == 5 * scale
        unit = dr.normalize(vector)
        assert type(unit) is type(vector)
        assert unit.numpy().ravel().tolist() == np.float16([0.6, 0.8]).tolist()
    assert float(dr.norm([on.Float16(value) for value in values])) == 5 * scale
    assert float(dr.frob(on.Matrix2f16(*values, 0, 0))) == 5 * scale


def test_float16_sums_of_products_round_once(on):
    a, b = [300, 300, 1], [300, -300, 2]
    matrix = on.Matrix2f16(300, 301, 299, 300)
    for actual, expected in [
        (dr.dot(on.Array3f16(a), on.Array3f16(b)), 2),
        (dr.dot(on.Float16(a), on.Float16(b)), 2),
        (dr.dot(on.Array3f16(a), b), 2),
        (dr.cross(on.Array3f16(a), on.Array3f16(300, 301, 1)), np.cross(a, [300, 301, 1])),
        (matrix @ on.Array2f16(300, -300), [-300, -300]),
        (dr.det(matrix), 1),
        (dr.inverse(matrix), [300, -301, -299, 300]),
        (on.Quaternion4f16(300, 0, 0, 0) / on.Quaternion4f16(300, 0, 0, 0), [0, 0, 0, 1]),
    ]:
        assert actual.numpy().dtype == np.float16
        assert actual.numpy().ravel().tolist() == np.ravel(expected).tolist()


@pytest.mark.parametrize("row_count", [2, 3, 5])
def test_ndarray_beside_a_vector_is_a_matrix(row_count):
    matrix = np.arange(row_count * 3, dtype=np.float32).reshape(row_count, 3)
    points = np.float32([[1, 2, 3], [0, -1, 4], [2, 2, 7]])
    vector, expected = llvm.Array3f(points), (matrix @ points).tolist()
    for product in (matrix @ vector, matrix.tolist() @ vector, vector @ matrix.T):
        assert product.tolist() == expected
    assert dr.matmul(matrix.T, vector, At=True).tolist() == expected
    assert (matrix @ scalar.Array3f(points[:, 0])).tolist() == (matrix @ points[:, 0]).tolist()
    with pytest.raises(TypeError, match="does not multiply a vector of 3"):
        dr.matmul(matrix[:, :2], vector)


def test_quaternion_swizzles_and_predicates():
    quaternion = llvm.Quaternion4f([1, np.inf], 2, 3, 4)
    assert (type(quaternion.wxyz), type(quaternion.xyz)) == (llvm.Quaternion4f, llvm.Array3f)
    for number in (quaternion, llvm.Complex2f([1, np.inf], 2)):
        assert dr.isinf(number).tolist() == (~dr.isfinite(number)).tolist() == [False, True]


@pytest.mark.parametrize("axis", [0, None])
@pytest.mark.parametrize(("function", "sign"), [(dr.max, 1), (dr.min, -1)])
def test_tied_components_share_the_gradient(function, sign, axis):
    data = np.float32([[2, 2], [2, 1], [2, 2]])
    ties = data == data.max(axis)
    vector = ad.Array3f(sign * data)
    dr.enable_grad(vector)
    dr.backward(function(vector, axis))
    np.testing.assert_allclose(vector.grad.numpy(), ties / ties.sum(axis), rtol=1e-6)


def test_clip_passes_the_gradient_at_its_bounds():
    gradient = grad(lambda x: dr.sum(dr.clip(x, 0, 1)))(ad.Float(-1, 0, 0.5, 1, 2))
    assert gradient.tolist() == [0, 1, 1, 1, 0]


def test_elements_stay_tracked_within_a_transform():
    def compute_loss(parameters):
        first, second = parameters
        assert f"{first:.0f}" == "2" and str(parameters) == "[2, 3]" and first
        vector = ad.Array2f(parameters, ad.Float(1, 1))
        return dr.sum(ad.Float(second, 5, parameters[0]) * [1, 1, 10]) + dr.sum(vector[:, 1])

    assert grad(compute_loss)(ad.Float(2, 3)).tolist() == [10, 2]


@pytest.mark.parametrize("function", [dr.dot, dr.abs_dot])
def test_a_size_error_names_the_called_function(function):
    for _ in range(SAMPLING_PERIOD + 1):  # before and after it gets an inline cache
        with pytest.raises(ValueError, match=rf"^{function.__name__}\(\): .* sizes \(2, 3\)"):
            function(dr.llvm.Float(1, 2), dr.llvm.Float(1, 2, 3))

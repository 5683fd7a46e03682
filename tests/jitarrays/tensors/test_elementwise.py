import numpy as np
import pytest

import jitarrays as dr


def test_broadcasting(cases):
    for _ in cases:
        shape = cases.shape()
        (a, x), (b, y), (m, mask) = (cases.pair(cases.narrowed(shape), t) for t in ("f4", "i4", "?"))
        cases.check(dr.select(m, a * b, dr.exp(a) - 1), np.where(mask, x * y, np.exp(x) - 1), dtype="f4")


def test_other_operands_on_either_side(cases):
    t, data = cases.pair((2, 3))
    row = np.float32([1, 2, 3])
    for other in (row, [1, 2, 3], dr.scalar.ArrayXf(row), dr.scalar.TensorXi(row), t[0].array * 0 + row):
        cases.check(t - other, data - row)
        cases.check(other - t, row - data)
    cases.check(t + row.astype("f8"), data + row.astype("f8"))
    cases.check(t.astype("int8") + 1000, data.astype("i2") + 1000)
    cases.check(dr.select(t > 0, 1, 2), np.where(data > 0, 1, 2), dtype="i4")
    cases.check(t**2 & (t > 0), data**2 * (data > 0))


def test_a_mismatch_names_the_operation_and_both_shapes(cases):
    a, b = cases.pair((2, 3))[0], cases.pair((4,))[0]
    with pytest.raises(ValueError, match=r"TensorXf.__add__\(\): .*\(2, 3\) and \(4,\)"):
        a + b
    with pytest.raises(ValueError, match=r"jitarrays.maximum\(\): .*\(4,\) and \(2, 3\)"):
        dr.maximum(b, a)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_tensors(cases, dtype):
    (a, x), (b, y), (r, real) = cases.pair((2, 3), dtype), cases.pair((3,), dtype), cases.pair((2, 1))
    cases.check((a * b - r) / b + 2j * a.conj(), (x * y - real) / y + 2j * x.conj())
    cases.check(abs(a) + a.real * a.imag + dr.arg(a), abs(x) + x.real * x.imag + np.angle(x))
    cases.check(dr.select(r > 0, dr.exp(a), a**2), np.where(real > 0, np.exp(x), x**2))
    cases.check(dr.lerp(a, b, r), x + (y - x) * real)
    cases.check(r * 1j, real * 1j)
    a[0], x[0] = b, y
    a[1, 0], x[1, 0] = b[0].real, y[0].real
    cases.check(a == b, x == y)
    cases.check(a != b, x != y)
    assert dr.allclose(a, x) and not dr.allclose(a, x.conj())
    special = np.array([1, complex(1, np.nan), complex(np.inf, 0)], dtype)
    for name in ("isnan", "isinf", "isfinite"):
        cases.check(getattr(dr, name)(cases.tensor(special)), getattr(np, name)(special))
    for function in (dr.max, dr.sort, dr.argmin):
        with pytest.raises(TypeError, match="no order"):
            function(a)


def test_slices_transposes_and_broadcasts_fuse_into_one_kernel(on, launches):
    data = np.arange(400, dtype="f4").reshape(20, 20)
    results = [(x[:-2, 1:-1] + x.T[2:][:, ::-1][:, 2:]) * x[3, 2:, None] for x in (on.TensorXf(data), data)]
    np.testing.assert_array_equal(*results)
    assert launches.kernels == 1


def test_other_sizes_need_no_other_kernel(on, launches):
    for rows, columns in ((20, 30), (41, 17)):
        t = on.TensorXf(np.ones((rows, columns)))
        dr.eval(t[1:, 2:] - t[0, 2:])
    assert (launches.kernels, launches.distinct) == (2, 1)


def test_tensors_are_loop_state(on):
    data = np.float32([[1, 2, 3], [4, 5, 60]])
    weights = on.TensorXf([2, 3, 4])
    (t,) = dr.while_loop((on.TensorXf(data),), lambda t: t.array < 50, lambda t: (t * weights,))
    np.testing.assert_array_equal(t, [[64, 54, 192], [64, 135, 60]])

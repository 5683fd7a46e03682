"""NumPy's functions on our arrays, against the same calls on NumPy's own."""

import io

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.numpy import ufuncs

ad = dr.llvm.ad
RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(0.2, 0.9, (2, 3, 4))
SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 1, np.inf, -np.inf, np.nan])


def ours(data):
    return dr.from_dlpack(np.array(data))


def check(got, expected, traced=True):
    if isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            check(*pair, traced)
        return
    assert isinstance(got, dr.ArrayBase) == traced
    np.testing.assert_allclose(
        np.asarray(got), expected, 1e-3 if got.dtype.itemsize == 2 else 1e-6, strict=True
    )


def tracked(array):
    dr.enable_grad(array)
    return array


@pytest.mark.parametrize("dtype", ["float64", "int32", "bool"])
def test_each_ufunc_has_numpys_values_and_types(dtype):
    values = SPECIAL if dtype == "float64" else np.array([0, 1, 2, 5, 3], dtype)
    grid = [axis.ravel() for axis in np.meshgrid(values, values)]
    arrays = [ours(axis).array for axis in grid]
    results = {}
    for ufunc in ufuncs.RULES.keys() - {np.matmul, *([np.reciprocal] if dtype != "float64" else [])}:
        try:
            with np.errstate(all="ignore"):
                expected = ufunc(*grid[: ufunc.nin])
        except TypeError:
            continue
        if ufunc is not np.ldexp:
            results[ufunc] = ufunc(*arrays[: ufunc.nin]), expected
    dr.eval([got for got, _ in results.values()])
    for ufunc, pair in results.items():
        print(ufunc)
        check(*pair)


def test_complex_ufuncs():
    z = (A + 1j * (B - 0.5)).ravel()
    for ufunc in (np.exp, np.sqrt, np.abs, np.conj, np.sign, np.isnan, np.square, np.angle, np.real):
        check(ufunc(ad.Complex2f64(z)), ufunc(z))
    assert type(np.multiply(ad.Float(1, 2), 1j)) is ad.Complex2f
    assert np.shape(ad.Complex2f64(z)) == z.shape


TABLE = """
sum(a); sum(a, 0); sum(a, axis=(0, 1), keepdims=True); sum(a > b); prod(a, 1); mean(a, -1); mean(a > b)
min(a); amax(a, 0); max(a > b, 0); all(a > b, 1); any(a); argmin(a); argmax(a, 1); var(a, 0, ddof=1); std(a)
nansum(where(a > b, a, nan)); nanprod(where(a > b, a, nan), 0); nanmean(where(a > 0.4, a, nan), 1)
ptp(a, 0); count_nonzero(a > b, axis=0); median(a); median(a, 0); average(a, 1, b[0]); average(a, weights=b)
average(a); cumsum(a); cumsum(a > b, 1); cumprod(a, 0); sort(a); argsort(a, 0); diff(a); diff(a, 2, 0)
trapezoid(a, b); trapezoid(a, b[:, 0], axis=0); trapezoid(a, dx=0.5); linalg.norm(a); linalg.norm(a, 1, 0)
linalg.norm(a[0], inf); where(a > b, a, 2); where(a, b[0], a); select([a > 0.7, a > b], [a, b], 3)
clip(a, 0.3, b); clip(a, max=0.5); round(a, 1); nan_to_num(a / (a > b), posinf=7); sinc(a - 0.5)
polyval(b[0], a); polyval([1, 2, 3], a); real(a); imag(a); angle(a - b, deg=True); copy(a); astype(a, int8)
full_like(a, 2); zeros_like(a, int32); ones_like(a); dot(a, b.T); dot(a[0], b[0]); vdot(a, b); inner(a, b)
outer(a, b[0]); cross(a[:, :3], b[:, 1:]); matmul(a, b[0]); tensordot(a, b); einsum("ij,kj", a, b)
einsum("ij,ij,kj->ki", a, b, a); einsum("ij->j", a); cross(a, b, axis=0); concatenate([a, b])
concatenate((a, B), axis=None); append(a, b[0]); stack([a, b], -1); vstack([a, b[0]]); hstack([a, b])
dstack([a, b]); column_stack([a[0], b[0]]); split(a, 2, 1); array_split(a, 2); pad(a, 1, "edge")
reshape(a, (2, -1)); ravel(a, "F"); transpose(a); matrix_transpose(a); moveaxis(a, 0, 1); swapaxes(a, 0, 1)
squeeze(a[:1]); expand_dims(a, 1); broadcast_to(a, (2, 3, 4)); broadcast_arrays(a, b[0])
atleast_1d(a[0, 0]); atleast_2d(a[0]); flip(a); flipud(a); fliplr(a); roll(a, 1, 0); tile(a, 2)
repeat(a, 2, 0); meshgrid(a[0], b[:, 0]); take(a, [1, 5]); take(b, argmax(a, 0))
take_along_axis(a, argsort(b), 1); diagonal(a, 1); diag(a, -1); diag(a[0], 1); trace(a); tril(a); triu(a, 1)
amin(a); around(a); add.reduce(a); maximum.reduce(a, None); add.accumulate(a); subtract.outer(a[0], b)
logaddexp(a, b); ldexp(a, 2); hypot(a, B); power(2, a); matmul(B.T, a); heaviside(a, b)
"""
CALLS = [call for line in TABLE.strip().splitlines() for call in line.split("; ")]


def called(call, a, b):
    with np.errstate(all="ignore"):
        return eval(call, vars(np) | {"a": a, "b": b, "B": B})


@pytest.mark.parametrize("call", CALLS)
def test_values_shapes_types_and_gradients(call):
    a, b = tracked(ours(A)), tracked(ours(B))
    got, expected = called(call, a, b), called(call, A, B)
    check(got, expected)
    if np.asarray(expected[0] if isinstance(expected, list | tuple) else expected).dtype.kind == "f":
        parts = (lambda y: y) if isinstance(expected, list | tuple) else (lambda y: [y])

        def loss(a, b):
            return sum(np.sum(y * y) for y in parts(called(call, a, b)))

        step = 1e-7 * RANDOM.normal(size=A.shape)
        dr.backward(loss(a, b), dr.ADFlag.AllowNoGrad)
        slope = np.sum(a.grad.numpy() * step)
        assert slope == pytest.approx((loss(A + step, B) - loss(A - step, B)) / 2, rel=1e-4, abs=1e-13)


def test_results_keep_the_class_of_the_operands_and_fuse(on, launches):
    x, v = on.ad.Float(1, 2, 3, 4), on.ad.Array3f(A)
    y = np.where(np.sin(x) > 0, np.arange(4, dtype="f") * x, np.float64(2))
    assert (type(y), launches.kernels) == (on.ad.Float, 0)
    check(y, np.float32([0, 2, 6, 2]))
    assert launches.kernels == 1
    assert type(np.concatenate([x, x])) is type(np.sum(v, axis=0)) is on.ad.Float
    assert type(np.exp(v)) is type(np.cumsum(v, axis=1)) is type(np.add(v, x)) is on.ad.Array3f
    assert np.sum(x).shape == np.sum(v).shape == ()
    assert type(np.sin(dr.scalar.Array3f(1, 2, 3))) is dr.scalar.Array3f


def test_numpy_sees_a_vector_or_a_matrix_as_its_elements():
    m = ad.Matrix2f64(1, 2, 3, 4)
    v, data = ad.Array2f64(5, 6), m.numpy()
    check(np.multiply(m, m), data * data)
    check(np.add(m, 1), data + 1)
    check(np.add(m, v), data + v.numpy())
    check(np.add(ad.Array3f64(A), B[0]), A + B[0])


def test_numpy_on_the_left_means_what_it_does_on_the_right():
    v, m = tracked(ad.Array3f(A)), ad.Matrix2f(1, 2, 3, 4)
    for left, right in (
        (np.float32([1, 2, 3]), v),
        (np.float64(2), v),
        (np.float32(2), m),
        (np.int8(3), v.x),
    ):
        assert type(left + right) is type(right + left)
        assert dr.allclose(left + right, right + left) and dr.allclose(left * right, right * left)
    dr.backward(np.float32([1, 2, 3]) * v)
    np.testing.assert_array_equal(v.grad, np.repeat([[1], [2], [3]], 4, 1))
    assert (np.float32(2) < ad.Float(1, 3)).tolist() == [False, True]
    check(np.int32([1, 3]) / ad.Int(2, 2), np.array([0.5, 1.5]))
    check(B * ad.Float64(A[0]), B * A[0])


def test_ufuncs_in_selections_and_loops():
    x = ad.Float(-1, 4, 9)
    x[x > 0] = np.sqrt(x[x > 0])
    assert x.tolist() == [-1, 2, 3]
    _, y = dr.while_loop(
        (ad.UInt(0, 1, 2), x),
        lambda i, y: np.less(i, 2),
        lambda i, y: (i + 1, np.where(y > 0, np.square(y), y)),
    )
    assert y.tolist() == [-1, 4, 3]


@pytest.mark.parametrize(
    "call",
    [
        "trim_zeros(a[0])",
        "concatenate([a, ma.array(B)])",
        "spacing(a)",
        "quantile(a, [0.5], method='hazen')",
        "add.reduceat(a, [0])",
        "sin(a, out=B * 1)",
        "pad(a, 1, 'mean')",
        "add(ma.array(B), a)",
    ],
)
def test_what_cannot_be_traced_goes_to_numpy_unless_a_gradient_would_be_lost(call):
    a = ours(A)
    check(called(call, a, B), called(call, A, B), traced=False)
    with pytest.raises(RuntimeError, match=r"numpy\..*drop the gradient"):
        called(call, tracked(a), B)


def test_out():
    x, out = tracked(ad.Float(1, 4)), ad.Float(0, 0)
    other = ad.Float(out)
    assert np.sqrt(x, out=out) is out and out.tolist() == [1, 2] and other.tolist() == [0, 0]
    np.negative(x, out=out, where=x > 2)
    dr.backward(out)
    assert out.tolist() == [1, -4] and x.grad.tolist() == [0.5, -1]
    with pytest.raises(TypeError, match="float32 cannot go into"):
        np.sqrt(x, out=ad.Int(0, 0))
    with pytest.raises(RuntimeError, match="drop the gradient"):
        np.sqrt(x, out=dr.llvm.Float(0, 0))


def test_numpy_never_writes_to_our_arrays():
    x = ad.Float(1, 2)
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(x, 0)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 0
    with pytest.raises(TypeError, match="scatter_reduce"):
        np.add.at(x, [0], 1)
    x.numpy()[:] = 0
    np.array(x)[:] = 0
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    "form", [lambda a: a, lambda a: a[::-1, ::2], lambda a: a.T, lambda a: a.astype(">f4")]
)
def test_constructors_copy_whatever_the_layout(on, form):
    data = form(A.astype("f"))
    expected, tensor, flat = data.copy(), on.TensorXf(data), on.Float(data[0])
    data[...] = 0
    np.testing.assert_array_equal(tensor, expected)
    np.testing.assert_array_equal(flat, expected[0])


def test_tracked_arrays_can_be_saved_and_compared():
    x, file = tracked(ad.Array3f64(A)), io.BytesIO()
    np.save(file, x)
    file.seek(0)
    np.testing.assert_array_equal(np.load(file), A)
    assert np.allclose(x, A) and np.array_equal(A, x)
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((3, 4), 2, 12, 4)


@pytest.mark.parametrize("prepared", [tracked, dr.detach])
def test_matplotlib(prepared):
    from matplotlib.figure import Figure

    x, image = prepared(ad.Float(1, 2, 4)), prepared(ad.TensorXf(A))
    figure = Figure((1, 1))
    axes = figure.subplots()
    np.testing.assert_array_equal(axes.plot(x, x * x)[0].get_ydata(), [1, 4, 16])
    np.testing.assert_array_equal(axes.imshow(image).get_array(), image.numpy())
    np.testing.assert_array_equal(axes.scatter(x, x, c=x, s=x).get_offsets()[:, 1], [1, 2, 4])
    np.testing.assert_array_equal(axes.hist(x, 2)[0], [2, 1])
    assert [bar.get_height() for bar in axes.bar(x, x)] == [1, 2, 4]
    axes.fill_between(x, x, 2 * x)
    axes.errorbar(x, x, x)
    axes.contour(image)
    axes.pcolormesh(image)
    axes.quiver(x, x, x, x)
    axes.step(x, x)
    figure.savefig(io.BytesIO(), format="png")


@pytest.mark.parametrize("lane_count", [1, 3, 4])
@pytest.mark.parametrize("row_count", [2, 3])
def test_ndarray_times_vector_is_the_matrix_product(lane_count, row_count):
    matrix, points = B[:row_count, :3], A[:, :lane_count]
    for vector in tracked(ad.Array3f64(points)), ad.ArrayXf64(points), ad.TensorXf64(points):
        check(matrix @ vector, matrix @ points)
        check(np.matmul(matrix[0], vector), matrix[0] @ points)
    check(matrix @ ad.Float64(points[:, 0]), matrix @ points[:, 0])
    check(matrix @ dr.scalar.Array3f64(points[:, 0]), matrix @ points[:, 0])


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.equal, np.maximum])
def test_ufunc_with_an_ndarray_commutes(ufunc):
    for vector, other in (ad.Array3f64(A[:, :3]), A[:, 0]), (ad.Array3f64(A), A[0]), (ad.Array3f64(A), B):
        check(ufunc(vector, other), ufunc(other, vector).numpy())


def test_calls_are_left_to_another_librarys_override():
    class Quantity:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

        def __array_ufunc__(self, ufunc, *args, **options):
            return ufunc

        def __array_function__(self, function, *args):
            return function

    x = tracked(ad.Float(1, 2))
    assert np.hypot(x, Quantity()) is np.hypot
    assert np.sin(x, out=(Quantity(),)) is np.sin
    assert np.concatenate([x, Quantity()]) is np.concatenate


def test_slice_is_rejected_as_out():
    t = ad.TensorXf(A)
    with pytest.raises(TypeError, match="`out` is a slice"):
        np.add(t[0], 1, out=t[1])


@pytest.mark.parametrize(
    "call",
    ["T(M)", "T([M, M])", "t + M", "t[M > 0]", "dr.std(M)", "dr.argmax(M)", "dr.from_dlpack(M)", "f(M)"],
)
def test_masked_elements_are_not_read_as_data(call):
    names = {"dr": dr, "T": ad.TensorXf, "t": ad.TensorXf([1, 2]), "M": np.ma.array([1.0, 9.0], mask=[0, 1])}
    with pytest.raises(TypeError, match="masked"):
        eval(call, names | {"f": lambda mask: names["t"].__setitem__(..., mask)})


def test_masked_arithmetic_does_not_drop_gradients():
    masked, x = np.ma.array([1.0, 9.0], mask=[0, 1]), tracked(ad.Float(2, 3))
    for call in masked.__mul__, masked.__add__, masked.__pow__, masked.copy().__isub__, np.ma.sqrt:
        with pytest.raises(TypeError, match="drop the gradient"):
            call(x)
    assert (masked * dr.detach(x)).tolist() == [2, None]


def test_pandas_objects_are_read_by_position():
    pandas = pytest.importorskip("pandas")
    t, frame = tracked(ad.TensorXf64(A)), pandas.DataFrame(B, index=[2, 0, 1], columns=[3, 2, 1, 0])
    for result in t + frame, np.add(t, frame), np.add(frame, t):
        check(result, A + B)
        assert dr.grad_enabled(result)
    check(np.dot(frame[3], t), B[:, 0] @ A)


def test_ndarray_without_axes_scales_a_matrix():
    matrix = ad.Matrix2f64(1, 2, 3, 4)
    for product in np.array(2.0) * matrix, matrix * np.array(2.0):
        assert type(product) is ad.Matrix2f64
        check(product, 2 * matrix.numpy())

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import jitarrays as dr
from jitarrays.arrays.descriptor import SUFFIXES

FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("dtype", [dtype for dtype in SUFFIXES if dtype.name != "complex32"], ids=str)
def test_each_dtype_goes_to_numpy_and_back_and_can_be_indexed(cases, dtype):
    data = cases.data((3, 4), dtype.numpy)
    t = getattr(cases.on, "TensorX" + SUFFIXES[dtype])(data)
    assert (t.dtype, t.ndim, t.size, len(t)) == (dtype, 2, 12, 3)
    cases.check(t, data, 0)
    t[0], data[0] = t[2, ::-1], data[2, ::-1]
    cases.check(t.T, data.T, 0)


def assert_same_floats(found, expected):
    is_nan = np.isnan(expected.astype(np.float32))
    assert np.array_equal(np.isnan(found.astype(np.float32)), is_nan)
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*FLOAT8, "float16", "bfloat16"])
def test_narrow_floats_convert_as_ml_dtypes_does_on_every_bit_pattern(cases, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    every = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    wide = every.astype(np.float32)
    assert_same_floats(cases.tensor(every).astype("float32").numpy(), wide)
    ties = wide[:-1] / 2 + wide[1:] / 2
    probes = np.concatenate([wide, wide * 1.1, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_same_floats(cases.tensor(probes).astype(name).numpy(), probes.astype(dtype))


def test_float8_is_only_for_storage(on):
    t = on.TensorXf8e5m2(np.ones((2, 2)))
    for function in (dr.sum, dr.mean, dr.sort, dr.argmax, dr.var, lambda x: x @ x, lambda x: x + x):
        with pytest.raises(TypeError, match="only for storage"):
            function(t)


def test_any_strides_byte_order_and_dtype_give_the_same(cases):
    data = cases.data((4, 6))
    for source in (data.astype(">f4"), np.asfortranarray(data), data.astype("f8"), data.tolist(), list(data)):
        cases.check(cases.on.TensorXf(source), data, 0)
    cases.check(cases.on.TensorXf(data[::-2, ::3]), data[::-2, ::3], 0)
    cases.check(cases.on.TensorXc64((data + 1j).astype(">c16").T), data.T + 1j, 0)


def test_from_numbers_and_other_arrays(cases):
    on, rows = cases.on, np.float32([[1, 2], [3, 3], [4, 4]])
    assert (on.TensorXf().shape, on.TensorXf(2).shape, on.TensorXf([[], []]).shape) == ((0,), (), (2, 0))
    cases.check(on.TensorXf(rows.ravel(), (3, -1)), rows)
    cases.check(on.TensorXf(rows, flip_axes=True), rows.T)
    cases.check(on.TensorXf([on.TensorXi([1, 2]), (3, 3), np.array([4, 4])]), rows)
    cases.check(on.TensorXf(dr.llvm.Array3f([1, 2], 3, 4)), rows)
    cases.check(on.TensorXf(dr.scalar.TensorXi(rows)), rows)
    cases.check(on.TensorXc64(dr.llvm.Complex2f([1, 2], 3)), np.complex64([1 + 3j, 2 + 3j]))
    cases.check(on.TensorXu64([[2**64 - 1], [2**63 + 1]]) - 2**63, np.uint64([[2**63 - 1], [1]]), 0)
    assert on.TensorXu64([2**63 + 1, 1]).tolist() == [2**63 + 1, 1]
    cases.check(dr.llvm.Array3f(on.TensorXf(rows)), rows)


def test_creation_functions(cases):
    on = cases.on
    cases.check(dr.zeros(on.TensorXi, (2, 3)), np.zeros((2, 3), "i4"))
    cases.check(dr.ones(on.TensorXc64, 3), np.ones(3, "c8"))
    cases.check(dr.full(on.TensorXf, [1, 2], (3, 2)), np.full((3, 2), [1, 2], "f4"))
    cases.check(dr.full(on.TensorXc64, 2j, ()), np.complex64(2j))
    cases.check(dr.opaque(on.TensorXf, 3, (1, 2)), np.float32([[3, 3]]))
    cases.check(dr.arange(on.TensorXu, 2, 8, 3), np.uint32([2, 5]))
    cases.check(dr.linspace(on.TensorXf, 0, 1, 3), np.float32([0, 0.5, 1]))
    cases.check(dr.ones_like(cases.pair((2, 3))[0]), np.ones((2, 3), "f4"))


def test_tensors_have_value_semantics(cases):
    t, data = cases.pair((2, 3))
    others = [
        type(t)(t),
        t.copy(),
        copy.copy(t),
        dr.copy(t),
        t.reshape(2, 3),
        t[...],
        pickle.loads(pickle.dumps(t)),
    ]
    t.numpy()[:] = 0
    t[0] = 7
    t += 1
    for other in others:
        cases.check(other, data)


def test_writing_to_the_flat_array_changes_the_tensor(cases):
    t, data = cases.pair((2, 3))
    t.array[1], data[0, 1] = 5, 5
    t.array += 1
    dr.scatter(t.array, 9.0, 4)
    data += 1
    data[1, 1] = 9
    cases.check(t, data)
    with pytest.raises(ValueError, match=r"\(2, 3\).*2 elements"):
        t.array = [1, 2]


def test_python_protocols(cases):
    t = cases.on.TensorXi([[1, 2], [3, 4]])
    assert (float(t[1, 0]), int(t[:1, :1]), "abc"[t[0, 1]], f"{t[1, 1]:03d}") == (3.0, 1, "c", "004")
    assert [row.tolist() for row in t] == t.tolist() == [[1, 2], [3, 4]]
    assert str(t) == "[[1, 2],\n [3, 4]]"
    assert dr.all(t > 0) and not dr.any(t > 4) and 3 in t and 5 not in t
    with pytest.raises(TypeError, match="one truth value"):
        bool(t > 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2], [3]],), "ragged"),
        (([1, 2, 3], (2, 2)), r"\(2, 2\) to 3 elements"),
        ((1, 2), "put them in a list"),
        (([1j],), "complex"),
        (("text",), "unsupported argument"),
        (([["a"]],), "unsupported argument"),
        (([[300]],), "does not fit"),
    ],
)
def test_bad_constructor_arguments(cases, arguments, message):
    with pytest.raises(TypeError, match=f"TensorXi8.__init__.*{message}"):
        cases.on.TensorXi8(*arguments)


def test_a_list_that_contains_itself(on):
    endless = [1]
    endless.append(endless)
    with pytest.raises(ValueError, match="contains itself"):
        on.TensorXf(endless)


def test_labels_and_traits(on):
    t = on.TensorXc64([1j])
    t.label = "wave"
    assert (t.label, dr.array_t(t), dr.leaf_t(t)) == ("wave", on.Complex2f, on.Float)


def test_the_size_limit_is_stated_and_refused_at_once(on):
    column = dr.zeros(on.TensorXf, (1 << 17, 1))
    for make in (
        lambda: dr.zeros(on.TensorXf, (1 << 16, 1 << 16)),
        lambda: dr.zeros(on.TensorXf, (-2, -2)),
        lambda: on.TensorXf(np.broadcast_to(0.0, (1 << 17, 1 << 17))),
        lambda: column + column.T,
        lambda: column @ column.T,
        lambda: dr.tile(column, 1 << 17),
        lambda: dr.pad(column, 1 << 17),
    ):
        with pytest.raises(ValueError, match="at most 4294966272 elements"):
            make()


def test_points_in_rows_are_told_to_transpose(on):
    for points in (np.zeros((5, 3)), dr.zeros(on.TensorXf, (5, 3))):
        with pytest.raises(TypeError, match="transpose"):
            on.Array3f(points)

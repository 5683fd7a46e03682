"""The result class of mixed operands."""

import itertools
import operator
import re

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.dtypes import DTYPES
from jitarrays import llvm, scalar

ORDERED = [name for name in DTYPES if not name.startswith("float8")]
FLOAT8 = [name for name in DTYPES if name.startswith("float8")]


def cls(path):
    return operator.attrgetter(path)(dr)


def both_orders(a, b):
    return a + b, b + a


@pytest.mark.parametrize(
    "name", ["scalar.Array3f", "scalar.ArrayXf", "llvm.Float", "llvm.Array3f", "llvm.ArrayXf"]
)
def test_numbers_and_sequences_keep_the_class(name):
    x = cls(name)(10, 100, 1000)
    cases = [(1, [11, 101, 1001]), (x[0], [20, 110, 1010])]
    cases += [(kind((1, 2, 3)), [11, 102, 1003]) for kind in (tuple, list)]
    if dr.size_v(x) == 3:
        cases += [(kind(x), [20, 200, 2000]) for kind in (tuple, list)]
    for other, expected in cases:
        for result in both_orders(x, other):
            assert type(result) is type(x)
            assert result.numpy().ravel().tolist() == expected


def test_scalar_types_in_order():
    classes = [getattr(scalar, f"ArrayX{suffix}") for suffix in ("i", "u", "i64", "u64", "f", "f64")]
    for (i, a), (j, b) in itertools.product(enumerate(classes), repeat=2):
        result = dr.zeros(a) + dr.zeros(b)
        assert type(result) is classes[max(i, j)] and len(result) == 1


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("llvm.Array3i", "llvm.Float", "llvm.Array3f"),
        ("scalar.Array3i", "llvm.Float", "llvm.Array3f"),
        ("llvm.ArrayXi", "llvm.Float", "llvm.ArrayXf"),
        ("scalar.ArrayXf", "llvm.Array3f", "llvm.ArrayXf"),
        ("scalar.ArrayXf", "llvm.ArrayXf", "llvm.ArrayXf"),
        ("scalar.Complex2f", "llvm.Float", "llvm.Complex2f"),
        ("scalar.Complex2f64", "llvm.Complex2f", "llvm.Complex2f64"),
        ("llvm.Float", "llvm.ad.Float", "llvm.ad.Float"),
        ("llvm.Array3f", "llvm.ad.Float", "llvm.ad.Array3f"),
        ("llvm.Complex2f", "llvm.ad.Float", "llvm.ad.Complex2f"),
        ("llvm.Float", "llvm.ad.Array3f", "llvm.ad.Array3f"),
        ("llvm.Float", "llvm.ad.Complex2f", "llvm.ad.Complex2f"),
        ("llvm.Complex2f", "llvm.Array2f", "llvm.Complex2f"),
        ("llvm.Array1f", "llvm.Array3i", "llvm.Array3f"),
        ("llvm.Array3f", "llvm.Array33f", "llvm.Array33f"),
        ("llvm.Int8", "llvm.UInt8", "llvm.Int16"),
        ("llvm.Float16", "llvm.BFloat16", "llvm.Float"),
        ("llvm.UInt64", "llvm.Float16", "llvm.Float16"),
        ("llvm.Bool", "llvm.Int8", "llvm.Int8"),
    ],
)
def test_pairs_of_classes(left, right, result):
    for total in both_orders(dr.ones(cls(left)), dr.zeros(cls(right))):
        assert type(total) is cls(result)
        assert dr.allclose(total, dr.ones(cls(result)))
    assert dr.result_type(cls(left), cls(right)) is dr.result_type(cls(right), cls(left)) is cls(result)


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("scalar.Array3i", 1.0, "scalar.Array3f"),
        ("scalar.Array3i", (1, 2.0, 3), "scalar.Array3f"),
        ("scalar.Array3i", (1, 2, 3), "scalar.Array3i"),
        ("scalar.Array3i", 2**10, "scalar.Array3i"),
        ("llvm.Float16", 1, "llvm.Float16"),
        ("llvm.Float16", 1.0, "llvm.Float16"),
        ("scalar.ArrayXf16", 1, "scalar.ArrayXf16"),
        ("scalar.ArrayXf16", 1.0, "scalar.ArrayXf16"),
        ("llvm.Float16", np.float64(1), "llvm.Float16"),
        ("llvm.Int8", np.int64(1), "llvm.Int8"),
        ("llvm.Int64", 1.0, "llvm.Float"),
        ("llvm.Bool", 1, "llvm.Int"),
        ("llvm.Float", 1j, "llvm.Complex2f"),
        ("llvm.Float64", 1j, "llvm.Complex2f64"),
        ("llvm.Int8", 200, "llvm.Int16"),
        ("llvm.Int", 2**31, "llvm.UInt"),
        ("llvm.UInt", -1, "llvm.Int64"),
        ("llvm.Array3i", 2**40, "llvm.Array3i64"),
        ("llvm.Int", 2**63, "llvm.UInt64"),
        ("llvm.Float", np.ones(2), "llvm.Float64"),
        ("llvm.Int8", np.ones(2, np.int16), "llvm.Int16"),
    ],
)
def test_numbers_are_weak_and_numpy_arrays_are_not(left, right, result):
    dr.zeros(cls(left)) + 1  # a cached plan must still look at each value
    for total in both_orders(dr.zeros(cls(left)), right):
        assert type(total) is cls(result)
        np.testing.assert_array_equal(total.numpy().ravel(), right)


def test_half_precision_has_its_type():
    assert dr.type_v(llvm.Float16(1) + 1.0) is dr.VarType.Float16


def test_a_sequence_of_arrays_adds_an_axis():
    x = llvm.Float(1, 2, 3)
    for total in both_orders(x, (x, 2 * x)):
        assert type(total) is llvm.Array2f
        assert total.tolist() == [[2, 4, 6], [3, 6, 9]]


def test_axes_line_up_from_the_left():
    for total in both_orders(dr.zeros(scalar.Array22f), scalar.Array2f(1, 2)):
        assert total.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    "left, right, words",
    [
        (scalar.Complex2f64(), dr.zeros(llvm.Array3f), "Incompatible arguments."),
        (scalar.Array2f(), scalar.Array3f(), "Incompatible arguments."),
        (scalar.ArrayXf(1, 2), scalar.ArrayXf(1, 2, 3), "Incompatible arguments."),
        (scalar.Array3i(), "text", "Encountered an unsupported argument of type 'str'"),
        (scalar.Array3i(), 2**100, "Could not promote type 'int' to 'jitarrays.scalar.Array3u64'."),
    ],
)
def test_errors(left, right, words):
    name = f"{type(left).__module__}.{type(left).__name__}"
    with pytest.raises(RuntimeError, match="^" + re.escape(f"{name}.__add__(): {words}")) as caught:
        left + right
    assert isinstance(caught.value, TypeError)
    with pytest.raises(TypeError, match=r"add__\(\): " + re.escape(words)):
        right + left


def test_two_jit_backends_do_not_mix():
    with pytest.raises(TypeError, match="different backends"):
        dr.result_type(llvm.Float, dr.cuda.Float)


def test_lattice_laws():
    join = dr.promote_types
    for a, b in itertools.product(ORDERED, repeat=2):
        assert join(a, a) is dr.dtype(a)
        assert join(a, b) is join(b, a) is join(a, join(a, b))
    for a, b, c in itertools.product(ORDERED, repeat=3):
        assert join(join(a, b), c) is join(a, join(b, c))


def test_classes_join_associatively():
    names = [
        "scalar.Array1i8",
        "scalar.ArrayXu",
        "llvm.Bool",
        "llvm.Array2f16",
        "llvm.ad.Float64",
        "llvm.Array22u8",
    ]
    for a, b, c in itertools.product(map(cls, names), repeat=3):
        assert (
            dr.result_type(dr.result_type(a, b), c)
            is dr.result_type(c, dr.result_type(b, a))
            is dr.result_type(a, dr.result_type(b, c))
        )


def test_the_table_is_that_of_torch():
    torch = pytest.importorskip("torch")
    names = [name for name in ORDERED if name not in ("uint16", "uint32", "uint64")]
    assert len(names) == 13
    for a, b in itertools.product(names, repeat=2):
        assert f"torch.{dr.promote_types(a, b)}" == str(
            torch.promote_types(getattr(torch, a), getattr(torch, b))
        )


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_is_only_for_storage(name):
    for other in ORDERED:
        for pair in ((name, other), (other, name)):
            with pytest.raises(TypeError, match="Cast"):
                dr.promote_types(*pair)
    stored = getattr(llvm, "Float8" + name[7:].upper())(llvm.Float(1, 2))
    assert llvm.Float(dr.gather(type(stored), stored, [1, 0])).tolist() == [2, 1]
    for other in (stored, 1.0, llvm.Float(1)):
        with pytest.raises(TypeError, match="Cast"):
            stored + other


def test_dtypes_by_name():
    aliases = "half float double short int long chalf cfloat cdouble"
    names = "float16 float32 float64 int16 int32 int64 complex32 complex64 complex128"
    assert [dr.dtype(alias).name for alias in aliases.split()] == names.split()
    assert dr.dtype(np.dtype(">f4")) is dr.dtype(np.float32) is dr.dtype(llvm.Array3f)
    assert dr.dtype(llvm.Complex2f).name == "complex64"
    vector = dr.dtype("float32").with_lanes(4)
    assert (str(vector), vector.itemsize, vector.lanes) == ("float32x4", 16, 4)
    assert dr.dtype("float32x4") is vector
    for name in ("qint8", "quint8", "qint32", "uint1", "uint7", "bits8", "quint4x2"):
        with pytest.raises(TypeError, match="not supported"):
            dr.dtype(name)
    with pytest.raises(ValueError, match="no scalar type 'real'"):
        dr.dtype("real")


def test_result_type_of_numbers():
    assert [dr.result_type(*xs) for xs in ([True, False], [True, 1], [int, float], [1j])] == [
        bool,
        int,
        float,
        complex,
    ]


@pytest.mark.parametrize("cls", [llvm.Int, llvm.TensorXi, scalar.Array3i, llvm.Int16])
@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq, operator.ne])
def test_a_signed_array_compares_by_value_with_an_int_that_needs_an_unsigned_type(cls, compare):
    values = [-1, 0, 7]
    for number in 2**16 - 1, 2**32 - 1:
        assert compare(cls(values), number).tolist() == [compare(value, number) for value in values]

"""Questions about classes."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import llvm, scalar


def test_related_classes():
    v = dr.zeros(llvm.ad.Array3f)
    for x in (v, type(v)):
        assert (dr.value_t(x), dr.leaf_t(x), dr.scalar_t(x)) == (llvm.ad.Float, llvm.ad.Float, float)
        assert (dr.mask_t(x), dr.detached_t(x)) == (llvm.ad.Array3b, llvm.Array3f)
        assert (dr.uint_array_t(x), dr.int64_array_t(x)) == (llvm.ad.Array3u, llvm.ad.Array3i64)
        assert (dr.tensor_t(x), dr.matrix_t(x)) == (llvm.ad.TensorXf, llvm.ad.Matrix3f)
    assert dr.diff_array_t(llvm.Int) is llvm.ad.Int and dr.diff_array_t(scalar.Array2f) is scalar.Array2f
    assert dr.array_t(llvm.Complex2f) is llvm.Array2f and dr.array_t(llvm.TensorXf) is llvm.Float
    assert dr.float_array_t(llvm.UInt64) is llvm.Float64 and dr.float_array_t(int) is float
    assert dr.replace_type_t(llvm.Array2f, dr.VarType.Int8) is llvm.Array2i8
    assert dr.replace_shape_t(llvm.Float, (4, dr.Dynamic)) is llvm.Array4f
    assert (dr.value_t(llvm.Float), dr.value_t(1), dr.mask_t(1.0)) == (float, int, bool)
    with pytest.raises(TypeError, match="Expected an array"):
        dr.int_array_t("text")


def test_a_selection_has_the_traits_of_its_array():
    x = llvm.Float(1, 2)
    assert dr.array_t(x[x > 1]) is dr.detached_t(x[x > 1]) is llvm.Float


def test_properties():
    classes = (llvm.Float, llvm.Array3u, llvm.ArrayXf, scalar.Array2b, llvm.Complex2f, 1.0, str)
    expected = {
        dr.size_v: [-1, 3, -1, 2, 2, 1, 1],
        dr.depth_v: [1, 2, 2, 1, 2, 0, 0],
        dr.is_array_v: [1, 1, 1, 1, 1, 0, 0],
        dr.is_jit_v: [1, 1, 1, 0, 1, 0, 0],
        dr.is_dynamic_v: [1, 1, 1, 0, 1, 0, 0],
        dr.is_vector_v: [0, 1, 1, 1, 0, 0, 0],
        dr.is_special_v: [0, 0, 0, 0, 1, 0, 0],
        dr.is_float_v: [1, 0, 1, 0, 1, 1, 0],
        dr.is_integral_v: [0, 1, 0, 0, 0, 0, 0],
        dr.is_mask_v: [0, 0, 0, 1, 0, 0, 0],
        dr.is_signed_v: [1, 0, 1, 0, 1, 1, 0],
    }
    for trait, values in expected.items():
        assert list(map(trait, classes)) == values, trait.__name__
    assert (dr.type_v(llvm.Array3u), dr.type_v(1)) == (dr.VarType.UInt32, dr.VarType.Void)
    assert dr.backend_v(llvm.Float) is dr.JitBackend.LLVM and dr.itemsize_v(llvm.Array3f64) == 8


@pytest.mark.parametrize("name", ["Float16", "Float32", "Float64"])
def test_float_limits(name):
    cls, info = getattr(llvm, name), np.finfo(name.lower())
    assert (dr.epsilon(cls), dr.smallest(cls), dr.largest(cls(1))) == (info.epsneg, info.tiny, info.max)
    assert dr.one_minus_epsilon(cls) == np.nextafter(info.dtype.type(1), 0)
    assert dr.isinf(1 / cls(dr.recip_overflow(cls)))

"""Masked arrays, pandas objects and mappings are read as their values, or refused."""

import builtins
import collections
import dataclasses
import inspect
import subprocess
import sys
import types
from collections.abc import Mapping

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm import Array2f, Array3f, Complex2f, Float, Int, Matrix2f, Quaternion4f, TensorXf, ad

MASKED = np.ma.array([1.0, 50.0], mask=[False, True])


@pytest.mark.parametrize(
    "consume",
    [
        Float,
        Array2f,
        dr.scalar.Array2f,
        dr.sum,
        dr.norm,
        lambda data: Complex2f(data * 1j),
        lambda data: Array2f([data, data]),
        lambda data: Array2f([data, data], flip_axes=True),
        lambda data: Float(1, 2) + data,
        lambda data: Array2f(1, 2) * data,
        lambda data: dr.scatter(Float(0, 0), data, [0, 1]),
        lambda data: Array2f(0, 0).__setitem__(slice(None), data),
    ],
)
def test_masked_elements_are_refused(consume):
    with pytest.raises(TypeError, match="masked or missing"):
        consume(MASKED)
    consume(np.ma.array([1.0, 50.0], mask=False))


def test_pandas_objects_are_read_as_their_values():
    pandas = pytest.importorskip("pandas")
    values = np.array([[7.0, 8.0], [1.0, 3.0]])
    frame = pandas.DataFrame(values, index=[5, 4])
    assert list(dr.sum(frame)) == values.sum(0).tolist()
    assert dr.mean(frame, axis=None) == values.mean()
    assert dr.shape(frame) == (2, 2)
    assert Float(frame[1]).tolist() == [8, 3]
    vector = dr.zeros(Array2f, 2)
    vector[:] = frame
    assert vector.tolist() == Array2f(frame).tolist() == values.tolist()
    with pytest.raises(TypeError, match="masked or missing"):
        Int(pandas.Series([1, None], dtype="Int64"))


def test_series_operand_keeps_the_gradient():
    series = pytest.importorskip("pandas").Series([3.0, 5.0], index=[1, 0])
    weight = ad.Float64(1, 2)
    dr.enable_grad(weight)
    dr.backward(series * weight + weight * series)
    assert weight.grad.tolist() == [6, 10]
    assert weight[series > 4].tolist() == [2]


@pytest.mark.parametrize("function", [dr.tile, dr.repeat, dr.block_sum, dr.block_prefix_sum, dr.slice])
def test_layout_functions_refuse_an_ndarray(function):
    with pytest.raises(TypeError, match="Expected an array, not a ndarray"):
        function(np.ones(4), 2)


@pytest.mark.parametrize(
    ("array_class", "shape"),
    [(Float, (5,)), (Array3f, (5, 3)), (Quaternion4f, (5, 4)), (Matrix2f, (5, 2, 2))],
)
def test_flip_axes_reverses_the_axes(array_class, shape):
    data = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for source in (data, TensorXf(data), data.tolist(), array_class(data.T)):
        assert array_class(source, flip_axes=True).tolist() == data.T.tolist()


@pytest.mark.parametrize(
    "mapping_class",
    [
        getattr(builtins, "frozendict", dict),
        types.MappingProxyType,
        collections.UserDict,
        collections.ChainMap,
    ],
)
def test_mapping_is_a_container(mapping_class):
    mapping = mapping_class({"weight": ad.Float(1, 2), "name": "layer"})
    dr.enable_grad(mapping)
    assert dr.grad_enabled(mapping["weight"])
    selected = dr.select(ad.Bool(True, False), mapping, {"name": "layer", "weight": ad.Float(0)})
    assert type(selected) is mapping_class
    assert (selected["weight"].tolist(), selected["name"]) == ([1, 0], "layer")
    with pytest.raises(TypeError, match="unsupported argument"):
        Float(mapping_class({1: 2}))


def test_mapping_with_another_constructor_is_read_but_not_rebuilt():
    class Singleton(Mapping):
        def __init__(self, value):
            self.value = value

        def __getitem__(self, key):
            return {"value": self.value}[key]

        def __iter__(self):
            return iter(["value"])

        def __len__(self):
            return 1

    assert dr.width(Singleton(Float(1, 2))) == 2
    with pytest.raises(TypeError, match="Cannot rebuild a Singleton"):
        dr.copy(Singleton(Float(1, 2)))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs sentinel and deferred annotations")
def test_sentinels_and_undefined_annotations():
    missing = builtins.sentinel("missing")
    assert dr.select(dr.llvm.Bool(True, False), [Float(1), missing], [Float(2), missing])[1] is missing

    @dataclasses.dataclass
    class Hit:
        distance: Float
        shape: Undefined  # noqa: F821

    assert dr.tile(Hit(Float(1), missing), 2).distance.tolist() == [1, 1]
    with pytest.raises(TypeError, match="'Undefined' is not defined at run time"):
        dr.zeros(Hit)


def test_extending_a_class_keeps_its_source_location():
    assert inspect.getsource(dr.ArrayBase).startswith("class ArrayBase")


def test_import_with_all_imports_lazy():
    program = """
import sys
from jitarrays.llvm.ad import PCG32, Quaternion4f, TensorXf
import jitarrays as dr
assert (Quaternion4f(1, 0, 0, 0) ** 2).w[0] == -1 and dr.sum(TensorXf([[1, 2]])).item() == 3
assert dr.freeze(lambda x: x + 1)(PCG32(2).next_float32())[0] >= 1 and "TensorXf" in repr(TensorXf([1]))
assert sys.version_info < (3, 15) or sys.get_lazy_imports() == "all"
"""
    subprocess.run([sys.executable, "-X", "lazy_imports=all", "-c", program], check=True, timeout=120)


def test_asarray_without_a_copy():
    array = Float(1, 2)
    assert np.shares_memory(np.asarray(array, copy=False), np.asarray(array))
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(Array2f(1, 2), copy=False)

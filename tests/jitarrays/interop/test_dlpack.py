"""Sharing memory with other libraries."""

import ctypes
import gc
import subprocess
import sys
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import jitarrays as dr
from jitarrays.interop import capsules

ad = dr.llvm.ad
DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
LARGE = 20_000  # enough for a scatter to write in place


class Producer:
    """Offers nothing but DLPack, and optionally only its first version."""

    def __init__(self, array, old=False):
        self.array, self.old = array, old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        self.stream = stream
        return self.array.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize(
    "wrapper", [lambda a: a, Producer, lambda a: Producer(a, True), lambda a: a.__dlpack__()]
)
@pytest.mark.parametrize(
    "data",
    [DATA, DATA.T, DATA[::-1, 1:, ::-2], DATA[0, 0, 1, ...], DATA[:0], DATA > 5, (DATA * (1 + 2j))[:, ::2],
     DATA.astype("c16"), DATA.astype("i1")],
)  # fmt: skip
@pytest.mark.parametrize("copy", [None, False])
def test_import(wrapper, data, copy):
    tensor = dr.from_dlpack(wrapper(data), copy=copy)
    assert dr.is_tensor_v(tensor) and dr.is_diff_v(tensor)
    np.testing.assert_array_equal(tensor.numpy(), data, strict=True)


@pytest.mark.parametrize("wrapper", [lambda a: a, Producer])
def test_import_shares_keeps_alive_and_never_writes(wrapper):
    data = np.zeros(LARGE, np.float32)
    x, alive = dr.from_dlpack(wrapper(data), copy=False).array, weakref.ref(data)
    data[1] = 5
    assert x[1] == 5
    dr.scatter(x, 7, ad.UInt(0))
    assert (x[0], x[1], data[0]) == (7, 5, 0)
    y = dr.from_dlpack(wrapper(data), copy=False)
    del data
    assert alive() is not None and y[1] == 5
    del y
    assert alive() is None


def test_constructors_copy_from_dlpack():
    data = DATA[0].copy()
    arrays = ad.TensorXf64(Producer(data)), ad.Array3f(Producer(data)), dr.scalar.ArrayXf(Producer(data[0]))
    flat, z = ad.Float(Producer(data[0])), ad.Complex2f(Producer(data[0] * 1j))
    data[:] = 0
    for got, expected in zip(
        (*arrays, flat, z), (DATA[0], DATA[0], DATA[0, 0], DATA[0, 0], DATA[0, 0] * 1j), strict=True
    ):
        np.testing.assert_array_equal(got, expected)


def test_what_cannot_be_shared_is_refused():
    capsule = DATA.__dlpack__()
    dr.from_dlpack(capsule)
    for source, words in ((capsule, "consumed"), ([1], "neither"), (DATA.astype(">f4"), "byte order")):
        with pytest.raises(TypeError, match=words):
            dr.from_dlpack(source, copy=False)
    with pytest.raises(TypeError, match="masked"):
        dr.from_dlpack(np.ma.masked_equal(DATA, 3), copy=False)
    np.testing.assert_array_equal(dr.from_dlpack(DATA.astype(">f4")), DATA)


@pytest.mark.parametrize("wrapper", [lambda a: a, Producer, lambda a: a.__dlpack__()])
@pytest.mark.parametrize("options", [{}, {"copy": True}])
def test_import_copies_by_default(wrapper, options):
    data = DATA.copy()
    doubled = dr.from_dlpack(wrapper(data.T), **options) * 2
    data[...] = -1
    np.testing.assert_array_equal(doubled, DATA.T * 2)


def test_versioned_export_is_flagged_as_a_writable_copy():
    capsule = ad.Array2f(1, 2).__dlpack__(max_version=(1, 0))
    header = (ctypes.c_uint64 * 4).from_address(capsules._pointer_in(capsule, b"dltensor_versioned"))
    assert header[3] == 0b10


def examples(variant):
    return [
        variant.Float(1, 2) * 2, variant.Int64(3), dr.zeros(variant.Float, 0), variant.Bool(True, False),
        variant.Array3f([1, 2], 3, 4), variant.Matrix2f(1, 2, 3, 4), variant.Complex2f64([1, 2], 3),
        variant.TensorXf(DATA).T, variant.TensorXf16(2), variant.TensorXc64(DATA * 1j),
    ]  # fmt: skip


def test_export_and_back(on):
    for array in examples(on):
        np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), array.numpy(), strict=True)
        back = dr.from_dlpack(array)
        assert dr.backend_v(back) == dr.backend_v(array)
        np.testing.assert_array_equal(back.numpy(), array.numpy(), strict=True)


def test_export_of_scalar_arrays():
    for array in dr.scalar.Array3f(1, 2, 3), dr.scalar.Complex2f(1, 2), dr.scalar.TensorXi([[1], [2]]):
        np.testing.assert_array_equal(np.from_dlpack(array), array.numpy(), strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz])
def test_types_that_numpy_cannot_export(dtype):
    data = np.array([0.5, -2], dtype)
    np.testing.assert_array_equal(dr.from_dlpack(dr.from_dlpack(data)).numpy(), data, strict=True)


def test_an_export_is_independent_in_both_directions():
    x = ad.Float(np.zeros(LARGE))
    twin, pending, exported = ad.Float(x), x + 1, np.from_dlpack(x)
    exported[1] = 9
    assert (twin[1], pending[1]) == (0, 1)
    del twin
    dr.scatter(x, 7, ad.UInt(0))
    assert x[0] == 7
    del x
    assert dr.full(ad.Float, 3, LARGE)[0] == 3 and exported[:3].tolist() == [0, 9, 0]
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(pending, copy=False)
    with pytest.raises(BufferError, match="device"):
        pending.__dlpack__(dl_device=(2, 0))


def test_capsules_may_outlive_the_interpreter_or_die_in_an_exception():
    program = """
import numpy as np, jitarrays as dr
x = dr.llvm.Float(1, 2)
kept = x.__dlpack__(), np.from_dlpack(x), dr.from_dlpack(x)
try:
    [x.__dlpack__(), 1 / 0]
except ZeroDivisionError:
    print("caught")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "caught\n", "")


def test_a_cuda_producer_gets_our_stream(gpu):
    from codegen.cuda.device import get_device as device

    producer = Producer(dr.cuda.TensorXf(DATA[0]))
    assert producer.__dlpack_device__() == (capsules.CUDA, 0)
    for cls in dr.cuda.Array3f, dr.cuda.TensorXf64, dr.llvm.TensorXf:
        np.testing.assert_array_equal(cls(producer), DATA[0])
    assert producer.stream == int(device().stream)
    np.testing.assert_array_equal(dr.cuda.Complex2f(Producer(dr.cuda.Complex2f([1, 2], 3))), [1 + 3j, 2 + 3j])


def test_cuda_array_interface(gpu):
    assert not hasattr(ad.Float(1), "__cuda_array_interface__")
    x = dr.cuda.TensorXf(DATA[0])
    interface = x.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"], interface["data"][1]) == ((3, 4), "<f4", False)
    assert x.__cuda_array_interface__ == interface

    x += 1
    dr.eval(x)
    gc.collect()
    assert x.__cuda_array_interface__["data"] != interface["data"]
    transposed = SimpleNamespace(__cuda_array_interface__=interface | {"shape": (4, 3), "strides": (4, 16)})
    np.testing.assert_array_equal(dr.from_dlpack(transposed), DATA[0].T)


@pytest.mark.parametrize("array_type", ["Float", "Float16", "TensorXc128"])
def test_write_through_cuda_array_interface_reaches_no_array_and_no_later_export(gpu, array_type):
    from codegen.cuda import exchange
    from codegen.cuda.device import get_device as get_device
    from codegen.cuda.driver import call

    x = getattr(dr.cuda, array_type)(np.array([0.1, np.nan, 3]))
    expected, first = x.numpy(), SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    assert x.__cuda_array_interface__ == first.__cuda_array_interface__
    device = get_device()
    device.run_in_context(
        call, device.cu.cuMemcpyHtoDAsync, x.__cuda_array_interface__["data"][0], bytes(6), 6, device.stream
    )
    exchange.wait_for_all_streams()
    second = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(dr.from_dlpack(second), expected)
    assert dr.from_dlpack(first).numpy().tobytes()[:6] == bytes(6)


@pytest.mark.parametrize("copy", [None, False])
def test_raw_cuda_capsule_is_read_after_all_streams_finish(gpu, monkeypatch, copy):
    from codegen.cuda import exchange

    capsule, events = dr.cuda.Float(1, 2).__dlpack__(), []
    wait, share = exchange.wait_for_all_streams, exchange.wrap_external_memory
    monkeypatch.setattr(exchange, "wait_for_all_streams", lambda: events.append("wait") or wait())
    monkeypatch.setattr(
        exchange, "wrap_external_memory", lambda *args: events.append("share") or share(*args)
    )
    assert dr.from_dlpack(capsule, copy=copy).tolist() == [1, 2]
    assert events[:2] == ["wait", "share"]


def test_negative_strides_that_were_divided_as_unsigned_are_restored():
    source = np.arange(12, dtype=np.float32).reshape(3, 4)[::-1, 1:]
    capsule = source.__dlpack__()
    capsules._get_tensor(capsule).strides[0] = (2**64 + source.strides[0]) // source.itemsize  # as CuPy does
    assert np.array_equal(dr.from_dlpack(capsule).numpy(), source)

"""What sets the namespace apart from NumPy: devices, copies, tracing, and its errors."""

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as xp
from codegen.ir.memory import LIBRARY_CALL, REDUCE
from codegen.ir.traversal import postorder

MATRIX = np.arange(12.0).reshape(3, 4)


def test_host_data_becomes_an_ad_tensor_on_the_requested_device(on):
    device = on.TensorXf().device
    assert type(xp.asarray([1.5])) is type(xp.eye(2)) is dr.auto.ad.TensorXf64
    assert type(xp.arange(3, device=device)) is on.ad.TensorXi64
    assert type(xp.zeros(2, device="scalar").to_device(device)) is on.ad.TensorXf64
    assert type(xp.ones_like(on.TensorXf([1]))) is type(xp.asarray(on.Float(1))) is on.TensorXf
    assert xp.linspace(0, 1, 3, device=device).to_device("cpu").tolist() == [0, 0.5, 1]
    assert xp.where([True, False], on.TensorXf([1, 2]), np.zeros(2)).device == device


def test_copy_argument():
    x, data = xp.asarray([1.0, 2.0], device="llvm"), np.ones(2)
    assert xp.asarray(x, x.dtype, copy=False) is xp.astype(x, x.dtype, copy=False) is x
    for copy in xp.asarray(x, copy=True), xp.astype(x, x.dtype), xp.array(x), xp.from_dlpack(x):
        copy[0] = 9
    copied, shared = xp.asarray(data), xp.asarray(data, copy=False)
    data[0] = 5
    assert (x.tolist(), copied.tolist(), shared.tolist()) == ([1, 2], [1, 1], [5, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("asarray([1], copy=False)", "copy=False"),
        ("asarray(a, float32, copy=False)", "copy=False"),
        ("zeros(1, device='tpu')", "device must be"),
        ("einsum('ij,jk', a, a)", "lengths 4 and 3"),
        ("einsum('ii', a)", "lengths 3 and 4"),
        ("einsum('i', a)", "2 axes"),
        ("einsum('ij->k', a)", "distinct input labels"),
        ("einsum('i1', a)", "letters"),
        ("where(a > 0, a[0, :2], 0)", "numpy.where.*do not broadcast"),
        ("quantile(a, 1.5)", "from 0 to 1"),
        ("bincount([1, -1])", "non-negative"),
        ("histogram([1, nan])", "finite"),
        ("histogram(a, [2, 1])", "increasing"),
        ("nanargmax([nan])", "only NaNs"),
        ("interp(a, [1, 2], [1])", "one length"),
        ("convolve(a, [1])", "vectors"),
        ("gradient(a, [1, 2], axis=0)", "do not fit"),
        ("cumulative_sum(a)", "`axis` is required"),
        ("unravel_index([-1], (2, 3))[0].numpy()", "out of range"),
        ("pad(a, 1, 'median')", "mode='median' is unsupported"),
        ("random", "Use jitarrays.rng"),
        ("busday_count", "numpy.busday_count is unsupported"),
    ],
)
def test_errors(call, message):
    with pytest.raises((RuntimeError, AttributeError, IndexError), match=message):
        eval(f"xp.{call}", {"xp": xp, "a": xp.asarray(MATRIX), "nan": np.nan, "float32": xp.float32})


@pytest.mark.parametrize(
    "view",
    [
        "t.T",
        "t.mT.T",
        "t.reshape(-1)",
        "t.ravel()",
        "t[None].squeeze()",
        "t.real",
        "t.diagonal()",
        "np.flip(t)",
    ],
)
def test_view_of_a_live_tensor_is_rejected_as_out(view):
    names = {"np": np, "t": xp.asarray(MATRIX)}
    out = eval(view, names)
    for function in np.negative, xp.negative:
        with pytest.raises(TypeError, match="`out` is a slice, transpose or reshape"):
            function(out, out=out)
    del names["t"]
    expected = -out.numpy()
    assert np.negative(out, out=out) is out and np.array_equal(out, expected)


@pytest.mark.parametrize("write", ["t[0].fill(1)", "t.T.sort()", "np.put(t[1:], 0, 1)", "t.flat[0] = 1"])
def test_a_write_that_cannot_reach_its_tensor_raises(write):
    with pytest.raises(TypeError, match=r"cop(y|ies)|temporary"):
        exec(write, {"np": np, "t": xp.asarray(MATRIX)})


def test_copyto_keeps_gradients_and_numpy_casting_rules():
    dr.enable_grad(source := xp.asarray([1.5, 2.5]))
    np.copyto(target := xp.zeros((3, 2)), source)
    np.copyto(host_target := np.zeros(2), dr.detach(source))
    dr.backward(target.sum())
    assert source.grad.tolist() == [3, 3] and host_target.tolist() == [1.5, 2.5]
    with pytest.raises(TypeError, match="cannot be cast to int64"):
        np.copyto(xp.arange(2), 0.5)


def test_round_gives_an_int_for_one_element():
    assert round(xp.asarray(2.5)) == 2 and round(xp.asarray([0.26]), 1).tolist() == [0.3]


def test_ufunc_at_accumulates_duplicates():
    total, values = xp.zeros((2, 2)), xp.asarray([1.0, 2.0, 4.0])
    dr.enable_grad(values)
    np.add.at(total, ([0, 0, 1], [1, 1, 0]), values)
    dr.backward(xp.sum(total**2))
    assert total.tolist() == [[0, 3], [4, 0]] and values.grad.tolist() == [6, 6, 8]


def test_sort_descending_is_stable():
    assert xp.argsort([1, 2, 1, 2], descending=True).tolist() == [1, 3, 0, 2]
    assert xp.sort([1, 3, 2], descending=True).tolist() == [3, 2, 1]


def test_einsum_contracts_in_the_cheapest_order():
    matrix, vector = xp.asarray(np.ones((50, 50)), device="llvm"), np.arange(50.0)
    result = xp.einsum("ij,jk,kl,l", matrix, matrix, matrix, vector).array
    products = [node for node in postorder([result.node]) if node.op in (REDUCE, LIBRARY_CALL)]
    assert [node.size for node in products] == [50] * 3  # no product of two matrices
    assert result[0] == 2500 * vector.sum()


def test_interpolation_fuses(on, launches):
    x, table = on.TensorXf64(np.linspace(0, 3, 50)), on.TensorXf64([0, 1, 3, 4])
    result = xp.interp(xp.sqrt(x), table, table) + 1
    np.testing.assert_allclose(result, np.sqrt(x.numpy()) + 1)
    assert launches.kernels == 1


def test_frozen_function_replays_for_other_values_and_sizes(on):
    def compute(np, x):
        grid = np.cumsum(np.abs(x[:, 0]) + 1)
        rows = np.einsum("ij,ik->jk", x, x[::-1]).T.mean(0) + np.gradient(x, axis=0).var(0)
        return np.interp(rows, grid, x[:, 1]) + np.where(rows > 0, np.quantile(x, 0.3), 0.5)

    frozen, random = dr.freeze(lambda x: compute(xp, x)), np.random.default_rng(0)
    for row_count in 5, 5, 7:
        data = random.normal(size=(row_count, 3))
        np.testing.assert_allclose(frozen(on.TensorXf64(data)[:]), compute(np, data))
        assert frozen.n_recordings == 1 or row_count == 7


def test_dtypes_cast_when_called():
    assert xp.float32(xp.ones(2)).dtype is xp.float32 and type(xp.int8(3)) is np.int8


@pytest.mark.parametrize("convert", [xp.asarray, dr.llvm.ad.TensorXf])
def test_elements_of_a_tracked_flat_array_are_numbers(convert):
    jacobian = dr.transforms.jacobian(lambda p: convert([p[0] * p[1], p[1], 1.0]))(dr.llvm.ad.Float(2, 3))
    assert jacobian.tolist() == [[3, 2], [0, 1], [0, 0]]


def test_files_hold_tensors_under_any_name(tmp_path):
    dr.enable_grad(tensor := xp.asarray(MATRIX))
    np.savez(tmp_path / "all.npz", out=tensor, where=tensor + 1)
    xp.save(tmp_path / "one.npy", tensor)
    with xp.load(tmp_path / "all.npz") as archive:
        assert np.array_equal(archive["out"], MATRIX) and np.array_equal(archive["where"], MATRIX + 1)
    assert np.array_equal(xp.load(tmp_path / "one.npy"), MATRIX)


def test_host_members_are_those_of_numpy():
    assert xp.testing is np.testing and xp.double is xp.float64 and xp.issubdtype(xp.int_, xp.integer)


@pytest.mark.parametrize(
    "call",
    [
        "np.kaiser(4, s)",
        "np.linalg.norm([1, -3], s)",
        "np.r_[0:s:3j, s:4.5]",
        "np.fromiter([s, s * s], float)",
    ],
)
def test_gradients_reach_numeric_options(call):
    def compute(module, s):
        return eval(call, {"np": module, "s": s}).sum()

    dr.enable_grad(option := xp.asarray(2.0))
    dr.backward(compute(xp, option))
    expected = (compute(np, 2 + 1e-6) - compute(np, 2 - 1e-6)) / 2e-6
    assert option.grad.item() == pytest.approx(expected, 1e-6)

"""Scans that run as CUDA graphs."""

import numpy as np
import pytest

import jitarrays as dr
from codegen.cuda import array_loops
from jitarrays.cuda.ad import TensorXf64, UInt32
from jitarrays.transforms import grad, scan

WIDTH = 70  # too many elements to unroll


@pytest.fixture(autouse=True)
def _shorten_segments(monkeypatch):
    monkeypatch.setattr(array_loops, "MAX_SEGMENT_STEPS", 16)


def create_data(*shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, shape)


def step(xp, carry, row):
    carry = carry + row
    carry = carry / xp.sum(carry)
    return carry, 2 * carry


def scan_in_numpy(carry, rows, reverse=False):
    outputs = np.empty_like(rows)
    for i in range(len(rows))[:: -1 if reverse else 1]:
        carry, outputs[i] = step(np, carry, rows[i])
    return carry, outputs


def scan_on_gpu(carry, rows, **options):
    return scan(lambda carry, row: step(dr, carry, row), carry, rows, **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_scan_repeats_one_graph(gpu, reverse):
    carry, rows = create_data(WIDTH), create_data(31, WIDTH)
    results = scan_on_gpu(TensorXf64(carry), TensorXf64(rows), reverse=reverse)
    for result, expected in zip(results, scan_in_numpy(carry, rows, reverse), strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-12)
    assert not gpu or (gpu.calls["cuGraphInstantiateWithFlags"] == 1 and gpu.calls["cuGraphLaunch"] >= 5)


def test_a_short_scan_is_one_launch_and_keeps_earlier_results(mock_driver):
    frozen = dr.freeze(scan_on_gpu)
    cases = [(create_data(WIDTH, seed=i), create_data(3, WIDTH, seed=i)) for i in range(5)]
    results = []
    for arguments in [list(map(TensorXf64, case)) for case in cases]:
        mock_driver.calls.clear()
        results.append(frozen(*arguments))
    assert mock_driver.calls["cuGraphLaunch"] == 1
    assert mock_driver.calls["cuLaunchKernel"] <= 1  # a kernel stores the body's Python number
    assert mock_driver.synchronisations == 0
    for (_, outputs), case in zip(results, cases, strict=True):
        np.testing.assert_allclose(outputs.numpy(), scan_in_numpy(*case)[1], rtol=1e-12)


def test_carries_that_share_a_buffer_or_change_places():
    def rotate(carries, _):
        a, b, c, d, e = carries
        total = (c + d) / dr.sum(c + d) + a
        return (b, a, total, total, e), None

    a, b, c = (create_data(WIDTH, seed=i) for i in range(3))
    results, _ = scan(rotate, tuple(map(TensorXf64, (a, b, c, c, c))), length=41)
    initial = c
    for _ in range(41):
        a, b, c = b, a, c / c.sum() + a
    np.testing.assert_allclose([result.numpy() for result in results], [a, b, c, c, initial], rtol=1e-12)


def test_the_gradient_of_a_scan(gpu):
    carry, rows, direction = create_data(WIDTH), create_data(20, WIDTH), create_data(20, WIDTH, seed=1)
    gradient = grad(lambda x: dr.sum(scan_on_gpu(TensorXf64(carry), x)[1] ** 3, axis=None))(TensorXf64(rows))
    expected = (scan_in_numpy(carry + 0j, rows + 1e-30j * direction)[1] ** 3).sum().imag / 1e-30
    np.testing.assert_allclose((gradient.numpy() * direction).sum(), expected, rtol=1e-9)
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 10


def test_a_failed_check_poisons_the_results_of_a_graph():
    frozen, table = dr.freeze(scan_on_gpu), TensorXf64(create_data(WIDTH)).array
    for offset in 0, 0, 0, 1:
        dr.eval(carry := TensorXf64(table[dr.arange(UInt32, WIDTH) + offset]))
        results = frozen(carry, TensorXf64(create_data(7, WIDTH)))
    for result in results:
        with pytest.raises(IndexError, match=f"index {WIDTH}"):
            result.numpy()


def test_a_body_with_an_index_check_and_a_loop(gpu):
    def advance(carry, indices):
        picked = (carry / dr.sum(carry)).array[indices.array]
        (doubled,) = dr.while_loop((picked,), lambda x: (x > 0) & (x < 1), lambda x: (x * 2,))
        return TensorXf64(doubled), None

    expected, indices = create_data(WIDTH), np.random.default_rng(0).integers(0, WIDTH, (24, WIDTH))
    carry = TensorXf64(expected)
    for row in indices:
        expected = 2 * np.frexp(expected / expected.sum())[0][row]
    np.testing.assert_allclose(
        scan(advance, carry, dr.cuda.TensorXu(indices))[0].numpy(), expected, rtol=1e-12
    )
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 2
    indices[-2, 5] = 99
    with pytest.raises(IndexError, match="index 99"):
        scan(advance, carry, dr.cuda.TensorXu(indices))[0].numpy()

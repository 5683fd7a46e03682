"""Replays that run as CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitarrays as dr
from codegen.cuda import function
from codegen.cuda.body import Body
from codegen.cuda.device import get_device as get_device
from jitarrays.cuda import Float, Float16, TensorXf, UInt32


def create_data(seed, size=40):
    return np.random.default_rng(seed).uniform(1, 2, size).astype(np.float32)


def normalize(xp, x, scale, count=5):
    """Each iteration ends in a reduction, and so takes a kernel."""
    for _ in range(count):
        x = x / xp.sum(x) + scale
    return x


def create_frozen(compute, *arguments):
    """Freeze `compute`, and call it until its graph exists."""
    frozen = dr.freeze(compute)
    for _ in range(4):
        frozen(*arguments)
    return frozen


def test_a_graph_follows_new_inputs_scalars_and_sizes_and_keeps_earlier_results():
    frozen = dr.freeze(lambda x, scale: normalize(dr, x, scale))
    cases = [(create_data(i, size), 0.25 * i + 0.1) for i, size in enumerate([40] * 6 + [77] * 4 + [40])]
    results = [frozen(Float(data), scale) for data, scale in cases]
    for result, (data, scale) in zip(results, cases, strict=True):
        np.testing.assert_allclose(result.numpy(), normalize(np, data, scale), rtol=1e-5)


def test_twenty_kernels_take_one_launch_and_only_changed_nodes_are_updated(mock_driver):
    x = Float(create_data(0))
    frozen = create_frozen(lambda x: normalize(dr, x, 0.5, 20), x)
    mock_driver.calls.clear()
    results = [frozen(x) for _ in range(3)]
    assert (mock_driver.calls["cuGraphLaunch"], mock_driver.calls["cuLaunchKernel"]) == (3, 0)
    assert mock_driver.calls["cuGraphExecKernelNodeSetParams"] <= 3 and mock_driver.synchronisations == 0
    np.testing.assert_allclose(results[0].numpy(), normalize(np, create_data(0), 0.5, 20), rtol=1e-5)


def test_library_calls_fills_and_copies_are_captured(gpu):
    def compute(x, y):
        padded = dr.zeros(TensorXf, (7, 8))
        padded[1:6] = x
        updated = TensorXf(y)
        updated[0] = dr.sum(padded, axis=0)
        return dr.sort(dr.cumsum(padded, axis=1) @ updated.T, axis=0)

    frozen = dr.freeze(compute)
    for seed in range(6):
        x, y = (create_data(seed + i).reshape(5, 8) for i in (0, 9))
        tensors = TensorXf(x), TensorXf(y)
        expected = np.sort(np.pad(x, ((1, 1), (0, 0))).cumsum(1) @ np.vstack([x.sum(0), y[1:]]).T, axis=0)
        np.testing.assert_allclose(frozen(*tensors).numpy(), expected, rtol=1e-5)
        assert np.array_equal(tensors[1].numpy(), y)
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 2


@pytest.mark.parametrize("cls", [Float, Float16])
def test_the_sign_of_a_zero_scalar_reaches_the_graph(cls):
    x = cls(create_data(0))
    frozen = create_frozen(lambda x, factor: normalize(dr, x, 1.0) * factor, x, 3.0)
    for factor in 0.0, -0.0, 0.0, -2.0, -2.0, -2.0, 2.0:
        assert np.signbit(frozen(x, factor)[0]) == np.signbit(factor)


def test_arguments_that_share_a_buffer_are_not_confused_later():
    x, y = Float(create_data(0)), Float(create_data(1))
    frozen = create_frozen(lambda x, y: normalize(dr, x, y), x, dr.cuda.ad.Float(x))
    result = frozen(x, dr.cuda.ad.Float(y))
    np.testing.assert_allclose(result.numpy(), normalize(np, create_data(0), create_data(1)), rtol=1e-5)


def test_only_the_outputs_that_depend_on_a_failed_check_raise():
    table, y = Float(create_data(0)), Float(create_data(1, 3))
    frozen = create_frozen(
        lambda x, y: (normalize(dr, x, 1.0), normalize(dr, y, 2.0)), table[UInt32(0, 1, 2)], y
    )
    poisoned, unaffected = frozen(table[UInt32(0, 1, 99)], y)
    np.testing.assert_allclose(unaffected.numpy(), normalize(np, create_data(1, 3), 2.0), rtol=1e-5)
    with pytest.raises(IndexError, match="index 99"):
        poisoned.numpy()


def test_checks_and_loops_are_part_of_the_graph(gpu):
    def compute(x, indices):
        picked = dr.gather(Float, normalize(dr, x, 1.0), indices)
        (doubled,) = dr.while_loop((picked,), lambda x: x < 4, lambda x: (x * 2,))
        return normalize(dr, doubled, 0.5)

    x = Float(create_data(0))
    frozen = create_frozen(compute, x, UInt32(0, 1, 2))
    if gpu:
        gpu.calls.clear()
    expected = normalize(np, 4 * normalize(np, create_data(0), 1.0)[[5, 9, 39]], 0.5)
    np.testing.assert_allclose(frozen(x, UInt32(5, 9, 39)).numpy(), expected, rtol=1e-5)
    with pytest.raises(IndexError, match="index 40"):
        frozen(x, UInt32(5, 9, 40)).numpy()
    np.testing.assert_allclose(frozen(x, UInt32(5, 9, 39)).numpy(), expected, rtol=1e-5)
    assert not gpu or (gpu.calls["cuGraphLaunch"], gpu.calls["cuLaunchKernel"]) == (3, 0)


def test_each_output_of_a_graph_has_the_errors_that_it_would_have_without_one(gpu):
    def compute(x, read_indices, write_indices):
        histogram, poisoned_target = dr.zeros(Float, 4), dr.zeros(Float, 4)
        dr.scatter_add(histogram, 1, write_indices)
        dr.eval(histogram, picked := x[read_indices])
        dr.eval(derived := histogram * 2)
        dr.scatter_add(poisoned_target, derived, dr.arange(UInt32, 4))
        return histogram, derived, poisoned_target, normalize(dr, picked, 1.0, 2)

    x, reads, writes, invalid = Float(create_data(0)), UInt32(0, 1, 2), UInt32(0, 1, 3), UInt32(0, 99, 3)
    frozen = create_frozen(compute, x, reads, writes)
    bad_read, bad_write, good = (
        frozen(x, invalid, writes),
        frozen(x, reads, invalid),
        frozen(x, reads, writes),
    )
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 4
    assert bad_read[2].tolist() == good[2].tolist() == [2, 2, 0, 2]
    assert bad_write[3].tolist() == good[3].tolist()
    for array in bad_write[0], *[*bad_write[1:3], bad_read[3]] * 2:
        with pytest.raises(IndexError, match="index 99"):
            array.numpy()
    assert bad_write[0].tolist() == [1, 0, 0, 1]


def test_a_failed_check_cancels_the_loops_of_a_graph_that_depend_on_it(mock_driver, monkeypatch):
    def compute(x, indices):
        dr.eval(picked := normalize(dr, x, 1.0, 2)[indices])
        return dr.while_loop((picked,), lambda x: x < 7, lambda x: (x * 3,))[0]  # endless on a zero

    monkeypatch.setattr(Body, "poll_interval", 300)
    x, valid, invalid = Float(create_data(0)), UInt32(0, 1), UInt32(0, 99)
    frozen = create_frozen(compute, x, valid)
    mock_driver.background = True
    mock_driver.calls.clear()
    poisoned, result = frozen(x, invalid), frozen(x, valid)
    assert mock_driver.calls["cuGraphLaunch"] == 2
    assert all(9 < value < 10 for value in result.tolist())
    with pytest.raises(IndexError, match="index 99"):
        poisoned.numpy()


def test_a_large_workspace_gets_no_graph(mock_driver, monkeypatch):
    monkeypatch.setattr(get_device(), "memory_bytes", 1024)
    create_frozen(lambda x: normalize(dr, x, 0.5, 4), Float(create_data(0)))
    assert mock_driver.calls["cuGraphLaunch"] == 0


def test_a_module_stays_loaded_until_its_graphs_are_destroyed(mock_driver, monkeypatch):
    monkeypatch.setattr(function, "_MAX_UNUSED_MODULES", 0)
    create_frozen(lambda x: normalize(dr, dr.brev(UInt32(x)) + x, 0.5, 3), Float(create_data(0)))
    dr.flush_kernel_cache()
    gc.collect()
    assert (dr.lzcnt(dr.brev(UInt32(1, 2)) ^ 1) + 5).tolist() == [5, 6]


def test_threads_share_a_graph():
    frozen = create_frozen(lambda x: normalize(dr, x, 0.5, 3), Float(create_data(0)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: frozen(Float(create_data(seed))).numpy(), range(12)))
    np.testing.assert_allclose(results, [normalize(np, create_data(i), 0.5, 3) for i in range(12)], rtol=1e-5)


def test_the_graphs_of_a_dropped_function_are_destroyed(mock_driver):
    for _ in range(2):
        create_frozen(lambda x: normalize(dr, x, 0.5, 3), Float(create_data(0)))
        gc.collect()
    assert mock_driver.calls["cuGraphExecDestroy"] >= 1


def test_consecutive_evaluations_share_one_graph(gpu):
    def iterate(x, rate, evaluate):
        history = []
        for _ in range(20):
            x = x * rate + 1
            evaluate(x)
            history.append(x)
        return x, history[4] + history[9]

    frozen = create_frozen(lambda x, rate: iterate(x, rate, dr.eval), Float(create_data(0)), 0.25)
    x = Float(create_data(1))
    if gpu:
        gpu.calls.clear()
    results = frozen(x, 0.5)
    assert not gpu or (gpu.calls["cuGraphLaunch"], gpu.calls["cuLaunchKernel"]) == (1, 0)
    assert np.array_equal([y.numpy() for y in results], iterate(create_data(1), 0.5, len))


def test_a_joined_scatter_overwrites_no_version_that_is_still_needed():
    def compute(x, indices):
        dr.eval(first := x + 1)
        second = Float(first)
        for _ in range(3):
            dr.scatter_add(second, 1, indices)
            dr.eval(second)
        offset = second[0]  # the host's read separates two sequences
        dr.eval(difference := second - first)
        return difference * 2 + offset, first

    frozen, x = dr.freeze(compute), Float(np.zeros(20_000))
    for index in range(1, 5):
        result, first = frozen(x, UInt32(index, 0))
        assert (result[0], result[index], result[9], set(first.tolist())) == (10, 10, 4, {1})
    assert frozen.n_recordings == 1

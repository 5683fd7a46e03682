"""Replays whose launches run from a command list."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
import jitarrays.numpy as xp
from codegen.llvm import replay_lists
from jitarrays.llvm import Float, UInt32


@pytest.fixture
def list_runs(monkeypatch):
    """A function that starts counting the runs of command lists, once `freeze` has finished recording."""
    runs, run = [], replay_lists._RelocatableList.run

    def start():
        monkeypatch.setattr(replay_lists._RelocatableList, "run", lambda *args: runs.append(run(*args)))
        return runs

    return start


def filter_rows(module, x, weights, scale):
    hidden = module.tanh(x @ weights)
    for _ in range(3):
        hidden = module.fft.irfft(module.fft.rfft(hidden) * scale) @ weights
        hidden = hidden - hidden.mean(axis=0)
    return hidden, module.sum(hidden * hidden)


def check_call(frozen, row_count, scale, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(row_count, 32)), rng.normal(size=(32, 32)) / 6
    results = frozen(xp.asarray(x), xp.asarray(weights), scale)
    return results, filter_rows(np, x, weights, scale)


def test_each_call_has_its_own_inputs_numbers_and_results(list_runs):
    frozen = dr.freeze(lambda *args: filter_rows(xp, *args))
    cases = [(row_count, scale) for row_count in (40, 3000) for scale in (0.5, 0.7)]
    outcomes = [check_call(frozen, *case, 0) for case in cases]
    runs = list_runs()
    outcomes += [check_call(frozen, *case, seed) for seed in range(1, 4) for case in cases]
    for results, expected in outcomes:
        for found, value in zip(results, expected, strict=True):
            assert_allclose(found.numpy(), value, atol=1e-10)
    assert len(runs) >= 2 * len(cases)


def test_threads_share_a_list():
    frozen = dr.freeze(lambda *args: filter_rows(xp, *args))
    check_call(frozen, 500, 0.5, 0)
    with ThreadPoolExecutor(4) as executor:
        for results, expected in executor.map(lambda seed: check_call(frozen, 500, 0.5, seed), range(40)):
            assert_allclose(results[0].numpy(), expected[0], atol=1e-10)


def test_a_bad_index_raises_and_the_list_still_works(list_runs):
    @dr.freeze
    def permute(x, indices):
        for _ in range(4):
            x = dr.gather(Float, dr.sqrt(x), indices) ** 2 + 1
        return x

    expected = [5, 6, 7]
    assert_allclose(permute(Float(1, 2, 3), UInt32(2, 1, 0)), expected, rtol=1e-6)
    runs = list_runs()
    for _ in range(3):
        assert_allclose(permute(Float(1, 2, 3), UInt32(2, 1, 0)), expected, rtol=1e-6)
    with pytest.raises(IndexError, match="index 9"):
        permute(Float(1, 2, 3), UInt32(2, 9, 0)).numpy()
    assert_allclose(permute(Float(1, 2, 3), UInt32(2, 1, 0)), expected, rtol=1e-6)
    assert len(runs) == 3


def test_the_sign_of_a_zero_argument_counts():
    @dr.freeze
    def scale(x, factor):
        for _ in range(3):
            x = dr.gather(Float, dr.abs(x) + 1, UInt32(1, 0))
        return x * factor

    for factor in 1.0, 0.0, 0.0, 0.0, -0.0, -0.0, 0.0:
        assert np.signbit(scale(Float(1, 2), factor)[0]) == np.signbit(factor)

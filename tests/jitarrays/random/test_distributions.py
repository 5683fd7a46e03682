"""The gamma, beta, Poisson and categorical samplers, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

import jitarrays as dr
from jitarrays.llvm.ad import Float, Float64, TensorXf64, TensorXi, UInt32

COUNT = 20_000


def assert_frequencies(samples, cdf):
    """The Kolmogorov bound at a significance of 1e-4, at the samples themselves."""
    values, counts = np.unique(samples, return_counts=True)
    assert abs(counts.cumsum() / len(samples) - cdf(values)).max() < 2.3 / np.sqrt(len(samples))


@pytest.mark.parametrize("a", [0.02, 1, 3.5, 1e9])
def test_gamma_and_beta(a):
    assert_frequencies(dr.rng(1).gamma(Float64, COUNT, a, 2.0).numpy(), stats.gamma(a, scale=2).cdf)
    assert_frequencies(dr.rng(2).beta(Float64, COUNT, a, 2.5).numpy(), stats.beta(a, 2.5).cdf)


@pytest.mark.parametrize("rate", [0, 0.3, 9.9, 10, 250, 1e12])
def test_poisson(rate):
    assert_frequencies(dr.rng(3).poisson(Float64, COUNT, rate).numpy(), stats.poisson(rate).cdf)


def test_categorical():
    probabilities = np.array([[0, 0.2, 0.3, 0.5, 0], [0.1, 0, 0, 0.1, 0.8]])
    with np.errstate(divide="ignore"):
        samples = dr.rng(4).categorical(TensorXi, (COUNT, 2), np.log(probabilities) + 1000).numpy()
    for column, row in zip(samples.T, probabilities, strict=True):
        assert set(column) == set(np.flatnonzero(row))
        assert_frequencies(column, row.cumsum().__getitem__)


def test_gamma_gradients_keep_the_quantile():
    a = np.repeat([1.0, 2.5, 40], 20)
    value, tangent = dr.transforms.jvp(
        lambda a: dr.rng(5).gamma(Float64, 60, a), (Float64(a),), (Float64(1),)
    )
    quantiles = [special.gammaincinv(a + step, special.gammainc(a, value.numpy())) for step in (1e-5, -1e-5)]
    np.testing.assert_allclose(tangent.numpy(), (quantiles[0] - quantiles[1]) / 2e-5, 1e-6)


def test_beta_gradient_of_the_mean():
    gradient = dr.transforms.grad(lambda p: dr.rng(6).beta(TensorXf64, COUNT, p[0], p[1]).mean())
    np.testing.assert_allclose(gradient(TensorXf64([0.5, 1.5])).numpy(), [1.5 / 4, -0.5 / 4], 0.03)


def test_draws_advance_in_loops_and_frozen_functions():
    def advance(i, total, generator):
        return i + 1, total + generator.poisson(UInt32, COUNT, 2.0), generator

    state = dr.zeros(UInt32, COUNT), dr.zeros(UInt32, COUNT), dr.rng(7)
    total = dr.while_loop(state, lambda i, *_: i < 3, advance, mode="symbolic")[1]
    assert_frequencies(total.numpy(), stats.poisson(6).cdf)
    frozen, generator, twin = dr.freeze(lambda x: x.gamma(Float64, 9, 2.0, 2.0)), dr.rng(8), dr.rng(8)
    for _ in range(3):
        np.testing.assert_array_equal(frozen(generator).numpy(), twin.gamma(Float64, 9, 2.0, 2.0).numpy())


def test_result_classes(on):
    generator = dr.rng(9)
    assert generator.poisson(on.Array2u, 3, on.Array2f(0, 1e4)).numpy().astype(bool).tolist() == [
        [0] * 3,
        [1] * 3,
    ]
    assert generator.categorical(on.UInt32, 2, [-1e9, 0, -1e9]).numpy().tolist() == [1, 1]
    assert 0 < generator.beta(float, 1, 2, 2) < 1
    assert type(generator.gamma(dr.scalar.Array3f, 3, 2.0)) is dr.scalar.Array3f


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda x: x.gamma(Float64, 2, Float64(1, -1), 2.0), "concentration must be positive"),
        (lambda x: x.poisson(Float64, 2, np.nan), "lam must not be negative"),
        (lambda x: x.categorical(UInt32, 2, [-np.inf] * 2), "must be finite"),
        (lambda x: x.beta(Float, 1, Float(1, 2), 1), "must broadcast"),
    ],
)
def test_invalid_parameters_raise(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(dr.rng()).numpy()

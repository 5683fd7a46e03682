"""Hash encodings."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from jitarrays import nn
from jitarrays.hashgrid import HashGridEncoding, PermutoEncoding
from jitarrays.llvm import ad
from tests.jitarrays.nn.reference import differentiate, encode_points, make_random

CLASSES = pytest.mark.parametrize("cls", [HashGridEncoding, PermutoEncoding])
OPTIONS = {"n_levels": 3, "base_resolution": 3, "hashmap_size": 50, "init_scale": 1}


@CLASSES
@pytest.mark.parametrize(
    ("dimension", "options"),
    [(1, {"n_features_per_level": 1}), (2, {"align_corners": True}), (3, {"per_level_scale": 1.5})],
)
def test_values_within_and_outside_the_domain(on, cls, dimension, options):
    encoding, points = cls(on.Float, dimension, **OPTIONS, **options), 1.5 * make_random(dimension, 20)
    expected = encode_points(encoding, encoding.params.numpy(), points)
    assert_allclose(encoding(on.ArrayXf(points)).numpy(), expected, atol=1e-5)


@CLASSES
@pytest.mark.parametrize("symbolic", [False, True])
def test_gradients(on, cls, symbolic):
    ad = on.ad
    encoding, points = cls(ad.Float64, 2, **OPTIONS), make_random(2, 20)
    table, position = encoding.params.numpy(), ad.Array2f64(points)
    dr.enable_grad(encoding, position)

    def add_features(count, position, total):
        return count + 1, position, total + dr.squared_norm(encoding(position))

    state = ad.UInt32(0), position + 0, ad.Float64(0)
    state = (
        dr.while_loop(state, lambda count, *_: count < 1, add_features) if symbolic else add_features(*state)
    )
    dr.backward(state[2])
    direction = make_random(len(table))
    expected = differentiate(lambda t: (encode_points(encoding, t, points) ** 2).sum(), table, direction)
    assert_allclose(encoding.params.grad.numpy() @ direction, expected, rtol=1e-6)
    expected = differentiate(
        lambda p: (encode_points(encoding, table, p) ** 2).sum(0), points, np.array([[0], [1]])
    )
    assert_allclose(position.y.grad.numpy(), expected, atol=1e-5)


def test_smoothing_changes_only_the_gradient():
    options = {"n_levels": 1, "n_features_per_level": 1, "base_resolution": 2, "align_corners": True}
    encoding = HashGridEncoding(
        ad.Float, 1, smooth_weight_gradients=True, smooth_weight_lambda=0.5, **options
    )
    encoding.set_params([0, 1])
    dr.enable_grad(x := ad.Float(0.2))
    dr.backward(y := encoding([x])[0])
    assert_allclose([y[0], x.grad[0]], [0.2, 1 + 0.25 * np.pi * np.sin(0.2 * np.pi)], rtol=1e-5)


@CLASSES
def test_extreme_coordinates_read_only_the_table(on, cls):
    encoding = cls(on.Float, 2, **OPTIONS)
    encoding.set_params(dr.ones(on.Float, encoding.n_params))
    x = on.Float(np.nan, np.inf, 1e30, -1e30, 3e9, -7e8, np.nan)
    result = encoding([x, x], dr.arange(on.UInt32, 7) < 6).numpy()
    assert_array_equal(result, np.tile([np.nan, np.nan, 1, 1, 1, 1, 0], (6, 1)))


def test_eikonal_loss_trains():
    encoding = HashGridEncoding(ad.Float, 2, n_levels=2, base_resolution=4, hashmap_size=32, init_scale=0.1)
    network = nn.Sequential(nn.HashEncodingLayer(encoding), nn.Linear(-1, 8), nn.Tanh(), nn.Linear(-1, 1))
    network = nn.pack(network.alloc(ad.TensorXf, 2))
    optimizer, losses = dr.opt.Adam(lr=0.03, params={"table": encoding.params, **network}), []
    for _ in range(40):
        network.update(optimizer)
        encoding.set_params(optimizer["table"])
        points = ad.Array2f(abs(make_random(2, 64)))
        normal = dr.transforms.grad(lambda p: dr.sum(*network(nn.CoopVec(p))))(points)
        dr.backward(loss := dr.mean((dr.norm(normal) - 1) ** 2))
        optimizer.step()
        losses.append(loss[0])
    assert losses[-1] < 0.1 * losses[0]


def test_pickling_and_freezing():
    encoding, points = pickle.loads(pickle.dumps(PermutoEncoding(ad.Float, 2, **OPTIONS))), make_random(2, 9)
    frozen = dr.freeze(lambda position: encoding(position))
    for seed in range(3):
        encoding.set_params(table := make_random(encoding.n_params, seed=seed))
        assert_allclose(frozen(ad.Array2f(points)).numpy(), encode_points(encoding, table, points), atol=1e-5)
    assert frozen.n_recordings == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda encoding: encoding(ad.Array3f(0)), r"shape \(2,\), not \(3,\)"),
        (lambda encoding: encoding.set_params(ad.Float(1, 2)), r"shape \(192,\).*\(2,\)"),
        (lambda encoding: nn.HashEncodingLayer(encoding).alloc(ad.TensorXf, 3), r"\(2,\).*\(3,\)"),
        (lambda _: HashGridEncoding(ad.Float, 8), "dimension must be from 1 to 7"),
        (lambda _: HashGridEncoding(ad.Float, 3, hashmap_size=2**31), "exceed the limit"),
        (lambda _: HashGridEncoding(ad.Float, 3, per_level_scale=np.nan), "must be positive"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(HashGridEncoding(ad.Float, 2, **OPTIONS))

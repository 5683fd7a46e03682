"""Networks: values, derivatives, parameters, and use in loops and frozen functions."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from jitarrays import nn
from jitarrays.llvm import ad
from jitarrays.nn import operators
from tests.jitarrays.nn.reference import differentiate, evaluate_network, make_random

WIDTHS = 2, 10, 2
PARAMETERS, POINTS = make_random(52), make_random(2, 21)


def make_network(module=ad, prefix=""):
    network = nn.Sequential(nn.Linear(-1, 10), nn.Tanh(), nn.Linear(-1, 2), prefix=prefix)
    network = nn.pack(network.alloc(module.TensorXf64, 2), layout="training")
    network[next(iter(network))] = PARAMETERS
    return network


def apply_network(network, points):
    return type(points)(network(nn.CoopVec(points)))


def iterate_network(network, points):
    """Apply `network` once in even lanes and twice in odd ones, in a symbolic loop."""
    count = dr.arange(dr.uint32_array_t(points.x), dr.width(points)) % 2 + 1
    return dr.while_loop(
        (count, points), lambda n, _: n > 0, lambda n, p: (n - 1, apply_network(network, p))
    )[1]


def compute_iterated(parameters, points):
    once = evaluate_network(parameters, WIDTHS, points)
    return np.where(np.arange(points.shape[1]) % 2, evaluate_network(parameters, WIDTHS, once), once)


def compute_once(parameters, points):
    return evaluate_network(parameters, WIDTHS, points)


PROGRAMS = pytest.mark.parametrize(
    ("program", "reference"), [(apply_network, compute_once), (iterate_network, compute_iterated)]
)


@PROGRAMS
def test_inference_is_one_kernel(on, launches, program, reference):
    network, points = make_network(on.ad), on.ad.Array2f64(POINTS)
    launches.clear()
    result = program(network, points)
    dr.eval(result)
    assert len(launches) == 1
    assert_allclose(result.numpy(), reference(PARAMETERS, POINTS), atol=1e-12)


@PROGRAMS
def test_reverse_mode(on, program, reference):
    network, points = make_network(on.ad), on.ad.Array2f64(POINTS)
    dr.enable_grad(network, points)
    dr.backward(dr.squared_norm(program(network, points)))
    direction = make_random(52, seed=1)
    expected = differentiate(lambda w: (reference(w, POINTS) ** 2).sum(), PARAMETERS, direction)
    assert_allclose(network["weights"].grad.numpy() @ direction, expected, rtol=1e-6)
    expected = differentiate(lambda p: (reference(PARAMETERS, p) ** 2).sum(0), POINTS, np.array([[1], [0]]))
    assert_allclose(points.x.grad.numpy(), expected, atol=1e-6)


@PROGRAMS
def test_forward_mode(program, reference):
    network, direction = make_network(), make_random(52, seed=1)
    dr.enable_grad(network)
    result = program(network, ad.Array2f64(POINTS))
    dr.set_grad(network["weights"], ad.Float64(direction))
    expected = differentiate(lambda w: reference(w, POINTS), PARAMETERS, direction)
    assert_allclose(dr.forward_to(result).numpy(), expected, atol=1e-6)


def test_forward_reaches_vectors_that_were_not_unpacked():
    weights, x = make_random(3, 2), ad.Float64(1, 2)
    dr.enable_grad(x)
    inputs = nn.CoopVec(2 * x, 3 * x)
    outputs = nn.matvec(nn.view(ad.TensorXf64(weights)), nn.CoopVec(2 * x, 3 * x))
    dr.forward(x)
    assert_allclose(ad.Array2f64(dr.grad(inputs)), [[2, 2], [3, 3]])
    assert_allclose([y.grad for y in outputs], weights @ [[2, 2], [3, 3]])


@PROGRAMS
def test_second_derivatives(program, reference):
    network, points, direction = make_network(), ad.Array2f64(POINTS), make_random(52, seed=1)
    dr.enable_grad(network, points)
    dr.backward(program(network, points).x, create_graph=True)
    slope = dr.grad(points).y
    dr.clear_grad(network)
    dr.backward(slope * slope)

    def compute_loss(parameters):
        return (
            differentiate(lambda p: reference(parameters, p)[0], POINTS, np.array([[0], [1]]), 1e-4) ** 2
        ).sum()

    expected = differentiate(compute_loss, PARAMETERS, direction, 1e-4)
    assert_allclose(network["weights"].grad.numpy() @ direction, expected, rtol=1e-4)


def test_gradient_within_a_symbolic_loop():
    network = make_network()

    def descend(count, points):
        points = dr.detach(points)
        dr.enable_grad(points)
        dr.backward(apply_network(network, points).x)
        return count + 1, dr.detach(points - points.grad)

    _, result = dr.while_loop((ad.UInt32(0), ad.Array2f64(POINTS)), lambda count, _: count < 1, descend)
    expected = differentiate(lambda p: compute_once(PARAMETERS, p)[0], POINTS, np.array([[1], [0]]))
    assert_allclose(result.x.numpy(), POINTS[0] - expected, atol=1e-6)


def test_many_tracked_lanes_store_no_activations(monkeypatch, launches):
    monkeypatch.setattr(operators, "MAX_MATRIX_LANES", 20)
    network, points = make_network(), ad.Array2f64(POINTS)
    dr.enable_grad(network)
    dr.eval(network)
    launches.clear()
    result = apply_network(network, points)
    dr.eval(result)
    assert len(launches) == 1
    assert_allclose(result.numpy(), compute_once(PARAMETERS, POINTS), atol=1e-12)
    dr.backward(result.y)
    expected = differentiate(lambda w: compute_once(w, POINTS)[1].sum(), PARAMETERS, PARAMETERS)
    assert_allclose(network["weights"].grad.numpy() @ PARAMETERS, expected, rtol=1e-6)


def _compute_waves(x, wave):
    phases = x[:, None, None] * 2.0 ** np.arange(3)[:, None, None] + 0.1 * np.arange(3)[:, None, None]
    return wave(phases - np.array([[0.25], [0]])).reshape(-1, x.shape[1])


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
        (nn.Exp(), np.exp),
        (nn.Exp2(), np.exp2),
        (nn.ScaleAdd(2, -1), lambda x: 2 * x - 1),
        (nn.ScaleAdd(offset=3), lambda x: x + 3),
        (nn.Cast(ad.Float16), lambda x: np.float32(x).astype(np.float16)),
        (nn.SinEncode(3, 0.1), lambda x: _compute_waves(x, lambda t: np.cos(2 * np.pi * t))),
        (nn.TriEncode(3, 0.1), lambda x: _compute_waves(x, lambda t: 1 - 4 * abs(t - np.round(t)))),
    ],
)
def test_layers_take_vectors_and_tensors(layer, reference):
    from_vector = [x.numpy() for x in layer(nn.CoopVec(ad.Array2f(POINTS)))]
    assert_allclose(from_vector, reference(POINTS), atol=1e-5)
    assert_allclose(layer(ad.TensorXf(POINTS)).numpy(), reference(POINTS), atol=1e-5)


def test_unpacked_network_exposes_its_tensors():
    network = nn.Sequential(nn.Linear(-1, 4), nn.Linear(bias=False), prefix="a").alloc(ad.TensorXf, 2)
    assert list(network) == ["a.layers.0.weights", "a.layers.0.bias", "a.layers.1.weights"]
    first, bias, second = (x.numpy() for x in network.values())
    assert 0.3 < abs(first).max() <= 0.5**0.5 and not bias.any()
    for variant in network, nn.pack(network), nn.unpack(nn.pack(network)):
        assert_allclose(variant(ad.TensorXf(POINTS)).numpy(), second @ first @ POINTS, atol=1e-6)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, dr.detach, dr.copy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_one_buffer_of_its_own(duplicate):
    original = make_network()
    network = duplicate(original)
    network["weights"] = 2 * PARAMETERS
    assert_allclose(
        apply_network(network, ad.Array2f64(POINTS)).numpy(), compute_once(2 * PARAMETERS, POINTS)
    )
    assert_array_equal(original["weights"].numpy(), PARAMETERS)


def test_functional_gradient_by_a_network():
    gradient = dr.transforms.grad(lambda net: dr.sum(apply_network(net, ad.Array2f64(POINTS)).y))(
        make_network()
    )
    expected = differentiate(lambda w: compute_once(w, POINTS)[1].sum(), PARAMETERS, PARAMETERS)
    assert_allclose(gradient["weights"].numpy() @ PARAMETERS, expected, rtol=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_with_a_shared_optimizer(frozen):
    network, optimizer, expected = make_network(prefix="a"), dr.opt.SGD(lr=0.01), PARAMETERS
    optimizer.update(network)
    optimizer.update(make_network(prefix="b"))

    def train(network, optimizer, points):
        network.update(optimizer)
        dr.backward(dr.sum(apply_network(network, points).x))
        optimizer.step()

    step = dr.freeze(train) if frozen else train
    for points in POINTS, -POINTS, POINTS / 2, POINTS[:, :15], POINTS / 3:
        step(network, optimizer, ad.Array2f64(points))
        slopes = [
            differentiate(lambda w, p=points: compute_once(w, p)[0].sum(), expected, e) for e in np.eye(52)
        ]
        expected = expected - 0.01 * np.array(slopes)
    assert_allclose(optimizer["a.weights"].numpy(), expected, atol=1e-7)


def test_frozen_inference_sees_new_weights():
    network = make_network()
    frozen = dr.freeze(lambda points: iterate_network(network, points))
    for factor in 1, 2, 3:
        network["weights"] = factor * PARAMETERS
        assert_allclose(frozen(ad.Array2f64(POINTS)).numpy(), compute_iterated(factor * PARAMETERS, POINTS))
    assert frozen.n_recordings == 1


def test_vectors_and_networks_as_loop_state():
    def step(count, network, x):
        return count + 1, network, network(x)

    state = ad.UInt32(0), make_network(), nn.CoopVec(ad.Array2f64(POINTS))
    *_, result = dr.while_loop(state, lambda count, *_: count < 2, step)
    assert_allclose(ad.Array2f64(result).numpy(), compute_once(PARAMETERS, compute_once(PARAMETERS, POINTS)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1)).alloc(ad.TensorXf), r"\(4,\).*\(3,\)"),
        (lambda: nn.Linear(-1, 3).alloc(ad.TensorXf), "Pass it to alloc"),
        (lambda: nn.Linear(2, 3).alloc(ad.Float), "tensor class"),
        (lambda: nn.Linear(2, 0), "1 to 65536 components, not 0"),
        (lambda: nn.Linear(2, 3)(nn.CoopVec(ad.Array2f(0))), "has no weights"),
        (lambda: make_network()(nn.CoopVec(ad.Array3f64(0))), r"\(10, 2\).*\(3,\)"),
        (lambda: make_network()(ad.TensorXf64([1, 2])), r"\(features, samples\), not \(2,\)"),
        (lambda: make_network().update(weights=ad.Float64(1, 2)), r"\(2,\).*\(52,\)"),
        (lambda: nn.Sequential(nn.ReLU), "Module instance"),
    ],
)
def test_invalid_networks(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("invalid", [np.nan, np.inf])
@pytest.mark.parametrize("is_scanned", [False, True])
def test_a_discarded_lane_adds_nothing_to_the_weight_gradient(invalid, is_scanned):
    def compute_gradient(points, active):
        def compute_loss(weights):
            network = make_network()
            network["weights"] = weights
            return dr.sum(dr.select(active, next(iter(network(nn.CoopVec(ad.Array2f64(points))))), 0))

        differentiate_loss, weights = dr.grad(compute_loss), ad.Float64(PARAMETERS)
        if is_scanned:
            return dr.transforms.scan(lambda x, _: (x + differentiate_loss(x), None), weights, length=4)[
                0
            ].numpy()
        return differentiate_loss(weights).numpy()

    points, active = POINTS.copy(), dr.arange(ad.UInt32, 21) != 20
    points[0, 20] = invalid
    assert_allclose(compute_gradient(points, active), compute_gradient(POINTS[:, :20], True), rtol=1e-7)
    assert np.isnan(compute_gradient(points, True)).any() == np.isnan(invalid)  # tanh is flat at infinity

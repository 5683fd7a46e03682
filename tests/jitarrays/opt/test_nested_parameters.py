"""Parameters in containers, and gradients that are passed to `step`."""

import pickle

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Float, TensorXf
from jitarrays.opt import SGD, Adam, GradScaler, Muon


def make_parameters():
    return {"layers": [{"weights": TensorXf([[1, 2]]), "bias": Float(3)}], "scale": Float(4)}


def compute_loss(parameters):
    (layer,) = parameters["layers"]
    return dr.sum(layer["weights"].array * layer["bias"]) * parameters["scale"]


def list_values(opt):
    (layer,) = opt["layers"]
    return [*layer["weights"].array, *layer["bias"], *opt["scale"]]


@pytest.mark.parametrize("mode", ["backward", "explicit", "frozen", "scaled"])
def test_sgd_moves_each_leaf(mode):
    def step(opt):
        if mode == "scaled":
            dr.backward((scaler := GradScaler()).scale(compute_loss(opt)))
            scaler.step(opt)
        elif mode == "backward":
            dr.backward(compute_loss(opt))
            opt.step()
        else:
            opt.step(dr.transforms.grad(compute_loss)(dict(opt)))

    opt, expected = SGD(0.01, make_parameters()), np.array([1.0, 2, 3, 4])
    run = dr.freeze(step) if mode == "frozen" else step
    for _ in range(3):
        run(opt)
        first, second, bias, scale = expected
        expected -= 0.01 * np.array([bias * scale] * 2 + [(first + second) * scale, (first + second) * bias])
    np.testing.assert_allclose(list_values(opt), expected, 1e-6)


def test_moments_survive_pickling_and_assignment():
    def step(opt):
        opt.step(dr.transforms.grad(compute_loss)(dict(opt)))

    opt = Adam(0.1, make_parameters())
    opt.set_learning_rate(layers=0.5)
    step(opt)
    np.testing.assert_allclose(list_values(opt), [0.5, 1.5, 2.5, 3.9], 1e-6)
    twin = pickle.loads(pickle.dumps(opt))
    twin["layers"] = twin["layers"]
    step(opt)
    step(twin)
    assert list_values(twin) == list_values(opt)
    assert twin.learning_rate("layers") == 0.5
    assert "total_count = 4" in repr(twin)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ({"x": {"y": Float(1, 1)}, "z": 1}, "must have the keys"),
        ({"x": [Float(1, 1)]}, "Found a dict and a list"),
        ({"x": {"y": Float(1, 1, 1)}}, r"shape \(2,\)"),
    ],
)
def test_mismatched_gradients_change_nothing(gradients, message):
    opt = SGD(1, {"x": {"y": Float(1, 2)}})
    with pytest.raises(ValueError, match=message):
        opt.step(gradients)
    assert list(opt["x"]["y"]) == [1, 2]


def test_muon_checks_each_leaf():
    with pytest.raises(ValueError, match="two axes"):
        Muon(0.1, {"layers": make_parameters()["layers"]})

"""The optimisers, against their formulas in NumPy."""

import contextlib
import gc
import itertools
import pickle
import sys

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.node import Node
from jitarrays.arrays.containers import flatten
from jitarrays.opt import SGD, Adam, AdamW, GradScaler, RMSProp

START = np.array([[1.0, 2, 3], [-1, 0.5, 4]])
GRADIENTS = np.array([[[1, 0, -2], [3, 1, 0]], [[0, 3, 1], [-1, 0, 0]], [[0.5, 0.5, 0], [2, -4, 1]]])
RATE, EPSILON = 0.1, 0.05


def sgd(x, g, t, m, v, peak, momentum=0, nesterov=False):
    m = momentum * m + g
    return x - RATE * (g + momentum * m if nesterov else m), m, v, peak


def rmsprop(x, g, t, m, v, peak, epsilon, alpha=0.99):
    v = alpha * v + (1 - alpha) * g**2
    return x - RATE * g / (np.sqrt(v) + epsilon), m, v, peak


def adam(
    x, g, t, m, v, peak, epsilon, beta_1=0.9, beta_2=0.999, weight_decay=0, uniform=False, amsgrad=False
):
    m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g**2
    peak = np.maximum(peak, v)
    scale = np.sqrt((v.max() if uniform else peak if amsgrad else v) / (1 - beta_2**t)) + epsilon
    return x - RATE * (m / (1 - beta_1**t) / scale + weight_decay * x), m, v, peak


def compute_expected(formula, mask_updates=False, **options):
    state = [START, *np.zeros((3, *START.shape))]
    for t, g in enumerate(GRADIENTS, 1):
        new = formula(state[0], g, t, *state[1:], **options)
        state = np.where((g != 0) | (not mask_updates), new, state)
    return state[0]


def descend(opt, gradients=GRADIENTS, **options):
    for gradient in gradients:
        x = opt["x"]
        dr.set_grad(x, type(x)(gradient.reshape(x.shape)))
        opt.step(**options)
    return opt["x"].numpy().reshape(START.shape)


@pytest.mark.parametrize(
    ("cls", "formula", "options"),
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"momentum": 0.9, "mask_updates": True}),
        (SGD, sgd, {"momentum": 0.9, "nesterov": True}),
        (RMSProp, rmsprop, {"epsilon": EPSILON}),
        (Adam, adam, {"epsilon": EPSILON}),
        (Adam, adam, {"epsilon": EPSILON, "beta_1": 0, "uniform": True}),
        (Adam, adam, {"epsilon": EPSILON, "beta_2": 0.5, "amsgrad": True}),
        (AdamW, adam, {"epsilon": EPSILON, "weight_decay": 0.3, "mask_updates": True}),
    ],
)
def test_update_rules(on, cls, formula, options):
    found = descend(cls(RATE, {"x": on.ad.Array2f64(START)}, **options))
    np.testing.assert_allclose(found, compute_expected(formula, **options), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "shape"), [("Float", 6), ("TensorXf", (3, 2)), ("Complex2f", (2, 3)), ("ArrayXf", (6, 1))]
)
def test_all_kinds_of_parameter_are_updated_elementwise(on, name, shape):
    cls = getattr(on.ad, name)
    opt = Adam(RATE, {"x": cls(START.reshape(shape))}, epsilon=EPSILON)
    for gradient in GRADIENTS:
        dr.set_grad(opt["x"], cls(gradient.reshape(shape)))
        opt.step()
    assert type(opt["x"]) is cls
    found = np.concatenate(flatten(opt["x"])[0])
    np.testing.assert_allclose(found, compute_expected(adam, epsilon=EPSILON).ravel(), rtol=1e-6)


def test_half_precision_parameters_take_steps_below_their_resolution(on):
    opt = SGD(1e-4, {"x": on.ad.Float16(1)})
    for _ in range(10):
        dr.backward(opt["x"])
        opt.step()
    assert (type(opt["x"]), opt["x"][0]) == (on.ad.Float16, np.float16(0.999))


@pytest.mark.parametrize("cls", [RMSProp, Adam])
def test_one_kernel_for_each_size_and_none_is_new(on, launches, cls):
    ad = on.ad
    opt = cls(RATE, {"a": ad.Float(1, 2, 3), "b": ad.Array2f(START), "c": dr.ones(ad.TensorXf, (2, 4))})
    launches.clear()
    for step in range(5):
        opt.set_learning_rate(RATE / (step + 1))
        dr.backward([dr.square(x) for x in opt.values()])
        opt.step()
    assert (launches.kernels, launches.distinct) == (10, 2)


def test_nothing_accumulates_over_many_steps():
    opt, target = (
        Adam(0.01, {"x": dr.llvm.ad.Float(0, 0, 0), "k": dr.llvm.ad.Float(0)}),
        dr.llvm.Float(1, 2, 3),
    )

    def nodes_after(steps):
        for _ in range(steps):
            dr.backward(dr.sum(dr.square(opt["x"] - target)) + dr.square(opt["k"] - 2))
            opt.step()
        return sum(type(item) is Node for item in gc.get_objects())

    gc.collect()
    assert nodes_after(10) >= nodes_after(3000)
    np.testing.assert_allclose([*opt["x"], *opt["k"]], [1, 2, 3, 2], rtol=1e-2)


def test_a_step_may_be_scaled_skipped_or_only_scheduled(on, launches):
    opt = Adam(RATE, {"x": on.ad.Array2f(START)}, epsilon=EPSILON)
    np.testing.assert_array_equal(descend(opt, GRADIENTS[:1], active=on.Bool(False)), START)
    found = descend(opt, GRADIENTS * 4, grad_scale=0.25, eval=False)
    np.testing.assert_allclose(found, compute_expected(adam, epsilon=EPSILON), rtol=1e-6)


def test_replacing_a_parameter_keeps_the_moments_only_if_they_fit(on):
    Float, given = on.ad.Float, on.ad.Float(0, 0)
    opt = SGD(1, {"x": given}, momentum=0.5)

    def after_step():
        dr.backward(opt["x"])
        opt.step()
        return list(opt["x"])

    assert (after_step(), list(given), dr.grad_enabled(given)) == ([-1, -1], [0, 0], False)
    opt["x"] = opt["x"] * 0
    assert after_step() == [-1.5, -1.5]
    opt["x"][opt["x"] < 0] = 0
    assert after_step() == [-1.75, -1.75]
    opt.reset()
    assert after_step() == [-2.75, -2.75]
    opt.update(x=Float(0, 0, 0))
    assert after_step() == [-1, -1, -1]


def test_learning_rates(on):
    opt = SGD(1, dict.fromkeys("abc", on.ad.Float(0)))
    opt.set_learning_rate({"a": 2, "b": 9}, c=on.Float(3))
    opt.set_learning_rate(0.5, b=None)
    dr.backward(list(opt.values()))
    opt.step()
    assert [x[0] for x in opt.values()] == [-2, -0.5, -3]
    assert (opt.learning_rate(), opt.learning_rate("a"), opt.learning_rate("b")) == (0.5, 2, None)
    del opt["c"]
    assert "parameters = ['a', 'b']" in repr(opt) and "{'default': 0.5, 'a': 2}" in repr(opt)
    assert " _" not in repr(opt)


@pytest.mark.parametrize("copy", [dr.copy, lambda opt: pickle.loads(pickle.dumps(opt))])
def test_a_copy_goes_on_where_the_original_was(on, copy):
    opt = Adam(RATE, {"x": on.ad.Array2f(START)}, epsilon=EPSILON)
    descend(opt, GRADIENTS[:1])
    for each in (copy(opt), opt):
        np.testing.assert_allclose(
            descend(each, GRADIENTS[1:]), compute_expected(adam, epsilon=EPSILON), rtol=1e-6
        )


@pytest.mark.parametrize("how", ["frozen", "evaluated", "branches"])
def test_steps_are_counted_wherever_they_are_taken(on, how):
    def step(opt):
        dr.set_grad(opt["x"], dr.detach(opt["x"]))
        opt.step(eval=False)
        return opt

    plain, opt = (Adam(RATE, {"x": on.ad.Float(3)}) for _ in range(2))
    frozen = dr.freeze(step)
    for _ in range(4):
        step(plain)
        if how == "frozen":
            frozen(opt)
        elif how == "branches":
            for taken in (False, True):
                dr.if_stmt((opt,), on.Bool(taken), step, lambda opt: opt)
    if how == "evaluated":
        _, opt = dr.while_loop((on.Int(0), opt), lambda i, _: i < 4, lambda i, x: (i + 1, step(x)), mode=how)
    assert frozen.n_recordings <= 1
    np.testing.assert_allclose(opt["x"][0], plain["x"][0], rtol=1e-6)


@pytest.mark.parametrize("base", [SGD, Adam])
def test_a_subclass_gets_the_step_count_as_an_array(base):
    observed = []

    class Watched(base):
        def _update(self, value, gradient, lr, steps, moments):
            observed.append((type(steps), steps[0]))
            return super()._update(value, gradient, lr, steps, moments)

    opt = Watched(RATE, {"x": dr.llvm.ad.Array2f(START)})
    descend(opt, GRADIENTS[:2])
    opt.reset()
    descend(opt, GRADIENTS[:1])
    assert observed == [(dr.llvm.UInt32, count if base is Adam else 0) for count in (1, 2, 1)]


def test_a_decay_counts_with_its_value_and_not_its_precision():
    beta = np.float16(0.999)
    opt = Adam(RATE, {"x": dr.llvm.ad.Array2f64(START)}, beta_1=beta, beta_2=beta, epsilon=EPSILON)
    expected = compute_expected(adam, epsilon=EPSILON, beta_1=float(beta), beta_2=float(beta))
    np.testing.assert_allclose(descend(opt), expected, rtol=1e-9)


def test_the_scaler_skips_overflows_and_adapts(on):
    scaler, opt, observed = GradScaler(8, growth_interval=2), SGD(1, {"x": on.ad.Float(0, 0)}), []
    for slope in (1, np.inf, 1, 1):
        dr.backward(scaler.scale(opt["x"] * on.Float(1, slope)))
        scaler.step(opt)
        observed.append((opt["x"][0], scaler.unscale(on.Float(8))[0]))
    assert observed == [(-1, 1), (-1, 2), (-2, 2), (-3, 1)]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: SGD(-1), "learning rate"),
        (lambda: SGD({"x": 1}), "learning rate"),
        (lambda: SGD(1, nesterov=True), "momentum"),
        (lambda: Adam(1, beta_2=1), "beta_2"),
        (lambda: SGD(1, {"x": dr.llvm.Float(1)}), r"'x'.*llvm\.ad"),
        (lambda: SGD(1, {"x": [dr.llvm.ad.Float(1), 1.0]}), "container of those"),
        (lambda: SGD(1, {"x": dr.llvm.ad.Float()}), "empty"),
    ],
)
def test_bad_arguments(misuse, message):
    with pytest.raises(RuntimeError, match=message):
        misuse()


@pytest.mark.parametrize("shape", [(3, 4), (4, 3)])
def test_muon_changes_only_the_singular_values_of_the_step(shape):
    gradient = np.random.default_rng(0).normal(size=shape)
    opt = dr.opt.Muon(lr=0.1, params={"w": dr.ones(dr.llvm.ad.TensorXf64, shape)}, weight_decay=0.5)
    opt["w"].grad = gradient
    opt.step()
    left, values, right = np.linalg.svd(gradient, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    step = np.sqrt(max(1, shape[0] / shape[1])) * (left * values) @ right
    np.testing.assert_allclose(opt["w"].numpy(), 0.95 - 0.1 * step, rtol=1e-5)
    with pytest.raises(RuntimeError, match="two axes"):
        opt["x"] = dr.llvm.ad.Float(1)


@pytest.mark.parametrize("uses_scaler", [False, True])
def test_a_bad_index_in_a_step_loses_nothing(on, uses_scaler):
    def train(indices):
        optimizer, scaler = Adam(RATE, {"x": on.ad.Float(1, 2), "y": on.ad.Float(3)}), GradScaler()
        for index in indices:
            loss = dr.square(dr.gather(on.ad.Float, optimizer["x"], on.ad.UInt32(index)) * optimizer["y"])
            dr.backward(scaler.scale(loss) if uses_scaler else loss)
            with pytest.raises(IndexError) if index > 1 else contextlib.nullcontext():
                scaler.step(optimizer) if uses_scaler else optimizer.step()
        return [value.tolist() for value in optimizer.values()]

    assert train([0, 7, 1]) == train([0, 1])


def test_an_interrupted_step_is_taken_once_or_not_at_all():
    def take_step(interrupted_call):
        optimizer, calls = Adam(RATE, dict.fromkeys("xy", dr.llvm.ad.Float(1, 2))), itertools.count()
        dr.backward(optimizer["x"] * optimizer["y"])

        def interrupt(frame, event, arg):
            if event == "call" and frame.f_code.co_name.isidentifier() and next(calls) == interrupted_call:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            optimizer.step()
        except KeyboardInterrupt:
            if not optimizer.state["x"].steps:
                optimizer.step()
        finally:
            sys.setprofile(None)
        return [value.tolist() for value in optimizer.values()], next(calls)

    take_step(-1)
    expected_values, call_count = take_step(-1)
    assert all(take_step(call)[0] == expected_values for call in range(0, call_count, 7))


def test_parameters_need_names():
    with pytest.raises(RuntimeError, match="needs a name"):
        dr.opt.Adam(0.1, [dr.llvm.ad.Float(1, 2, 3)])

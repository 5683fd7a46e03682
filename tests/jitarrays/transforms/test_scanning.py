import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from codegen.reference import interpret
from codegen.runtime import history
from codegen.runtime.usage import usage
from codegen.transforms import array_loops
from jitarrays.arrays.backends import get_backend
from jitarrays.transforms import checkpoint, grad, hessian, jvp, scan, value_and_grad, vmap

Tensor = dr.llvm.ad.TensorXf64


def make_data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def scan_in_numpy(function, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = function(carry, xs[i])
    return carry, np.stack(ys)


def run_recurrence(scan, start, xs, weights, reverse=False):
    """A carry whose values rotate, a product, a reduction, a slice write and a captured array."""

    def step(carry, x):
        state, previous = carry
        new = np.tanh(weights @ state / len(start) + x) - 0.5 * previous
        new[1:-1] = new[2:] * np.mean(state)
        return (new, state), np.sum(new * x)

    (state, previous), ys = scan(step, (start, start * 0), xs, reverse=reverse)
    return np.sum(state * previous) + np.sum(ys * ys * xs[:, 0])


def differentiate_numerically(function, values, directions, step=1e-6):
    ahead, behind = (
        function(*(x + h * d for x, d in zip(values, directions, strict=True))) for h in (step, -step)
    )
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize(("size", "reverse"), [(3, True), (70, False), (70, True)])
def test_values_and_derivatives(on, size, reverse):
    shapes = (size,), (7, size), (size, size)
    values, directions = ([make_data(*shape, seed=seed) for shape in shapes] for seed in (0, 1))
    reference = lambda *args: run_recurrence(scan_in_numpy, *args, reverse)  # noqa: E731
    function = lambda *args: run_recurrence(scan, *args, reverse)  # noqa: E731
    tensors, tangents = (list(map(on.ad.TensorXf64, arrays)) for arrays in (values, directions))
    value, gradients = value_and_grad(function, (0, 1, 2))(*tensors)
    expected = differentiate_numerically(reference, values, directions)
    assert_allclose(value.item(), reference(*values))
    assert_allclose(
        sum(np.sum(x.numpy() * d) for x, d in zip(gradients, directions, strict=True)), expected, 1e-6
    )
    assert_allclose(jvp(function, tensors, tangents)[1].item(), expected, 1e-6)


@pytest.mark.parametrize("size", [3, 70])
def test_second_derivatives(size):
    start, xs, weights = make_data(size), make_data(4, size), make_data(size, size)
    reference = lambda s: run_recurrence(scan_in_numpy, start * s, xs, weights * s)  # noqa: E731
    function = lambda s: run_recurrence(scan, Tensor(start) * s, Tensor(xs), Tensor(weights) * s)  # noqa: E731
    expected = (reference(1 + 1e-4) - 2 * reference(1) + reference(1 - 1e-4)) / 1e-8
    assert_allclose(grad(grad(function))(Tensor(1)).item(), expected, 1e-5)
    assert_allclose(hessian(lambda s: function(s[0] * s[1]))(Tensor([1, 1])).numpy()[0, 0], expected, 1e-5)


def test_the_reference_interpreter_agrees():
    values = make_data(3), make_data(4, 3), make_data(3, 3)
    node = run_recurrence(scan, *map(Tensor, values), True).array.node
    assert_allclose(
        interpret([node], get_backend("llvm").download)[0], run_recurrence(scan_in_numpy, *values, True)
    )


@pytest.mark.parametrize("width", [1, 100])
def test_a_small_or_elementwise_body_is_traced_once_and_is_one_kernel(on, launches, width):
    traces = []

    def step(carry, x):
        traces.append(x)
        return (dr.sin(carry[0]) + x, carry[1] + 1), carry[0] * carry[1]

    xs = make_data(50, width)
    (state, count), ys = scan(step, (dr.zeros(on.TensorXf64, (width,)), 0), on.TensorXf64(xs))
    (expected, _), expected_ys = scan_in_numpy(
        lambda c, x: ((np.sin(c[0]) + x, c[1] + 1), c[0] * c[1]), (0 * xs[0], 0), xs
    )
    assert_allclose(ys.numpy(), expected_ys)
    assert_allclose(state.numpy(), expected)
    assert (count.item(), len(traces), launches.kernels) == (50, 1, 1)


def test_lengths_numbers_and_flat_arrays():
    total, partial_sums = scan(lambda total, x: (total + x, total), 0, dr.llvm.Float(1, 2, 3))
    assert (list(total), list(partial_sums)) == ([6], [0, 1, 3])
    for length in 0, 1, 5:
        power, nothing = scan(lambda x, _: (2 * x, None), Tensor([1, 3]), length=length)
        assert (power.numpy().tolist(), nothing) == ([2**length, 3 * 2**length], None)


def test_a_generator_in_the_carry_advances():
    def step(generator, _):
        return generator, generator.random(dr.llvm.TensorXf, (2,))

    generator = dr.rng(3)
    expected = [step(generator, None)[1].numpy() for _ in range(4)]
    assert_array_equal(scan(step, dr.rng(3), length=4)[1].numpy(), expected)
    with pytest.raises(RuntimeError, match="changes a Philox4x32Generator from outside"):
        scan(lambda _, x: (None, step(generator, x)[1]), None, length=4)
    numpy_generator = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="numpy_generator"):
        scan(lambda total, _: (total + numpy_generator.normal(), None), Tensor(0), length=4)


@pytest.mark.parametrize(("length", "reverse"), [(36, False), (53, False), (53, True)])
def test_segmented_loops_have_the_same_gradients(monkeypatch, length, reverse):
    monkeypatch.setattr(array_loops, "MAX_HISTORY_BYTES", 0)
    shapes = (3,), (length, 3), (3, 3)
    values, directions = ([make_data(*shape, seed=seed) for shape in shapes] for seed in (0, 1))
    gradients = grad(lambda *args: run_recurrence(scan, *args, reverse), (0, 1, 2))(*map(Tensor, values))
    expected = differentiate_numerically(
        lambda *x: run_recurrence(scan_in_numpy, *x, reverse), values, directions
    )
    assert_allclose(
        sum(np.sum(x.numpy() * d) for x, d in zip(gradients, directions, strict=True)), expected, 1e-6
    )


def test_reverse_mode_keeps_few_carries(monkeypatch):
    monkeypatch.setattr(array_loops, "MAX_HISTORY_BYTES", 8 << 20)
    size, length, peaks = 20_000, 400, []
    original = type(usage).__setattr__
    monkeypatch.setattr(type(usage), "__setattr__", lambda *args: (peaks.append(args[2]), original(*args))[1])
    start, baseline = make_data(size), usage.live_bytes
    gradient = grad(lambda u: dr.sum(scan(lambda u, _: (dr.sin(u[::-1]), None), u, length=length)[0]))(
        Tensor(start)
    )
    expected, u = np.ones(size), start
    for _ in range(length):
        expected, u = expected * np.cos(u), np.sin(u)
    assert_allclose(gradient.numpy(), expected)
    assert max(peaks) - baseline < length * start.nbytes / 5


def test_a_failed_check_raises_and_leaves_the_operands():
    table = Tensor(make_data(100))
    result, _ = scan(lambda u, i: (u[::-1] + table[i], None), table, dr.llvm.TensorXi([0, 5, 100, 1]))
    with pytest.raises(IndexError):
        result.numpy()
    assert_array_equal(table.numpy(), make_data(100))


def test_a_signal_interrupts_a_long_scan():
    def interrupt(*_):
        raise KeyboardInterrupt

    run = lambda length: scan(lambda u, _: (u[::-1], None), Tensor(make_data(100)), length=length)[0].numpy()  # noqa: E731
    assert_array_equal(run(4), make_data(100))
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            run(2**31)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_frozen_scans_follow_their_arguments():
    frozen = dr.freeze(
        lambda start, xs, weights, s: grad(lambda x: run_recurrence(scan, x, xs, weights * s))(start)
    )
    for seed, length in enumerate([3, 3, 3, 5]):
        start, xs, weights = make_data(3, seed=seed), make_data(length, 3), make_data(3, 3)
        reference = lambda x: run_recurrence(scan_in_numpy, x, xs, weights * (seed + 0.5))  # noqa: B023, E731
        gradient = frozen(*map(Tensor, (start, xs, weights)), seed + 0.5).numpy()
        assert_allclose(gradient.sum(), differentiate_numerically(reference, [start], [1]), 1e-6)


def test_errors_name_the_leaf_and_the_shapes():
    start = {"u": Tensor([1, 2, 3])}
    with pytest.raises(TypeError, match=r"carry\['u'\] enters .* shape \(3,\), but leaves .* shape \(2,\)"):
        scan(lambda carry, _: ({"u": carry["u"][1:]}, None), start, length=2)
    with pytest.raises(TypeError, match=r"TensorXf64 of shape \(3,\), but leaves it as a .*TensorXf of"):
        scan(lambda carry, _: ({"u": dr.llvm.ad.TensorXf(carry["u"])}, None), start, length=2)
    with pytest.raises(ValueError, match=r"xs\[0\] has shape \(3,\), but xs\[1\] has shape \(2, 2\)"):
        scan(lambda carry, _: (carry, None), start, (start["u"], np.eye(2)))
    with pytest.raises(TypeError, match="must return a pair"):
        scan(lambda carry, _: carry, start, length=2)


def test_checkpoint_changes_no_derivative(on):
    weights, xs = on.ad.TensorXf64(make_data(3, 3)), make_data(2, 3)
    layer = checkpoint(lambda x, scale: dr.sin(weights @ x) * scale)
    function = lambda x: dr.sum(layer(layer(x, 2), scale=3))  # noqa: E731
    reference = lambda x: np.sum(np.sin(weights.numpy() @ (np.sin(weights.numpy() @ x) * 2)) * 3)  # noqa: E731
    expected = [[differentiate_numerically(reference, [x], [unit]) for unit in np.eye(3)] for x in xs]
    assert_allclose(function(on.TensorXf64(xs[0])).item(), reference(xs[0]))
    assert_allclose(grad(function)(on.ad.TensorXf64(xs[0])).numpy(), expected[0], 1e-6)
    assert_allclose(vmap(grad(function))(on.ad.TensorXf64(xs)).numpy(), expected, 1e-6)


def test_checkpoint_keeps_less_memory_and_all_side_effects():
    weights, peaks, generator = Tensor(make_data(64, 64) / 8), [], dr.rng(0)

    def apply_block(x):
        for _ in range(6):
            x = dr.tanh(x @ weights)
        return x

    for block in apply_block, checkpoint(apply_block):
        sizes, baseline = [], usage.live_bytes
        history.listeners.append(lambda _: sizes.append(usage.live_bytes))  # noqa: B023
        try:
            dr.eval(grad(lambda x: block(block(block(block(x)))))(Tensor(make_data(500, 64))))  # noqa: B023
        finally:
            history.listeners.pop()
        peaks.append(max(sizes) - baseline)
    assert peaks[1] < peaks[0] / 2
    draw = checkpoint(lambda x, generator: x * generator.random(Tensor, ()))
    assert grad(draw)(Tensor(1), generator).item() != grad(draw)(Tensor(1), generator).item()


def test_a_large_carry_is_updated_element_by_element():
    def step(values, i):
        values[i + 1] = values[i] / 2 + 1
        values[0] = values[i + 1]
        return values, None

    expected = np.zeros(200)
    for i in range(199):
        step(expected, i)
    assert_allclose(scan(step, dr.zeros(Tensor, (200,)), np.arange(199))[0].numpy(), expected)


def test_elements_of_a_flat_carry_are_arrays():
    Float = dr.llvm.Float
    assert list(scan(lambda c, _: (Float(c[1], c[0] + c[1]), None), Float(0, 1), length=10)[0]) == [55, 89]

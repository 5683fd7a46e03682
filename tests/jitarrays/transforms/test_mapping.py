import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from codegen.ir.memory import LibraryCall
from codegen.library.sort import Sort
from codegen.transforms.batching import unrolling
from jitarrays.transforms import grad, jvp, scan, vmap

Tensor = dr.llvm.ad.TensorXf64


@pytest.fixture(params=["unrolled", "dense"])
def batching_mode(request, monkeypatch):
    if request.param == "dense":
        monkeypatch.setattr(unrolling, "MAX_OPERATION_COUNT", -1)


def make_data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def write_slice(x, w):
    y = x * 1
    y[1:, ::2] = x[:-1, 1::2] * w[0, 0]
    return y


TENSOR_FUNCTIONS = {
    "elementwise": lambda x, w: np.sin(x) * w[:3] + w[3, 1],
    "views": lambda x, w: x.T[::-1, 1:] * x[0, :, None],
    "reductions": lambda x, w: x.max(axis=0) + (x * w[:3]).sum(axis=1)[1] + x.prod(),
    "right product": lambda x, w: x @ w,
    "left product": lambda x, w: w @ x.T,
    "vector products": lambda x, w: (w @ x[1]) * (x[:, 0] @ w[1:]),
    "own product": lambda x, w: x @ x.T,
    "running sum": lambda x, w: np.cumsum(x, axis=1),
    "sort": lambda x, w: np.sort(x, axis=0),
    "computed index": lambda x, w: x[np.argmax(x[:, 0])] * w[np.argmin(x[0])],
    "slice write": write_slice,
    "stack": lambda x, w: np.stack([x[0] * x[1], w[0]]),
    "constant": lambda x, w: w * 2,
}


@pytest.mark.parametrize("name", TENSOR_FUNCTIONS)
def test_values_and_gradients_equal_a_loop_over_examples(name, batching_mode):
    function, xs, w = TENSOR_FUNCTIONS[name], make_data(5, 3, 4), make_data(4, 4, seed=1)
    mapped = vmap(function, (0, None))

    def compute_expected(xs, w):
        return np.stack([function(x, w) for x in xs])

    assert_allclose(mapped(Tensor(xs), Tensor(w)).numpy(), compute_expected(xs, w), atol=1e-12)
    dx, dw, step = make_data(5, 3, 4, seed=2), make_data(4, 4, seed=3), 1e-6
    ahead, behind = (np.sum(compute_expected(xs + h * dx, w + h * dw) ** 2) for h in (step, -step))
    by_x, by_w = grad(lambda xs, w: dr.sum(mapped(xs, w) ** 2), (0, 1))(Tensor(xs), Tensor(w))
    actual = np.sum(by_x.numpy() * dx) + np.sum(by_w.numpy() * dw)
    assert_allclose(actual, (ahead - behind) / (2 * step), rtol=1e-6)


def test_axes_containers_and_nesting(on):
    a, b = make_data(3, 4, 2), make_data(2)

    def function(pair, scale):
        return {"sum": pair["a"].sum() * scale, "product": pair["a"] * pair["b"], "shared": pair["b"]}

    out_axes = {"sum": 0, "product": -1, "shared": None}
    result = vmap(function, ({"a": 1, "b": None}, None), out_axes)(
        {"a": on.TensorXf64(a), "b": on.TensorXf64(b)}, 2
    )
    assert_allclose(result["sum"].numpy(), 2 * a.sum(axis=(0, 2)))
    assert_allclose(result["product"].numpy(), (a * b).transpose(0, 2, 1))
    assert_array_equal(result["shared"].numpy(), b)
    distances = vmap(vmap(lambda p, q: dr.norm(p - q), (None, 0)), (0, None))
    expected = np.linalg.norm(a[0][:, None] - a[1][:3], axis=-1)
    assert_allclose(distances(on.TensorXf64(a[0]), on.TensorXf64(a[1][:3])).numpy(), expected)


def test_flat_and_nested_arrays_are_mapped_along_their_lanes():
    points, table = make_data(3, 5), dr.llvm.Float64(1, 2)
    lengths, rows = vmap(lambda p: (dr.norm(p), p.x * table))(dr.llvm.Array3f64(points))
    assert type(lengths) is dr.llvm.Float64
    assert_allclose(lengths.numpy(), np.linalg.norm(points, axis=0))
    assert_allclose(rows.numpy(), np.outer(points[0], [1, 2]))


@pytest.mark.parametrize("batch_size", [0, 1])
def test_degenerate_batches(batch_size, batching_mode):
    xs = make_data(batch_size, 3)
    assert_allclose(vmap(lambda x: x.sum() * x[::-1])(xs).numpy(), xs.sum(1, keepdims=True) * xs[:, ::-1])


def test_each_example_scatters_to_its_own_array(on, batching_mode):
    def count(indices):
        histogram, slots = dr.zeros(on.Float, 4), dr.zeros(on.UInt32, 4)
        dr.scatter_add(histogram, 0.5, indices.array)
        return histogram, slots, indices.array

    def count_atomically(indices):
        totals = dr.zeros(on.UInt32, 4)
        return dr.sum(dr.scatter_inc(totals, indices.array)), totals

    indices = np.random.default_rng(0).integers(4, size=(3, 6)).astype(np.uint32)
    counts = np.stack([np.bincount(row, minlength=4) for row in indices])
    assert_array_equal(vmap(count)(on.TensorXu(indices))[0].numpy(), counts / 2)
    ranks, totals = vmap(count_atomically)(on.TensorXu(indices))
    assert_array_equal(totals.numpy(), counts)
    assert_array_equal(ranks.numpy(), (counts * (counts - 1) // 2).sum(axis=1))


def test_an_index_cannot_reach_the_next_example(batching_mode):
    with pytest.raises(IndexError):
        vmap(lambda x, i: x[i])(Tensor(make_data(2, 3)), dr.llvm.TensorXi([3, 0])).numpy()


@pytest.mark.parametrize("width", [1, 3])
def test_per_lane_loops_and_local_arrays(width, batching_mode):
    Float, UInt32 = dr.llvm.ad.Float64, dr.llvm.ad.UInt32

    @dr.syntax
    def accumulate(x, table, count):
        total, i, history = x.array * 0, UInt32(0), dr.alloc_local(Float, 4, Float(0))
        while i < count:
            total = dr.sin(total) + x.array * dr.gather(Float, table.array, i)
            history[i] = total
            i += 1
        return total + history[0]

    def compute_expected(xs):
        totals = np.zeros_like(xs)
        for k, count in enumerate(counts):
            for i in range(count):
                totals[k] = np.sin(totals[k]) + xs[k] * tables[k, i]
        return totals + xs * tables[:, :1]

    xs, tables, counts = make_data(3, width), make_data(3, 4, seed=1), [1, 4, 2]
    mapped = lambda xs: vmap(accumulate)(xs, Tensor(tables), UInt32(counts))  # noqa: E731
    slopes = (compute_expected(xs + 1e-6) - compute_expected(xs - 1e-6)) / 2e-6
    assert_allclose(mapped(Tensor(xs)).numpy().reshape(xs.shape), compute_expected(xs))
    assert_allclose(grad(mapped)(Tensor(xs)).numpy(), slopes, rtol=1e-6)
    assert_allclose(
        vmap(grad(accumulate))(Tensor(xs), Tensor(tables), UInt32(counts)).numpy(), slopes, rtol=1e-6
    )


def test_random_generators_are_mapped_by_their_seeds():
    draw = lambda generator: generator.normal(dr.llvm.TensorXf, (3,))  # noqa: E731
    expected = [draw(dr.rng(seed)).numpy() for seed in range(4)]
    seeds = dr.arange(dr.llvm.UInt64, 4)
    assert_array_equal(vmap(lambda seed: draw(dr.rng(seed)))(seeds).numpy(), expected)
    assert_array_equal(vmap(draw)(dr.rng(seeds)).numpy(), expected)


def filter_sequence(scan, transition, observations):
    def update(state, observation):
        mean, covariance = transition @ state[0], transition @ state[1] @ transition.T
        gain = covariance[:, 0] / (covariance[0, 0] + 0.5)
        mean = mean + gain * (observation - mean[0])
        return (mean, covariance - gain[:, None] * covariance[0]), mean

    return scan(update, (transition[0], transition @ transition.T), observations)[1]


def scan_in_numpy(function, carry, xs):
    ys = []
    for x in xs:
        carry, y = function(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


def test_a_mapped_filter_is_one_kernel(on, launches):
    transition, observations = np.array([[1, 0.1], [-0.1, 0.9]]), make_data(7, 40)
    arguments = on.TensorXf64(transition), on.TensorXf64(observations)
    means = vmap(lambda a, ys: filter_sequence(scan, a, ys), (None, 0))(*arguments).numpy()
    assert_allclose(means, [filter_sequence(scan_in_numpy, transition, ys) for ys in observations])
    assert launches.kernels == 1


def test_derivatives_of_a_mapped_scan(batching_mode):
    transition, observations, direction = np.array([[1, 0.1], [-0.1, 0.9]]), make_data(3, 5), make_data(2, 2)

    def compute_losses(a):
        return np.array([np.sum(filter_sequence(scan_in_numpy, a, ys) ** 2) for ys in observations])

    def compute_loss(a, ys):
        return dr.sum(filter_sequence(scan, a, ys) ** 2)

    expected = (
        compute_losses(transition + 1e-6 * direction) - compute_losses(transition - 1e-6 * direction)
    ) / 2e-6
    a, ys = Tensor(transition), Tensor(observations)
    mapped = lambda a: vmap(compute_loss, (None, 0))(a, ys)  # noqa: E731
    assert_allclose(jvp(mapped, (a,), (Tensor(direction),))[1].numpy(), expected, rtol=1e-6)
    assert_allclose(np.sum(grad(mapped)(a).numpy() * direction), expected.sum(), rtol=1e-6)
    per_example = vmap(grad(compute_loss), (None, 0))(a, ys).numpy()
    assert_allclose(np.sum(per_example * direction, axis=(1, 2)), expected, rtol=1e-6)


def test_examples_leave_a_tensor_loop_at_different_iterations(batching_mode):
    table = np.array([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])

    def shrink(x):
        def step(x, i):
            return x[::-1] * Tensor(table)[i], i + 1

        return dr.while_loop((x, dr.llvm.ad.TensorXi(0)), lambda x, i: dr.norm(x) > 1, step)

    xs = make_data(4, 3) * np.array([[0.1], [3], [30], [3000]])
    results, counts = vmap(shrink)(Tensor(xs))
    for x, result, count in zip(xs, results.numpy(), counts.numpy(), strict=True):
        i = 0
        while np.linalg.norm(x) > 1:
            x, i = x[::-1] * table[i], i + 1
        assert count == i
        assert_allclose(result, x)


def test_frozen_calls_follow_their_arguments(batching_mode):
    frozen = dr.freeze(vmap(lambda x, scale: (x[1:] * scale).sum() * x, (0, None)))
    for shape, scale in ((4, 3), 2.0), ((4, 3), 3.0), ((6, 3), 4.0), ((7, 5), 5.0), ((9, 4), 5.0):
        xs = make_data(*shape)
        assert_allclose(frozen(Tensor(xs), scale).numpy(), (xs[:, 1:] * scale).sum(1, keepdims=True) * xs)


def test_errors_name_the_leaf_and_the_shapes():
    a, b = Tensor(make_data(3, 2)), Tensor(make_data(4, 2))
    with pytest.raises(
        ValueError, match=r"args\[0\] has shape \(3, 2\).*args\[1\]\['b'\] has shape \(4, 2\)"
    ):
        vmap(lambda a, rest: a)(a, {"b": b})
    with pytest.raises(ValueError, match=r"args\[0\] has shape \(3, 2\), so it has no axis 2"):
        vmap(dr.sin, 2)(a)
    with pytest.raises(ValueError, match="differs between examples"):
        vmap(dr.sin, 0, None)(a)
    with pytest.raises(ValueError, match="no argument is mapped"):
        vmap(dr.sin, None)(a)
    with pytest.raises(RuntimeError, match="Cannot evaluate this array"):
        vmap(lambda x: x if x.sum() > 0 else -x)(a)


def test_a_write_to_an_outer_array_is_refused_and_undone():
    total = dr.llvm.ad.Float64(1, 2)
    with pytest.raises(RuntimeError, match="changes a Float64 from outside"):
        vmap(lambda x: dr.scatter_add(total, x, 0))(dr.llvm.ad.Float64(1, 2, 3))
    assert list(total) == [1, 2]


def test_a_mapped_sampler_is_one_kernel(launches):
    TensorXf = dr.llvm.TensorXf

    def step(state, _):
        x, generator = state
        proposal = x + generator.normal(TensorXf, (3,))
        is_accepted = dr.log(generator.random(TensorXf, ())) < dr.sum(x * x - proposal * proposal) / 2
        return (dr.select(is_accepted, proposal, x), generator), x

    def sample(scan, seed):
        return scan(step, (dr.zeros(TensorXf, (3,)), dr.rng(seed)), np.zeros(8))[1]

    chains = vmap(lambda seed: sample(scan, seed))(dr.arange(dr.llvm.UInt64, 3)).numpy()
    assert launches.kernels == 1
    assert_allclose(chains, [np.asarray(sample(scan_in_numpy, seed)) for seed in range(3)], atol=1e-5)


def test_complex_tensors():
    zs = make_data(4, 3) + 1j * make_data(4, 3, seed=1)
    assert_allclose(
        vmap(lambda z: (z * z[::-1]).sum() * z)(zs).numpy(), (zs * zs[:, ::-1]).sum(1)[:, None] * zs
    )


def test_a_library_call_without_a_rule_runs_once_for_each_example(monkeypatch):
    monkeypatch.setattr(Sort, "batch", LibraryCall.batch)
    xs = make_data(3, 5)
    assert_array_equal(vmap(np.sort)(Tensor(xs)).numpy(), np.sort(xs))
    assert_array_equal(
        grad(vmap(lambda x: np.sort(x)[0]))(Tensor(xs)).numpy(), xs == xs.min(1, keepdims=True)
    )


def test_a_suspended_argument_gets_no_gradient():
    x, w = Tensor([1, 2]), Tensor([3, 4])
    dr.enable_grad(x, w)
    with dr.suspend_grad(x):
        y = vmap(lambda x, w: x * w)(x, w) + scan(lambda c, x: (c * x * w, None), x, x)[0]
    dr.backward(dr.sum(y))
    assert_array_equal(x.grad.numpy(), 0)
    assert_array_equal(w.grad.numpy(), [1 + 12, 2 + 32])


def test_a_shared_matrix_multiplies_all_examples_at_once(launches):
    w, xs = make_data(30, 20), make_data(5, 40)
    function = lambda x, w: np.tanh(w @ x[::-2]) @ w  # noqa: E731
    hidden = np.tanh(xs[:, ::-2] @ w.T)
    assert_allclose(vmap(function, (0, None))(Tensor(xs), Tensor(w)).numpy(), hidden @ w)
    slopes = vmap(grad(function), (0, None))(Tensor(xs), Tensor(w)).numpy()
    assert_allclose(slopes[:, ::-2], (w.sum(1) * (1 - hidden**2)) @ w)
    assert max(launch.lanes for launch in launches) <= w.size


def test_derivatives_of_a_large_concatenation_are_slices(launches):
    a, b, weights = (np.random.default_rng(n).normal(size=(2, 200, n)) for n in (3, 4, 8))

    def compute_loss(a, b, weights):
        return (dr.concat([a, b[:, :1] * 0 + 1, b], axis=1) ** 2 * weights).sum()

    tensors = [dr.llvm.ad.TensorXf64(x) for x in (a, b, weights)]
    gradient = dr.transforms.grad(compute_loss)(*(x[0] for x in tensors))
    np.testing.assert_allclose(gradient, 2 * a[0] * weights[0, :, :3])
    assert not any(launch.work.targets for launch in launches)
    shared = tensors[1][0]
    mapped = dr.transforms.vmap(lambda x, w: compute_loss(x, shared, w))
    gradient = dr.transforms.grad(lambda x: mapped(x, tensors[2]).sum())(tensors[0])
    np.testing.assert_allclose(gradient, 2 * a * weights[..., :3])
    tangent = dr.transforms.jvp(
        lambda x: compute_loss(x, shared, tensors[2][0]), [tensors[0][0]], [tensors[0][1]]
    )[1]
    np.testing.assert_allclose(tangent, np.sum(2 * a[0] * a[1] * weights[0, :, :3]))

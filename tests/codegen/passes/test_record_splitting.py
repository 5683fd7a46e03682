"""Programs on arrays of short records fuse into one kernel, and give NumPy's values."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from codegen.ir.records import MIN_RECORD_COUNT
from codegen.runtime.evaluate import get_plan
from jitarrays import transforms

COUNT = 35 * 59
assert COUNT >= MIN_RECORD_COUNT
NEIGHBOURS = np.arange(COUNT) * 7 % COUNT


def make_data(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def assign_field(x, field, value):
    x = x * 1
    x[:, field] = value
    return x


def integrate_lorenz(s, _):
    for _ in range(4):
        x, y, z = s[:, 0], s[:, 1], s[:, 2]
        s = s + 0.01 * np.stack([10 * (y - x), x * (28 - z) - y, x * y - 2.6 * z], -1)
    return s


def project(p, matrix):
    q = np.concatenate([p, np.ones_like(p[:, :1])], -1) @ matrix
    return q[:, :2] / (9 + q[:, 3:])


FUSED = {
    "normalize": (lambda p, c: (p - c) / np.linalg.norm(p - c, axis=-1, keepdims=True), (3,), (3,)),
    "rotate": (lambda q, v: v + q[:, 3:] * np.cross(q[:, :3], np.cross(q[:, :3], v)), (4,), (COUNT, 3)),
    "lorenz": (integrate_lorenz, (3,), (1,)),
    "project": (project, (3,), (4, 4)),
    "matrices": (lambda a, b: (a + a.mT) @ b @ a, (3, 3), (COUNT, 3, 3)),
    "middle axis": (lambda a, w: np.sum(a * w[:, :, None], axis=1) / a.max(axis=1), (4, 3), (COUNT, 4)),
    "batches": (lambda p, m: (p.reshape(35, 59, 3) @ m + m[:, :1]).reshape(-1, 3), (3,), (35, 3, 3)),
    "assign": (lambda p, w: assign_field(p, 1, p[:, 2] * w)[:, ::-1], (5,), (COUNT,)),
    "rows": (lambda p, table: np.sin(p) * np.take(table, NEIGHBOURS, axis=0), (6,), (COUNT, 6)),
}


@pytest.mark.parametrize("name", FUSED)
def test_work_on_fields_is_one_kernel(name, on, launches):
    function, record_shape, other_shape = FUSED[name]
    data = make_data(COUNT, *record_shape), make_data(*other_shape, seed=1)
    actual = function(*map(on.TensorXf64, data)).numpy()
    assert_allclose(actual, function(*data), atol=1e-12)
    assert (len(launches), launches[0].lanes) == (1, COUNT)


def test_the_gradient_of_a_small_matrix_stores_nothing_for_each_point(launches):
    points, matrix = make_data(COUNT, 3), make_data(3, 3)
    tensors = dr.llvm.TensorXf64(matrix), dr.llvm.TensorXf64(points)
    actual = transforms.grad(lambda m, p: np.sum(np.sin(p @ m)))(*tensors).numpy()
    assert_allclose(actual, points.T @ np.cos(points @ matrix))
    assert sum(launch.bytes_written for launch in launches) < COUNT


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("length", [2, 3, 5, 7, 16])
def test_fields_of_any_type_are_loaded_and_stored(dtype, length):
    data = (make_data(COUNT, length) * 100).clip(0).astype(dtype)
    assert_array_equal(dr.numpy.asarray(data)[:, ::-1].numpy(), data[:, ::-1])


def test_one_plan_serves_any_number_of_records(launches):
    function = dr.freeze(lambda p: p * np.sum(p * p, axis=1, keepdims=True))
    for count in COUNT, COUNT + 1, 3 * COUNT:
        data = make_data(count, 3)
        assert_allclose(function(dr.llvm.TensorXf64(data)).numpy(), function.f(data))
    assert function.n_recordings == launches.distinct == 1


def test_a_replay_stores_records_between_its_kernels():
    def smooth(p):
        for _ in range(4):
            p = np.roll(p[:, ::-1] * p[:, :1], 1, 0) - np.mean(p)
        return p

    frozen = dr.freeze(smooth)
    for seed in range(5):
        data = make_data(COUNT, 3, seed=seed)
        assert_allclose(frozen(dr.llvm.TensorXf64(data)).numpy(), smooth(data), atol=1e-12)


def test_a_field_that_was_assigned_one_number_has_all_elements():
    field = assign_field(dr.llvm.TensorXf64(make_data(COUNT, 3)), 1, 5.0)[:, 1]
    assert_array_equal(field.numpy(), np.full(COUNT, 5.0))


@pytest.mark.parametrize("is_stacked", [False, True])
def test_an_index_out_of_range_in_an_unused_field_raises(is_stacked):
    table, indices = dr.llvm.TensorXf(make_data(5)), dr.llvm.TensorXu(np.tile([0, 5], (COUNT, 1)))
    values = np.stack([table[indices[:, 0]], table[indices[:, 1]]], -1) if is_stacked else table[indices] * 2
    with pytest.raises(IndexError, match="size 5"):
        values[:, 0].numpy()


def test_a_broadcast_may_exceed_the_size_limit_until_its_records_are_summed():
    x, weights = dr.numpy.arange(1_500_000_000, dtype=np.float32), dr.numpy.asarray(np.float32([1, 2, 3]))
    plan, signature = get_plan([np.sum(np.sum(x[:, None] * weights, axis=1)).array.node])
    assert signature.max_size == x.size
    assert len(plan.steps) == 1


def test_a_row_out_of_range_raises():
    table, rows = dr.llvm.TensorXf(make_data(5, 3)), dr.llvm.TensorXu(np.arange(COUNT))
    with pytest.raises(IndexError, match="size 5"):
        (table[rows] * 2).numpy()


# Each takes two matrices of `COUNT` rows, and a number below the width of the first.
OPERATIONS = [
    lambda a, b, i: np.sin(a) * b[:, :1],
    lambda a, b, i: a[:, i:] + 0.5,
    lambda a, b, i: a[:, : i + 1][:, ::-1] * b[:, -1:],
    lambda a, b, i: a[:, ::2] - np.sum(b * b, axis=1, keepdims=True),
    lambda a, b, i: np.concatenate([a[:, :4], np.cos(b[:, :3])], 1),
    lambda a, b, i: np.stack([a[:, i], b[:, 0], a[:, 0] * b[:, -1]], -1),
    lambda a, b, i: (a[:, :3, None] * b[:, None, :4]).reshape(COUNT, -1),
    lambda a, b, i: np.mean(np.cos(a[:, :3, None] + b[:, None, :3]), axis=1 + i % 2),
    lambda a, b, i: a[:, :4] @ make_data(a[:, :4].shape[1], i % 4 + 1),
    lambda a, b, i: a[:, :3] @ (a[:, :3].T @ b[:, :4]) / COUNT,
    lambda a, b, i: a * make_data(a.shape[1]) - np.mean(a, axis=0),
    lambda a, b, i: a * np.mean(b * b[:, :1]),
    lambda a, b, i: a[NEIGHBOURS] - a,
    lambda a, b, i: np.roll(a, 1, i % 2) * b[:, :1],
    lambda a, b, i: np.concatenate([a[1:] - a[:-1] * b[1:, :1], a[:1]]),
    lambda a, b, i: assign_field(a, i, b[:, 0]),
    lambda a, b, i: assign_field(a, slice(i, None), np.sin(a[:, i:])),
    lambda a, b, i: np.pad(a[:, :5], ((0, 0), (i % 2, 1))),
    lambda a, b, i: np.repeat(a[:, :3], 2, 1) + np.tile(a[:, :3], (1, 2)),
    lambda a, b, i: np.cumsum(a, axis=1) / a.shape[1],
    lambda a, b, i: a.reshape(-1)[i :: a.shape[1], None] * b,
    lambda a, b, i: np.sin(np.stack([a[:, i], b[:, 0], a[:, 0] * 2])).T * b[:, :1],
    lambda a, b, i: np.sort(a + np.cos(b[:, :1]), axis=1),
    lambda a, b, i: (a.reshape(35, 59, -1)[..., :4] * b[:35, None, :1] + a[:59, :4]).reshape(COUNT, -1),
    lambda a, b, i: (a[:59, :3] @ (a[:35, :3, None] * b[:35, None, :2])).reshape(COUNT, -1),
    lambda a, b, i: a.reshape(35, 59, -1)[::-1, :, :2][..., ::-1].reshape(COUNT, -1) * b[:, :1],
    lambda a, b, i: np.einsum("nk,nkd->nd", a, np.sin(a[:, :, None] + b[:, None, :3])),
    lambda a, b, i: a.T.reshape(a.shape) + a * a[:, :1],
]


def generate_program(generator):
    steps = [[generator.randrange(1000) for _ in range(3)] for _ in range(generator.randint(2, 7))]

    def run_program(*variables):
        for number, operand, field in steps:
            a, b = variables[-1], variables[operand % len(variables)]
            variables += (OPERATIONS[number % len(OPERATIONS)](a, b, field % a.shape[1]),)
        return variables[-1], variables[len(variables) // 2]

    return run_program


def check_generated_program(seed, cls):
    generator = random.Random(seed)
    program = generate_program(generator)
    data = [make_data(COUNT, generator.choice([1, 2, 3, 3, 4, 5, 9]), seed=seed + i) for i in range(2)]
    tensors = list(map(cls, data))
    dr.eval(results := program(*tensors))
    for actual, expected in zip(results, program(*data), strict=True):
        assert_allclose(actual.numpy(), expected, rtol=1e-9, atol=1e-10)

    def compute_loss(*inputs):
        return sum(np.sum(np.sin(x)) for x in program(*inputs))

    directions = [make_data(*x.shape, seed=5) for x in data]
    expected = compute_loss(*(x + 1e-30j * dx for x, dx in zip(data, directions, strict=True))).imag * 1e30
    dr.eval(gradients := transforms.grad(compute_loss, (0, 1))(*tensors))
    actual = sum(np.vdot(x.numpy(), dx) for x, dx in zip(gradients, directions, strict=True))
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs_and_their_gradients(seed):
    check_generated_program(seed, dr.llvm.TensorXf64)

"""Rearranging, joining, splitting, padding and rolling."""

import numpy as np
import pytest

import jitarrays as dr


def rearrangement(cases, shape):
    """The name of a function that NumPy has too, and arguments for it."""
    ndim, rng = len(shape), cases.rng
    axes = cases.axes(ndim)
    options = [
        ("transpose", cases.choice(None, tuple(rng.permutation(ndim)))),
        ("moveaxis", axes, tuple(rng.permutation(ndim)[: len(axes)])),
        ("reshape", tuple(rng.permutation(shape).astype(int)), cases.choice("C", "F")),
        ("reshape", (-1, *shape[2:]) if all(shape) else shape),
        ("squeeze", cases.choice(None, tuple(i for i in axes if shape[i] == 1))),
        ("expand_dims", cases.choice(cases.axis(ndim + 1), (0, -1))),
        ("broadcast_to", (2, *(3 if n == 1 else n for n in shape))),
        ("flip", cases.choice(None, axes)),
        ("tile", cases.choice(2, (2, 1), (0,), (1, 1, 1, 2))),
        ("repeat", cases.integer(0, 3)),
        ("roll", cases.integer(-50, 50)),
    ]
    if ndim:
        axis = cases.axis(ndim)
        options += [
            ("swapaxes", axis, cases.axis(ndim)),
            ("repeat", cases.choice(2, rng.integers(0, 3, shape[axis])), axis),
            ("roll", cases.choice(-1, (3, -7)), (axis, cases.axis(ndim))),
        ]
    return cases.choice(*options)


def test_chains_of_rearrangements(cases):
    for _ in range(2):
        for _ in cases:
            t, data = cases.pair(cases.shape(0, 3))
            for _ in range(3):
                name, *arguments = rearrangement(cases, data.shape)
                t, data = getattr(dr, name)(t, *arguments), np.asarray(getattr(np, name)(data, *arguments))
            cases.check(t, data, 0)


def test_methods_follow_numpy(cases):
    t, data = cases.pair((2, 1, 3, 4))
    for method in (
        lambda x: x.T.mT.ravel(),
        lambda x: x.reshape(4, -1).transpose(1, 0).flatten("F"),
        lambda x: x.squeeze().swapaxes(0, 2).transpose((1, 0, 2)),
        lambda x: x.take([5, 1]).repeat(2).clip(0, 1),
    ):
        cases.check(method(t), method(data), 0)


def test_between_flat_arrays_and_tensors(on):
    t = dr.reshape(on.TensorXf, dr.arange(on.Float, 6), (2, -1))
    assert t.tolist() == dr.reshape(on.Array2f, t, (2, 3), order="C").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert type(dr.ravel(t)) is on.Float and dr.ravel(t, "F").tolist() == [0, 3, 1, 4, 2, 5]
    assert dr.reverse(t, axis=1).tolist() == [[2, 1, 0], [5, 4, 3]]
    assert dr.stack([on.Float(1, 2), on.Int(3, 4)], axis=1).tolist() == [[1, 3], [2, 4]]
    assert [type(x) for x in (dr.roll(t.array, 1), dr.pad(t.array, 1), *dr.split(t.array, 2))] == [
        on.Float
    ] * 4


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_meshgrid(cases, indexing):
    tensors, data = zip(*(cases.pair((n,)) for n in (2, 3, 4)), strict=True)
    grids = dr.meshgrid(*tensors, indexing=indexing), np.meshgrid(*data, indexing=indexing)
    for pair in zip(*grids, strict=True):
        cases.check(*pair, 0)


def test_diagonals(cases):
    t, data = cases.pair((3, 4))
    cases.check(dr.diag(t[::-1]), np.diag(data[::-1]))
    cases.check(dr.diag(t[0]), np.diag(data[0]))
    cases.check(dr.trace(t), np.trace(data))


def test_concat(cases):
    for _ in cases:
        shape = list(cases.shape(1, 3))
        axis, pairs = cases.axis(len(shape)), []
        for _ in range(cases.choice(1, 2, 3, 11)):
            shape[axis] = cases.choice(0, 1, 2, 13)
            pairs.append(cases.pair(shape, cases.choice("f4", "f4", "i2")))
        tensors, data = zip(*pairs, strict=True)
        axis = cases.choice(axis, axis, None)
        cases.check(dr.concat(tensors, axis=axis), np.concatenate(data, axis), 0)


def test_the_stack_family(cases):
    for _ in cases:
        shape = cases.shape(0, 3)
        tensors, data = zip(*(cases.pair(shape, cases.choice("f4", "c8")) for _ in range(3)), strict=True)
        name = cases.choice("stack", "stack", "vstack", "hstack", "dstack", "column_stack")
        axis = [cases.axis(len(shape) + 1)] * (name == "stack")
        cases.check(getattr(dr, name)(tensors, *axis), getattr(np, name)(data, *axis), 0)


def test_the_split_family(cases):
    t, data = cases.pair((4, 6, 2))
    for name, *arguments in (
        ("split", 3, 1),
        ("split", [1, -1, 9], -2),
        ("array_split", 3),
        ("array_split", 5, 2),
        ("vsplit", 2),
        ("hsplit", [2]),
        ("dsplit", 2),
    ):
        for pair in zip(getattr(dr, name)(t, *arguments), getattr(np, name)(data, *arguments), strict=True):
            cases.check(*pair, 0)


def test_pad(cases):
    for _ in cases:
        mode = cases.choice("constant", "constant", "edge", "wrap", "reflect", "symmetric")
        t, data = cases.pair(cases.shape(1, 3, empty=mode == "constant"))
        widths = cases.choice(1, (0, 2), cases.rng.integers(0, 8, (data.ndim, 2)))
        fills = cases.choice(0, (1.5, 2), cases.data((data.ndim, 2)))
        options = {"constant_values": fills} if mode == "constant" else {}
        cases.check(dr.pad(t, widths, mode, **options), np.pad(data, widths, mode, **options), 0)


@pytest.mark.parametrize(("shift", "axis"), [(1, 0), (-7, 1), (1, 2), ((3, 2), (1, 0)), (50, None)])
def test_both_derivatives_of_roll_are_gathers(on, launches, shift, axis):
    x, weights = np.random.default_rng(0).normal(size=(2, 2, 13, 20, 3))
    tensors = [on.ad.TensorXf64(array) for array in (x, weights)]

    def compute_loss(x, weights):
        return np.sum(np.roll(x, shift, axis) * weights)

    gradients = dr.transforms.vmap(dr.transforms.grad(compute_loss))(*tensors)
    np.testing.assert_array_equal(gradients.numpy(), [np.roll(y, np.negative(shift), axis) for y in weights])
    _, tangents = dr.transforms.jvp(
        dr.transforms.vmap(lambda x: np.roll(x, shift, axis)), tensors[:1], tensors[1:]
    )
    np.testing.assert_array_equal(tangents.numpy(), [np.roll(y, shift, axis) for y in weights])
    assert not any(launch.work.targets for launch in launches)


def test_roll_pad_and_concat_fuse_into_their_reader(on, launches):
    data = np.arange(60, dtype="f4").reshape(3, 20)
    results = [
        xp.roll(x, 1, 1) + xp.pad(x[1:-1, 1:-1], 1) + xp.concat([x, x], axis=1).sum() * 0
        for xp, x in ((dr, on.TensorXf(data)), (np, data))
    ]
    np.testing.assert_array_equal(*results)
    assert launches.kernels == 3  # the sum, the slice that is padded, and all the rest


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.reshape(4, -1), r"reshape.*\(4, -1\).*\(2, 3\)"),
        (lambda t: t.reshape(-1, -1), "only one length"),
        (lambda t: t.reshape(1.5), "integer"),
        (lambda t: dr.transpose(t, (0,)), "each axis"),
        (lambda t: dr.swapaxes(t, 0, 2), "swapaxes.*axis 2 is out of range"),
        (lambda t: dr.moveaxis(t, (0, -2), (0, 1)), "twice"),
        (lambda t: dr.squeeze(t, 0), "length 1"),
        (lambda t: dr.broadcast_to(t, (3, 3)), r"\(2, 3\).*\(3, 3\)"),
        (lambda t: dr.concat([t, t.T]), r"concat.*\(2, 3\) and \(3, 2\)"),
        (lambda t: dr.stack([t, t[0]]), r"stack.*\(2, 3\) and \(3,\)"),
        (lambda t: dr.inverse(t), "not inverted as a matrix"),
        (lambda t: dr.stack([]), "one or more"),
        (lambda t: dr.split(t, 2, 1), "array_split"),
        (lambda t: dr.tile(t, -1), "negative"),
        (lambda t: dr.pad(t, -1), "negative"),
        (lambda t: dr.pad(t, (1, 2, 3)), "one pair"),
        (lambda t: dr.pad(t, 1, "mean"), "mode must be"),
        (lambda t: dr.pad(t[:0], 1, "edge"), "empty axis"),
        (lambda t: dr.roll(t, (1, 2, 3), (0, 1)), "3 shifts for 2 axes"),
    ],
)
def test_bad_arguments(on, call, message):
    with pytest.raises(ValueError, match=message):
        call(dr.zeros(on.TensorXf, (2, 3)))


def test_reshape_keeps_vectors_interleaved(on):
    image = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    pixels = on.Array3f(image.reshape(-1, 3).T)
    np.testing.assert_array_equal(dr.reshape(on.TensorXf, pixels, (2, 4, 3)), image)
    np.testing.assert_array_equal(dr.reshape(on.Array3f, on.TensorXf(image), (3, -1)), pixels)
    planar = dr.reshape(on.TensorXf, pixels, (3, 2, 4), order="C")
    np.testing.assert_array_equal(planar, image.transpose(2, 0, 1))


@pytest.mark.parametrize("part_count", [2, 3, 9, 20])
def test_a_large_stack_along_the_last_axis_and_its_gradient(on, part_count):
    data = np.random.default_rng(0).normal(size=(70, 61))
    x = on.ad.TensorXf64(data)
    dr.enable_grad(x)
    stacked = dr.stack([dr.ones_like(x), *(x * i for i in range(1, part_count))], axis=-1)
    expected = np.stack([np.ones_like(data), *(data * i for i in range(1, part_count))], axis=-1)
    dr.backward(dr.sum(stacked * stacked))
    np.testing.assert_array_equal(stacked.numpy(), expected)
    np.testing.assert_allclose(x.grad.numpy(), 2 * data * sum(i * i for i in range(part_count)))

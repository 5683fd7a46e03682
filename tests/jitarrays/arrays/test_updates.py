"""Updates of an array read aliased operands once, and are atomic among threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import jitarrays as dr
from jitarrays import llvm, scalar

THREAD_COUNT, UPDATE_COUNT = 4, 100


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("v.xy = v.yx", [[0, 1], [1, 0]]),
        ("v += v.x", [[2, 0], [1, 1]]),
        ("v[:] = [v.y, v.x]", [[0, 1], [1, 0]]),
        ("v[:, v.x[:1]] = 7", [[1, 7], [0, 7]]),
        ("v[:, v.x] = [[0, 0], [5, 6]]", [[0, 0], [6, 5]]),
        ("v[v.x > 0] = [v.y, v.x]", [[0, 0], [1, 1]]),
        ("dr.scatter(v, v.x + 2, v.x)", [[2, 3], [2, 3]]),
        ("dr.scatter_add(v.x, v.x, type(v)([0, 1], [0, 1]))", [[3, 0], [0, 1]]),
    ],
)
def test_aliased_operand_is_read_once(on, statement, expected):
    vector = on.Array2u([1, 0], [0, 1])
    exec(statement, {"v": vector, "dr": dr})
    assert vector.tolist() == expected


def test_aliased_mask_is_read_once(on):
    for index in (lambda flags: flags.x, lambda flags: (..., flags.x)):
        flags = on.Array2b([True, False], [True, True])
        flags[index(flags)] = False
        assert flags.tolist() == [[False, False], [False, True]]


def test_aliased_rows_are_read_once():
    for module in (llvm, scalar):
        matrix = module.Array22f([1, 2], [3, 4])
        matrix[:, :] = [list(matrix[1]), list(matrix[0])]
        assert dr.ravel(matrix, "C").tolist() == [3, 4, 1, 2]


def run_concurrently(update):
    """The results of `update(index)` for distinct indices, from threads that switch often."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            ranges = [range(i * UPDATE_COUNT, (i + 1) * UPDATE_COUNT) for i in range(THREAD_COUNT)]
            chunks = pool.map(lambda indices: [update(index) for index in indices], ranges)
            return [result for chunk in chunks for result in chunk]
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "increment",
    [
        lambda target, index: dr.scatter_add(target, 1, index),
        lambda target, index: dr.scatter_inc(target, index),
        lambda target, index: target.__setitem__(index, 1),
        lambda target, index: target.__iadd__(llvm.UInt32(dr.arange(llvm.UInt32, len(target)) == index)),
    ],
    ids=["scatter_add", "scatter_inc", "setitem", "iadd"],
)
def test_threads_lose_no_update(increment):
    target = dr.opaque(llvm.UInt32, 0, THREAD_COUNT * UPDATE_COUNT)
    run_concurrently(lambda index: (increment(target, index), dr.eval(target)))
    assert target.tolist() == [1] * len(target)


@pytest.mark.parametrize(
    ("create_generator", "draw"),
    [
        (scalar.PCG32, lambda generator: generator.next_uint32()),
        (lambda: scalar.Philox4x32(1), lambda generator: generator.next_uint32x4()[0]),
        (dr.rng, lambda generator: generator.random(float, 1)),
    ],
    ids=["PCG32", "Philox4x32", "rng"],
)
def test_threads_repeat_no_draw(create_generator, draw):
    shared, serial = create_generator(), create_generator()
    samples = run_concurrently(lambda _: draw(shared))
    assert sorted(samples) == sorted(draw(serial) for _ in samples)

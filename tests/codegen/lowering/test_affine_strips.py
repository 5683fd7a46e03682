"""Index arithmetic gives the same values in affine strips as lane by lane."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jitarrays as dr
from codegen.lowering import affine_strips, expand
from codegen.runtime.evaluate import clear_plans
from jitarrays.llvm import Array3f, Float, Int32, UInt32

LANE_COUNT, TABLE_SIZE = 701, 1024
STARTS = [0, 0, -300, 2**31 - 400]
OPERANDS = [0, 1, 3, 37, 63, 100, 255, 500, -1, -50, 2**31 - 1]
FUNCTIONS = {"minimum": dr.minimum, "maximum": dr.maximum, "where": dr.select}
FORMULAS = [
    "(c - x) % 512 + y", "x // c + y", "x % c", "x % c - y", "x & c", "(x >> k) + y", "(x << k) % 777",
    "minimum(x, c)", "maximum(c, x)", "where(x < c, x, 5)", "where(c < x, 5, x)", "where(x <= c, x, x + 3)",
    "where(c <= x, y + 9, y)", "where(x == c, y, y + 1)", "where(x != c, x, x + 5)",
]  # fmt: skip


@pytest.fixture
def specializations(monkeypatch):
    """Whether each kernel that was compiled has affine strips."""
    outcomes = []

    def specialize(roots):
        outcomes.append((mapping := affine_strips.specialize_indices(roots)) is not None)
        return mapping

    monkeypatch.setattr(expand, "specialize_indices", specialize)
    clear_plans()
    return outcomes


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(("cls", "dtype"), [(Int32, np.int32), (UInt32, np.uint32)])
def test_each_operation_at_its_breakpoints(cls, dtype, formula, specializations, monkeypatch):
    monkeypatch.setattr(affine_strips, "_MIN_SAVED_RATIO", 0)
    table = np.random.default_rng(0).integers(0, 10**6, TABLE_SIZE).astype(dtype)
    source, rng = cls(table), random.Random(0)

    def compute(functions, lanes, numbers):
        start, stride, c, k = numbers
        x = lanes + start if "y" not in formula else lanes * stride + start
        result = eval(formula, functions | {"x": x, "y": lanes + c, "c": c, "k": k})
        return result, result & TABLE_SIZE - 1

    for _ in range(150):
        choices = STARTS, [0, 1, 1, 2, 3, -1], OPERANDS, [0, 1, 6, 31]
        numbers = np.add([rng.choice(values) for values in choices], [rng.randrange(16), 0, 0, 0])
        numbers = numbers.astype(dtype)
        result, indices = compute(FUNCTIONS, dr.arange(cls, LANE_COUNT), [dr.opaque(cls, x) for x in numbers])
        found = dr.gather(cls, source, indices) + result
        with np.errstate(all="ignore"):
            result, indices = compute(vars(np), np.arange(LANE_COUNT, dtype=dtype), numbers)
        assert_array_equal(found.numpy(), table[indices] + result, err_msg=str(numbers))
    assert specializations[-1]


@pytest.mark.parametrize(("height", "width"), [(5, 3), (9, 64), (40, 101)])
@pytest.mark.parametrize("border", ["constant", "edge", "wrap"])
def test_a_stencil_on_records(height, width, border, specializations):
    image = np.random.default_rng(0).integers(0, 99, (height, width, 3)).astype(np.float32)
    source, (x, y) = Float(image.ravel()), dr.meshgrid(dr.arange(Int32, width), dr.arange(Int32, height))
    padded, found, expected = np.pad(image, [(2, 2), (2, 2), (0, 0)], border), Array3f(0), 0
    for dx, dy in (-2, 0), (1, 1), (0, -1):
        u, v, mask = x + dx, y + dy, True
        if border == "constant":
            mask = (u >= 0) & (u < width) & (v >= 0) & (v < height)
        else:
            u, v = (dr.clip(a, 0, n - 1) if border == "edge" else a % n for a, n in ((u, width), (v, height)))
        found = 2 * found + dr.gather(Array3f, source, v * width + u, mask)
        expected = 2 * expected + padded[2 + dy : 2 + dy + height, 2 + dx : 2 + dx + width]
    dr.eval(found, total := dr.sum(found.x))
    assert_array_equal(found.numpy().T, expected.reshape(-1, 3))
    assert total[0] == expected[..., 0].sum() and specializations == [True]


def test_scatters_under_a_mask_that_changes_between_rows(specializations):
    lane, target = dr.arange(UInt32, 50 * 70), dr.zeros(Float, 50 * 70)
    x, y = lane % 70, lane // 70
    dr.scatter_add(target, Float(lane), y * 70 + (x + 9) % 70, y % 3 == 0)
    expected = np.roll(np.arange(50 * 70).reshape(50, 70), 9, 1) * (np.arange(50) % 3 == 0)[:, None]
    assert_array_equal(target.numpy(), expected.ravel())
    assert specializations == [True]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_mask_that_is_not_affine_guards_indices_out_of_range(is_loaded, specializations):
    values, lane = np.arange(4000, dtype=np.float32), dr.arange(Int32, 4000)
    x, y, (rows, columns) = lane % 100, lane // 100, np.divmod(np.arange(4000), 100)
    is_active = ((rows + columns) % 2 == 0) & (rows > 0)
    mask = dr.llvm.Bool(is_active) if is_loaded else ((x + y) % 2 == 0) & (y > 0)
    found = dr.gather(Float, Float(values), (y - 1) * 100 + x, mask)
    assert_array_equal(found.numpy(), np.where(is_active, values - 100, 0))
    assert specializations == [True]
    with pytest.raises(IndexError, match="index -100 "):
        dr.eval(dr.gather(Float, Float(values), (y - 2) * 100 + x + 1 - y % 2, mask | (lane == 100)))


@pytest.mark.parametrize(("offset", "bad_index"), [(1, "4000"), (-1, "-1")])
def test_an_index_out_of_range_raises(offset, bad_index, specializations):
    lane = dr.arange(Int32, 4000)
    with pytest.raises(IndexError, match=f"index {bad_index} "):
        dr.eval(dr.gather(Float, dr.opaque(Float, 1, 4000), lane // 100 * 100 + lane % 100 + offset))
    assert specializations[0]


def test_coordinates_that_several_evaluations_use_are_not_stored(launches):
    lane, values = dr.arange(UInt32, 8000), dr.opaque(Float, 1, 8000)
    neighbor = (lane // 20 % 20 + 1) % 20 * 20 + lane % 20
    for _ in range(4):
        dr.eval(values := dr.gather(Float, values, neighbor) * 2)
    assert list(values[:2]) == [16, 16] and neighbor.state == dr.VarState.Unevaluated

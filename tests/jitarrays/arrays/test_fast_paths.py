"""Fast paths agree with the general implementations, before and after they are inlined."""

import itertools
import operator

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.traversal import postorder
from jitarrays import llvm, scalar
from jitarrays.arrays import operators
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.inline_caches import SAMPLING_PERIOD, DispatchTable

OPERANDS = [
    *(3, -200, 2**40, 2.5, 1e300, True, np.float32(1.5), np.uint8(7)),
    *(llvm.Bool(True, False), llvm.UInt8(1, 250), llvm.ad.Float(1, -2), llvm.Array2i([1, 2], 3)),
    *(llvm.Complex2f(1, 2), scalar.Array2f16(1, 2), scalar.Array2u(1, 2), scalar.Array2b(True, False)),
    *(
        llvm.ad.Quaternion4f(1, 2, 3, 4),
        llvm.Matrix2f64(1, 2, 3, 4),
        llvm.Array22f(1, [2, 3]),
        llvm.Array0f(),
    ),
    *(scalar.Complex2f(1, 2), llvm.Array2f([1, 2], [3, 4])[llvm.Bool(False, True)]),
    *((1, 2.5), [1, 2, 3], 2j, llvm.ArrayXf([1, 2], 3), scalar.Array2i(-1, 2)),
]


def describe_result(function, *operands):
    try:
        result = function(*operands)
    except (TypeError, ValueError):
        return "refused"
    return type(result), str(result)


@pytest.mark.parametrize("name", ["subtract", "less", "multiply", "equal"])
def test_pairs(name):
    function = getattr(operators, name)
    for pair in itertools.product(OPERANDS, repeat=2):
        assert describe_result(function, *pair) == describe_result(function.general, *pair), pair


def test_with_a_mask():
    masks = [llvm.ad.Bool(True, False), scalar.Array2b(False, True)]
    for triple in itertools.product(masks, OPERANDS, [*OPERANDS[:5], llvm.Complex2f(3, 4)]):
        assert describe_result(operators.where, *triple) == describe_result(
            operators.where.general, *triple
        ), triple


def make_operands():
    ad, random = llvm.ad, np.random.default_rng(0)
    classes = {"x": ad.Float64, "y": ad.Float64, "u": ad.Array3f64, "v": ad.Array3f64, "m": ad.Matrix3f64}
    classes |= {"z": ad.Complex2f64, "w": ad.Complex2f64, "q": ad.Quaternion4f64, "n": ad.Matrix4f64}
    arrays = {
        name: cls(random.uniform(0.2, 0.9, (*cls.descriptor.shape, 4))) for name, cls in classes.items()
    }
    dr.enable_grad(arrays)
    return arrays


EXPRESSIONS = """
dr.dot(u, v); dr.abs_dot(u, -v); dr.norm(u); dr.squared_norm(u); dr.normalize(u); dr.cross(u, v); dr.sum(u)
dr.prod(u); dr.mean(u); dr.min(u); dr.max(u); dr.lerp(u, v, x); dr.clip(u, 0.4, y); dr.rcp(u); dr.square(z)
m @ u; u @ m; m @ m.T; m / x; 2 * m; dr.det(m); dr.trace(m); dr.inverse(m); dr.rcp(n); z * w; z / w; x / z
dr.fma(z, w, z); dr.sqrt(z); dr.asinh(z); abs(z); dr.conj(z) * dr.imag(w); q * dr.conj(q); dr.log(q)
dr.normalize(q); dr.dot(u, (1, 2, 3)); u * dr.scalar.Array3f(1, 2, 3); 2j * x; dr.select(u < v, u, 0)
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_values_and_gradients_equal_those_of_the_general_path(expression, monkeypatch):
    def compute():
        operands = make_operands()
        result = eval(expression, {"dr": dr, **operands})
        dr.backward(sum((i + 1) * dr.sum(part) for i, part in enumerate(list_flat_arrays(result))))
        return type(result), np.concatenate(
            [x.numpy() for x in list_flat_arrays([result, dr.grad(operands)])]
        )

    actual_class, actual = compute()
    monkeypatch.setattr(DispatchTable, "__getitem__", lambda table, classes: table.fallback, raising=False)
    expected_class, expected = compute()
    assert actual_class is expected_class
    np.testing.assert_allclose(actual, expected, 1e-12, 1e-13)


@pytest.mark.parametrize(
    ("expression", "node_count"),
    [("dr.norm(u)", 1), ("dr.normalize(u)", 4), ("m @ u", 3), ("dr.sqrt(z / w)", 4), ("dr.clip(x, y, y)", 1)],
)
def test_an_operation_makes_about_one_node_for_each_component(expression, node_count):
    operands = make_operands()
    inputs = postorder([x.node for x in list_flat_arrays(operands)])
    result = eval(expression, {"dr": dr, **operands})
    assert len(set(postorder([x.node for x in list_flat_arrays(result)])) - set(inputs)) == node_count


def test_inlined_operators_and_functions_keep_values_and_errors():
    class Vector(llvm.Array2i16):
        def __sub__(self, other):
            return super().__sub__(other) * 2

    u, x = llvm.Array2i16([1, 2], 3), llvm.Int16(5, 7)
    for _ in range(10 * SAMPLING_PERIOD):
        results = [u - x, 9 - u, u - 70_000, Vector(u) - x, dr.minimum(u, 2), dr.squared_norm(u)]
    expected = [
        [[-4, -5], [-2, -4]],
        [[8, 7], [6, 6]],
        [[-69_999, -69_998], [-69_997] * 2],
        [[-8, -10], [-4, -8]],
    ]
    assert [result.tolist() for result in results] == [*expected, [[1, 2], [2, 2]], [10, 13]]
    assert (u[x > 5] - x).tolist() == [[-5], [-4]]
    assert dr.squared_norm(u, where=x > 5).tolist() == [0, 13]
    assert dr.squared_norm(value=u).tolist() == [10, 13]
    with pytest.raises(TypeError, match=r"Array2i16.__sub__\(\): .*'str'"):
        u - "text"
    with pytest.raises(TypeError, match=r"jitarrays.minimum\(\): Expected 2 argument"):
        dr.minimum(u)
    with pytest.raises(ValueError, match=r"incompatible sizes \(2, 3\)"):
        u - llvm.Int16(1, 2, 3)


def test_a_failed_update_changes_no_component():
    u = llvm.Array2f([1, 2, 3], [4, 5])
    with pytest.raises(ValueError, match="incompatible sizes"):
        u += llvm.Float(1, 1, 1)
    assert u.x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["Array2f", "Array2i", "Array2b", "Complex2f", "Matrix2f", "ad.Array2f64"])
def test_constructors(name, monkeypatch):
    cls = operator.attrgetter(name)(llvm)
    cases = [(x,) for x in OPERANDS] + [(x, x) for x in OPERANDS] + [([x, 1],) for x in OPERANDS]
    actual = [describe_result(cls, *values) for values in cases]
    monkeypatch.setattr(DispatchTable, "__getitem__", lambda table, classes: table.fallback, raising=False)
    assert actual == [describe_result(cls, *values) for values in cases]

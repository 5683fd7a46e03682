import numpy as np
import pytest

import jitarrays as dr
from codegen.library.matmul import Matmul


def test_matmul_with_batches_vectors_and_flags(cases):
    for _ in cases:
        stack, (m, k, n) = cases.shape(0, 2), cases.shape(3, 3)
        dtype = cases.choice("f4", "f4", "f8", "i4", "c8", "?")
        a, x = cases.pair(cases.choice((k,), *[(*cases.narrowed(stack), m, k)] * 3), dtype)
        b, y = cases.pair(cases.choice((k,), *[(*cases.narrowed(stack), k, n)] * 3), dtype)
        flips = [t.ndim > 1 and cases.choice(True, False) for t in (a, b)]
        a, b = (
            cases.tensor(z.mT.copy()) if flip else t for t, z, flip in zip((a, b), (x, y), flips, strict=True)
        )
        cases.check(dr.matmul(a, b, *flips), x @ y, 1e-4)


def test_dot_general(cases):
    for _ in cases:
        lengths = dict(zip("abcdefg", cases.shape(7, 7), strict=True))
        batch, summed, left, right = (
            "".join(c for c in s if cases.choice(1, 1, 0)) for s in ("ab", "cd", "ef", "g")
        )
        lhs, rhs = ("".join(cases.rng.permutation(list(batch + summed + own))) for own in (left, right))
        (a, x), (b, y) = (cases.pair([lengths[c] for c in names]) for names in (lhs, rhs))
        numbers = [[[names.index(c) for c in group] for names in (lhs, rhs)] for group in (summed, batch)]
        out = batch + "".join(c for c in lhs + rhs if c in left + right)
        cases.check(dr.dot_general(a, b, numbers), np.einsum(f"{lhs},{rhs}->{out}", x, y), 1e-4)


def test_other_spellings_and_operands(cases):
    (a, x), (b, y) = cases.pair((2, 3, 4)), cases.pair((3, 4, 5))
    cases.check(dr.tensordot(a, b), np.tensordot(x, y))
    cases.check(dr.tensordot(a, b, (1, 0)), np.tensordot(x, y, (1, 0)))
    cases.check(a.dot(b), x.dot(y))
    cases.check(x[0] @ b, x[0] @ y)
    cases.check(a @ [1, 2, 3, 4], x @ np.float32([1, 2, 3, 4]))
    cases.check(a @ a[0, 0].array, x @ x[0, 0])


def test_half_precision_accumulates_in_float32(cases):
    ones = dr.ones(cases.on.TensorXf16, (2, 2052))
    cases.check(ones @ ones.T, np.full((2, 2), 2052, "f2"), 0)


@pytest.mark.parametrize(("batch", "rows", "depth", "columns"), [(40, 3, 4, 2), (2, 700, 400, 3)])
@pytest.mark.parametrize("flips", [(False, False), (True, True)])
def test_tiny_and_thin_products_fuse(launches, batch, rows, depth, columns, flips):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(batch, rows, depth)), random.normal(size=(batch, depth, columns))
    tensors = [dr.llvm.ad.TensorXf64(x.mT if flip else x) for x, flip in zip((a, b), flips, strict=True)]
    dr.enable_grad(tensors)
    result = dr.sin(dr.matmul(*tensors, *flips))
    np.testing.assert_allclose(result.numpy(), np.sin(a @ b), atol=1e-12)
    assert launches.kernels == len(launches)
    dr.backward(result)
    for tensor, flip, expected in zip(
        tensors, flips, (np.cos(a @ b) @ b.mT, a.mT @ np.cos(a @ b)), strict=True
    ):
        np.testing.assert_allclose(tensor.grad.numpy(), expected.mT if flip else expected, atol=1e-10)


def test_a_transposed_operand_is_not_copied(on, launches):
    data = np.arange(12, dtype="f4").reshape(3, 4)
    t = on.TensorXf(data)
    np.testing.assert_array_equal(t.T @ t, data.T @ data)
    assert [launch.work for launch in launches] == [Matmul(transpose_a=True)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t @ t, r"__matmul__.*\(2, 3, 4\) and \(2, 3, 4\)"),
        (lambda t: dr.matmul(t, t.transpose(1, 2, 0)), r"matmul.*\(2, 3, 4\) and \(3, 4, 2\)"),
        (lambda t: t @ 2, "need an axis"),
        (lambda t: dr.dot_general(t, t[0], ((0, 0), ((), ()))), r"\(2, 3, 4\) and \(3, 4\).*contracting"),
        (lambda t: dr.dot_general(t, t, ((0, 0), (0, 0))), "twice"),
        (lambda t: dr.dot_general(t, t, (0, 0)), "dimension numbers"),
    ],
)
def test_bad_operands(on, call, message):
    with pytest.raises(ValueError, match=message):
        call(dr.zeros(on.TensorXf, (2, 3, 4)))

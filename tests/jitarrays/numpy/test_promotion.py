"""NumPy's functions and tensor methods against NumPy itself, for each dtype and for pairs of dtypes."""

import copy
import itertools
import pickle
import re
import types
import warnings

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.numpy import ufuncs
from tests.jitarrays.numpy.test_dispatch import CALLS, B

DTYPES = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
MIXED_PAIRS = [
    "?,u1",
    "i1,u1",
    "i4,u4",
    "u4,i1",
    "i8,u8",
    "u8,i4",
    "i4,f4",
    "f2,i8",
    "u1,f2",
    "f4,f8",
    "c8,f8",
    "i4,c8",
    "f4,?",
]
DTYPE_PAIRS = [(name, name) for name in DTYPES] + [tuple(pair.split(",")) for pair in MIXED_PAIRS]

# Complex numbers have no order, and are not cast to real ones.
DOCUMENTED_REFUSALS = "have no order|not defined for Complex|cannot hold complex"

EXTRA_TABLE = """
a.sum(); a.sum(0, "i1"); a.prod(1); a.mean(); a.mean(0, float); a.var(); a.std(1, ddof=1); a.min(); a.max(0)
a.all(); a.any(1); a.argmin(); a.argmax(1); a.argsort(); a.cumsum(); a.cumprod(1); a.dot(b.T); a.dot(2)
a.clip(1, 3); a.clip(-300, 300); a.clip(0.5, b); a.round(); a.round(1); a.astype(bool); a.astype("c16")
a.real.astype(float); a.real.astype(int); a.conj(); a.take([0, 5]); a.repeat(2); a.reshape(-1, order="F")
where(a, 0.1, 0.2); where(a, 1, 0); where(a, 1, 2.5); where(a, 1j, 0); where(a, True, False); where(a, b, 0.1)
where(B > 0.5, a, b); select([a != 0], [0.1], 0.3); add(a, [1, 2, 3, 4]); maximum(a, [0.1] * 4); add(a, B)
less(B, a); multiply(a, 0.1); add(1, a); add(a, True); multiply(a, 1j); less(a, -1); equal(a, 2**40)
divide(a, 2); power(a, 2); power(a, 0.5); arctan2(1, a); ldexp(1.5, a); logical_and(a, 2); floor_divide(7, a)
add(a, b, dtype="c16"); sum(a, dtype="c16"); multiply.reduce(a, 1); add.outer(a[0], 2.5); append(a, 0.1)
dot(a, 0.1); full_like(a, 2.5); pad(a, 1, constant_values=1); trapezoid(a); hstack([a[0], 1]); round(a, -1)
stack([a[0], [1, 2, 3, 4]]); cumulative_sum(a, axis=0); linalg.norm(a, axis=0); polyval([0.5, 1], a)
a.trace(); a.diagonal(1); take(a, [True, False]); a < b; a >= b; a == b; a != b
"""
EXTRA_CALLS = [call for line in EXTRA_TABLE.strip().splitlines() for call in line.split("; ")]
UFUNC_CALLS = [f"{f.__name__}({'a, b' if f.nin == 2 else 'a'})" for f in ufuncs.RULES if f is not np.matmul]
# Operators promote by our lattice, and NumPy's integer reciprocal of 0 depends on the platform.
REPLACEMENTS = {"a / (a > b)": "divide(a, a > b)", "a - 0.5": "subtract(a, 0.5)", "a - b": "subtract(a, b)",
                "reciprocal(a)": "reciprocal(where(a, a, True))"}  # fmt: skip
ALL_CALLS = [
    re.sub("|".join(map(re.escape, REPLACEMENTS)), lambda match: REPLACEMENTS[match[0]], call)
    for call in CALLS + EXTRA_CALLS + UFUNC_CALLS
]


def make_data(dtype, seed):
    """Values whose sums overflow 8 bits, and which are negative where the dtype allows."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    values = random.permutation([1, 2, 3, 5, 7, 0, 4, 6, 100, 90, -1, -3]).reshape(3, 4)
    if dtype.kind in "fc":
        values = values / 4 + (1j * random.integers(-3, 3, (3, 4)) if dtype.kind == "c" else 0)
    return (abs(values) if dtype.kind == "u" else values > 2 if dtype.kind == "b" else values).astype(dtype)


def evaluate_call(call, a, b):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        result = eval(call, vars(np) | {"a": a, "b": b, "B": B})
    return list(result) if isinstance(result, list | tuple) else [result]


def find_mismatches(calls, data, tensors):
    for call in calls:
        try:
            expected = evaluate_call(call, *data)
        except (TypeError, ValueError, OverflowError):
            continue
        tolerance = 1e-2 if any(np.asarray(x).dtype == "f2" for x in (*data, *expected)) else 1e-5
        try:
            for pair in zip(map(np.asarray, evaluate_call(call, *tensors)), expected, strict=True):
                np.testing.assert_allclose(*pair, tolerance, tolerance, strict=True)
        except (AssertionError, TypeError) as error:
            if re.search(DOCUMENTED_REFUSALS, str(error)):
                continue
            yield f"{call}: {type(error).__name__} {' '.join(str(error).split())[:200]}"


def make_tensors(module, data):
    return [type(module.TensorXf().astype(x.dtype))(x) for x in data]


@pytest.mark.parametrize("dtypes", DTYPE_PAIRS, ids=",".join)
def test_values_and_dtypes_match_numpy(dtypes):
    """Scalar tensors build the same graphs as JIT tensors, and need no compilation."""
    data = list(map(make_data, dtypes, itertools.count()))
    calls = [call for call in ALL_CALLS if dtypes[0] == dtypes[1] or "b" in call]
    assert not "\n".join(find_mismatches(calls, data, make_tensors(dr.scalar, data)))


@pytest.mark.parametrize("dtypes", [("i4", "u4"), ("i8", "u8"), ("u1", "f2"), ("?", "f4")], ids=",".join)
@pytest.mark.parametrize("as_operand", [lambda t: t, lambda t: t.array], ids=["tensor", "flat"])
def test_jit_arrays_match_numpy(on, dtypes, as_operand):
    data = [make_data(dtype, seed).ravel() for seed, dtype in enumerate(dtypes)]
    calls = "[less(a, b), equal(b, a), add(a, b), where(a, b, a), where(a, 0.1, 0.2), where(b, 1, 0)]"
    calls = [calls, "[sum(a), argmax(b), concatenate([a, b]), clip(a, 1, b), ldexp(0.1, a), multiply(a, 1j)]"]
    assert not "\n".join(find_mismatches(calls, data, list(map(as_operand, make_tensors(on, data)))))


def test_tensors_compare_by_value_on_every_call(on):
    for _ in range(2):  # the second call takes any cached fast path
        assert (on.TensorXi([-1, 5]) < on.TensorXu([1, 2])).tolist() == [True, False]
        assert (on.TensorXu([2**32 - 1]) == on.TensorXi([-1])).tolist() == [False]


@pytest.mark.parametrize("name", DTYPES)
def test_dtype_is_interchangeable_with_numpys(name):
    expected = np.dtype(name)
    dtype = dr.dtype(expected)
    for equal in (expected, expected.type, expected.name, name):
        assert dtype == equal and not (dtype != equal)  # noqa: SIM202
    assert expected == dtype and np.dtype(dtype) == np.result_type(dtype, dtype) == np.zeros(1, dtype).dtype
    assert {expected: 1}[dtype] == {dtype: 1}[expected] == 1
    assert (dtype.type, dtype.char, dtype.str) == (expected.type, expected.char, expected.str)
    assert np.issubdtype(dtype, np.inexact) == (expected.kind in "fc")
    for other in (None, "no dtype", np.dtype("U1"), object, 3, dtype.with_lanes(4), dr.dtype("bfloat16")):
        assert dtype != other
    assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is dtype


def test_dtype_is_hashed_without_running_python():
    assert isinstance(type(dr.dtype("float32")).__hash__, types.WrapperDescriptorType)


def test_freeze_distinguishes_dtype_arguments():
    cast = dr.freeze(lambda tensor, dtype: tensor.astype(dtype))
    for name in ("int32", "float64", "float16"):
        assert cast(dr.llvm.TensorXf([1.5, 2]), dr.dtype(name)).dtype == name


def test_scipy_and_pandas_accept_our_dtype():
    import scipy.sparse.linalg

    x = dr.llvm.TensorXf64([1, 2])
    operator = scipy.sparse.linalg.LinearOperator((2, 2), lambda v: 2 * v, dtype=x.dtype)
    np.testing.assert_allclose(scipy.sparse.linalg.cg(operator, x)[0], [0.5, 1])
    assert np.finfo(x.dtype).eps == np.finfo(float).eps
    pandas = pytest.importorskip("pandas")
    assert pandas.Series([1, 2]).astype(x.dtype).dtype == np.float64
    assert pandas.api.types.is_float_dtype(x.dtype)

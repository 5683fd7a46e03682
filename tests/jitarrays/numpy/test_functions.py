"""The functions of the namespace against NumPy's: values, shapes, dtypes and gradients."""

import inspect
import re
import warnings

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as xp

# `a` and `b` have one shape, which the tests vary; `u` and `v` are vectors of lengths 5 and 3.
ANY_SHAPE = """
asarray(a); array(a, ndmin=3); asanyarray([a, b]); ascontiguousarray(a); astype(a, complex128); copy(a)
zeros_like(a); ones_like(a, int8); full_like(a, 1, shape=2); empty_like(a)[None][:0]; full((2, *a.shape), a)
from_dlpack(a); where(a, b, a); where(a); select([a != b], [a], 1); clip(a, 1, b); clip(a); round(a, 1)
around(a); fix(a); nan_to_num(a); real(a); imag(a); isreal(a); iscomplex(a); isposinf(a); isneginf(a)
angle(a); isclose(a, b, atol=1); isclose(a, 1, equal_nan=True); allclose(a, a); array_equal(a, b)
iscomplexobj(a); isrealobj(a); shape(a); ndim(a); size(a); nextafter(a, b); reshape(a, (1, -1)); ravel(a)
transpose(a); permute_dims(a, range(a.ndim)); squeeze(a); expand_dims(a, (0, -1)); flip(a); roll(a, -2)
broadcast_to(a, (2, *a.shape)); broadcast_arrays(a, b[None]); atleast_1d(a); atleast_2d(a, b); atleast_3d(a)
tile(a, (2, 1)); repeat(a, 2); concatenate([a, b], axis=None); concat([a, b], axis=-1); append(a, b)
stack([a, b], -1); unstack(a); vstack([a, b]); hstack([a, b]); dstack([a, b]); block([[a, b], [b, a]]); sum(a)
sum(a, -1, initial=1, where=b != 0); prod(a, 0, keepdims=True); prod(a, (), initial=2); mean(a)
mean(a, 0, where=b != 1); var(a, correction=1); std(a, -1); var(a, where=b != 0); min(a); amax(a, -1)
max(a, 0, initial=1, where=b != 0); amin(a, keepdims=True); ptp(a); all(a, 0); any(a, where=b != 0)
count_nonzero(a); argmin(a); argmax(a, -1, keepdims=True); cumsum(a); cumprod(a, 0); nansum(a); nanprod(a)
cumulative_sum(a, axis=-1, include_initial=True); cumulative_prod(a, axis=0, include_initial=True)
cumulative_sum(a); average(a, returned=True); median(a); sort(a); argsort(a, 0); sort(a, None)
searchsorted(sort(v), a); searchsorted(u, a, "right", argsort(u)); unique(a, True, True, True); isin(a, b)
unique(a, return_inverse=True, axis=0); unique_all(a); unique_counts(a); unique_inverse(a)
isin(a, 1, invert=True); sort(unique_values(a)); union1d(a, b); intersect1d(a, b); setdiff1d(a, u); nonzero(a)
flatnonzero(a); argwhere(a); extract(a, b); take(a, [0, -1]); take(a, [7, -9], -1, mode="wrap")
take(a, [7, -9], mode="clip"); diagflat(a); tril(a); triu(a, 1); diff(a); diff(a, 2, 0, 1, b); dot(a, b.T)
vdot(a, b); inner(a, b); outer(a, b); kron(a, b.T); matmul(a, b.T); vecdot(a, b); vecdot(a, b, axis=0)
tensordot(a, b, 0); einsum("...,...", a, b); polyval(v, a); add.reduce(a); maximum.accumulate(a)
multiply.outer(a, v); interp(a, [0, 1, 3], v); trapezoid(a); pad(a, 1)
"""
MATRICES = """
matrix_transpose(a); moveaxis(a, 0, -1); swapaxes(a, 0, 1); flipud(a); fliplr(a); rot90(a); rot90(a, 2)
rot90(a, -1); column_stack([a, b[:, 0]]); split(a, [1, 3], 1); array_split(a, 2); vsplit(a, 3); hsplit(a, 2)
dsplit(a[None], 2); repeat(a, [1, 0, 2], 0); take_along_axis(a, argsort(real(b)), 1)
compress([0, 1, 1], a, 0); delete(a, [0, -1], 1); delete(a, slice(2, 9)); choose(arange(4) % 2, [a, b])
diagonal(a, 1); trace(a, -1); diag(a); diag(v, -2); diag(v, 1); diag(v); matvec(a, b[0]); vecmat(v, a)
cross(a, b, axis=0); meshgrid(u, v, a[0]); meshgrid(u, v, sparse=True); lexsort([a[0], b[0] != 0])
partition(u, 2)[2]; u[argpartition(u, 2)[2]]; digitize(a, [0, 1, 2]); sinc(a); digitize(a, [2, 1, 0], True)
gradient(a); gradient(a, 0.5, [0, 1, 3, 3.5], edge_order=2); gradient(u, 2, edge_order=2); i0(a)
unwrap(multiply(a, 3.0)); interp(a, [0, 1, 1], v, -1, 9); interp(a, [3, 0, 1], v, period=4)
interp(a, [1], [2]); convolve(u, v); convolve(v, a[0], "same"); convolve(u, v[:2], "same")
convolve(u, v, "valid"); correlate(u, v); correlate(v[:2], u, "same"); correlate(v, a[0], "full")
convolve(tile(u, 9), tile(v, 11), "same"); average(a, 1, [1, 2, 3, 4], True); average(a, (1, 0), abs(b.T) + 1)
quantile(a, [0, 0.3, 1], 1); percentile(a, 35); quantile(a, 0.4, (0, 1), method="midpoint", keepdims=True)
quantile(a, [[0.4]], 0, method="nearest"); cov(a); cov(a, b, False, True)
cov(a[0], b[0], fweights=[1, 2, 3, 1], aweights=[1, 0.5, 2, 1]); cov(u); corrcoef(a)
bincount([1, 4, 1, 0, 2], u, 7); bincount(argsort(a[0]) // 2); histogram(a, 3)
histogram(a, [0, 1, 2], weights=b); histogram(a, 4, (-1, 2), True)
histogram2d(a[0], b[0], [2, 3], weights=a[1]); histogramdd(a.T, 2, density=True); nanmean(n, 1); nanvar(n, 0)
nanstd(n, ddof=1); nanmin(n, 0); nanmax(n); nanargmin(n); nanargmax(n, 1); nancumsum(n); nancumprod(n, 0)
nanmedian(n, 1); nanquantile(n, [0.2, 0.5], 0); nanpercentile(n, 70); quantile(n, 0.5, 0)
unique(n, return_counts=True); unique_counts(n); searchsorted(sort(n, None), n); isin(n, n)
interp(n, [0, 1, 3], v); einsum("ij,kj,kl,l", a, b, a, b[0]); einsum("ii->i", a[:, :3])
einsum("ii", a[:, :3]); einsum("ij->", a); einsum("...i,...i->...", a[:, None], b)
einsum("ij,ij->ji", a, b[:1]); einsum("i,j,k->kij", u, v, u); einsum(a, [0, 1], b, [2, 1], [2, 0])
einsum(a, [..., 1], b[0], [1]); einsum(",ij", a[0, 0], b); einsum("Ba,Ba,Ba->B", a, b, a)
einsum("iij,j...->...i", multiply(a[:, None], b), a.T)
einsum("ij,kj,k", a, b, v, optimize=["einsum_path", (1, 2), (0, 1)])
lib.stride_tricks.sliding_window_view(a, (2, 3)); lib.stride_tricks.sliding_window_view(a, (2, 2), (1, 1))
linspace(a[0], 2, 4, axis=1); linspace(u[0], u[1], 3, False, True); logspace(0, v, 3)
geomspace(1, abs(v) + 1, 3); insert(a, 1, 3); insert(a, 1, v, 1); insert(a, [1], b[:, :2], 1)
insert(a, [3, 0], b[0], 0); a[ix_([0, 2], u[:4] != 0)]; insert(u, slice(0, 4, 2), v[:2])
piecewise(a, [a == 1, a != 0], [5, lambda x: multiply(x, x), 1]); polyder(u, 2); vander(u); vander(v, 2, True)
polyfit([0, 1, 2], a, 1); polyfit(arange(5), u, 2, w=[1, 2, 3, 1, 1]); a.nonzero()
(c := copy(a), fill_diagonal(c, u[:2]))[0]
(c := copy(a), put_along_axis(c, [[0], [3], [1]] + zeros(1, int64), b[:, :1], 1))[0]; divmod(u, 2); a.nbytes
sort(u).searchsorted(v); r_[u, 1, v]; r_[a, b]; r_[0:1:3j, v]; c_[a, v]; c_[v, v]; resize(a, (3, 5))
resize(u, 2); resize(u[:0], 2); ediff1d(a); ediff1d(u, v, u[0]); polyadd(u, v); polysub(v, u); polyint(u, 2)
(c := copy(a), put(c, [0, -1, 5], u[:2]))[0]; (c := copy(a), putmask(c, b != 0, v))[0]; a.compress([0, 1], 1)
(c := copy(a), copyto(c, b[0], where=b != 0))[0]; (c := copy(a), c.fill(1), c.sort())[0]; a.flat[3:6]
(c := copy(a), c.sort(0))[0]; histogram(a, "sturges"); len(u.tobytes())
tril_indices_from(a); triu_indices_from(a, 1); diag_indices_from(a[:, :3])
"""
CREATION = """
mgrid[:3, 0:1:3j]; ogrid[:2, 1:4]; mgrid[1:4]; fromfunction(subtract, (2, 3)); arange(3) / 2; 1 / arange(1, 3)
hanning(4); hamming(4); blackman(4); bartlett(3); kaiser(3, 2); zeros((2, 0)); ones(3, bool); empty(()).shape
full((2,), 1); full((), 2.5); full(2, 1j); full(1, True); eye(2, 3, 1); eye(0); eye(2, k=-5, dtype=complex64)
identity(2, int8); tri(3, 2, -1); arange(4); arange(5, 0, -2); arange(3, 1); arange(0, 1, 0.1); arange(3.0)
arange(2, 9, 3, dtype=uint8); arange(3, dtype=float32); arange(2**62, 2**62 + 2); linspace(0, 1, 7)
linspace(1, 2, 1); linspace(0, 1, 0); linspace(0, 1j, 3); linspace(-3, 3, 5, dtype=int32); indices((2, 3))
tril_indices(3); triu_indices(3, 1, 4); diag_indices(2); unravel_index([1, 5], (2, 3))
ravel_multi_index(([0, 1], [2, 1]), (2, 3)); broadcast_shapes((2, 1), 3); broadcast_shapes(); asarray(2**63)
asarray([1, 2.5]); asarray([[]]); asarray([2**63 + 1], uint64); asarray(range(3)); asarray(1j, bool); sqrt(2)
asarray([True]); asarray([1j, 0], bool); asarray(0.1); add(1, [1, 2]); where(True, 1, 2.5); sum([1, 2])
meshgrid(); fromiter(range(5), int8, 3); kaiser(1, 2); kaiser(0, 2); r_[:3, 5:0:-2]; ogrid[:2, 0:1:0.5]
"""
# The others only compose operations whose derivatives have tests of their own.
NONTRIVIAL_DERIVATIVES = (
    *("interp(a, [0", "interp(a, [3", "convolve(tile", "quantile(a, [0", "nanvar", "nanmedian"),
    *("bincount([", "lib.", 'einsum("ii', "cov(a["),
)
DTYPES = ["?", "u1", "i4", "u8", "f4", "f8", "c8"]
DOCUMENTED_REFUSALS = "have no order|not defined for Complex|cannot hold complex|is unsupported"


def split_calls(table):
    return [call for line in table.strip().splitlines() for call in line.split("; ")]


def make_operands(dtype, shape, jitter=0.0):
    random = np.random.default_rng(0)

    def make_operand(shape):
        values = random.integers(0 if dtype[0] in "u?" else -2, 2 if dtype == "?" else 4, shape)
        values = values + jitter * random.uniform(0.1, 1, shape)
        return np.asarray(values + 1j * random.integers(-1, 2, shape) if dtype[0] == "c" else values, dtype)

    return {"a": make_operand(shape), "b": make_operand(shape), "u": make_operand(5), "v": make_operand(3)}


def evaluate_call(call, module, operands):
    names = {"slice": slice, "range": range, "len": len, **vars(module), **operands}
    if re.search(r"\bn\b", call):
        names["n"] = module.where(np.eye(3, 4) + np.eye(1, 4, 3) + (np.arange(4) == 3), np.nan, operands["a"])
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return list_leaves(eval(call, names))


def list_leaves(result):
    return [x for item in result for x in list_leaves(item)] if isinstance(result, list | tuple) else [result]


def find_mismatches(calls, operands, device):
    tensors = {name: xp.asarray(x, device=device) for name, x in operands.items()}
    for call in calls:
        try:
            expected = evaluate_call(call, np, operands)
        except (TypeError, ValueError, IndexError, OverflowError):
            continue
        try:
            for actual, reference in zip(evaluate_call(call, xp, tensors), expected, strict=True):
                assert isinstance(actual, xp.ndarray | int), f"the result is a {type(actual)}"
                tolerance = 1e-2 if np.asarray(reference).dtype == "f2" else 1e-5
                np.testing.assert_allclose(np.asarray(actual), reference, tolerance, tolerance, strict=True)
        except Exception as error:
            if not re.search(DOCUMENTED_REFUSALS, str(error)):
                yield f"{call}: {type(error).__name__} {' '.join(str(error).split())[:250]}"


@pytest.fixture
def scalar_default(monkeypatch):
    """Scalar tensors build the same graphs as JIT tensors, and need no compilation."""
    monkeypatch.setattr("jitarrays.arrays.backends._chosen", "scalar")


@pytest.mark.usefixtures("scalar_default")
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1,), (3, 4)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_results_match_numpy(dtype, shape):
    calls = split_calls(ANY_SHAPE) + split_calls(MATRICES) * (shape == (3, 4))
    assert not "\n".join(find_mismatches(calls, make_operands(dtype, shape), "scalar"))


def test_creation_matches_numpy():
    assert not "\n".join(find_mismatches(split_calls(CREATION), {}, None))


def test_gradients_match_finite_differences():
    operands = make_operands("f8", (3, 4), jitter=0.5)
    steps = {name: 1e-6 * np.random.default_rng(1).normal(size=x.shape) for name, x in operands.items()}
    shifted = [{name: x + sign * steps[name] for name, x in operands.items()} for sign in (1, -1)]
    mismatches = []
    for call in (call for call in split_calls(MATRICES) if call.startswith(NONTRIVIAL_DERIVATIVES)):

        def compute_loss(module, operands, call=call):
            results = evaluate_call(call, module, operands)
            return sum(module.sum(module.nan_to_num(x) ** 2) for x in results if x.dtype.kind == "f")

        tensors = {name: xp.asarray(x, device="llvm") for name, x in operands.items()}
        dr.enable_grad(tensors)
        dr.backward(compute_loss(xp, tensors))
        dr.eval(gradients := dr.grad(tensors))
        slope = sum(np.sum(gradients[name].numpy() * step) for name, step in steps.items())
        expected = (compute_loss(np, shifted[0]) - compute_loss(np, shifted[1])) / 2
        if slope != pytest.approx(expected, rel=1e-4, abs=1e-12):
            mismatches.append((call, slope, expected))
    assert not mismatches


def test_each_function_is_called():
    called = set(re.findall(r"\w+", ANY_SHAPE + MATRICES + CREATION))
    functions = {
        name
        for name, value in vars(xp).items()
        if inspect.isfunction(value) and not isinstance(getattr(np, name, None), np.ufunc)
    }
    assert functions - called <= {*xp.data_types.__all__, "__getattr__"}

"""SciPy, einops and xarray on our tensors: the values are those on NumPy's arrays, and gradients flow."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as xp

DATA, DIRECTION = np.random.default_rng(0).uniform(0.2, 0.9, (2, 4, 6))

SCIPY_CALLS = """
special.logsumexp(a, axis=1); special.softmax(a, axis=0); special.xlogy(a, a); stats.zscore(a); stats.skew(a)
stats.gmean(a); stats.quantile(a, 0.3); integrate.simpson(a); integrate.cumulative_trapezoid(a, initial=0)
special.expit(a); stats.entropy(a); stats.pearsonr(a[0], a[1]).statistic
"""
EINOPS_CALLS = """
rearrange(a, "y (x c) -> c y x", c=2); reduce(a, "y (x c) -> y x", "mean", c=2)
repeat(a, "y x -> y x c", c=2); rearrange([a, a], "b y x -> y (b x)"); pack([a, a], "y *")[0]
reduce(a, "y x -> y", "max")
"""
XARRAY_CALLS = """
np.sin(d) * d[0]; d.mean("x"); d.std("y"); d.sel(x=[1, 3]); d.where(d > 0.5).mean(); concat([d, d], "y")
d.shift(x=1); d.weighted(d).mean("x"); d.integrate("x"); d.rolling(x=3).mean(); d.groupby(d.x % 2).sum()
"""


def check_calls(table, function):
    """Compare `function(call, tensor)` with the result on an ndarray, and its gradient with differences."""
    for call in (call for line in table.strip().splitlines() for call in line.split("; ")):
        a = xp.asarray(DATA, device="llvm")
        dr.enable_grad(a)
        result = function(call, a)
        assert type(result) is type(a), call
        dr.backward(xp.sum(xp.nan_to_num(result) ** 3))
        dr.eval(result, a.grad)
        np.testing.assert_allclose(result, function(call, DATA), 1e-9, err_msg=call)
        above, below = (np.nansum(function(call, DATA + step * DIRECTION) ** 3) for step in (1e-6, -1e-6))
        assert np.sum(a.grad.numpy() * DIRECTION) == pytest.approx((above - below) / 2e-6, 1e-5, 1e-7), call


def check_scipy():
    names = {name: importlib.import_module(f"scipy.{name}") for name in ("special", "stats", "integrate")}
    check_calls(SCIPY_CALLS, lambda call, a: eval(call, names | {"a": a}))


def test_scipy():
    """SciPy reads the variable when it is first imported, so this needs a process of its own."""
    program = f"import runpy; runpy.run_path({__file__!r})['check_scipy']()"
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[3], env=environment, check=True
    )


@pytest.mark.parametrize("name", ["einops", "einops.array_api"])
def test_einops(name):
    module = pytest.importorskip(name)
    calls = EINOPS_CALLS + 'einsum(a, a, "i j, k j -> i k")' * (name == "einops")
    check_calls(calls, lambda call, a: eval(call, vars(module) | {"a": a}))


def test_xarray():
    xarray = pytest.importorskip("xarray")

    def evaluate(call, a):
        labelled = xarray.DataArray(a, dims=("y", "x"), coords={"x": np.arange(6)})
        return eval(call, {"np": np, "concat": xarray.concat, "d": labelled}).data

    check_calls(XARRAY_CALLS, evaluate)

"""The part of the public API that generated programs use, in plain, eager NumPy.

It shares no code with the library. Control flow runs every lane, and masks the memory accesses.
"""

import operator
from contextlib import contextmanager
from functools import partial, partialmethod
from types import SimpleNamespace

import ml_dtypes
import numpy as np

DTYPES = {
    "Bool": np.bool_,
    **{f"{sign}Int{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"Float{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BFloat16": ml_dtypes.bfloat16,
    "Float8E4M3FN": ml_dtypes.float8_e4m3fn,
    "Float8E5M2": ml_dtypes.float8_e5m2,
}
DTYPES = {name: np.dtype(dtype) for name, dtype in DTYPES.items()}

_masks = [np.array([True])]  # the last one has the lanes that take part


class Array:
    """A handle to entries that never change. With more than one axis it is a tensor."""

    def __init__(self, entries):
        self.components = np.atleast_1d(entries)

    array = property(lambda self: Array(self.components.ravel()))
    T = property(lambda self: Array(self.components.T))

    def update(self, function, other):
        self.components = function(self, other).components
        return self

    def __getitem__(self, key):
        # A selection stays lane-wise.
        return Array(self.components if isinstance(key, Array) else self.components[key])

    def __setitem__(self, key, value):
        if isinstance(key, Array):
            self.components = _select(key, value, self).components
        else:
            self.components = self.components.copy()
            self.components[key] = _to_elements(value)


def _to_elements(value, dtype=None):
    return value.components if isinstance(value, Array) else np.array([value], dtype)


def _lift_function(function):
    """`function` on arrays of one dtype, which Python numbers take too."""

    def apply(*operands, **options):
        dtype = next(x.components.dtype for x in operands if isinstance(x, Array))
        result = np.asarray(function(*(_to_elements(x, dtype) for x in operands), **options))
        return Array(result if result.dtype == bool else result.astype(dtype))

    return apply


for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"]:
    function = _lift_function(getattr(operator, f"__{name}__"))
    setattr(Array, f"__{name}__", function)
    setattr(Array, f"__i{name}__", partialmethod(Array.update, function))
    setattr(Array, f"__r{name}__", lambda a, b, function=function: function(b, a))
for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"]:
    setattr(Array, f"__{name}__", _lift_function(getattr(operator, name)))


def _cast(dtype, value):
    entries = _to_elements(value, dtype)
    if dtype.kind in "iu" and entries.dtype.kind not in "biu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        exact = [int(min(max(x, low), high)) if x == x else 0 for x in entries.astype(float).tolist()]
        return Array(np.array(exact, dtype))
    return Array(entries.astype(dtype))


CLASSES = {name: partial(_cast, dtype) for name, dtype in DTYPES.items()}


def _select(mask, a, b):
    return _lift_function(partial(np.where, _to_elements(mask)))(a, b)


# ---- Memory


def _get_active_lanes(mask):
    return _masks[-1] & _to_elements(mask)


def _gather(cls, source, index, active=True):
    index, active = np.broadcast_arrays(_to_elements(index), _get_active_lanes(active))
    result = np.zeros(index.shape, source.components.dtype)
    result[active] = source.components[index[active] if source.components.size != 1 else 0]
    return Array(result)


def _scatter_reduce(ufunc, target, value, index, active=True):
    written = target.components.copy()
    value, index, active = np.broadcast_arrays(
        _to_elements(value, written.dtype), _to_elements(index), _get_active_lanes(active)
    )
    if ufunc:
        ufunc.at(written, index[active], value[active])
    else:
        written[index[active]] = value[active]
    target.components = written


def _scatter_exch(target, value, index, active=True):
    before = _gather(None, target, index, active)
    _scatter_reduce(None, target, value, index, active)
    return before


class Local:
    def __init__(self, cls, size, value):
        self._rows = [Array(value.components)] * size

    def __getitem__(self, index):
        result = _select(False, self._rows[0], 0)
        for i, row in enumerate(self._rows):
            result = _select(Array(_get_active_lanes(index == i)), row, result)
        return result

    def __setitem__(self, index, value):
        self._rows = [
            _select(Array(_get_active_lanes(index == i)), value, row) for i, row in enumerate(self._rows)
        ]


# ---- Control flow


@contextmanager
def _only(mask):
    _masks.append(_get_active_lanes(mask))
    try:
        yield
    finally:
        _masks.pop()


def _call_masked(mask, function, args, otherwise):
    """What `function` returns in the lanes of `mask`, and `otherwise` in the rest."""
    with _only(mask):
        results = function(*(Array(x.components) for x in args))
    return [_select(mask, a, b) for a, b in zip(results, otherwise, strict=True)]


def _while_loop(state, cond, body, mode):
    going = Array(True)
    while True:
        with _only(going):
            going = Array(_get_active_lanes(cond(*state)))
        if not going.components.any():
            return state
        state = _call_masked(going, body, state, state)


def _if_stmt(args, cond, true_fn, false_fn, mode):
    return _call_masked(~cond, false_fn, args, _call_masked(cond, true_fn, args, args))


def _switch(index, targets, *args):
    results = [_select(False, x, 0) for x in args[:-1]]
    for i, target in enumerate(targets):
        results = _call_masked((index == i) & args[-1], target, args, results)
    return results


# ---- All other functions


def _reduce(ufunc, x, axis=0, keepdims=False):
    dtype = x.dtype if x.dtype.kind in "biu" else np.dtype(float)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    start = {np.minimum: {"initial": high}, np.maximum: {"initial": low}}.get(ufunc, {})
    return ufunc.reduce(x.astype(dtype), axis, dtype, keepdims=keepdims, **start)


def _to_unsigned(x):
    return x.view(f"u{x.itemsize}")


def _widen_function(function):
    return lambda *operands: function(*(x if x.dtype.kind in "iu" else x.astype(float) for x in operands))


def _compute_fma(a, b, c):
    """A double that rounds as the exact value does, given a short product."""
    product = _widen_function(np.multiply)(a, b)
    total = _widen_function(np.add)(product, c)
    if c.dtype.kind in "iu" or c.itemsize == 8:
        return total
    is_absorbed = np.isfinite(total) & (total == product) & (c != 0)
    return np.where(is_absorbed, np.nextafter(total, np.copysign(np.inf, c.astype(float))), total)


_SAME = "abs minimum maximum fmin fmax floor ceil trunc sqrt copysign fmod isnan cumsum power roll sort"
_FUNCTIONS = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{name: _widen_function(getattr(np, name)) for name in ("sin", "cos", "tanh", "exp", "log", "hypot")},
    "atan": _widen_function(np.arctan),
    "atan2": _widen_function(np.arctan2),
    "asinh": _widen_function(np.arcsinh),
    "round": np.rint,
    "fma": _compute_fma,
    "popcnt": lambda x: np.bitwise_count(_to_unsigned(x)),
    "tzcnt": lambda x: np.bitwise_count(_to_unsigned(~x & (x - 1))),
    "mul_hi": lambda a, b: a.astype(object) * b.astype(object) >> 8 * a.itemsize,
    "sum": partial(_reduce, np.add),
    "prod": partial(_reduce, np.multiply),
    "min": partial(_reduce, np.minimum),
    "max": partial(_reduce, np.maximum),
    "any": np.any,
    "all": np.all,
    "reverse": np.flip,
    "matmul": _widen_function(np.matmul),
}

dr = SimpleNamespace(
    **{name: _lift_function(function) for name, function in _FUNCTIONS.items()},
    **dict.fromkeys(("eval", "schedule", "make_opaque"), lambda *arrays: None),
    ReduceOp=SimpleNamespace(
        Add=np.add, Min=np.minimum, Max=np.maximum, And=np.bitwise_and, Or=np.bitwise_or
    ),
    select=_select,
    width=lambda x: x.components.size,
    arange=lambda cls, size: cls(Array(np.arange(size))),
    full=lambda cls, value, size: Array(cls(value).components.repeat(size)),
    tensor_t=lambda cls: lambda x, shape: Array(x.components.reshape(shape)),
    concat=lambda parts, axis=0: Array(np.concatenate([part.components for part in parts], axis)),
    tile=lambda x, count: Array(np.tile(x.components, count)),
    repeat=lambda x, count: Array(np.repeat(x.components, count)),
    compress=lambda mask: Array(np.flatnonzero(mask.components).astype(np.uint32)),
    block_sum=lambda x, size: _lift_function(
        _widen_function(lambda x: np.add.reduceat(x, np.arange(0, x.size, size)))
    )(x),
    gather=_gather,
    scatter=partial(_scatter_reduce, None),
    scatter_add=partial(_scatter_reduce, np.add),
    scatter_reduce=_scatter_reduce,
    scatter_inc=lambda target, *where: _scatter_reduce(np.add, target, 1, *where),
    scatter_exch=_scatter_exch,
    alloc_local=Local,
    while_loop=_while_loop,
    if_stmt=_if_stmt,
    switch=_switch,
)

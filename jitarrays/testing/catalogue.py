"""The operations of the capability table, each as a call of the public function on sample operands."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, DTYPES, FLOAT32, UINT32, DType, to_unsigned
from codegen.ir.node import OPS, Op, make_buffer_node
from jitarrays.arrays import complex_numbers, operators
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import class_of
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import VECTOR, Descriptor
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.geometry.matrices import matmul
from jitarrays.numpy.fft import rfft
from jitarrays.numpy.linalg import svdvals
from jitarrays.operations import arithmetic, atomics, bits, elementary, memory, reductions, scans
from jitarrays.operations.reductions import COMBINATIONS, ReduceOp
from jitarrays.tensors.ordering import sort
from jitarrays.tensors.tensor import get_tensor_class

DTYPES_OF_ARRAYS = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]

_LANES = 1155  # several blocks of threads, and no whole number of packets; 33 * 35
_SLOTS = 37


class Samples:
    """Makes operands of one dtype on one backend."""

    def __init__(self, backend: str, dtype: DType) -> None:
        self._backend, self.dtype = backend, dtype
        self._made: dict[tuple[Any, ...], Any] = {}

    def cls(self, dtype: DType | None = None) -> Any:
        """The flat class."""
        return class_of(Descriptor(self._backend, False, VECTOR, (), dtype or self.dtype))

    def array(self, values: Any, dtype: DType | None = None) -> Any:
        """An evaluated array."""
        dtype = dtype or self.dtype
        with np.errstate(all="ignore"):
            data = np.asarray(values).astype(dtype.numpy)
        return self.cls(dtype).of(make_buffer_node(get_backend(self._backend).upload(data, dtype)))

    def anything(self, seed: int) -> Any:
        """Special values, ordinary ones and random bits, which meet each other across seeds."""
        if (seed,) not in self._made:
            rng, dtype = np.random.default_rng(seed), self.dtype
            top = 1 << dtype.bits - 1
            word = to_unsigned(dtype).numpy
            edges = np.array([0, 1, top - 1, top, top + 1, 2 * top - 1], word).view(dtype.numpy)
            noise = rng.integers(0, 2 * top - 1, 8, word, endpoint=True).view(dtype.numpy)
            numbers = (
                [0.5, -0.5, 1, -1, 2.5, np.inf, -np.inf, np.nan] if dtype.is_float else [-2, 2, 3, 7, 31, 64]
            )
            with np.errstate(all="ignore"):
                plain = np.concatenate([numbers, rng.normal(0, 1, 8), rng.normal(0, 30, 8)])
                plain = (plain if dtype.is_float else plain.astype(np.int64)).astype(dtype.numpy)
            pool = np.array([False, True]) if dtype is BOOL else np.concatenate([edges, noise, plain])
            self._made[seed,] = self.array(rng.choice(pool, 259))
        return self._made[seed,]

    def small(self, size: int = _LANES, seed: int = 0) -> Any:
        """Mostly ones. Their sums and products are exact, in any order."""
        rng = np.random.default_rng(seed)
        values = np.ones(size, np.int64)
        values[rng.choice(size, 9, replace=False)] = [2, 2, 2, -1, -1, -1, 3, 3, 1]
        return self.array(values > 1 if self.dtype is BOOL else values)

    def counting(self, size: int = _LANES) -> Any:
        """Small whole numbers in no order."""
        return self.array(np.random.default_rng(size).integers(0, 2 if self.dtype is BOOL else 9, size))

    def mask(self, size: int) -> Any:
        """True in most lanes."""
        return self.array(np.random.default_rng(0).random(size) < 0.7, BOOL)

    def slots(self, size: int) -> Any:
        """Indices into a target, which are distinct if there are no more of them than it has elements."""
        return self.array(np.random.default_rng(0).permutation(size) % _SLOTS, UINT32)


Example = Callable[[Samples], Any]  # gives the result: one flat array, or several


def _call_elementwise(function: Elementwise, s: Samples) -> Any:
    operands = [s.anything(seed) for seed in range(function.arity - function.masks)]
    return function(*[s.mask(len(operands[0]))] * function.masks, *operands)


def _scatter(op: ReduceOp, s: Samples) -> Any:
    target, lanes = s.counting(_SLOTS), _SLOTS if op is ReduceOp.Identity else _LANES
    memory.scatter_reduce(op, target, s.small(lanes), s.slots(lanes), s.mask(lanes))
    return target


def _call_exchange(function: Callable[..., Any], operands: int, s: Samples) -> Any:
    target = s.counting(_SLOTS)
    found = function(target, *(s.small(_SLOTS, i) for i in range(operands)), s.slots(_SLOTS), s.mask(_SLOTS))
    return target, found


def _matrix(x: Any, rows: int) -> Any:
    return get_tensor_class(x.descriptor)(x, shape=(rows, len(x) // rows))


def _reduce(op: ReduceOp, s: Samples) -> Any:
    x = s.small()
    return reductions.reduce(op, x), *(reductions.reduce(op, _matrix(x, 33), axis).array for axis in (0, 1))


def _matmul(s: Samples) -> Any:
    a, b = _matrix(s.counting(), 33), _matrix(s.small(35 * 67), 35)
    return matmul(a, b).array, matmul(a, _matrix(s.small(35), 35)).array


@cache
def list_examples() -> dict[str, Example]:
    """An example of each operation, by the name of the function or the op that users know."""
    modules = operators, complex_numbers, arithmetic, elementary, bits
    functions = [
        x
        for module in modules
        for name, x in vars(module).items()
        if isinstance(x, Elementwise) and name[0] != "_"
    ]
    found: dict[str, Example] = {
        function.__name__: partial(_call_elementwise, function)
        for function in functions
        if isinstance(function.formula, Op) or function.__name__ in OPS or function is operators.any_power
    }
    cast_to = dict.fromkeys([FLOAT32, *DTYPES_OF_ARRAYS])
    found["cast"] = lambda s: [s.cls(dtype)(s.anything(0)) for dtype in cast_to]
    found["gather"] = lambda s: memory.gather(s.cls(), s.anything(0), s.slots(_LANES), s.mask(_LANES))
    found["scatter"] = partial(_scatter, ReduceOp.Identity)
    for op in COMBINATIONS:
        found[f"scatter_reduce({op.name})"] = partial(_scatter, op)
    found["scatter_inc"] = partial(_call_exchange, atomics.scatter_inc, 0)
    found["scatter_exch"] = partial(_call_exchange, atomics.scatter_exch, 1)
    found["scatter_cas"] = partial(_call_exchange, atomics.scatter_cas, 2)
    for op in COMBINATIONS:
        found[f"reduce({op.name})"] = partial(_reduce, op)
    for op in COMBINATIONS:
        found[f"prefix_reduce({op.name})"] = partial(lambda op, s: scans.prefix_reduce(op, s.small()), op)
    found["compress"] = lambda s: scans.compress(s.counting())
    found["matmul"] = _matmul
    found["sort"] = lambda s: sort(s.counting())
    found["linalg (LAPACK)"] = lambda s: svdvals(_matrix(s.counting(), 33)).array
    found["fft"] = lambda s: list_flat_arrays(rfft(_matrix(s.counting(), 33)))
    return found

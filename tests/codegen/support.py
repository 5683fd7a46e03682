"""Making operands, and comparing the CPU's results with the reference interpreter's."""

import itertools

import numpy as np

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import BOOL, DTYPES, UINT32, to_unsigned
from codegen.ir.node import constant, make_buffer_node
from codegen.llvm.backend import CPU
from codegen.reference import interpret
from codegen.runtime import faults
from codegen.runtime.evaluate import evaluate

REAL_TYPES = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
INTEGER_TYPES = [dtype for dtype in REAL_TYPES if dtype.is_integer]
ZERO = constant(UINT32, 0)


def make_array(values, dtype=None):
    """An evaluated node."""
    data = np.asarray(values, dtype and dtype.numpy)
    return make_buffer_node(CPU.upload(data, DTYPES[data.dtype.name]))


def draw_integers(size, high=100, dtype=UINT32, seed=0):
    """An evaluated node of whole numbers, which add up exactly in any order."""
    return make_array(np.random.default_rng([seed, size, high]).integers(0, high, size), dtype)


def evaluate_node(node):
    """Evaluate on the CPU."""
    evaluate([node], CPU)
    return np.array(CPU.download(node.buffer))


def check_index(index, size, mask=ops.TRUE):
    return memory.check_index(index, mask, size, faults.register_site("here"))


def build_loop(count, initial, step, storages=None, mask=ops.TRUE, size=None):
    """The state after `count` times `state = step(active, i, *state)`."""

    def body(state):
        active, i, *rest = state
        return [i + 1 < count, i + 1, *step(active, i, *rest)]

    storages = storages or ["lanes"] * len(initial)
    size = max(count.size, mask.size) if size is None else size
    first = ops.both(mask, count > ZERO)
    results = loops.build_loop([first, ZERO, *initial], ["lanes", "lanes", *storages], size, body)[2:]
    loops.run_once(results[0].args[0], results)
    return results


def build_branch(mask, initial, step, storages=None):
    """The state after `state = step(active, *state)` where `mask` holds."""
    storages = ["lanes", *(storages or ["lanes"] * len(initial))]
    return loops.build_loop([mask, *initial], storages, mask.size, lambda s: [ops.FALSE, *step(*s)])[1:]


@np.errstate(all="ignore")
def list_special_values(dtype):
    """The values of a type at which operations go wrong."""
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        top = 1 << dtype.bits - 1
        values = [0, 1, 2, 3, 7, 100, dtype.bits - 1, dtype.bits, top - 1, top, top + 1, 0x9E3779B97F4A7C15]
        bits = sorted({sign * v % (2 * top) for v in values for sign in (1, -1)})
        return np.array(bits, to_unsigned(dtype).numpy).view(dtype.numpy)
    values = np.array(
        [0, 0.1, 0.5, 1, 1.5, 2.5, 49, 255.5, 2.0**31, 2.0**32, 2.0**63, 2.0**64, np.inf, np.nan]
    )
    smallest = np.ones(1, to_unsigned(dtype).numpy).view(dtype.numpy)
    return np.concatenate([values.astype(dtype.numpy), (-values).astype(dtype.numpy), smallest])


def make_combinations(dtype, count):
    """Nodes that hold every combination of `count` special values."""
    values = list_special_values(dtype)
    picks = np.array(list(itertools.product(range(len(values)), repeat=count)))
    return [make_array(values[column]) for column in picks.T]


@np.errstate(all="ignore")
def assert_same(found, expected, label="", signed_zeros=True):
    """The same type, size and values. All NaNs count as one."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    if DTYPES[found.dtype.name].is_float:
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        if signed_zeros:
            np.testing.assert_array_equal(*(np.signbit(x) & (x == 0) for x in (found, expected)), label)
    np.testing.assert_array_equal(found, expected, label)


def assert_matches_reference(*nodes, signed_zeros=True):
    """Evaluate the nodes together, and require what the interpreter gives."""
    labels, expected = [repr(node) for node in nodes], interpret(nodes, CPU.download)
    evaluate(nodes, CPU)
    for node, label, elements in zip(nodes, labels, expected, strict=True):
        assert_same(CPU.download(node.buffer), elements, label, signed_zeros)

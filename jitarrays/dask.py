"""Traced functions over the chunks of Dask arrays, on threads or on a `distributed` cluster.

Arrays are cut along their first axis. A chunk with one axis arrives as a flat array, any other as a tensor.
"""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from codegen.llvm.pool import set_thread_count, thread_count
from codegen.runtime.locks import make_fork_safe_lock
from jitarrays import transforms
from jitarrays.arrays.backends import get_auto_variant
from jitarrays.arrays.base import Nested
from jitarrays.arrays.construction import to_ndarray
from jitarrays.arrays.containers import flatten, list_flat_arrays, map_arrays
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.autodiff.gradients import detach
from jitarrays.interop.dlpack import copy_array
from jitarrays.interop.trees import list_arrays, map_whole_arrays, replace_arrays
from jitarrays.random.chunks import Chunk, current_chunk
from jitarrays.random.generator import Generator
from jitarrays.random.pcg32 import PCG32
from jitarrays.tensors.construction import as_tensor

__all__ = ["map_blocks", "value_and_grad"]

Function = Callable[..., Any]

_FAN_IN = 8  # partial sums that one task adds up
_SAMPLE_ROW_COUNT = 7  # rows on which a loss is checked to be a sum over rows
_ROUNDING_ULPS = 64  # differences up to this size are attributed to rounding
_one_at_a_time = make_fork_safe_lock()


def _is_chunked(value: Any) -> bool:
    import dask.array

    return isinstance(value, dask.array.Array)


@contextmanager
def _limit_threads() -> Iterator[None]:
    """Chunks take turns in a process, so that they compile once; each has all its worker's threads."""
    with _one_at_a_time:
        before = thread_count()
        try:
            set_thread_count(min(before, _count_worker_threads() or before))
            yield
        finally:
            set_thread_count(before)


def _count_worker_threads() -> int | None:
    try:
        return sys.modules["distributed"].get_worker().state.nthreads
    except (KeyError, ValueError):  # this task runs on one of Dask's local schedulers
        return None


class _Placeholder:
    """The placeholder of a chunk among the arguments."""


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, _Placeholder)


def _is_generator(value: Any) -> bool:
    return isinstance(value, (Generator, PCG32))


def _is_numpy_generator(value: Any) -> bool:
    return isinstance(value, np.random.Generator)


class _Job:
    """A function and its other arguments, which travel to each worker once."""

    def __init__(self, function: Function, args: Any, kwargs: Any) -> None:
        self._function = function
        self._arguments = map_whole_arrays(detach((args, kwargs)), lambda _: _Placeholder(), _is_chunked)
        self._numpy_seeds = [rng.integers(2**63) for rng in list_arrays((args, kwargs), _is_numpy_generator)]
        self._reference: Chunk | None = None
        evaluate_arrays(list_flat_arrays(self._arguments))

    def trace_example(self, args: Any, kwargs: Any, used_row_counts: Collection[int]) -> Any:
        """The function's result for rows of zeros, whose count is not in `used_row_counts`.

        This shows which random draws are per row, and advances the generators in `args` and `kwargs` once.
        """
        row_count = next(n for n in itertools.count(2) if n not in used_row_counts)
        blocks = [
            np.zeros((row_count, *x.shape[1:]), x.dtype) for x in list_arrays((args, kwargs), _is_chunked)
        ]
        self._reference = Chunk(0, row_count)
        arguments = replace_arrays(
            self._bind(blocks, 0), list_arrays((args, kwargs), _is_generator), _is_generator
        )
        return self._call(arguments, self._reference)

    def trace(self, blocks: Sequence[Any], first_row: int) -> Any:
        """The function's result for one block of each array."""
        return self._call(self._bind(blocks, first_row), Chunk(first_row, len(blocks[0]), self._reference))

    def map_first_argument(self, function: Function) -> _Job:
        """A copy with `function` applied to each flat array in the first argument."""
        job, ((first, *rest), kwargs) = copy.copy(self), self._arguments
        job._arguments = (map_arrays(function, first), *rest), kwargs
        return job

    def _bind(self, blocks: Sequence[Any], first_row: int) -> Any:
        given = list_flat_arrays(self._arguments)
        backend = given[0].descriptor.backend if given else get_auto_variant()
        tensors = [copy_array(to_ndarray(block), backend) for block in blocks]
        own = map_whole_arrays(self._arguments, lambda x: +x)  # which the function may update in place
        streams = [np.random.default_rng([seed, first_row]) for seed in self._numpy_seeds]
        own = replace_arrays(own, streams, _is_numpy_generator)
        return replace_arrays(own, [x.array if x.ndim == 1 else x for x in tensors], _is_placeholder)

    def _call(self, arguments: Any, chunk: Chunk) -> Any:
        token = current_chunk.set(chunk)
        try:
            return self._function(*arguments[0], **arguments[1])
        finally:
            current_chunk.reset(token)


def _run(job: _Job, finish: Function, first_row: int, *blocks: Any) -> list[Any]:
    with _limit_threads():
        result = job.trace(blocks, first_row)
        evaluate_arrays(list_flat_arrays(result))
        return finish(result, len(blocks[0]))


def _split_rows(name: str, arrays: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """For each chunk, the delayed block of each array; and the row count of each chunk."""
    has_one_length = len({x.shape[:1] for x in arrays}) == 1
    if not has_one_length or not all(x.ndim and x.shape[0] >= 0 for x in arrays):
        raise OperandError(
            f"jitarrays.dask.{name}(): expected Dask arrays whose first axes have one known length, but got "
            f"the shapes {[x.shape for x in arrays]}. For lengths that are nan, call compute_chunk_sizes()."
        )
    row_counts = tuple(n for n in arrays[0].chunks[0] if n) or (0,)
    blocks = [x.rechunk((row_counts, *x.shape[1:])).to_delayed().ravel() for x in arrays]
    return list(zip(*blocks, strict=True)), row_counts


def _make_tasks(
    delayed_job: Any, finish: Function, chunks: Sequence[Any], row_counts: Sequence[int]
) -> list[Any]:
    import dask

    pairs = zip(itertools.accumulate(row_counts[:-1], initial=0), chunks, strict=True)
    return [dask.delayed(_run)(delayed_job, finish, first_row, *blocks) for first_row, blocks in pairs]


def _get_row_axis(array: Any) -> int:
    """Vectors have their lanes last."""
    return -1 if isinstance(array, Nested) else 0


def _to_rows(result: Any, count: int) -> list[Any]:
    found = [(y.numpy(), _get_row_axis(y)) for y in list_arrays(result)]
    for data, axis in found:
        if not data.ndim or data.shape[axis] != count:
            raise OperandError(
                f"jitarrays.dask.map_blocks(): a chunk of {count} rows gave a result of shape {data.shape}. "
                "The function must give one result for each row."
            )
    return [data for data, _ in found]


def map_blocks(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)` chunk by chunk, as a lazy Dask array or a container of them.

    The arguments that are no Dask arrays go to each call whole. To learn the form of the results,
    the function is traced here once, on zeros.
    """
    import dask.array

    chunks, rows = _split_rows("map_blocks", list_arrays((args, kwargs), _is_chunked))
    job = _Job(function, args, kwargs)
    example = job.trace_example(args, kwargs, rows)
    tasks = _make_tasks(dask.delayed(job, traverse=False), _to_rows, chunks, rows)
    if not list_arrays(example):
        raise OperandError(
            f"jitarrays.dask.map_blocks(): expected arrays, not a {get_type_name(type(example))}."
        )

    def join_chunks(index: int, y: Any) -> Any:
        shape, axis = np.shape(y), _get_row_axis(y)
        dtype = (
            np.result_type(y.descriptor.dtype.numpy, np.complex64) if y.dtype.kind == "c" else y.dtype.numpy
        )
        shapes = [(*shape[:-1], n) if axis else (n, *shape[1:]) for n in rows]
        results = zip(tasks, shapes, strict=True)
        return dask.array.concatenate([dask.array.from_delayed(t[index], s, dtype) for t, s in results], axis)

    return replace_arrays(example, [join_chunks(*pair) for pair in enumerate(list_arrays(example))])


def _compute_loss_and_gradient(loss: Function, parameters: Any, *args: Any, **kwargs: Any) -> Any:
    def compute_total(parameters: Any) -> Any:
        return as_tensor(loss(parameters, *args, **kwargs)).sum().array

    return transforms.value_and_grad(compute_total)(parameters)


def _is_summand(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", None) == "f"


def _read_summands(result: Any, row_count: int = 0) -> list[Any]:
    return [np.array(leaf) for leaf in flatten(result)[0] if _is_summand(leaf)]


def _convert_like(leaf: Any, data: Any) -> Any:
    return data.astype(leaf.dtype) if isinstance(leaf, np.ndarray) else type(leaf)(data)


def _add_in_float64(*terms: list[Any]) -> list[Any]:
    return [sum(x.astype(np.float64) for x in column) for column in zip(*terms, strict=True)]


def _sample_rows(chunks: Sequence[Any], row_counts: Sequence[int]) -> list[Any]:
    """Up to `_SAMPLE_ROW_COUNT` evenly spaced rows, each as a delayed block of each array."""
    starts = np.cumsum([0, *row_counts])
    rows = np.unique(np.linspace(0, starts[-1] - 1, _SAMPLE_ROW_COUNT).astype(int))
    chunk_indices = np.searchsorted(starts, rows, "right") - 1
    offsets = (rows - starts[chunk_indices]).tolist()
    return [[block[n : n + 1] for block in chunks[i]] for i, n in zip(chunk_indices, offsets, strict=True)]


def _check_sample_rows(job: _Job, rows: Sequence[Any]) -> None:
    blocks = [np.concatenate(list(map(to_ndarray, column))) for column in zip(*rows, strict=True)]
    _require_additive(job, blocks, checks_gradient=True)


def _require_additive(job: _Job, blocks: Sequence[Any], checks_gradient: bool) -> None:
    """Raise unless the result for `blocks` is the sum of the results for their two halves.

    Rounding dominates a residual that cancels, so the tolerance includes the effect of perturbed parameters.
    """
    row_count = len(blocks[0])
    half = row_count // 2
    unsplit, perturbed = (
        _run(each, _read_summands, 0, *blocks) for each in (job, job.map_first_argument(_perturb))
    )
    first = _run(job, _read_summands, 0, *(block[:half] for block in blocks))
    second = _run(job, _read_summands, half, *(block[half:] for block in blocks))
    relative_tolerance = max(_ROUNDING_ULPS, row_count**0.5) * max(_get_epsilon(x.dtype) for x in unsplit)
    results = list(zip(unsplit, perturbed, first, second, strict=True))
    for index, arrays in enumerate(results if checks_gradient else results[:1]):
        expected, nearby, a, b = (x.astype(np.float64) for x in arrays)
        with np.errstate(all="ignore"):
            tolerance = relative_tolerance * (abs(a) + abs(b)) + abs(nearby - expected)
            is_additive = not (abs(a + b - expected) > tolerance.max(initial=0)).any()
        if not is_additive:
            raise OperandError(
                f"jitarrays.dask.value_and_grad(): the {'gradient' if index else 'loss'} would depend on the "
                f"chunks: on {row_count} of the rows, it is not the sum over their two halves. The loss must "
                "be a sum of terms that each use one row. Divide by the total row count instead of taking a "
                "mean, add regularizers outside, and pass generators from rng() as arguments."
            )


def _compute_checked_sum(job: _Job, chunks: Sequence[Any], row_counts: Sequence[int]) -> list[Any]:
    """The loss and the gradient's arrays, summed over `chunks`. Raise if they depend on the chunks."""
    import dask

    delayed_job = dask.delayed(job, traverse=False)
    tasks = _make_tasks(delayed_job, _read_summands, chunks, row_counts)
    if len(tasks) == 1:
        return tasks[0].compute()
    losses = [task[0] for task in tasks]
    while len(tasks) > 1:
        tasks = [dask.delayed(_add_in_float64)(*group) for group in itertools.batched(tasks, _FAN_IN)]
    sample_check = dask.delayed(_check_sample_rows)(delayed_job, _sample_rows(chunks, row_counts))
    totals, losses, _ = dask.compute(tasks[0], losses, sample_check)
    # A loss that is 0 on most rows passes on the samples, so also split the chunk that contributes most.
    largest = int(np.argmax(np.abs(losses)))
    if row_counts[largest] > 1:
        dask.delayed(_require_additive)(delayed_job, chunks[largest], checks_gradient=False).compute()
    return totals


def _get_epsilon(dtype: Any) -> float:
    import ml_dtypes

    return float(ml_dtypes.finfo(np.dtype(dtype)).eps)


def _perturb(array: Any) -> Any:
    return array * (1 + _ROUNDING_ULPS * _get_epsilon(array.dtype)) if array.dtype.is_float else array


def value_and_grad(loss: Function, /) -> Function:
    """A function like `loss` that gives its sum over all chunks, and the gradient by its first argument.

    It computes at once. The chunks are added in float64, in an order that does not depend on the workers.
    A loss that is not a sum over rows, such as a mean, raises.
    """
    function = partial(_compute_loss_and_gradient, loss)

    def summed(parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        floats = [x for x in list_flat_arrays(parameters) if x.dtype.is_float]
        if not floats:
            raise OperandError("jitarrays.dask.value_and_grad(): the first argument holds no float array.")
        chunks, row_counts = _split_rows("value_and_grad", list_arrays((args, kwargs), _is_chunked))
        job = _Job(function, (parameters, *args), kwargs)
        halves = {half for n in row_counts for half in (n // 2, n - n // 2)}
        used_row_counts = {*row_counts, *halves, *range(_SAMPLE_ROW_COUNT + 1)}
        example = job.trace_example((parameters, *args), kwargs, used_row_counts)
        value, *gradients = _compute_checked_sum(job, chunks, row_counts)
        remaining = iter(gradients)
        leaves, structure = flatten(example[1])
        leaves = [_convert_like(leaf, next(remaining)) if _is_summand(leaf) else leaf for leaf in leaves]
        return type(max(floats, key=lambda x: x.dtype.bits))(value), structure.rebuild(leaves)

    return summed

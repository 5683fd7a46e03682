"""Whole arrays of random numbers, in the manner of `numpy.random.Generator`."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, ClassVar, Self

from codegen.ir import memory
from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.ir.errors import CheckFailure
from codegen.ir.node import Node
from codegen.ir.ops import EQ, SELECT, cast
from codegen.runtime import faults
from jitarrays.arrays.base import ArrayBase, Flat, class_of, get_retyped_class
from jitarrays.arrays.containers import flatten
from jitarrays.arrays.descriptor import TENSOR, Descriptor
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.locking import update_lock
from jitarrays.arrays.promotion import category
from jitarrays.operations.creation import Shape, as_shape, zeros
from jitarrays.operations.memory import gather
from jitarrays.operations.sizes import normalize_axis
from jitarrays.pickling import Picklable
from jitarrays.random import philox, variates
from jitarrays.random.chunks import make_element_indices
from jitarrays.random.distributions import Distributions
from jitarrays.random.engine import get_result_descriptor, to_integer_node, wrap_nodes
from jitarrays.tensors.ordering import argsort
from jitarrays.tracing import regions, sites


class Generator(Distributions, Picklable, ABC):
    """A source of random arrays. `rng` makes one.

    In each method `dtype` is an array or tensor class, or `float` or `int`, and `shape` is as for `zeros`.
    """

    @abstractmethod
    def random(self, dtype: Any, shape: Shape) -> Any:
        """Uniform numbers in [0, 1)."""

    @abstractmethod
    def normal(self, dtype: Any, shape: Shape, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        """Normal numbers with mean `loc` and standard deviation `scale`."""

    @abstractmethod
    def integers(
        self, dtype: Any, shape: Shape, low: Any = 0, high: Any = None, endpoint: bool = False
    ) -> Any:
        """Uniform integers from `low` up to `high`, which `endpoint` includes; with one bound, from 0."""

    def uniform(self, dtype: Any, shape: Shape, low: Any = 0.0, high: Any = 1.0) -> Any:
        """Uniform numbers from `low` to `high`."""
        return _scale_and_shift(self.random(dtype, shape), high - low, low)

    def permutation(self, x: Any, size: Any = None, /, axis: int = 0) -> Any:
        """A flat array or a tensor in random order along `axis`; for a class, `arange(x, size)`."""
        cls = x if isinstance(x, type) else type(x)
        if x is not cls and size is not None:  # the axis, passed by position
            axis, size = size, None
        if not issubclass(cls, ArrayBase) or cls.descriptor.shape or (x is cls and size is None):
            raise OperandError("permutation() takes a flat array, a tensor, or a flat class and a size.")
        axis = normalize_axis(axis, 1 if x is cls else x.ndim)
        keys = self.integers(get_retyped_class(cls, UINT64), x.shape[axis] if size is None else size, 2**64)
        order = argsort(keys)
        if x is cls:
            return cls(order)
        return gather(cls, x, order) if isinstance(x, Flat) else x[(slice(None),) * axis + (order,)]

    def clone(self) -> Self:
        """A generator that will give the same numbers as this one."""
        return copy.copy(self)


def _scale_and_shift(values: Any, scale: Any, offset: Any) -> Any:
    """`values * scale + offset`. A number goes to each element, even of a matrix or a complex number."""
    if not isinstance(values, ArrayBase) or values.descriptor.kind is TENSOR:
        return values * scale + offset
    result = class_of(values.descriptor.with_shape(values.descriptor.shape))(values) * scale + offset
    return class_of(result.descriptor._replace(kind=values.descriptor.kind))(result)


class EmptyRangeError(CheckFailure, ValueError, RuntimeError):
    """The bounds of `integers` leave no value to draw in some lane."""


def _check_range(count: Node, variant: Descriptor, is_empty: Any) -> Node:
    """`count`, whose evaluation raises if the mask `is_empty` holds in an active lane."""
    message = f"integers() at {sites.format_user_line()}: the range from low to high is empty in some lanes."
    flags = to_integer_node(variant, UINT32, get_retyped_class(is_empty, UINT32)(is_empty))
    _, is_valid = memory.check_index(
        flags, regions.get_active_mask(), 1, faults.register_site(message, EmptyRangeError)
    )
    return SELECT(is_valid, count, 1)


class Philox4x32Generator(Generator):
    """Hashes the seed, the number of the draw and the element's index, so it stores nothing for each lane."""

    DRJIT_STRUCT: ClassVar[dict[str, Any]] = {"_seed": int, "_counter": int}

    def __init__(self, seed: Any = 0, counter: Any = 0, symbolic: bool = False) -> None:
        for value in (seed, counter):
            if category(type(value)) is not int and not (isinstance(value, Flat) and value.dtype.is_integer):
                raise OperandError(
                    f"A seed must be an integer or an array of them, not {get_type_name(type(value))}."
                )
        self._seed, self._counter = (+seed, +counter)

    def random(self, dtype: Any, shape: Shape) -> Any:
        """Uniform numbers in [0, 1)."""
        return self._draw(dtype, "f", shape, philox.to_uniform)

    def normal(self, dtype: Any, shape: Shape, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        """Normal numbers with mean `loc` and standard deviation `scale`."""
        return _scale_and_shift(self._draw(dtype, "f", shape, philox.to_normal), scale, loc)

    def integers(
        self, dtype: Any, shape: Shape, low: Any = 0, high: Any = None, endpoint: bool = False
    ) -> Any:
        """Uniform integers from `low` up to `high`, which `endpoint` includes; with one bound, from 0."""
        descriptor = get_result_descriptor(dtype, "iu")
        low, high = (0, low) if high is None else (low, high)
        is_empty = high < low if endpoint else high <= low
        low, last = (getattr(bound, "array", bound) for bound in (low, high - (not endpoint)))
        least, most = descriptor.dtype.limits
        known = [bound for bound in (low, last) if not isinstance(bound, ArrayBase)]
        if [least, *known, most] != sorted([least, *known, most]):
            raise OperandError(
                f"integers(): the range from {low} to {last} is empty or exceeds {descriptor.dtype}."
            )

        def formula(words: philox.Words, dtype: DType) -> list[Node]:
            word, variant = UINT64 if dtype.bits == 64 else UINT32, descriptor.with_shape(())
            start, end = (to_integer_node(variant, word, bound) for bound in (low, last))
            *_, fine, coarse = philox.to_bits(words, word)
            count = end - start + 1  # 0 for all values of the type
            if len(known) < 2:
                count = _check_range(count, variant, getattr(is_empty, "array", is_empty))
            return [
                cast(
                    start + SELECT(EQ(count, 0), coarse, variates.to_bounded_integer(count, coarse, fine)),
                    dtype,
                )
            ]

        return self._draw(dtype, "iu", shape, formula)

    def _draw(self, cls: Any, kinds: str, shape: Shape, formula: philox.Formula) -> Any:
        """An array of a class, whose flat arrays take the results of `formula` in turn."""
        descriptor = get_result_descriptor(cls, kinds)
        if descriptor.is_leaf and not descriptor.is_jit:
            return wrap_nodes(descriptor, [next(self._generate_values(descriptor, 1, formula))])[0]
        blank = zeros(cls, as_shape(shape))
        if descriptor.kind is TENSOR:
            return cls.of([next(self._generate_values(descriptor, blank.size, formula))], blank.shape)
        stream = self._generate_values(descriptor, blank.shape[-1] if descriptor.is_jit else 1, formula)
        leaves, structure = flatten(blank)
        return structure.rebuild(wrap_nodes(descriptor, list(islice(stream, len(leaves)))))

    def _generate_values(self, descriptor: Descriptor, size: int, formula: philox.Formula) -> Iterator[Node]:
        variant = descriptor.with_shape(())
        key = philox.derive_key(to_integer_node(variant, UINT64, self._seed))
        element_low, element_high = make_element_indices(size)
        while True:
            with update_lock:
                low, high = variates.split_word(to_integer_node(variant, UINT64, self._counter))
                if not isinstance(self._counter, Flat) or not regions.varies_in_loop(self._counter.node):
                    regions.require_temporary(self)  # else each iteration would repeat this draw
                self._counter = self._counter + self._get_increment(variant)
            words = philox.hash_counter(key, [low, element_low, high, element_high])
            yield from reversed(formula(words, descriptor.dtype))

    @staticmethod
    def _get_increment(variant: Descriptor) -> Any:
        """In a symbolic loop the count is symbolic, so a generator left out of the state is noticed later."""
        if not (variant.is_jit and regions.is_symbolic()):
            return 1
        return class_of(variant.with_dtype(UINT64)).of(cast(regions.get_active_mask(), UINT64))

    def __repr__(self) -> str:
        return f"Philox4x32Generator[seed={self._seed}, counter={self._counter}]"


def rng(seed: Any = 0, method: str = "philox4x32", symbolic: bool = False) -> Generator:
    """A generator of random arrays. It can be the state of a symbolic loop, with or without `symbolic`."""
    if method != "philox4x32":
        raise OperandError(f"rng(): the only method is 'philox4x32', not {method!r}.")
    return Philox4x32Generator(seed)

"""Philox4x32 (Salmon et al., 2011): random bits as a keyed hash of a counter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from codegen.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT32, UINT64, DType
from codegen.ir.node import Node
from codegen.ir.ops import cast
from codegen.transforms.composition import CompositeFunction
from jitarrays.arrays.base import class_of
from jitarrays.arrays.descriptor import Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.locking import update_lock
from jitarrays.random import variates
from jitarrays.random.engine import Engine, to_integer_node, wrap_nodes

ROUNDS = 7  # the fewest that pass the usual statistical tests

Words = Sequence[Node]
Formula = Callable[[Words, DType], Words]


def hash_counter(key: Words, counter: Words, rounds: int = ROUNDS) -> Words:
    """Four random words, from a key of two and a counter of four."""
    return _make_hash(int(rounds))(*key, *counter)


@lru_cache
def _make_hash(rounds: int) -> CompositeFunction:
    return CompositeFunction("philox", lambda *words: _apply_rounds(words[:2], words[2:], rounds))


def _apply_rounds(key: Words, counter: Words, rounds: int) -> Words:
    for _ in range(rounds):
        low_0, high_0 = variates.split_word(cast(counter[0], UINT64) * 0xD2511F53)
        low_2, high_2 = variates.split_word(cast(counter[2], UINT64) * 0xCD9E8D57)
        counter = high_2 ^ counter[1] ^ key[0], low_2, high_0 ^ counter[3] ^ key[1], low_0
        key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
    return counter


def derive_key(seed: Node) -> Words:
    """The key for a 64-bit seed."""
    return variates.split_word(seed)[::-1]


def to_bits(words: Words, dtype: DType) -> Words:
    """Four words as they are, or as two of 64 bits if `dtype` has that many."""
    return words if dtype.bits < 64 else (variates.join_words(*words[:2]), variates.join_words(*words[2:]))


@cache
def _make_uniform(dtype: DType) -> CompositeFunction:
    return CompositeFunction("uniform", partial(variates.to_uniform, dtype=dtype))


def to_uniform(words: Words, dtype: DType) -> Words:
    """As many numbers in [0, 1) as four words make."""
    return [_make_uniform(dtype)(word) for word in to_bits(words, dtype)]


def to_normal(words: Words, dtype: DType) -> Words:
    """As many standard normal numbers as four words make."""
    if dtype is FLOAT64:
        radius, angle = to_bits(words, dtype)
        return variates.to_normal_pair(angle, radius, dtype)
    return variates.to_normal_pair(words[0], words[2], dtype) + variates.to_normal_pair(
        words[1], words[3], dtype
    )


def _make_method(formula: Formula, dtype: DType, what: str) -> Any:
    def method(self: Philox4x32, mask: Any = True) -> Any:
        with update_lock:
            key, counter = ([self._to_word(word) for word in field] for field in (self.seed, self.counter))
            *fixed, step = counter
            self.counter = self._make_vector([*fixed, self._where(mask, step + 1, step)])
        return self._make_vector(formula(hash_counter(key, counter, self.iterations), dtype))

    method.__doc__ = f"The next {2 if dtype.bits == 64 else 4} {what}, as a vector of {dtype}."
    return method


class Philox4x32(Engine):
    """A counter-based generator: each seed and each three counters, such as a lane's index, give a stream.

    A fourth counter numbers the draws, and stays as it is where a method's `mask` is false.
    `Philox4x32(other)` makes a copy.
    """

    seed: Any
    counter: Any
    iterations: int

    @classmethod
    def fields(cls, variant: Descriptor) -> dict[str, Any]:
        """The key, the counter and the number of rounds."""
        seed, counter = (class_of(variant.with_dtype(UINT32).with_shape((n,))) for n in (2, 4))
        return {"seed": seed, "counter": counter, "iterations": int}

    def __init__(
        self, seed: Any, counter_0: Any = 0, counter_1: Any = 0, counter_2: Any = 0, iterations: int = ROUNDS
    ) -> None:
        if isinstance(seed, Philox4x32):
            self._copy_from(seed)
            return
        if iterations < 1:
            raise OperandError(f"Philox4x32 needs at least one round, but got iterations={iterations}.")
        self.seed = self._make_vector(derive_key(to_integer_node(self.variant, UINT64, seed)))
        self.counter = self._make_vector(
            [self._to_word(word) for word in (counter_0, counter_1, counter_2, 0)]
        )
        self.iterations = iterations

    def _to_word(self, value: Any) -> Node:
        return to_integer_node(self.variant, UINT32, value)

    def _make_vector(self, nodes: Words) -> Any:
        cls = class_of(self.variant.with_dtype(nodes[0].dtype).with_shape((len(nodes),)))
        return cls.of(wrap_nodes(self.variant, nodes))

    next_uint32x4 = _make_method(to_bits, UINT32, "random words")
    next_uint64x2 = _make_method(to_bits, UINT64, "random words")
    next_float16x4 = _make_method(to_uniform, FLOAT16, "numbers in [0, 1)")
    next_float32x4 = _make_method(to_uniform, FLOAT32, "numbers in [0, 1)")
    next_float64x2 = _make_method(to_uniform, FLOAT64, "numbers in [0, 1)")
    next_float16x4_normal = _make_method(to_normal, FLOAT16, "standard normal numbers")
    next_float32x4_normal = _make_method(to_normal, FLOAT32, "standard normal numbers")
    next_float64x2_normal = _make_method(to_normal, FLOAT64, "standard normal numbers")

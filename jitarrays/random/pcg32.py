"""O'Neill's PCG32 (XSH RR): a 64-bit linear congruential generator whose output is permuted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Self

from codegen.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, UINT32, UINT64, DType
from codegen.ir.node import Node, constant
from codegen.ir.ops import NE, SELECT, cast
from codegen.lowering.primitives import SHIFT_LEFT, SHIFT_RIGHT
from codegen.transforms.composition import CompositeFunction, composite
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.locking import update_lock
from jitarrays.control.loops import while_loop
from jitarrays.random import variates
from jitarrays.random.chunks import make_element_indices
from jitarrays.random.engine import Engine, get_result_descriptor, to_integer_node
from jitarrays.tracing.recording import apply_symbolically

DEFAULT_STATE, DEFAULT_STREAM = 0x853C49E6748FEA9B, 0xDA3E39CB94B95BDB
MULTIPLIER = 6364136223846793005
_INVERSE = pow(MULTIPLIER, -1, 2**64)


@composite("pcg32_step")
def _step_forward(state: Node, increment: Node) -> Node:
    return state * MULTIPLIER + increment


@composite("pcg32_output")
def _permute_output(state: Node) -> Node:
    word = cast((state >> 18 ^ state) >> 27, UINT32)
    turn = cast(state >> 59, UINT32)
    # Shifts without a range check, in the form that LLVM knows for a rotation.
    return SHIFT_RIGHT(word, turn) | SHIFT_LEFT(word, -turn & 31)


@cache
def _make_sampler(formula: Callable[[Node, DType], Node], dtype: DType) -> CompositeFunction:
    """The function from a state to `formula(its output, dtype)`."""
    return CompositeFunction("pcg32_float", lambda state: formula(_permute_output(state), dtype))


def _list_jump_factors() -> Iterator[tuple[int, int, int]]:
    """For each `bit`, the factors of the state and of the increment that make 2**bit steps."""
    of_state, of_increment = MULTIPLIER, 1
    for bit in range(64):
        yield bit, of_state, of_increment
        of_state, of_increment = of_state**2 % 2**64, of_increment * (of_state + 1) % 2**64


@composite("pcg32_skip")
def _skip_steps(state: Node, increment: Node, steps: Node) -> Node:
    for bit, of_state, of_increment in _list_jump_factors():
        state = SELECT(NE(steps & 1 << bit, 0), state * of_state + increment * of_increment, state)
    return state


def _make_float_method(formula: Callable[[Node, DType], Node], dtype: DType, backwards: bool) -> Any:
    def method(self: PCG32, mask: Any = True) -> Any:
        return self._wrap_node(_make_sampler(formula, dtype)(self._advance(mask, backwards)))

    what = f"{dtype} in [0, 1)" if formula is variates.to_uniform else f"standard normal {dtype}"
    method.__doc__ = f"Step {'back to the last' if backwards else 'on to the next'} {what}."
    return method


class PCG32(Engine):
    """A small and fast random number generator, with a stream for each lane.

    Lane `i` of `size` is seeded with `initstate + i` and `initseq + i`. `PCG32(other)` makes a copy.
    Where a method's `mask` is false, the lane's state stays as it is.
    """

    state: Any
    inc: Any

    @classmethod
    def fields(cls, variant: Descriptor) -> dict[str, Any]:
        """The state, and the odd increment that selects the stream."""
        return dict.fromkeys(("state", "inc"), class_of(variant.with_dtype(UINT64)))

    def __init__(self, size: Any = 1, initstate: Any = DEFAULT_STATE, initseq: Any = DEFAULT_STREAM) -> None:
        if isinstance(size, PCG32):
            self._copy_from(size)
            return
        lane = (
            cast(make_element_indices(apply_symbolically(operator.index, size))[0], UINT64)
            if self.variant.is_jit
            else 0
        )
        self._seed(self._to_node(initstate) + lane, self._to_node(initseq) + lane)

    def seed(self, initstate: Any = DEFAULT_STATE, initseq: Any = DEFAULT_STREAM) -> None:
        """Start again, with as many lanes as the arguments have. `initseq` selects the stream."""
        self._seed(self._to_node(initstate), self._to_node(initseq))

    def _seed(self, start: Node, stream: Node) -> None:
        increment = stream << 1 | 1
        self.state, self.inc = (
            self._wrap_node(_step_forward(increment + start, increment)),
            self._wrap_node(increment),
        )

    def _to_node(self, value: Any) -> Node:
        return to_integer_node(self.variant, UINT64, value)

    def _draw_word(self, mask: Any, backwards: bool = False) -> Node:
        """Take a step, and give its 32 bits."""
        return _permute_output(self._advance(mask, backwards))

    def _advance(self, mask: Any, backwards: bool) -> Node:
        """Take a step, and return the state that its output comes from."""
        with update_lock:
            state, increment = self._to_node(self.state), self._to_node(self.inc)
            moved = (state - increment) * _INVERSE if backwards else _step_forward(state, increment)
            moved = self._where(mask, moved, state)
            self.state = self._wrap_node(moved)
        return moved if backwards else state

    def next_uint32(self, mask: Any = True) -> Any:
        """The next 32 random bits."""
        return self._wrap_node(self._draw_word(mask))

    def prev_uint32(self, mask: Any = True) -> Any:
        """Undo `next_uint32`, and give what it gave."""
        return self._wrap_node(self._draw_word(mask, backwards=True))

    def next_uint64(self, mask: Any = True) -> Any:
        """The next 64 random bits, from two steps."""
        return self._wrap_node(variates.join_words(self._draw_word(mask), self._draw_word(mask)))

    def prev_uint64(self, mask: Any = True) -> Any:
        """Undo `next_uint64`, and give what it gave."""
        high = self._draw_word(mask, backwards=True)
        return self._wrap_node(variates.join_words(self._draw_word(mask, backwards=True), high))

    def next_uint32_bounded(self, bound: Any, mask: Any = True) -> Any:
        """An integer in [0, bound), without bias; 0 where `mask` is false."""
        return self._draw_bounded(PCG32.next_uint32, UINT32, bound, mask)

    def next_uint64_bounded(self, bound: Any, mask: Any = True) -> Any:
        """As `next_uint32_bounded`, with 64 bits."""
        return self._draw_bounded(PCG32.next_uint64, UINT64, bound, mask)

    def _draw_bounded(self, draw: Callable[..., Any], dtype: DType, bound: Any, mask: Any) -> Any:
        """Draw again while the word is one of the few that would favour small results."""
        if not isinstance(bound, ArrayBase) and not 0 < bound < 1 << dtype.bits:
            raise OperandError(f"The bound must be from 1 to 2**{dtype.bits} - 1, not {bound}.")
        negated = self._wrap_node(-to_integer_node(self.variant, dtype, bound))
        bound = type(negated)(bound)
        with update_lock:
            threshold, word = negated % bound, draw(self, mask)
            rng, word = while_loop(
                (type(self)(self), word),
                lambda _, word: (word < threshold) & mask,
                lambda rng, _: (rng, draw(rng)),
                label="PCG32",
            )
            self.state = rng.state
        result = to_integer_node(self.variant, dtype, word % bound)
        return self._wrap_node(self._where(mask, result, constant(dtype, 0)))

    next_float16 = _make_float_method(variates.to_uniform, FLOAT16, backwards=False)
    next_float32 = _make_float_method(variates.to_uniform, FLOAT32, backwards=False)
    next_float64 = _make_float_method(variates.to_uniform, FLOAT64, backwards=False)
    prev_float16 = _make_float_method(variates.to_uniform, FLOAT16, backwards=True)
    prev_float32 = _make_float_method(variates.to_uniform, FLOAT32, backwards=True)
    prev_float64 = _make_float_method(variates.to_uniform, FLOAT64, backwards=True)
    next_float16_normal = _make_float_method(variates.to_normal, FLOAT16, backwards=False)
    next_float32_normal = _make_float_method(variates.to_normal, FLOAT32, backwards=False)
    next_float64_normal = _make_float_method(variates.to_normal, FLOAT64, backwards=False)
    prev_float16_normal = _make_float_method(variates.to_normal, FLOAT16, backwards=True)
    prev_float32_normal = _make_float_method(variates.to_normal, FLOAT32, backwards=True)
    prev_float64_normal = _make_float_method(variates.to_normal, FLOAT64, backwards=True)

    def next_float(self, dtype: type, mask: Any = True) -> Any:
        """The next number in [0, 1), with the precision of the class `dtype`."""
        return self._draw_float(variates.to_uniform, dtype, mask, backwards=False)

    def prev_float(self, dtype: type, mask: Any = True) -> Any:
        """Undo `next_float`, and give what it gave."""
        return self._draw_float(variates.to_uniform, dtype, mask, backwards=True)

    def next_float_normal(self, dtype: type, mask: Any = True) -> Any:
        """The next standard normal number, with the precision of the class `dtype`."""
        return self._draw_float(variates.to_normal, dtype, mask, backwards=False)

    def prev_float_normal(self, dtype: type, mask: Any = True) -> Any:
        """Undo `next_float_normal`, and give what it gave."""
        return self._draw_float(variates.to_normal, dtype, mask, backwards=True)

    def _draw_float(
        self, formula: Callable[[Node, DType], Node], cls: Any, mask: Any, backwards: bool
    ) -> Any:
        dtype = get_result_descriptor(cls, "f").dtype
        return self._wrap_node(_make_sampler(formula, dtype)(self._advance(mask, backwards)))

    def _skip(self, steps: Node) -> Self:
        with update_lock:
            self.state = self._wrap_node(
                _skip_steps(self._to_node(self.state), self._to_node(self.inc), steps)
            )
        return self

    def __iadd__(self, steps: Any) -> Self:
        """Skip ahead, at a cost that does not grow with `steps`."""
        return self._skip(self._to_node(steps))

    def __isub__(self, steps: Any) -> Self:
        """Go back."""
        return self._skip(-self._to_node(steps))

    def __add__(self, steps: Any) -> Self:
        """A copy that is `steps` ahead."""
        return type(self)(self).__iadd__(steps)

    def __sub__(self, other: Any) -> Any:
        """A copy that is some steps back; or how far this is ahead of a generator on the same stream."""
        if not isinstance(other, PCG32):
            return type(self)(self).__isub__(other)
        goal, state, increment = (
            self._to_node(self.state),
            self._to_node(other.state),
            self._to_node(self.inc),
        )
        distance = constant(UINT64, 0)
        for (
            bit,
            of_state,
            of_increment,
        ) in _list_jump_factors():  # 2**bit steps flip this bit, and none below it
            difference = (state ^ goal) & 1 << bit
            state = SELECT(NE(difference, 0), state * of_state + increment * of_increment, state)
            distance |= difference
        return self._wrap_node(cast(distance, INT64))

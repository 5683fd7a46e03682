"""`while_loop`, in its three modes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from codegen.ir import memory
from codegen.ir.memory import SymbolicError
from codegen.ir.ops import OR, both
from jitarrays.arrays.base import Flat
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays, read_element
from jitarrays.control import snapshots
from jitarrays.control.bodies import control_flow, get_mask
from jitarrays.control.branches import Branch
from jitarrays.control.effects import get_site_key, start_monitor
from jitarrays.control.matching import Matcher, Mismatch
from jitarrays.control.numbers import are_doubles, convert_to_array
from jitarrays.control.purity import run_without_entropy
from jitarrays.control.symbolic import Step, run_symbolic
from jitarrays.control.validation import RequiresEvaluation
from jitarrays.runtime.flags import JitFlag, flag
from jitarrays.tracing import regions

forces_evaluated_loops = ContextVar("forces_evaluated_loops", default=False)  # even with mode="symbolic"


@control_flow
def while_loop(
    state: Sequence[Any],
    cond: Callable[..., Any],
    body: Callable[..., Any],
    labels: Sequence[str] = (),
    label: str | None = None,
    mode: str | None = None,
    strict: bool = True,
    compress: bool | None = None,
    max_iterations: int | None = None,
) -> tuple[Any, ...]:
    """Repeat `state = body(*state)` in each lane while `cond(*state)` holds there, and give the last state.

    While the condition is a Python bool, this is a Python loop. Otherwise the mode is "symbolic" (one
    kernel; the body is traced, maybe several times) or "evaluated" (kernels for each iteration); the default
    follows `JitFlag.SymbolicLoops`. The labels are for error messages. Without `strict`, changes to objects
    other than arrays and numbers are ignored. `compress` and `max_iterations` have no effect.
    """
    if not isinstance(state, (tuple, list)):
        raise OperandError(
            f"The state must be a tuple, not {get_type_name(type(state))}. Write (x,) for one."
        )

    def step(current: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
        next_state = body(*current)
        if not isinstance(next_state, (tuple, list)) or len(next_state) != len(current):
            found = (
                len(next_state) if isinstance(next_state, (tuple, list)) else get_type_name(type(next_state))
            )
            raise OperandError(f"The body must return the state, a tuple of {len(current)}, not {found}.")
        return tuple(next_state), cond(*next_state)

    state, condition = tuple(state), cond(*state)
    while (mask := get_mask(condition, mode)) is True:
        state, condition = step(state)
    if mask is False:
        return state
    matcher = Matcher(condition, strict, keeps_numbers=True, is_double=are_doubles(*state))

    def trace() -> tuple[Any, ...]:
        monitor = start_monitor((body, cond), state)
        checked_step = partial(run_without_entropy, monitor.heap, step) if monitor else step
        try:
            return run_symbolic(state, checked_step, matcher, get_site_key(body), monitor)
        except RequiresEvaluation:
            if monitor:  # the evaluated loop must start from the Python state before the traces
                monitor.check(is_loop=True)
                monitor.heap.restore()
            raise
        except SymbolicError:
            if monitor:  # a captured generator has advanced, and may hold symbolic values
                monitor.heap.restore()
            raise

    result = run_in_mode(mode, trace, partial(_run_evaluated, state, mask, step, matcher), labels, label)
    if matcher.has_numbers or matcher.has_tensors:
        given = {id(record.value) for record in snapshots.take(state).arrays()}
        values = [record.value for record in snapshots.take(result).walk()]
        matcher.fit_tensors(values)
        for value in values:
            if id(value) not in given:
                convert_to_array(value)
    return result


def run_in_mode[Result](
    mode: str | None,
    symbolic: Callable[[], Result],
    evaluated: Callable[[], Result],
    labels: Iterable[str],
    label: str | None,
) -> Result:
    """Run a loop by calling one of its two implementations. The labels are for error messages."""
    is_symbolic = mode == "symbolic" if mode else flag(JitFlag.SymbolicLoops) or regions.is_symbolic()
    if forces_evaluated_loops.get() and not any(x.bit or x.is_function for x in regions.open_regions()):
        is_symbolic = False
    try:
        if is_symbolic:
            try:
                return symbolic()
            except RequiresEvaluation:
                if mode or regions.is_symbolic():
                    raise
            is_symbolic = False
        if regions.is_symbolic():
            raise OperandError("An evaluated loop cannot run in a symbolic one. Evaluate the outer one too.")
        return evaluated()
    except Mismatch as error:
        prefix = f'In "{label}", ' if label else ""
        before, after = error.forms if is_symbolic else error.forms[::-1]
        raise OperandError(
            f'{prefix}"{error.get_label("state", labels)}" is {before} when it enters the loop but {after} '
            "after the body. Convert it in the body, or start with the other type; only arrays and numbers "
            "may change."
        ) from None


def has_active_lane(mask: Flat, state: Any) -> bool:
    """Evaluate `mask` and the arrays in `state`, and tell whether `mask` holds in an active lane."""
    any_lane = mask.of(memory.reduce(OR, both(mask.node, regions.get_active_mask())))
    evaluate_arrays([any_lane, mask, *list_flat_arrays(state)])
    return read_element(any_lane, 0)


def _run_evaluated(state: tuple[Any, ...], mask: Flat, step: Step, matcher: Matcher) -> tuple[Any, ...]:
    """Each iteration is a branch that only the remaining lanes take."""

    def iterate() -> tuple[Any, ...]:
        next_state, condition = step(state)
        next_mask = get_mask(condition, None)
        return *next_state, type(mask)(next_mask)

    matcher.prefers_double()  # decided now, since evaluation drops the operands of the mask
    while has_active_lane(mask, state):
        arms = [(mask.node, iterate), (~mask.node, lambda: (*state, type(mask)(False)))]  # noqa: B023
        *values, mask = Branch(arms, matcher, state).run()
        state = tuple(values)
    return state

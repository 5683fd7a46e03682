"""What the bodies of explicit loops and branches do outside their arguments."""

import asyncio
import contextvars
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm import Float, Int, UInt32
from jitarrays.rewriter.state import _changed_locations


def sum_three_terms(get_term, mode=None):
    state = UInt32(0, 1), Float(0)
    return dr.while_loop(state, lambda i, _: i < 3, lambda i, x: (i + 1, x + get_term()), mode=mode)[1]


def test_a_loop_that_consumes_outside_state_is_refused():
    items, generator, data = iter([1, 1, 2] * 9), np.random.default_rng(0), np.zeros(1 << 18)
    space, queue, rng = SimpleNamespace(count=0, total=Float(0)), [4, 3, 2, 1], dr.rng(0)
    terms = [
        lambda: next(items),
        lambda: generator.normal(),
        lambda: random.random(),
        lambda: data.__iadd__(1)[0],
        lambda: setattr(space, "count", space.count + 1) or space.count,
        lambda: setattr(space, "total", space.total + 1) or 0,
        lambda: queue.pop(),
        lambda: rng.normal(Float, 2),
    ]
    for get_term in terms * 2:
        with pytest.raises(RuntimeError, match=r"not among its arguments|not in the state"):
            sum_three_terms(get_term)
    assert (space.count, list(space.total), queue) == (0, [0], [4, 3, 2, 1])
    assert list(sum_three_terms(terms[6], mode="evaluated")) == [6, 3]


def test_a_loop_that_accumulates_into_a_captured_array_is_refused():
    total = Int(0)
    with pytest.raises(RuntimeError, match="not in the state"):
        dr.while_loop((Int(0, 1), Int(0)), lambda i, _: i < 3, lambda i, x: (i + 1, x + total.__iadd__(i)))
    assert list(total) == [0]


def test_changes_to_captured_arrays_affect_only_the_lanes_of_the_arm():
    total, flags = Float(1, 2, 3), Int(0, 0, 0)
    arms = [lambda: total.__iadd__(10), lambda: flags.__setitem__(total > 0, 7) or total, lambda: total * 2]
    assert list(dr.switch(UInt32(0, 1, 2), arms)) == [11, 2, 6]
    assert (list(total), list(flags)) == ([11, 2, 3], [0, 7, 0])


def test_an_arm_that_replaces_a_captured_array_is_refused():
    space = SimpleNamespace(total=Float(1, 2))
    with pytest.raises(RuntimeError, match=r"space\.total"):
        dr.if_stmt((), space.total > 1, lambda: setattr(space, "total", space.total + 1), lambda: None)
    assert list(space.total) == [1, 2]


def test_a_task_started_in_a_body_is_outside_it():
    async def get_scope_flag():
        return dr.flag(dr.JitFlag.SymbolicScope)

    async def run():
        tasks = []
        dr.while_loop(
            (Int(0, 1),),
            lambda i: i < 2,
            lambda i: tasks.append(asyncio.create_task(get_scope_flag())) or (i + 1,),
        )
        return await asyncio.gather(*tasks)

    assert set(asyncio.run(run())) == {False}


@dr.syntax
def update_all(n, x, bins, space):
    for i in range(n):
        x += 1
        if i > 0:
            dr.scatter_add(bins, 1, i)
            space.count += 1


@pytest.mark.parametrize("is_first_call", [False, True])
def test_an_interrupt_at_any_call_leaves_old_or_new_values(is_first_call):
    def interrupt(frame, event, argument):
        nonlocal remaining_calls
        remaining_calls -= event == "call"
        if remaining_calls == 0:
            raise KeyboardInterrupt

    for call_index in range(1, 10_000, 7):
        x, bins, space = Float(0, 0), Float(0, 0, 0), SimpleNamespace(count=0)
        remaining_calls = call_index
        if is_first_call:
            _changed_locations.clear()
        try:
            sys.settrace(interrupt)
            update_all(Int(1, 3), x, bins, space)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert not dr.flag(dr.JitFlag.SymbolicScope)
        values = list(x), list(bins), list(space.count + Int(0, 0))
        assert values in [([0, 0], [0, 0, 0], [0, 0]), ([1, 3], [0, 1, 1], [0, 2])], call_index
        if remaining_calls > 0:
            break


def test_a_loop_that_falls_back_to_evaluated_mode_starts_from_the_old_python_state():
    queue, state = [3, 2, 1, 1], (Int(0), Float(0, 0, 0), Float(0, 0))
    _, x, _ = dr.while_loop(state, lambda i, *_: i < 3, lambda i, x, y: (i + 1, x + queue.pop(), y + 1))
    assert (list(x), queue) == ([4, 4, 4], [3])


def test_each_call_from_a_site_is_checked():
    settings = SimpleNamespace(source=lambda: 1.0, count=0, is_scaled=False)

    def get_term():
        settings.count += 1
        return settings.source() * (settings.count if settings.is_scaled else 1)

    for _ in range(3):
        assert list(sum_three_terms(get_term)) == [3, 2]
    settings.is_scaled = True
    with pytest.raises(RuntimeError, match=r"settings\.count"):
        sum_three_terms(lambda: get_term() * Float(1))
    settings.is_scaled, settings.source = False, np.random.default_rng(0).normal
    with pytest.raises(RuntimeError, match="not among its arguments"):
        sum_three_terms(get_term)


def test_a_body_that_reaches_only_arrays_is_not_walked(monkeypatch):
    monkeypatch.setattr("jitarrays.control.effects.Heap", None)
    table = Float(1, 2)
    assert list(sum_three_terms(lambda: dr.sqrt(table * table))) == [3, 4]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
    ],
)
def test_an_unseeded_generator_in_a_body_draws_in_each_iteration(draw):
    @dr.syntax
    def sum_draws(n):
        total = 0.0
        for _ in range(n):
            total += draw()
        return total

    totals = sum_draws(Int(1, 2, 3, 4)).numpy()
    assert np.ptp(np.diff(totals, prepend=0)) > 1e-5
    with pytest.raises(RuntimeError, match="no seed"):
        sum_three_terms(draw, mode="symbolic")


def test_a_seeded_generator_in_a_body_stays_symbolic():
    totals = sum_three_terms(lambda: random.Random(1).random(), mode="symbolic")
    assert np.allclose(totals, random.Random(1).random() * np.array([3, 2]))


def test_a_body_may_set_a_context_variable_only_temporarily():
    gain, x = contextvars.ContextVar("gain", default=1), Float(-1, 2)

    def scale(x, resets):
        token = gain.set(3)
        result = x * gain.get()
        if resets:
            gain.reset(token)
        return result

    with pytest.raises(RuntimeError, match="context variable 'gain'"):
        dr.if_stmt((x,), x > 0, lambda x: scale(x, False), lambda x: x)
    assert dr.if_stmt((x,), x > 0, lambda x: scale(x, True), lambda x: x).tolist() == [-1, 6]


@pytest.mark.parametrize("construct", ["loop", "branch"])
def test_a_flag_that_a_body_sets_outlasts_it(construct):
    def body(x):
        dr.set_flag(dr.JitFlag.KernelHistory, True)
        return (x + 1,)

    with dr.scoped_set_flag(dr.JitFlag.KernelHistory, False):
        x = Float(0, 1)
        is_loop = construct == "loop"
        dr.eval(
            dr.while_loop((x,), lambda x: x < 1, body) if is_loop else dr.if_stmt((x,), x < 1, body, body)
        )
        assert dr.flag(dr.JitFlag.KernelHistory) and dr.kernel_history()


@pytest.mark.parametrize("construct", ["scan", "loop"])
@pytest.mark.parametrize("kind", ["rng", "PCG32", "numpy"])
def test_a_refused_body_leaves_a_captured_generator_as_it_was(construct, kind):
    def make_sampler():
        if kind == "PCG32":
            generator = dr.llvm.ad.PCG32(2)
            return lambda: generator.next_float32()
        generator = dr.rng(seed=1) if kind == "rng" else np.random.default_rng(1)
        return lambda: Float(generator.random(*[Float] * (kind == "rng"), 2))

    sample = make_sampler()
    with pytest.raises(RuntimeError, match="changes"):
        if construct == "scan":
            dr.transforms.scan(lambda x, _: (x + sample(), None), Float(0, 0), length=3)
        else:
            dr.while_loop((Float(0, 1),), lambda x: x < 3, lambda x: (x + sample(),))
    assert list(sample()) == list(make_sampler()())

"""Scopes and the traversal queue belong to one asyncio task."""

import asyncio

import jitarrays as dr
from jitarrays.llvm.ad import Float
from jitarrays.tracing import isolation


def run_interleaved(*coroutines):
    async def gather():
        return await asyncio.gather(*coroutines)

    return asyncio.run(gather())


def test_scopes_do_not_leak_between_tasks():
    x = Float(1)
    dr.enable_grad(x)

    async def observe_scope(is_entered):
        with dr.suspend_grad(when=is_entered), dr.isolate_grad(when=is_entered):
            await asyncio.sleep(0)
            return dr.grad_enabled(x + 1), isolation.is_isolated()

    observed = run_interleaved(*map(observe_scope, (True, False, True)))
    assert observed == [(False, True), (True, False), (False, True)]
    assert dr.grad_enabled(x + 1) and not isolation.is_isolated()


def test_each_task_traverses_its_own_queue():
    async def differentiate(factor):
        x = Float(1)
        dr.enable_grad(x)
        y = x * factor
        y.grad = 1
        dr.enqueue(dr.ADMode.Backward, y)
        await asyncio.sleep(0)
        before = x.grad[0]
        dr.traverse(dr.ADMode.Backward)
        return before, x.grad[0]

    assert run_interleaved(differentiate(2), differentiate(3)) == [(0, 2), (0, 3)]

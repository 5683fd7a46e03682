"""Work that a zero derivative makes zero is skipped, and no bit changes."""

from random import Random

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.dtypes import FLOAT32
from codegen.ir.ops import CHAIN, SELECT, SQRT
from codegen.passes import branch_conversion
from codegen.runtime.evaluate import list_kernels
from tests.codegen.passes.test_branch_conversion import branches
from tests.codegen.support import assert_matches_reference, make_array


def make_runs(random, values):
    """Runs of equal values, so that whole packets agree on a mask."""
    return make_array(np.repeat(random.choices(values, k=12), 40), FLOAT32)


def make_random_graph(random):
    data = [make_runs(random, [0, -0.0, 1, -2, 3, np.inf, np.nan]) for _ in range(3)]
    masks = [make_runs(random, [0, 0, 1]) > 0 for _ in range(3)]
    nodes = [SELECT(mask, x, 0) for mask, x in zip(masks, data, strict=True)]

    def pick():
        return random.choice(nodes[-4:] if random.random() < 0.8 else nodes)

    formulas = [
        *[lambda: CHAIN(pick(), SQRT(random.choice(data)))] * 4,
        lambda: CHAIN(pick(), pick()),
        lambda: -pick(),
        lambda: pick() * -2,
        lambda: pick() + pick(),
        lambda: pick() - pick(),
        lambda: SELECT(random.choice(masks), pick(), 0),
        lambda: SELECT(pick() < 1, 0, pick()),
    ]
    for _ in range(40):
        nodes.append(random.choice(formulas)())
    return [nodes[-1], 1 / nodes[-2], random.choice(nodes)]


@pytest.mark.parametrize("min_cost", [4, 12])
def test_random_graphs_keep_their_bits(min_cost, monkeypatch):
    monkeypatch.setattr(branch_conversion, "MIN_ARM_COST", 2)
    monkeypatch.setattr(branch_conversion, "_MIN_GUARDED_COST", min_cost)
    graphs = [make_random_graph(Random(min_cost * 100 + seed)) for seed in range(15)]
    assert sum(len(branches(*list_kernels(roots)[0].roots)) for roots in graphs) > 15
    for roots in graphs:
        assert_matches_reference(*roots)


def test_the_gradient_of_a_switch_has_a_branch_for_each_arm(on):
    def compute_arm(x, k, xp=dr):
        return xp.sin(xp.exp(x * k)) * xp.cos(x) + xp.tanh(x + k)

    values, cases = np.linspace(0, 1, 300), np.arange(300) // 100
    x = on.ad.Float64(values)
    dr.enable_grad(x)
    dr.backward(dr.switch(on.ad.UInt32(cases), [lambda x, k=k: compute_arm(x, k) for k in range(3)], x))
    (kernel,) = list_kernels([x.grad.node])
    assert len(branches(*kernel.roots)) == 3
    expected = compute_arm(values + 1e-20j, cases, np).imag * 1e20
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-12, atol=1e-12)

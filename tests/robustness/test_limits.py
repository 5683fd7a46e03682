"""Requests that cannot be met raise at once, and the library works on."""

import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Array3f, ArrayXf, Float, Float64, TensorXf, UInt32
from tests.robustness.support import isolated, run_workload

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")

REQUESTS = [
    lambda n: dr.zeros(Float, n),
    lambda n: dr.zeros(dr.scalar.ArrayXf, n),
    lambda n: dr.zeros(dr.scalar.TensorXf, (n,)),
    lambda n: dr.full(Array3f, 1, n),
    lambda n: dr.empty(ArrayXf, (n, 2)),
    lambda n: dr.ones(TensorXf, (n, 2)),
    lambda n: dr.opaque(Float, 1, n),
    lambda n: dr.arange(UInt32, abs(n) << 32),
    lambda n: dr.linspace(Float, 0, 1, n),
    lambda n: dr.identity(dr.llvm.Matrix4f, n),
    lambda n: dr.alloc_local(Float, n),
    lambda n: dr.llvm.PCG32(n),
    lambda n: dr.rng().random(Float, n),
    lambda n: dr.rng().normal(TensorXf, (n, 2)),
    lambda n: dr.rng().permutation(UInt32, n),
    lambda n: dr.tile(Float(1, 2), n),
    lambda n: dr.tile(TensorXf([1, 2]), n),
    lambda n: dr.repeat(Float(1, 2), n),
    lambda n: dr.repeat(TensorXf([1, 2]), n),
    lambda n: dr.broadcast_to(TensorXf([1, 2]), (n, 2)),
    lambda n: dr.pad(TensorXf([1, 2]), n),
    lambda n: dr.reshape(TensorXf, TensorXf([1, 2]), (n, n)),
]


def cap_memory(megabytes):
    """Allow the process so much more address space than it has."""
    run_workload()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))


@isolated
def test_negative_and_absurd_sizes():
    cap_memory(500)
    for request in REQUESTS:
        for n in -3, 2**32, 2**40, 2**63, 10**30:
            with pytest.raises((ValueError, RuntimeError), match=r"\d"):
                request(n)
    run_workload()


@isolated
def test_more_memory_than_there_is():
    def long_trajectory():
        x = Float64(1, 2)
        dr.enable_grad(x)
        dr.backward(dr.while_loop((UInt32(0), x), lambda i, _: i < 2**30, lambda i, y: (i + 1, y * x))[1])
        return x.grad

    def scattered():
        target = dr.zeros(Float, 2**30)
        dr.scatter(target, 1, UInt32(5))
        return target

    cap_memory(300)
    kept, huge, column = (
        Float(1, 2) * 2,
        dr.arange(Float, 2**30),
        TensorXf(dr.arange(Float, 2**15), (2**15, 1)),
    )
    for attempt in (
        lambda: huge,
        lambda: dr.zeros(Float, 2**30).numpy(),
        lambda: dr.opaque(Float, 1, 2**30),
        lambda: Float(np.broadcast_to(1.0, 2**30)),
        lambda: dr.cumsum(huge),
        lambda: dr.compress(dr.full(dr.llvm.Bool, True, 2**27)),
        lambda: dr.sort(dr.arange(Float, 2**26) % 7),
        lambda: column @ column.T,
        lambda: [dr.arange(Float, 2**24) + i for i in range(20)],
        lambda: dr.freeze(lambda x: dr.tile(x, 2**29))(kept),
        scattered,
        long_trajectory,
    ):
        with pytest.raises(MemoryError):
            dr.eval(attempt())
    assert kept.tolist() == [2, 4] and dr.max(huge)[0] == 2**30
    run_workload()


@isolated
def test_idle_buffers_make_room():
    cap_memory(300)
    for megabytes in range(100, 220, 15):
        assert dr.arange(UInt32, megabytes << 18)[7] == 7


@isolated
def test_kernels_run_although_most_workers_cannot_start():
    cap_memory(100)
    dr.set_thread_count(200)  # their stacks alone would take more
    assert dr.sum(dr.arange(dr.llvm.UInt64, 2**27))[0] == 2**26 * (2**27 - 1)

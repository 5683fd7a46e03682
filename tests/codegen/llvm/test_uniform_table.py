"""Kernels with more uniform values than registers."""

import numpy as np

import jitarrays as dr
from jitarrays.llvm import Array2f, Float, UInt32


def test_scatter_of_a_uniform_record():
    data, scale = np.arange(5, dtype=np.float32), dr.opaque(Float, 2)
    target, index = dr.zeros(Float, 10), UInt32(4, 2, 0, 1, 3)
    dr.scatter_add(target, Array2f(scale + 1, scale * 4), index)
    total = sum(Float(data) * (scale + k) for k in range(40))
    dr.eval(target, total)
    assert target.tolist() == [3, 8] * 5
    assert total.tolist() == (data * sum(range(2, 42))).tolist()

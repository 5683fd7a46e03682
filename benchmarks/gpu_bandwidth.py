"""Compare the memory bandwidth of streaming CUDA kernels with that of the driver's device-to-device copy.

The exit status is 0 if each kernel reaches MIN_COPY_FRACTION of the copy's bandwidth.
"""

import sys
import time
from functools import partial

import jitarrays as dr
from codegen.cuda.backend import GPU
from codegen.cuda.device import get_device
from codegen.ir.dtypes import UINT8

ARRAY_BYTES = 1 << 30
MIN_COPY_FRACTION = 0.9
# Each formula, and the number of arrays that it reads or writes.
KERNELS = {"3 * x + y": (lambda x, y: 3 * x + y, 3), "max(x - y)": (lambda x, y: dr.max(x - y), 2)}


def measure_bandwidth(job, array_count, repeat_count=20):
    """Return bytes per second in the fastest of five batches, each of which keeps the GPU's queue full."""
    best_seconds = float("inf")
    for _ in range(5):
        GPU.synchronize()
        start = time.perf_counter()
        for _ in range(repeat_count):
            job()
        GPU.synchronize()
        best_seconds = min(best_seconds, time.perf_counter() - start)
    return array_count * ARRAY_BYTES * repeat_count / best_seconds


def evaluate_formula(formula, x, y):
    dr.eval(formula(x, y))


def main():
    copy_bandwidth = measure_bandwidth(partial(GPU.copy, GPU.full(UINT8, ARRAY_BYTES, 1)), 2)
    print(f"{'device-to-device copy':28}{copy_bandwidth / 1e9:8.0f} GB/s")
    fractions = []
    for cls in dr.cuda.Float, dr.cuda.Float64, dr.cuda.Float16, dr.cuda.UInt8:
        index = dr.arange(dr.cuda.UInt32, ARRAY_BYTES // dr.itemsize_v(cls))
        x, y = (cls(index * multiplier >> 25) for multiplier in (0x9E3779B1, 0x85EBCA6B))
        dr.eval(x, y)
        for name, (formula, array_count) in KERNELS.items():
            bandwidth = measure_bandwidth(partial(evaluate_formula, formula, x, y), array_count)
            fractions.append(bandwidth / copy_bandwidth)
            print(f"{f'{cls.__name__}: {name}':28}{bandwidth / 1e9:8.0f} GB/s {fractions[-1]:6.0%}")
    print(f"{get_device().name}: {min(fractions):.0%} to {max(fractions):.0%} of a copy's bandwidth")
    return 0 if min(fractions) >= MIN_COPY_FRACTION else 1


if __name__ == "__main__":
    sys.exit(main())

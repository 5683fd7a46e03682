"""Time the host's share of CUDA launches, and whole-array operations beside PyTorch's."""

import time
from functools import partial

import numpy as np
import torch

import jitarrays as dr
import jitarrays.numpy as xp
from codegen.cuda.backend import GPU
from codegen.cuda.tensor_cores import simplify_for_tensor_cores
from codegen.passes.simplify import simplify
from jitarrays.cuda import Float


def measure_seconds(job, synchronize, repeat_count, includes_wait=True):
    """Return the time of one call of `job` in the fastest of seven batches."""
    best_seconds = float("inf")
    for _ in range(7):
        synchronize()
        start = time.perf_counter()
        for _ in range(repeat_count):
            job()
        if includes_wait:
            synchronize()
        best_seconds = min(best_seconds, time.perf_counter() - start)
    return best_seconds / repeat_count


def run_twenty_kernels(x):
    for _ in range(19):
        x = x / dr.sum(x) + 0.5
    return x


def run_twenty_evaluations(x):
    for _ in range(20):
        dr.eval(x := x * 0.5 + 1)
    return x


def print_host_times():
    x, indices = Float(np.ones(1024)), dr.cuda.UInt32(np.arange(1024))
    jobs = {
        "eval(x * x)": lambda: dr.eval(x * x),
        "eval of a checked gather": lambda: dr.eval(dr.gather(Float, x, indices)),
        "sum(x)[0]": lambda: dr.sum(x)[0],
        "frozen call of 1 kernel": partial(dr.freeze(lambda x: x * x), x),
        "frozen call of 20 kernels": partial(dr.freeze(run_twenty_kernels), x),
        "frozen call of 20 evals": partial(dr.freeze(run_twenty_evaluations), x),
    }
    for name, job in jobs.items():
        host, total = (
            measure_seconds(job, dr.sync_thread, 20, includes_wait) for includes_wait in (False, True)
        )
        print(f"{name:28}{host * 1e6:8.1f} us on the host{total * 1e6:8.1f} us until finished", flush=True)


def compare_operation(name, data, operation, torch_operation):
    x, torch_x = xp.asarray(data, device="cuda"), torch.from_numpy(data).cuda()
    expected = torch_operation(torch_x).cpu().numpy()
    tolerance = max(1e-4, 2 * np.finfo(data.dtype).eps) * abs(expected).max()
    np.testing.assert_allclose(operation(x).numpy(), expected, rtol=1e-3, atol=tolerance)
    ours = measure_seconds(lambda: dr.eval(operation(x)), dr.sync_thread, 3)
    theirs = measure_seconds(partial(torch_operation, torch_x), torch.cuda.synchronize, 3)
    print(f"{f'{name} {data.shape}':44}{ours * 1e3:8.3f} ms, PyTorch {theirs * 1e3:8.3f} ms", flush=True)


def create_data(*shape):
    return np.random.default_rng(0).uniform(size=shape).astype(np.float32)


def square_matrix(x):
    return x @ x


def print_operation_times():
    for shape in (1, 1 << 24), (1 << 16, 256):
        compare_operation("sort", create_data(*shape), partial(dr.sort, axis=1), lambda x: torch.sort(x)[0])
    compare_operation("cumsum", create_data(1 << 24), dr.cumsum, partial(torch.cumsum, dim=0))
    for length in 256, 4096:
        compare_operation("x @ x", create_data(length, length), square_matrix, square_matrix)
    compare_operation("rfft2", create_data(4096, 4096) - 0.5, xp.fft.rfft2, torch.fft.rfft2)
    data = create_data(2048, 2048)
    definite = data + data.T + 100 * np.eye(len(data), dtype=np.float32)
    for name in "cholesky", "inv", "eigvalsh":
        compare_operation(name, definite, getattr(xp.linalg, name), getattr(torch.linalg, name))
    for name, rule in ("plain", simplify), ("tensor cores", simplify_for_tensor_cores):
        GPU.rule = rule
        compare_operation(
            f"float16 x @ x, {name}", np.float16(create_data(4096, 4096)), square_matrix, square_matrix
        )


if __name__ == "__main__":
    print_host_times()
    print_operation_times()

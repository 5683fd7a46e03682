"""The main programs in PyTorch, under `torch.compile`. Those with per-lane loops have no port."""

import os

import torch
import workloads
from workloads import SIDE, M

DEVICE = "cuda" if os.environ.get("WORKLOAD_BACKEND") == "cuda" else "cpu"


def draw_uniform(*arguments):
    return torch.as_tensor(workloads.uniform(*arguments), device=DEVICE)


def build_job(function, *inputs):
    """Return a job that calls the compiled `function` and reads the elements that `workloads.probe` reads."""
    compiled = torch.compile(function, dynamic=False)

    def run():
        arrays = [array.flatten() for array in compiled(*inputs)]
        samples = [a if len(a) == 1 else a[[0, len(a) // 2 + 7, -1]] for a in arrays]
        return torch.cat(samples).tolist()

    return run


def fresnel_integral():
    def integrate(step):
        t = step * torch.arange(16 * M, device=DEVICE)
        return [t.square().sin().mean()]

    return build_job(integrate, torch.tensor(1 / (16 * M - 1), device=DEVICE))


def squared_error():
    return build_job(lambda x, y: [(x - y).square().sum()], draw_uniform(1, 16 * M), draw_uniform(2, 16 * M))


def stream():
    return build_job(lambda x, y: [2.5 * x + y], draw_uniform(1, 32 * M), draw_uniform(2, 32 * M))


def black_scholes():
    def compute_prices(spot, strike, years):
        spread, discounted = 0.3 * years.sqrt(), strike * (-0.02 * years).exp()
        d1 = ((spot / strike).log() + 0.065 * years) / spread
        call = spot * torch.special.ndtr(d1) - discounted * torch.special.ndtr(d1 - spread)
        return call, call + discounted - spot

    ranges = [(1, 20, 30), (2, 20, 30), (3, 0.5, 5)]
    return build_job(compute_prices, *(draw_uniform(seed, 4 * M, low, high) for seed, low, high in ranges))


def n_body():
    def compute_forces(*position):
        offsets = [p - p[:, None] for p in position]
        weight = (sum(offset.square() for offset in offsets) + 0.01).rsqrt() ** 3
        return [sum((offset * weight).sum(1).square() for offset in offsets).sqrt()]

    return build_job(compute_forces, *(draw_uniform(seed, 8 * SIDE) for seed in (1, 2, 3)))


def histogram():
    def accumulate(x, weight):
        return [torch.zeros(4096, device=DEVICE).index_add(0, (x * x * 4095.9).long(), weight)]

    return build_job(accumulate, draw_uniform(1, 8 * M), draw_uniform(2, 8 * M))


def mixture_gradient():
    def compute_loss(bumps, x, y):
        return (sum(a * (-((x - mu) * s).square()).exp() for a, mu, s in bumps) - y).square().mean()

    def differentiate(*arguments):
        gradient, loss = torch.func.grad_and_value(compute_loss)(*arguments)
        return [loss, *gradient.flatten()]

    bumps = torch.tensor([[0.8, k - 1.4, 1 + 0.2 * k] for k in range(4)], device=DEVICE)
    return build_job(differentiate, bumps, draw_uniform(1, 4 * M, -3, 3), draw_uniform(2, 4 * M))


def softmax_rows():
    return build_job(lambda logits: [512 * logits.softmax(1)], draw_uniform(1, (M // 128, 512), -4, 4))


def blur():
    def smooth(image):
        neighbours = image[:-2, 1:-1] + image[2:, 1:-1] + image[1:-1, :-2] + image[1:-1, 2:]
        return [0.5 * image[1:-1, 1:-1] + 0.125 * neighbours]

    return build_job(smooth, draw_uniform(1, (2 * SIDE, 2 * SIDE)))

"""Reverse mode through a divergent loop of about 100 steps on a million lanes: its time and its memory."""

import resource
import timeit

import jitarrays as dr
from jitarrays.llvm.ad import Float, UInt32

LANES = 1 << 20


def swing(stiffness, angle, steps):
    def step(i, angle, speed):
        speed = 0.99 * speed - 0.05 * stiffness * dr.sin(angle)
        return i + 1, angle + 0.05 * speed, speed

    return dr.while_loop((UInt32(0), Float(angle), Float(0)), lambda i, *_: i < steps, step)[1]


def main():
    angle, steps = dr.linspace(Float, -2, 2, LANES), 60 + dr.arange(UInt32, LANES) * 7919 % 81
    dr.eval(angle, steps)

    def job(with_gradient):
        stiffness, start = Float(1.5), Float(angle)
        if with_gradient:
            dr.enable_grad(stiffness, start)
        results = [dr.mean(dr.square(swing(stiffness, start, steps)))]
        if with_gradient:
            dr.backward(results[0])
            results += dr.grad([stiffness, start])
        dr.eval(results)
        dr.sync_thread()

    times, peaks = [], []
    for with_gradient in False, True:
        times.append(min(timeit.repeat(lambda flag=with_gradient: job(flag), number=1, repeat=7)))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(
        f"primal {times[0] * 1e3:.1f} ms; with gradients {times[1] * 1e3:.1f} ms ({times[1] / times[0]:.2f}x)"
    )
    print(f"gradients add {peaks[1] - peaks[0]:.0f} MB; all steps together hold {LANES * 100 * 8 >> 20} MB")


if __name__ == "__main__":
    main()

"""Inverse rendering: find a ball from its picture, by differentiating through a ray-marching loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tqdm import trange

import jitarrays as dr

SIDE = 96
STEPS = 200
TRUTH = {"x": 0.3, "y": -0.2, "radius": 0.7, "glow": 0.9}
GUESS = {"x": -0.2, "y": 0.2, "radius": 0.45, "glow": 0.5}


def render(ball: Mapping[str, Any]) -> Any:
    """A glowing ball with a soft surface. Each ray marches until it is absorbed or has passed."""
    Float, Array3f = dr.auto.ad.Float, dr.auto.ad.Array3f
    u, v = dr.meshgrid(dr.linspace(Float, -0.5, 0.5, SIDE), dr.linspace(Float, -0.5, 0.5, SIDE))
    eye, direction = Array3f(0, 0, -3), dr.normalize(Array3f(u, v, 1))

    def march(t: Any, visibility: Any, light: Any) -> tuple[Any, Any, Any]:
        offset = eye + direction * t - Array3f(ball["x"], ball["y"], 0)
        depth = ball["radius"] - dr.norm(offset)
        absorbed = visibility * 0.3 / (1 + dr.exp(-12 * depth))
        shade = 0.6 + 0.4 * dr.normalize(offset).y
        return t + 0.05, visibility - absorbed, light + absorbed * shade * ball["glow"]

    def continues(t: Any, visibility: Any, light: Any) -> Any:
        return (t < 4.5) & (visibility > 1e-3)

    return dr.while_loop((Float(1.5), Float(1), Float(0)), continues, march)[2]


def run() -> bool:
    """Fit the ball, print the result, and tell whether it is the true one."""
    Float = dr.auto.ad.Float
    print(f"Recovering a ball from a {SIDE} x {SIDE} picture, through a ray-marching loop")
    picture = render(TRUTH)
    dr.eval(picture)
    ball = dr.opt.Adam(lr=0.03, params={name: Float(value) for name, value in GUESS.items()})
    for _ in (progress := trange(STEPS, unit="step")):
        loss = dr.mean(dr.square(render(ball) - picture))
        dr.backward(loss)
        dr.schedule(loss)
        ball.step()
        progress.set_postfix(loss=f"{loss[0]:.1e}", refresh=False)
    for name, value in TRUTH.items():
        print(f"  {name:7} guessed {GUESS[name]:6.3f}   found {ball[name][0]:6.3f}   true {value:6.3f}")
    return all(abs(ball[name][0] - value) < 0.01 for name, value in TRUTH.items())

"""Line integrals through a tensor whose samples lie on the corners of the cells."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir import loops, memory
from codegen.ir.dtypes import UINT32
from codegen.ir.node import TRACKED, Node, common_size, constant, extent
from codegen.ir.ops import EQ, SELECT, both, cast, detach
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.dda import formulas
from jitarrays.dda.formulas import Nodes
from jitarrays.dda.traversal import GridRay, choose_vector_type
from jitarrays.operations.vectors import norm
from jitarrays.runtime.flags import JitFlag, flag
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing import regions


class _Volume:
    """A ray through the multilinear interpolant of `vol`."""

    def __init__(self, ray_o: Any, ray_d: Any, ray_max: Any, grid_min: Any, grid_max: Any, vol: Any) -> None:
        if not isinstance(vol, Tensor) or not vol.dtype.is_float:
            raise OperandError(f"vol must be a floating-point tensor, not {get_type_name(type(vol))}.")
        vector = choose_vector_type(
            [ray_max, vol], ray_o=ray_o, ray_d=ray_d, grid_min=grid_min, grid_max=grid_max
        )
        if vol.ndim != len(ray_o) or not 1 <= vol.ndim <= 3 or min(vol.shape) < 2:
            raise OperandError(
                f"ray_o has the shape ({len(ray_o)},) and vol has the shape {vol.shape}, but vol needs one "
                "axis of at least 2 samples for each of 1 to 3 components."
            )
        lengths = vol.shape[::-1]
        self.ray = ray = GridRay(vector, ray_max, [n - 1 for n in lengths], ray_o, ray_d, grid_min, grid_max)
        self._speed, self._samples = ray.get_node(norm(vector(ray_d)), ray.dtype), vol.parts(whole=True)[0]
        self._strides = [extent(math.prod(lengths[:axis])) for axis in range(1, vol.ndim)]
        self.is_ray_tracked = any(x.flags & TRACKED for x in (ray.t_end, *ray.origin))

    def read_corners(self, cell: Nodes, active: Node) -> list[Node]:
        """The samples around `cell`, with x varying fastest."""
        first, *others = [cast(component, UINT32) for component in cell]
        for component, stride in zip(others, self._strides, strict=True):
            first += component * stride
        indices = [first]
        for stride in [*self._strides[::-1], constant(UINT32, 1)]:
            indices = [corner for start in indices for corner in (start, start + stride)]
        return [cast(memory.gather(self._samples, i, active), self.ray.dtype) for i in indices]

    def integrate_cell(self, active: Node, t_in: Node, t_out: Node, cell: Nodes) -> Node:
        """The integral over `t` from `t_in` to `t_out`."""
        corners = self.read_corners(cell, active)
        return formulas.integrate_cell(t_in, t_out, *cell, *self.ray.origin, *self.ray.direction, *corners)

    def run_loop(self, initial: Nodes, step: Any) -> Node:
        """The last element of the final state of a symbolic loop, whose first element is its mask."""
        initial = both(initial[0], regions.get_active_mask()), *initial[1:]
        total = loops.build_loop(initial, ["lanes"] * len(initial), common_size(initial, "integrate"), step)[
            -1
        ]
        return total if self.is_ray_tracked or self._samples.flags & TRACKED else detach(total)

    def convert_to_arc_length(self, total: Node) -> Any:
        """The result for the user, from an integral over `t`."""
        return self.ray.make_arrays([total * SELECT(self.ray.t_end > 0, self._speed, 0)])[0]


@operation
def integrate(
    ray_o: Any,
    ray_d: Any,
    ray_max: Any,
    grid_min: Any,
    grid_max: Any,
    vol: Any,
    active: Any = None,
    mode: str | None = None,
) -> Any:
    """The exact integral over arc length of the multilinear interpolant of `vol`, along a ray as in `dda`.

    `vol` has one to three axes. Its first and last samples lie on `grid_min` and `grid_max`.
    """
    volume = _Volume(ray_o, ray_d, ray_max, grid_min, grid_max, vol)
    ray, zero, active = volume.ray, constant(volume.ray.dtype, 0), True if active is None else active

    def advance(state: Nodes) -> Nodes:
        is_active, t_in, *cell, total = state
        next_state = ray.leave_cell(cell)
        t_in = t_in if volume.is_ray_tracked else detach(t_in)
        return *next_state, total + volume.integrate_cell(is_active, t_in, next_state[1], cell)

    def add_cell(total: Any, *interval: Any) -> tuple[Any, bool]:
        return total + ray.make_arrays([volume.integrate_cell(*interval)])[0], True

    if mode == "symbolic" or (mode is None and flag(JitFlag.SymbolicLoops)):
        # No user code runs in this loop, so it needs none of the checks of `while_loop`.
        total = volume.run_loop([*ray.get_initial_state(active), zero], advance)
    else:
        total = ray.get_node(ray.traverse(add_cell, ray.make_arrays([zero])[0], active, mode), ray.dtype)
    return volume.convert_to_arc_length(total)


@operation
def integrate_ref(
    ray_o: Any, ray_d: Any, ray_max: Any, grid_min: Any, grid_max: Any, vol: Any, n_samples: int
) -> Any:
    """An approximation of `integrate` by the trapezoid rule, with `n_samples` samples inside the grid."""
    if not 2 <= n_samples <= 2**24:
        raise OperandError(f"n_samples must be from 2 to {2**24}, not {n_samples}.")
    volume = _Volume(ray_o, ray_d, ray_max, grid_min, grid_max, vol)
    ray, last = volume.ray, extent(n_samples - 1)
    spacing = ray.t_end / cast(last, ray.dtype)

    def add_sample(state: Nodes) -> Nodes:
        is_active, sample, total = state
        position, cell = ray.locate_point(spacing * cast(sample, ray.dtype), ray.origin)
        fractions = [x - cast(corner, ray.dtype) for x, corner in zip(position, cell, strict=True)]
        value = formulas.interpolate_corners(volume.read_corners(cell, is_active), fractions)
        return sample < last, sample + 1, total + SELECT(EQ(sample, 0) | EQ(sample, last), 0.5 * value, value)

    initial = ray.t_end > 0, constant(UINT32, 0), constant(ray.dtype, 0)
    return volume.convert_to_arc_length(volume.run_loop(initial, add_sample) * spacing)

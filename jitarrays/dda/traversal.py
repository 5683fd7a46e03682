"""Rays in a grid, and the loop over the cells that they cross."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from codegen.ir.dtypes import BOOL, FLOAT32, INT32, UINT32
from codegen.ir.node import Node, constant
from codegen.ir.ops import both
from codegen.reference import interpret
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, get_retyped_class
from jitarrays.arrays.construction import make_literal
from jitarrays.arrays.descriptor import VECTOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import join
from jitarrays.arrays.promotion import promote
from jitarrays.control.loops import while_loop
from jitarrays.dda import formulas
from jitarrays.dda.formulas import Nodes
from jitarrays.tensors.tensor import HOST
from jitarrays.tracing.objects import cache_by_class


def choose_vector_type(other_operands: Sequence[Any], **vectors: Any) -> Any:
    """The floating-point vector class that all operands promote to. `vectors` must have one length."""
    origin = vectors["ray_o"]
    if not (isinstance(origin, Nested) and origin.descriptor[2:4] == (VECTOR, origin.descriptor.shape[:1])):
        raise OperandError(f"ray_o must be a vector, such as an Array3f, not {get_type_name(type(origin))}.")
    for name, vector in vectors.items():
        if isinstance(vector, (Nested, tuple, list)) and len(vector) != len(origin):
            raise OperandError(f"{name} has the shape ({len(vector)},), but ray_o has ({len(origin)},).")
    arrays = [x for x in (*vectors.values(), *other_operands) if isinstance(x, ArrayBase)]
    return _promote_to_vector(len(origin), *map(type, arrays))


@cache_by_class
def _promote_to_vector(length: int, *classes: Any) -> Any:
    common = promote([class_of(cls.descriptor._replace(kind=VECTOR, shape=(1,)))() for cls in classes])
    return class_of(common.with_shape((length,)).with_dtype(join(common.dtype, FLOAT32)))


class GridRay:
    """The nodes of `origin + t * direction` for `t` in [0, t_end]: the part of a ray within unit cells."""

    def __init__(self, vector_type: Any, ray_max: Any, resolution: Any, *ray_and_bounds: Any) -> None:
        """`ray_and_bounds` are the user's `ray_o`, `ray_d`, `grid_min` and `grid_max`."""
        self.vector_type, self.dtype = vector_type, vector_type.descriptor.dtype
        self.resolution = self.get_components(resolution)
        axes = map(formulas.transform_ray, *map(self.get_components, ray_and_bounds), self.resolution)
        origin, self.direction = zip(*axes, strict=True)
        limit = self.get_node(ray_max, self.dtype)
        t_start, self.t_end = formulas.clip_ray(limit, *origin, *self.direction, *self.resolution)
        self.origin, self.first_cell = self.locate_point(t_start, origin)

    def locate_point(self, t: Node, origin: Nodes) -> tuple[Nodes, Nodes]:
        """The point `origin + t * direction`, and its cell."""
        axes = zip(origin, self.direction, self.resolution, strict=True)
        position, cell = zip(*[formulas.locate_point(t, *axis) for axis in axes], strict=True)
        return position, cell

    def get_node(self, value: Any, dtype: Any) -> Node:
        """The node of a flat array or a number."""
        cls = get_retyped_class(self.vector_type, dtype).value_type
        return cls(value).node if issubclass(cls, Flat) else make_literal(dtype, value)

    def get_components(self, vector: Any) -> list[Node]:
        """The nodes of a vector."""
        components = self.vector_type(vector).components
        return [x.node if isinstance(x, Flat) else make_literal(self.dtype, x) for x in components]

    def make_arrays(self, nodes: Nodes) -> list[Any]:
        """Flat arrays, or Python numbers for a `scalar` ray."""
        if self.vector_type.descriptor.is_jit:
            return [get_retyped_class(self.vector_type.value_type, node.dtype).of(node) for node in nodes]
        return [value.item() for value in interpret(nodes, get_backend(HOST).download)]

    def get_initial_state(self, active: Any) -> list[Node]:
        """Whether a lane visits a cell, the `t` at which it enters, and the cell."""
        return [both(self.get_node(active, BOOL), self.t_end > 0), constant(self.dtype, 0), *self.first_cell]

    def leave_cell(self, cell: Nodes) -> Nodes:
        """The state after `cell`."""
        return formulas.leave_cell(self.t_end, *cell, *self.origin, *self.direction, *self.resolution)

    def traverse(self, visit: Callable[..., Any], state: Any, active: Any, mode: str | None) -> Any:
        """Call `state, proceed = visit(state, active, t_in, t_out, cell)`, with nodes, in a `while_loop`."""

        def advance(active: Any, t: Any, cell: list[Any], state: Any) -> tuple[Any, ...]:
            indices = [self.get_node(index, INT32) for index in cell]
            next_state = self.leave_cell(indices)
            nodes = self.get_node(active, BOOL), self.get_node(t, self.dtype), next_state[1], indices
            state, proceed = visit(state, *nodes)
            is_inside, t, *cell = self.make_arrays(next_state)
            return is_inside & proceed, t, cell, state

        active, t, *cell = self.make_arrays(self.get_initial_state(active))
        labels = "active", "t", "cell", "state"
        return while_loop((active, t, cell, state), lambda active, *_: active, advance, labels, mode=mode)[-1]


@operation
def dda(
    ray_o: Any,
    ray_d: Any,
    ray_max: Any,
    grid_res: Any,
    grid_min: Any,
    grid_max: Any,
    func: Callable[..., tuple[Any, Any]],
    state: Any,
    active: Any = True,
    mode: str | None = None,
    max_iterations: int | None = None,
) -> Any:
    """Visit the cells that `ray_o + t * ray_d` crosses for `t` in [0, ray_max], and return the last state.

    Each visit is `state, proceed = func(state, index, entry, exit, active)`, where `entry` and `exit` are
    positions in [0, 1] within the cell. `mode` is that of `while_loop`; `max_iterations` has no effect.
    """
    vector = choose_vector_type(
        [ray_max, active], ray_o=ray_o, ray_d=ray_d, grid_min=grid_min, grid_max=grid_max, grid_res=grid_res
    )
    ray = GridRay(vector, ray_max, vector(grid_res).components[::-1], ray_o, ray_d, grid_min, grid_max)
    is_integer = isinstance(grid_res, ArrayBase) and grid_res.descriptor.dtype.is_integer
    index_type = get_retyped_class(vector, grid_res.descriptor.dtype if is_integer else UINT32)

    def visit(state: Any, active: Node, t_in: Node, t_out: Node, cell: Nodes) -> Any:
        axes = list(zip(cell, ray.origin, ray.direction, strict=True))
        ends = [[formulas.locate_in_cell(t, *axis) for axis in axes] for t in (t_in, t_out)]
        entry, exit, index, (mask,) = map(ray.make_arrays, (*ends, cell[::-1], [active]))
        result = func(state, index_type(index), vector(entry), vector(exit), mask)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise OperandError(
                f"func must return a pair (state, proceed), not {get_type_name(type(result))}."
            )
        return result

    return ray.traverse(visit, state, active, mode)

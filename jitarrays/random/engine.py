"""What the generators share: one class for each variant, and formulas on nodes that serve them all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import SYMBOLIC, Node, constant
from codegen.ir.ops import SELECT
from codegen.reference import interpret
from jitarrays.arrays.access import to_mask_node, to_operand_node
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.construction import make_literal, to_plain_data
from jitarrays.arrays.descriptor import Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category, promote
from jitarrays.pickling import Picklable
from jitarrays.tracing import regions
from jitarrays.tracing.recording import apply_symbolically


def to_integer_node(variant: Descriptor, dtype: DType, value: Any) -> Node:
    """The node of a seed or a counter. Python's integers wrap round, as those in arrays do."""
    if isinstance(value, Flat) and value.dtype is dtype and value.descriptor.backend == variant.backend:
        return value.node
    if category(type(value)) is int:
        return make_literal(dtype, apply_symbolically(int, value) % (1 << dtype.bits))
    if not isinstance(value, ArrayBase):
        value = to_plain_data(value)
    if not variant.is_jit or value.dtype.kind not in "iu":
        expected = "an integer or an array of integers" if variant.is_jit else "an integer"
        raise OperandError(f"A seed, a counter or a number of steps must be {expected}.")
    return to_operand_node(class_of(variant.with_dtype(dtype)), value)


def get_result_descriptor(cls: Any, kinds: str) -> Descriptor:
    """The descriptor of a class of results, whose dtype must be of one of `kinds`."""
    descriptor = getattr(cls, "descriptor", None) if isinstance(cls, type) else None
    descriptor = promote([cls()]) if cls is float or cls is int else descriptor
    if descriptor is None or descriptor.dtype.kind not in kinds:
        expected = "floats, such as Float" if kinds == "f" else "integers, such as UInt32"
        raise OperandError(f"The dtype must be a class of {expected}, not {cls!r}.")
    return descriptor


@cache
def _get_flat_class(variant: Descriptor, dtype: DType) -> Any:
    return class_of(variant.with_shape(()).with_dtype(dtype))


def wrap_nodes(variant: Descriptor, nodes: Sequence[Node]) -> list[Any]:
    """Flat arrays for `nodes`; in `scalar`, Python numbers."""
    if variant.is_jit:
        return [_get_flat_class(variant, node.dtype).of(node) for node in nodes]
    return [data.item() for data in interpret(nodes, np.asarray)]


class Engine(Picklable):
    """A generator whose state is in the fields of `DRJIT_STRUCT`, so that it can be loop state."""

    variant: ClassVar[Descriptor]  # of a flat array
    DRJIT_STRUCT: ClassVar[dict[str, Any]]

    @classmethod
    def fields(cls, variant: Descriptor) -> dict[str, Any]:
        """The class of each field in a variant."""
        raise NotImplementedError

    @classmethod
    def in_variant(cls, variant: Descriptor) -> type:
        """The subclass for a variant."""
        namespace = {"__module__": variant.module, "__doc__": cls.__doc__, "variant": variant}
        return type(cls.__name__, (cls,), namespace | {"DRJIT_STRUCT": cls.fields(variant)})

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            regions.open_regions()
            and isinstance(old := vars(self).get(name), Flat)
            and not old.node.flags & SYMBOLIC
        ):
            regions.require_temporary(self)
        super().__setattr__(name, value)

    def _copy_from(self, other: Engine) -> None:
        for name, cls in self.DRJIT_STRUCT.items():
            setattr(self, name, cls(getattr(other, name)))

    def _wrap_node(self, node: Node) -> Any:
        return wrap_nodes(self.variant, [node])[0]

    def _where(self, mask: Any, new: Node, old: Node) -> Node:
        if mask is True:
            return new
        is_jit = self.variant.is_jit
        return SELECT(
            to_mask_node(class_of(self.variant), mask) if is_jit else constant(BOOL, bool(mask)), new, old
        )

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)}" for name in self.DRJIT_STRUCT)
        return f"{type(self).__name__}[{fields}]"

"""Applying the lowering rules until only primitives remain."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from codegen.ir.dtypes import FLOAT16, FLOAT32
from codegen.ir.memory import INSIDE, STRIDED
from codegen.ir.node import Node
from codegen.ir.ops import CAST, COPYSIGN, FMA, SELECT, cast
from codegen.kernel.kernel import Kernel
from codegen.lowering import functions
from codegen.lowering.affine_strips import specialize_indices
from codegen.lowering.arithmetic import FLOAT_RULES, INTEGER_RULES, MASK_RULES, lower_cast
from codegen.lowering.low_precision import copy_half_sign, fma_to_odd
from codegen.lowering.primitives import Features
from codegen.lowering.views import lower_inside, lower_strided
from codegen.passes.branch_conversion import convert_selects_to_branches
from codegen.passes.simplify import Rewriter

_RULES = {
    "b": MASK_RULES,
    "i": INTEGER_RULES,
    "u": INTEGER_RULES,
    "f": FLOAT_RULES | functions.RULES | functions.FLOAT_DIVISIONS,
}


def _expand(features: Features, node: Node) -> Node | None:
    op = node.op
    if op is CAST:
        return lower_cast(features, node.args[0], node.dtype)
    if op is STRIDED:
        return lower_strided(features, node)
    if op is INSIDE and op not in features.native:
        return lower_inside(node)
    if not op.arity:
        return None
    dtype = node.args[-1].dtype
    if dtype is FLOAT16 and op is COPYSIGN:
        return copy_half_sign(*node.args)
    if dtype.is_low_precision and op is not SELECT:
        widened = [cast(arg, FLOAT32) for arg in node.args]
        return cast(fma_to_odd(*widened) if op is FMA else op(*widened), node.dtype)
    rule = None if op in features.native else _RULES[dtype.kind].get(op)
    return rule(features, *node.args) if rule else None


def lower(roots: Iterable[Node], features: Features) -> dict[Node, Node]:
    """Map each node to one that uses only what the target has."""
    return Rewriter(partial(_expand, features)).graph(roots)


def lower_kernel(kernel: Kernel, features: Features, may_specialize: bool = False) -> Kernel:
    """The same kernel, using only what the target has, and AFFINE nodes if `may_specialize`."""
    kernel = kernel.replace_nodes(convert_selects_to_branches(kernel.roots))
    if may_specialize and (specialized := specialize_indices(kernel.roots)):
        kernel = kernel.replace_nodes(specialized)
    return kernel.replace_nodes(lower(kernel.roots, features))

"""Half-precision layers of networks, which a warp of a fused kernel multiplies on tensor cores."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from codegen.cuda.access import Memory
from codegen.cuda.builder import Builder
from codegen.ir.dtypes import BFLOAT16, FLOAT16, DType
from codegen.ir.macros import Macro
from codegen.ir.node import EXTERNAL, Node
from ptx_templates import macros

HALF_TYPES = {FLOAT16: "f16", BFLOAT16: "bf16"}
MAX_INPUT_WIDTH = 256  # a thread holds its vector in half as many registers


class Layer(NamedTuple):
    """`weights @ x + bias`, for a local array `x`."""

    dtype: DType
    width: int
    input_width: int
    weight_layout: tuple[int, int, int]  # offset, row stride, column stride
    bias_layout: tuple[int, int] | None  # offset, stride


@lru_cache(4096)
def get_layer_macro(layer: Layer) -> Macro:
    """A macro of `x`, the weights and any bias. It has no expansion, and so reaches `emit_layer`."""
    no_expansion: Any = None
    return Macro("layer", lambda *operands: no_expansion, is_loop=True, operator=layer)


def emit_layer(b: Builder, node: Node, result: Memory, *operands: Memory) -> None:
    """Write the layer of the MACRO `node` into the local array `result`."""
    layer = node.attr.operator
    offset, row_stride, column_stride = layer.weight_layout
    has_whole_accesses = column_stride == 1 and not (offset % 4 or row_stride % 4 or layer.input_width % 4)
    is_aligned = has_whole_accesses and node.args[1].op is not EXTERNAL
    b.emit(macros("tensor_cores").layer(layer, HALF_TYPES[layer.dtype], is_aligned, result, *operands))
    b.target = "sm_80"

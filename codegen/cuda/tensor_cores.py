"""Finding the half-precision products of a graph, and running them on tensor cores.

The graph widens half-precision operands to float32 before it multiplies them. Their products are exact there,
as they are in a tensor core, so the two differ only in how they round the sum.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, NamedTuple

from codegen.cuda import matmul
from codegen.cuda.builder import Builder
from codegen.cuda.device import Grid, get_device
from codegen.cuda.driver import Unavailable
from codegen.cuda.function import Function, load_function
from codegen.cuda.launch import get_reduction_kernel
from codegen.cuda.layers import HALF_TYPES, MAX_INPUT_WIDTH, Layer, get_layer_macro
from codegen.cuda.layout import ACCESS_BYTES
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.parameters import Parameters
from codegen.ir.dtypes import FLOAT32, UINT32, UINT64, DType
from codegen.ir.loops import RESULT
from codegen.ir.macros import MACRO
from codegen.ir.memory import GATHER, LIBRARY_CALL, LOCAL
from codegen.ir.node import MAX_SIZE, SYMBOLIC, Node, ceil_div, make
from codegen.ir.ops import ADD, CAST
from codegen.library.matmul import Matmul, MatmulShape
from codegen.passes.simplify import MATERIALIZE, simplify
from ptx_templates import indented, macros

MIN_CAPABILITY = (8, 0)
_TILE, _TILE_K_SIZE, _THREADS = 128, 32, 256  # as in the template
_MIN_TILE_ELEMENTS = 64  # with fewer results in a tile, a reduction is faster
_MIN_SPLIT_K_SIZE = 256

_PARAMETERS = Parameters(
    dict.fromkeys(("a", "b", "result"), UINT64)
    | dict.fromkeys(("batch", "rows", "k_size", "columns", "split_k_size"), UINT32)
    | dict.fromkeys(("tiles_down", "tiles_across"), UINT32)
)


@dataclass(frozen=True)
class HalfMatmul(Matmul):
    """A product of half-precision operands, with a float32 result."""


def simplify_for_tensor_cores(node: Node) -> Node | None:
    """`simplify`, but products and layers get half-precision operands if the GPU has tensor cores."""
    rule = _RULES.get(node.op)
    replacement = rule(node, *node.args) if rule else None
    return replacement if replacement and _has_tensor_cores() else simplify(node)


def _has_tensor_cores() -> bool:
    try:
        return get_device().capability >= MIN_CAPABILITY
    except Unavailable:  # the text of a kernel needs no GPU
        return True


def _find_half_operand(node: Node) -> Node:
    """The half-precision operand that `node` widens to float32, or else `node`."""
    is_widened = node.op is CAST and node.dtype is FLOAT32 and node.args[0].dtype in HALF_TYPES
    return node.args[0] if is_widened and node.args[0].size == node.size else node


def _widen_after_gather(node: Node, source: Node, *operands: Node) -> Node | None:
    """This lets a product see through a view of a widened array."""
    half = _find_half_operand(source)
    if half is source or source.flags & SYMBOLIC:
        return None
    return make(CAST, FLOAT32, node.size, (make(GATHER, half.dtype, node.size, (half, *operands)),))


def _rewrite_half_matmul(node: Node, *operands: Node) -> Node | None:
    if type(node.attr) is not Matmul:
        return None
    a, b = map(_find_half_operand, operands[:2])
    if a.dtype is not b.dtype or a.dtype not in HALF_TYPES:
        return None
    library_call = HalfMatmul(**asdict(node.attr))
    return make(LIBRARY_CALL, FLOAT32, node.size, (a, b, *operands[2:]), library_call)


def _rewrite_half_layer(node: Node, x: Node, *tables: Node) -> Node | None:
    if node.attr.name != "affine" or x.op is LOCAL:
        return None
    layer = Layer(*(getattr(node.attr.operator, name) for name in Layer._fields))
    weights, *biases = map(_find_half_operand, tables)
    if layer.dtype not in HALF_TYPES or weights.dtype is not layer.dtype:
        return None
    if layer.input_width > MAX_INPUT_WIDTH or any(
        bias.dtype not in (layer.dtype, FLOAT32) for bias in biases
    ):
        return None
    stored = [make(MATERIALIZE, table.dtype, table.size, (table,)) for table in (weights, *biases)]
    return make(MACRO, node.dtype, node.size, (x, *stored), get_layer_macro(layer))


def _renumber_layer_result(node: Node, source: Node) -> Node | None:
    """Unlike the loop that it replaces, a layer has only one result."""
    if source.op is not MACRO or node.attr[0] == 0:
        return None
    return make(RESULT, node.dtype, node.size, (source,), (0, node.attr[1]))


_RULES: dict[Any, Any] = {
    GATHER: _widen_after_gather,
    LIBRARY_CALL: _rewrite_half_matmul,
    MACRO: _rewrite_half_layer,
    RESULT: _renumber_layer_result,
}


class Operand(NamedTuple):
    """How the template reads a matrix."""

    name: str
    is_k_last: bool
    is_aligned: bool  # its rows consist of whole vector accesses

    @property
    def pitch(self) -> int:
        """The bytes between two rows of its tile in shared memory."""
        return 2 * (_TILE_K_SIZE if self.is_k_last else _TILE) + ACCESS_BYTES


def multiply_matrices(library_call: HalfMatmul, size: int, a: Any, b: Any, *extents: int) -> DeviceBuffer:
    """The products. Where there are too few tiles to fill the GPU, several blocks split K."""
    batch, rows, k_size, columns = shape = MatmulShape(*extents)
    b = matmul.clear_zero_lanes(a, b, shape) if library_call.skips_zero_lanes else b
    down, across = ceil_div(rows, _TILE), ceil_div(columns, _TILE)
    tiles = batch * down * across
    if size < _MIN_TILE_ELEMENTS * tiles and size * k_size <= MAX_SIZE:
        return matmul.multiply_by_reduction(library_call, a, b, shape)
    max_splits = max(min(2 * get_device().multiprocessors // tiles, k_size // _MIN_SPLIT_K_SIZE), 1)
    split_k_size = ceil_div(k_size, max_splits * _TILE_K_SIZE) * _TILE_K_SIZE
    splits = ceil_div(k_size, split_k_size)

    def describe_operand(name: str, buffer: Any, is_k_last: bool, breadth: int) -> Operand:
        row_bytes = 2 * (k_size if is_k_last else breadth)
        return Operand(name, is_k_last, not (row_bytes % ACCESS_BYTES or buffer.address % ACCESS_BYTES))

    function = _get_function(
        a.dtype,
        describe_operand("a", a, not library_call.transpose_a, rows),
        describe_operand("b", b, library_call.transpose_b, columns),
    )
    sums = DeviceBuffer(FLOAT32, splits * size)
    function.launch(Grid(splits * tiles, _THREADS), [a, b, sums], [*shape, split_k_size, down, across], sums)
    if splits == 1:
        return sums
    return get_reduction_kernel(ADD, FLOAT32, "columns").launch(sums.size, (splits, size), [sums], ())[0]


def render_product(dtype: DType, a: Operand, b: Operand) -> str:
    """The text of the product kernel."""
    return indented(macros("tensor_cores").product(Builder(), _PARAMETERS, HALF_TYPES[dtype], a, b))


@cache
def _get_function(dtype: DType, a: Operand, b: Operand) -> Function:
    return load_function(render_product(dtype, a, b), _PARAMETERS)

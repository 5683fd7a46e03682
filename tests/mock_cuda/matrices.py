"""The warp-level matrix instructions: `mma.sync` of shape m16n8k16, and `ldmatrix`.

Both distribute 8 by 8 matrices over a warp in the same way: in row-major order, two elements to a lane. The
fragments of `mma.sync` are grids of such matrices, in column-major order. B is distributed as its transpose.
"""

import numpy as np

from .access import broadcast_to_threads, check_race, locate_accesses
from .decoder import HALVES, instruction
from .errors import PtxError
from .parser import TYPES


def require_whole_warps(d):
    """Make a `.sync.aligned` instruction wait for all 32 threads of a warp, none of which may have exited."""
    d.need("sync")
    d.need("aligned")
    d.step.gate = lambda m, threads: np.bincount(threads >> 5)[threads >> 5] == 32


def assemble_matrix(fragments, block_rows):
    """Each warp's matrix, from an array of shape (8 by 8 blocks, threads, 2)."""
    blocks = fragments.reshape(-1, block_rows, fragments.shape[1] // 32, 8, 8)
    return np.block([list(row) for row in blocks.swapaxes(0, 1)])


@instruction("mma")
def multiply_accumulate(d):
    require_whole_warps(d)
    type = d.modifiers[-2] if d.modifiers[1:] else None
    if type not in HALVES or d.modifiers != ["m16n8k16", "row", "col", "f32", type, type, "f32"]:
        raise PtxError("only mma.m16n8k16.row.col with float32 accumulators is implemented")
    d.modifiers.clear()
    results, a, b, c = map(d.vector, d.take(4), (4, 4, 2, 4))
    a, b = ([d.source(name, "b32") for name in names] for names in (a, b))
    c, writers = [d.source(name, "f32") for name in c], [d.destination(name, "f32") for name in results]

    def run(m, at):
        def read(readers):
            return np.stack([broadcast_to_threads(reader(m, at), m.threads[at]) for reader in readers])

        left, right = (read(x)[..., None].view(TYPES[type]).astype(np.float64) for x in (a, b))
        total = assemble_matrix(read(c).reshape(2, 2, -1).swapaxes(1, 2), 2)
        total = total + np.einsum("wmk,wnk->wmn", assemble_matrix(left, 2), assemble_matrix(right, 1))
        fragments = total.reshape(-1, 2, 32, 2).transpose(1, 3, 0, 2).reshape(4, -1)
        for write, values in zip(writers, fragments, strict=True):
            write(m, at, values)

    return run


@instruction("ldmatrix")
def load_matrices(d):
    require_whole_warps(d)
    _, count, is_transposed = d.need("m8n8"), int(d.need("x1", "x2", "x4")[1]), d.option("trans")
    space, _ = d.need("shared"), d.need("b16")
    results, operand = d.take(2)
    writers = [d.destination(name, "b32") for name in d.vector(results, count)]
    address, _ = d.address(operand, space)

    def run(m, at):
        threads = m.threads[at]
        has_row = threads % 32 < 8 * count  # lane 8 * i + j gives the address of row j of matrix i
        addresses, threads = broadcast_to_threads(address(m, at), threads)[has_row], threads[has_row]
        rows = np.empty(len(threads), "V16")
        for _, allocation, which, offsets in locate_accesses(m, space, addresses, threads, 16):
            check_race(m, allocation, offsets // 16, 16, threads[which], False)
            rows[which] = allocation.data.view("V16")[offsets // 16]
        matrices = rows.view(np.uint16).reshape(-1, count, 8, 8).swapaxes(0, 1)
        for write, matrix in zip(writers, matrices.mT if is_transposed else matrices, strict=True):
            write(m, at, matrix.flatten().view(np.uint32))

    return run

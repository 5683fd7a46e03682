"""Code for other processors."""

import re

import pytest

from codegen.ir import elementary, memory, ops
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from codegen.ir.loops import Local
from codegen.ir.node import Op
from codegen.llvm import jit
from codegen.llvm.backend import CPU
from codegen.llvm.kernel_emitter import KernelEmitter
from codegen.llvm.slow_paths import SlowPath
from codegen.llvm.target import Target, get_host_target
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import REAL_TYPES, build_loop, check_index, draw_integers

AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon,+fp-armv8")


@pytest.mark.skipif(not get_host_target().is_x86, reason="names x86 registers")
def test_the_settings_choose_the_registers(processor):
    text = CPU.source(list_kernels([draw_integers(99, dtype=FLOAT32) * 3])[0], "asm")
    assert max(re.findall(r"%([xyz])mm", text)) == {"avx512": "z", "avx2": "y", "generic": "x"}[processor]


def assert_compiles_for_aarch64(nodes):
    """To vector code that calls nothing but our own slow paths and helpers."""
    for kernel in list_kernels(nodes):
        frame = KernelEmitter(kernel, AARCH64)
        slow = [SlowPath(name, *what, AARCH64) for name, what in frame.subroutines.items()]
        sources = [code.source for code in (frame, *slow)] + [helper.source() for helper in frame.b.helpers]
        text = "".join(jit.compile_to_assembly(source, AARCH64) for source in sources)
        assert re.search(r"\bq\d+\b|\bv\d+\.", text)
        assert all(
            name.startswith(("slow.", "fetch.", "update.", "report."))
            for name in re.findall(r"\bbl\s+(\S+)", text)
        )


@pytest.mark.parametrize("dtype", [t for t in REAL_TYPES if "float8" not in t.name], ids=str)
def test_every_op_compiles_for_aarch64(dtype):
    operands = [draw_integers(99, dtype=dtype, seed=seed) for seed in range(3)]
    table = [op for op in vars(ops).values() if isinstance(op, Op) and op is not ops.SELECT]
    if dtype.bits >= 32:
        table += [op for op in vars(elementary).values() if isinstance(op, Op) and 4 < op.cost < 100]
    results = [op(*operands[: op.arity]) for op in table if dtype.kind in op.accepts]
    assert_compiles_for_aarch64(results + [ops.cast(operands[0], other) for other in REAL_TYPES])


def test_memory_accesses_and_loops_compile_for_aarch64():
    at, mask, x = draw_integers(99), draw_integers(99, 2, BOOL), draw_integers(99, dtype=FLOAT32)
    tape = memory.make_local(UINT32, None)
    (tape,) = build_loop(
        at, [tape], lambda active, i, tape: [memory.write(tape, i, i, active)], [Local(None)]
    )
    assert_compiles_for_aarch64([
        memory.gather(x, *check_index(memory.read(tape, at, mask), 99, mask)),
        memory.scatter(x, x, at, mask, ops.ADD),
        memory.scatter(memory.scatter(x, x, at * 2, mask), x, at * 2 + 1, mask),
        memory.gather(x, at * 2, mask) + memory.gather(x, at * 2 + 1, mask),
        memory.view(x, (3, 33), (1, 3)),
        memory.view(draw_integers(7 << 11), (1 << 11, 7), (7, -1), 6),
        *memory.make_atomic("exchange", at, at, mask, at),
        *(memory.reduce(op, x, shape) for op in (ops.ADD, ops.MINIMUM) for shape in (None, (3, 11, 3))),
    ])  # fmt: skip

"""The processor to compile for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache, cached_property

from codegen.ir.memory import INSIDE
from codegen.llvm import x86
from codegen.lowering.primitives import STRIP_START, Features


@dataclass(frozen=True)
class Target:
    """LLVM's names for a processor and its extensions."""

    triple: str
    cpu: str
    extensions: str

    def has(self, extension: str) -> bool:
        return f"+{extension}" in self.extensions.split(",")

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @cached_property
    def register_count(self) -> int:
        """The number of vector registers."""
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def get_mask_bits(self, lanes: int) -> int:
        """The width of one lane of a mask, in a vector of `lanes` lanes."""
        return 1 if self.has("avx512f") else min(max(8 * self.vector_bytes // lanes, 32), 64)

    @cached_property
    def features(self) -> Features:
        optional = [op for extension, ops in x86.PRIMITIVES.items() if self.has(extension) for op in ops]
        return Features(
            frozenset({STRIP_START, INSIDE, *optional}), half_conversions=self.has("f16c") or not self.is_x86
        )


@cache
def get_host_target() -> Target:
    """This machine, or what Numba's settings say to assume of it."""
    import llvmlite.binding as llvm

    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    found = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, os.environ.get("NUMBA_CPU_FEATURES", found))

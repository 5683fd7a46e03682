"""What NVIDIA's assembler says of the generated text, and that the checks can fail."""

import pytest

import jitarrays as dr
import ptx_templates
from benchmarks import workloads
from codegen.cuda import sort
from codegen.cuda.backend import GPU
from codegen.ir import memory, ops
from codegen.library.sort import Sort
from codegen.runtime.evaluate import clear_plans
from tests import mock_cuda
from tests.codegen.support import assert_matches_reference, draw_integers
from tests.gpu import TARGETS


@pytest.mark.parametrize("workload", workloads.THROUGHPUT + workloads.LATENCY[::2], ids=lambda w: w.__name__)
def test_the_benchmark_kernels_do_not_spill(workload, launches, monkeypatch):
    monkeypatch.setattr(workloads, "SIDE", 64)
    monkeypatch.setattr(workloads, "M", 64 * 64)
    workload(dr, dr.llvm)()
    kernels = {launch.executable.digest: launch.work for launch in launches if launch.executable}
    stages = [stage for kernel in kernels.values() for stage in kernel.stages or [kernel]]
    module = mock_cuda.merge_modules([GPU.source(kernel, "ptx") for kernel in stages])
    for target in TARGETS:
        try:
            assembly = mock_cuda.assemble(module, target)
        except mock_cuda.Unavailable as reason:
            pytest.skip(str(reason))
        assert assembly.spill_bytes == 0 and 0 < assembly.registers <= 128


@pytest.fixture
def plant(mock_driver, monkeypatch):
    """Replaces some text of a template, until the test ends."""

    def forget():
        ptx_templates.macros.cache_clear()
        environment.cache.clear()
        sort._get_function.cache_clear()
        clear_plans()

    def replace(name, old, new):
        assert old in read(environment, name)[0]
        changed = read(environment, name)[0].replace(old, new), name, None
        monkeypatch.setattr(
            environment.loader, "get_source", lambda e, n: changed if n == name else read(e, n)
        )
        forget()

    environment = ptx_templates._environment()
    read = environment.loader.get_source
    yield replace
    forget()
    mock_driver.reset()


def program():
    x = draw_integers(1001)
    assert_matches_reference(x - 3, memory.reduce(ops.ADD, x))
    assert_matches_reference(Sort().make_node(draw_integers(2100), (1, 2100, 1)))


def test_a_wrong_instruction_in_a_template_gives_wrong_values(plant):
    plant("warps.ptx.j2", "shr.u32 distance, distance, 1;", "shr.u32 distance, distance, 2;")
    with pytest.raises(AssertionError, match="not equal"):
        program()


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("kernel.ptx.j2", "@!%more bra walked;", "", "out of bounds"),
        (
            "kernel.ptx.j2",
            "mul.lo.u32 %lane0, %thread, {{ packet }}",
            "mov.u32 %lane0, %thread",
            "misaligned",
        ),
        ("reductions.ptx.j2", "  bar.sync 0;\n  # for r in some", "  # for r in some", "race"),
        ("sort.ptx.j2", "bar.warp.sync -1;", "", "one lane writes"),
    ],
    ids=["no guard", "unaligned", "no barrier", "no warp barrier"],
)
def test_a_fault_in_a_template_is_refused(plant, mock_driver, name, old, new, reason):
    plant(name, old, new)
    with pytest.raises(RuntimeError):
        program()
    with pytest.raises(mock_cuda.PtxError, match=reason):
        mock_driver.check()

"""The capability table agrees with the op table, with dispatch, and with the manual."""

import pytest

import jitarrays as dr
import tools.capabilities
from codegen.cuda import backend as cuda
from codegen.ir import elementary, ops
from codegen.ir.dtypes import BOOL, DTYPES
from codegen.ir.node import OPS, Op
from codegen.library.scan import Scan
from jitarrays.arrays.lattice import FLOAT8
from jitarrays.testing.capabilities import Level
from jitarrays.testing.catalogue import Samples, list_examples
from tools.api import ROOT

# What users call the ops whose own names differ.
NAMES = {
    **{
        "sub": "subtract",
        "mul": "multiply",
        "div": "divide",
        "floor_div": "floor_divide",
        "mod": "remainder",
    },
    **{"neg": "negative", "pow": "power", "not": "invert", "shl": "left_shift", "shr": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
}
ONLY_IN_DERIVATIVES = {"chain", "sech_squared", "polygamma"}
ALSO_ON_INTEGERS = {"floor", "ceil", "trunc", "round", "copysign", "pow"}
PUBLIC = {op.name for op in (vars(ops) | vars(elementary)).values() if isinstance(op, Op) and op.arity}


@pytest.mark.parametrize("backend", ["llvm", "cuda"])
def test_support_and_output_follow_the_op_table(backend):
    table = dr.capabilities(backend)
    for name in PUBLIC - ONLY_IN_DERIVATIVES:
        op = OPS[name]
        kinds = op.accepts + "iu" * (name in ALSO_ON_INTEGERS)
        for dtype in (dtype for dtype in DTYPES.values() if dtype.kind != "c"):
            entry, only_moves = table[NAMES.get(name, name), dtype.name], op is ops.SELECT
            if dtype.kind not in kinds or (dtype in FLOAT8 and not only_moves):
                assert (entry.level, entry.output) == (Level.NONE, None), entry
            else:
                assert entry.level is (
                    Level.WIDER if dtype.is_low_precision and not only_moves else Level.NATIVE
                ), entry
                assert entry.output is (BOOL if op.predicate else dtype), entry


def test_every_cuda_entry_has_a_cpu_counterpart():
    cpu, gpu = dr.capabilities(dr.JitBackend.LLVM), dr.capabilities(dr.JitBackend.CUDA)
    assert gpu.keys() == cpu.keys()
    differing = {(key[0], entry.level) for key, entry in gpu.items() if entry[1:] != cpu[key][1:]}
    assert differing == {("fft", Level.COPY), ("linalg (LAPACK)", Level.COPY)}
    assert not any(entry.level is Level.COPY for entry in cpu.values())


def test_every_unsupported_entry_raises_clearly(on):
    backend = dr.backend_v(on.Float)
    for entry in dr.capabilities(backend).values():
        if entry.level is Level.NONE:
            with pytest.raises(TypeError, match=r"^jitarrays\.\w+\(\): .*(take|storage|must be|Expected)"):
                list_examples()[entry.operation](Samples(entry.backend, entry.dtype))


def test_a_library_call_goes_through_the_host_exactly_when_the_table_says_so(mock_driver, monkeypatch):
    def level_and_downloads():
        x = dr.cuda.Float(1, 2, 3)
        mock_driver.reset()
        dr.eval(total := dr.cumsum(x))
        downloads = mock_driver.calls["cuMemcpyDtoHAsync"]
        assert list(total) == [1, 3, 6]
        return dr.capabilities("cuda")["prefix_reduce(Add)", "float32"].level, downloads

    assert level_and_downloads() == (Level.NATIVE, 0)
    monkeypatch.delitem(cuda.IMPLEMENTATIONS, Scan)
    assert level_and_downloads() == (Level.COPY, 1)


def test_other_backends_have_no_table():
    for backend in "scalar", "metal", "opencl":
        with pytest.raises(ValueError, match="backend"):
            dr.capabilities(backend)


def test_the_manual_has_the_generated_tables():
    ((path, text),) = tools.capabilities.generate_files().items()
    assert (ROOT / path).read_text("utf-8") == text, "run `python -m tools`"
    assert "| `fft` | float8, float16, bfloat16, float32 | copy |" in text

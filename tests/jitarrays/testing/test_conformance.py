"""Every supported entry runs, and the self-test notices one that is wrong."""

import pytest

import jitarrays as dr
from codegen.cuda.backend import GPU
from codegen.ir import ops
from codegen.lowering import arithmetic
from codegen.runtime.evaluate import clear_plans
from jitarrays.testing import conformance
from jitarrays.testing.capabilities import Level
from jitarrays.testing.catalogue import DTYPES_OF_ARRAYS
from tests.mock_cuda import matrices


@pytest.mark.parametrize("dtype", DTYPES_OF_ARRAYS, ids=str)
def test_every_supported_entry_matches_the_reference(on, dtype):
    table = dr.capabilities(dr.backend_v(on.Float))
    entries = [entry for entry in table.values() if entry.dtype is dtype and entry.level is not Level.NONE]
    assert entries and not list(conformance.failures(entries))


@pytest.fixture
def few_entries(monkeypatch):
    table = {key: dr.capabilities("llvm")[key, "int32"] for key in ("add", "fmin", "sqrt")}
    monkeypatch.setattr(conformance, "capabilities", lambda backend: table)
    monkeypatch.setattr(conformance, "BACKENDS", ["llvm"])
    clear_plans()
    yield
    clear_plans()


def test_the_selftest_reports_success(few_entries, capsys):
    assert conformance.selftest()
    assert "2 of 2 entries passed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rule", "reason"),
    [(lambda features, a, b: a, "first is at index"), (None, "fmin")],
    ids=["wrong", "broken"],
)
def test_the_selftest_names_the_entry_that_fails(few_entries, capsys, monkeypatch, rule, reason):
    monkeypatch.setitem(arithmetic.INTEGER_RULES, ops.FMIN, rule)
    assert not conformance.selftest()
    failure, summary = capsys.readouterr().out.splitlines()[1:]
    assert "FAILED fmin on int32" in failure and reason in failure.partition(":")[2]
    assert "1 of 2 entries passed" in summary


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_selftest_runs_tensor_cores_although_they_are_off(mock_driver, capsys, monkeypatch, is_broken):
    table = {key: dr.capabilities("cuda")[key, "bfloat16"] for key in ("einsum", "nn")}
    monkeypatch.setattr(conformance, "capabilities", lambda backend: table)
    monkeypatch.setattr(conformance, "BACKENDS", ["cuda"])
    if is_broken:
        assemble = matrices.assemble_matrix
        monkeypatch.setattr(matrices, "assemble_matrix", lambda *x: assemble(*x)[..., ::-1, :])
    rule = GPU.rule
    assert conformance.selftest() != is_broken and GPU.rule is rule
    output = capsys.readouterr().out
    assert "2 of 2 entries passed in" in output
    assert f"{0 if is_broken else 2} of 2 entries passed on tensor cores" in output


def test_info_shows_both_backends(capsys):
    assert conformance.info()
    text = capsys.readouterr().out
    assert all(part in text for part in ("\nllvm: ", "\ncuda: ", "Capabilities of cuda", "`scatter_inc`"))

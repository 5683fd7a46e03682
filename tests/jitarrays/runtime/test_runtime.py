"""Evaluation, flags, and looking inside."""

import subprocess
import sys
import threading

import pytest

import jitarrays as dr
from codegen.runtime import history
from jitarrays import llvm
from jitarrays.arrays import backends

pytestmark = pytest.mark.usefixtures("no_graph_collection")


def test_scheduled_arrays_share_the_next_kernel(on, launches):
    x = on.Float(1, 2)
    a, b = x + 1, x * 2
    assert dr.schedule({"a": a}) and not dr.schedule(x, 1.0) and not launches
    assert dr.eval(b) and not dr.eval(a, b)
    dr.sync_thread()
    assert launches.kernels == 1 and a.state is dr.VarState.Evaluated


def test_flags_are_scoped_and_belong_to_a_thread():
    loops, seen = dr.JitFlag.SymbolicLoops, []
    assert all(map(dr.flag, (loops, dr.JitFlag.SymbolicCalls, dr.JitFlag.SymbolicConditionals)))
    with pytest.raises(ZeroDivisionError), dr.scoped_set_flag(loops, False):
        thread = threading.Thread(target=lambda: seen.append(dr.flag(loops)))
        thread.start()
        thread.join()
        seen.append(dr.flag(loops))
        raise ZeroDivisionError
    assert seen == [True, False] and dr.flag(loops) and not dr.flag(dr.JitFlag.SymbolicScope)


def test_kernel_history(on):
    x = on.Float(1, 2, 3)
    dr.kernel_history_clear()
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.eval(x * 2)
        dr.eval(x * 3)
        dr.eval(dr.cumsum(x))
    dr.eval(x * 4)
    first, second, scan = dr.kernel_history()
    assert first["hash"] == second["hash"] and second["cache_hit"] and second["execution_time"] > 0
    assert (second["type"], second["size"], second["backend"]) == (dr.KernelType.JIT, 3, dr.backend_v(x))
    assert second["operation_count"] > 0 and second["ir"].read()
    assert scan["type"] is dr.KernelType.BlockPrefixReduce and dr.kernel_history() == []


def test_kernel_source_evaluates_nothing(launches):
    x = llvm.Float(1, 2, 3)
    y = x / dr.sum(x * x)
    first, second = dr.kernel_source(y)
    assert "fmul" in first and "fdiv" in second and "div" in dr.kernel_source(y, language="asm")[1]
    assert not launches and dr.kernel_source(x, llvm.Float(1)) == []
    with pytest.raises(ValueError, match="language"):
        dr.kernel_source(y, language="c")


def test_labels_show_in_whos(on, capsys):
    x, v = on.Float(range(512)), on.Array2f(1, 2)
    dr.set_label(x, "two\nlines")
    dr.set_label(point=v)
    assert dr.label(v.y) == "point[1]" and x.label == "two\nlines"
    dr.whos()
    (row,) = [line for line in capsys.readouterr().out.splitlines() if r"two\nlines" in line]
    assert "512" in row and "2 KiB" in row and "point[0]" in dr.whos(True)


def test_flushing_caches(launches):
    x = llvm.Float(1, 2)
    dr.eval(x + x)
    dr.flush_kernel_cache()
    dr.flush_malloc_cache()
    launches.clear()
    assert (x + x).tolist() == [2, 4] and launches.compilations == 1


def test_choosing_a_backend(monkeypatch):
    monkeypatch.setattr(backends, "_chosen", None)
    assert dr.has_backend(dr.JitBackend.LLVM) and not dr.has_backend(dr.JitBackend.Metal)
    dr.set_backend("scalar")
    assert dr.auto.ad.Array3f is dr.scalar.Array3f
    dr.set_backend(dr.JitBackend.LLVM)
    assert dr.auto.ad.Float is llvm.ad.Float
    with pytest.raises(ValueError, match="no backend"):
        dr.set_backend("abacus")


def test_small_jobs_load_no_heavy_package(pytestconfig):
    program = (
        "import sys, jitarrays as dr\n"
        "x = dr.llvm.Float(1, 2, 3)\n"
        "assert dr.compress(dr.cumsum(x) > 1).tolist() == [1, 2]\n"
        "assert not {'numba', 'sympy', 'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)


def test_a_thread_that_ends_stops_recording_launches():
    before = list(history.listeners)
    thread = threading.Thread(target=dr.set_flag, args=(dr.JitFlag.KernelHistory, True))
    thread.start()
    thread.join()
    del thread  # it holds its context
    assert history.listeners == before


def test_a_thread_count_must_be_whole():
    before = dr.thread_count()
    with pytest.raises(TypeError):
        dr.set_thread_count(1.5)
    assert dr.thread_count() == before


def test_kernel_history_as_context_manager():
    x = llvm.Float(1, 2, 3)
    dr.kernel_history_clear()
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.eval(x * 2)
    with dr.kernel_history() as outer:
        dr.eval(x * 3)
        with dr.kernel_history() as inner:
            dr.eval(dr.cumsum(x))
        thread = threading.Thread(target=dr.eval, args=(x * 4,))
        thread.start()
        thread.join()
    dr.eval(x * 5)
    kernel, scan = outer
    assert (kernel.type, kernel.size, kernel.cache_hit) == (
        dr.KernelType.JIT,
        3,
        True,
    ) and "fmul" in kernel.source
    assert inner == [scan] and (scan.hash, scan.operation_count) == (None, 0)
    assert len(str(outer).splitlines()) == 3 and "BlockPrefixReduce" in str(outer)
    assert len(dr.kernel_history()) == 1

"""The progress line of slow compilations."""

import io
import sys
import threading

import jitarrays as dr
from codegen.llvm.backend import CPU
from codegen.runtime import progress
from codegen.runtime.evaluate import clear_plans


class MockTerminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_compilation = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "compiling a kernel" in text:
            self.shows_compilation.set()
        return super().write(text)


def test_slow_compilation_shows_a_line_and_erases_it(monkeypatch):
    terminal, compile_kernel = MockTerminal(), type(CPU).start_compilation

    def compile_slowly(backend, kernel):
        assert terminal.shows_compilation.wait(timeout=30)
        return compile_kernel(backend, kernel)

    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(type(CPU), "start_compilation", compile_slowly)
    clear_plans()
    assert (dr.llvm.Float(1, 2) * 3)[1] == 6
    assert terminal.shows_compilation.is_set() and terminal.getvalue().endswith(" \r")


def test_quick_compilation_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := MockTerminal())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1000)
    with progress.show_progress("compiling a kernel"):
        pass
    assert terminal.getvalue() == ""

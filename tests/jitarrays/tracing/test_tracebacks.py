"""The frames that tracebacks show."""

import subprocess
import sys
import traceback

import pytest

import jitarrays as dr
from jitarrays.llvm import Float, TensorXf, UInt


@pytest.fixture(autouse=True)
def enable_filtering():
    dr.set_traceback_filtering(True)
    yield
    dr.set_traceback_filtering(False)


def extract_frames(function):
    with pytest.raises((IndexError, RuntimeError, NameError)) as caught:
        function()
    return traceback.extract_tb(caught.value.__traceback__)[1:]


@dr.syntax
def add_in_loop(x):
    while x < 3:
        if x > 1:
            x = x + Float(1, 2)
        x += 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda: Float(1, 2, 3) + Float(1, 2),
        lambda: TensorXf([1, 2, 3]) * TensorXf([1, 2]),
        lambda: TensorXf([1, 2, 3])[5],
        lambda: dr.lerp(Float(1, 2, 3), Float(1, 2), 0.5),
        lambda: dr.while_loop((Float(1, 2),), lambda x: x < 3, lambda x: (UInt(x),)),
        lambda: dr.freeze(lambda x: x + Float(1, 2))(Float(1, 2, 3)),
    ],
)
def test_only_the_callers_frames_remain(function):
    for _ in range(70):  # until the operator has an inline cache
        assert {frame.filename for frame in extract_frames(function)} == {__file__}
    dr.set_traceback_filtering(False)
    assert {frame.filename for frame in extract_frames(function)} > {__file__}


def test_syntax_function_appears_once():
    frames = extract_frames(lambda: add_in_loop(Float(1, 2, 3)))
    assert [(frame.name, frame.line) for frame in frames[1:]] == [("add_in_loop", "x = x + Float(1, 2)")]


def test_size_error_names_the_operator_as_it_was_written():
    with pytest.raises(RuntimeError, match="a > b: the operands"):
        _ = Float(1, 2, 3) > Float(1, 2)


@pytest.mark.parametrize("first_line", ["", "import jitarrays"])
def test_ipython_shows_only_cells_and_other_libraries(first_line):
    pytest.importorskip("IPython")
    program = f"""{first_line}
from IPython import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
shell.run_cell("import json; from jitarrays.llvm import *")
shell.run_cell("Float(1, 2)[UInt(7)].numpy()")
print("<end>")
shell.run_cell("json.loads('[')")
"""
    ours, other = subprocess.check_output([sys.executable, "-c", program], text=True).split("<end>")
    assert "x[index] at" in ours and ".py" not in ours and len(ours.splitlines()) < 12
    assert "decoder.py" in other

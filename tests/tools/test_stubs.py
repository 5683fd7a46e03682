"""What mypy makes of programs that use the generated classes."""

import itertools
import re
import subprocess
import sys

import pytest

import jitarrays as dr
from tools import stubs
from tools.api import ROOT

# The packages that are skipped have no part in these types, and are slow to analyse.
SETTINGS = """\
[mypy]
strict = True
follow_imports = silent
cache_dir = /dev/null
[mypy-torch.*,jax.*,numba.*,dask.*,distributed.*,sympy.*,matplotlib.*,llvmlite.*,cuda.*,jinja2.*,tqdm.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
PREAMBLE = """\
import numpy as np
import jitarrays as dr
from jitarrays import auto, cuda, llvm, scalar
from jitarrays.llvm.ad import *
x = dr.linspace(Float, 0, 1, 10)
i = dr.arange(UInt32, 10)
v = Array3f(x, 1, 2)
m = dr.identity(Matrix3f)
t = dr.zeros(TensorXf, (4, 4))
def length(vector: Array3f) -> Float: return dr.sqrt(vector.x * vector.x + vector.y**2 + vector[2] ** 2)
def width(array: dr.ArrayBase) -> int: return len(array)
width(v)
x += 1
v.x = 3
v[x > 0] = 0
"""
AD = "jitarrays.llvm.ad."
REVEALED = {
    "x": AD + "Float",
    "1 - x * i": AD + "Float",
    "i * 0.5": AD + "Float",
    "i >> 1": AD + "UInt",
    "x * v": AD + "Array3f",
    "v.y": AD + "Float",
    "dr.sin(v)": AD + "Array3f",
    "(x > 0) & ~(x == 1)": AD + "Bool",
    "v < 1": AD + "Array3b",
    "m @ v": AD + "Array3f",
    "m.T * m": AD + "Matrix3f",
    "abs(Complex2f(1, 2))": AD + "Float",
    "x[0]": "float",
    "x[x > 0]": AD + "Float",
    "x.grad": AD + "Float",
    "dr.gather(Array3f, v, i)": AD + "Array3f",
    "t[1:] @ t.T + x": AD + "TensorXf",
    "llvm.Float(1) + x": AD + "Float",
    "cuda.Int(1) + cuda.Float64(1)": "jitarrays.cuda.Float64",
    "auto.ad.Float(1)": AD + "Float",
    "scalar.Array3f(1).x": "float",
    "PCG32(4)": AD + "PCG32",
    "x.shape": "tuple[int, ...]",
    "np.asarray(x).ndim": "int",
    "v.zyx": "Any",
}
MISTAKES = {
    "llvm.Flaot": "attr-defined",
    "dr.sine(x)": "attr-defined",
    "x.nunpy()": "attr-defined",
    "x.y": "attr-defined",
    "length(x)": "arg-type",
    "x + None": "operator",
}
CLASSES = [f"llvm.{name}" for name in ("Bool", "UInt8", "Int", "Float16", "Float", "Array3i", "Array3f")]
CLASSES += ["llvm.ArrayXf", "llvm.Complex2f", "llvm.Matrix3f", "llvm.TensorXf", "llvm.TensorXc64"]
CLASSES += ["llvm.ad.Float", "llvm.ad.Array3f64", "scalar.Array3f"]
OPERANDS = [f"{name}(1)" for name in CLASSES] + ["1", "1.5"]
PAIRS = [
    f"{a} {sign} {b}" for a, b in itertools.product(OPERANDS, repeat=2) for sign in "+*<" if "(" in a + b
]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """What mypy says of each expression."""
    directory = tmp_path_factory.mktemp("typing")
    expressions = [*REVEALED, *MISTAKES, *PAIRS]
    (directory / "program.py").write_text(
        PREAMBLE + "".join(f"reveal_type({text})\n" for text in expressions)
    )
    (directory / "mypy.ini").write_text(SETTINGS)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        directory / "mypy.ini",
        directory / "program.py",
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = [*PREAMBLE.splitlines(), *expressions]
    found = {}
    for number, message in re.findall(r"program\.py:(\d+): (error: .*|note: Revealed .*)", output):
        verdict = re.search(r'\[([\w-]+)\]$|Revealed type is "(.*)"', message.replace("builtins.", ""))
        line = lines[int(number) - 1]
        found[line] = verdict[1] or found.get(line, verdict[2])
    assert list(found) == expressions, output[:2000]
    return found


def test_the_stubs_are_current():
    stale = [
        name for name, text in stubs.generate_files().items() if (ROOT / name).read_text("utf-8") != text
    ]
    assert not stale, "run `python -m tools`"
    assert (ROOT / "jitarrays/py.typed").exists()


def test_mypy_sees_classes_and_rejects_mistakes(verdicts):
    assert {text: verdicts[text] for text in REVEALED} == REVEALED
    assert {text: verdicts[text] for text in MISTAKES} == MISTAKES

    known = 0
    for text in PAIRS:
        try:
            result = type(eval(text, {"llvm": dr.llvm, "scalar": dr.scalar}))
        except TypeError:
            continue
        assert verdicts[text] in ("Any", f"{result.__module__}.{result.__name__}"), text
        known += verdicts[text] != "Any"
    assert known > len(PAIRS) / 3

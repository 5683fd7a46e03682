"""Finding the source of a function that IPython has compiled in its own way."""

import os
import subprocess
import sys
import textwrap

MODULE = """\
import jitarrays as dr
{padding}
@dr.syntax
def scale(x):
    if x < 5:
        x = x * {factor}
    return x

class Model:
    @dr.syntax
    def scale(self, x):
        if x < 5:
            x = x * {factor}
        return x

def scale_nested(x):
    @dr.syntax
    def inner(x):
        if x < 5:
            x = x * {factor}
        return x
    return inner(x)
"""
CELL = """\
def scale(x):
    @dr.syntax
    def inner(x):
        return x * {} if x < 5 else x
    return inner(x)
"""


def run_in_ipython(directory, source):
    prelude = f"""
        import os, pathlib
        from IPython.core.interactiveshell import InteractiveShell
        shell, MODULE, CELL = InteractiveShell.instance(), {MODULE!r}, {CELL!r}
        def run_cell(cell):
            shell.run_cell(cell, store_history=True).raise_error()
        run_cell("import sys, jitarrays as dr; sys.path.insert(0, {str(directory)!r})")
        run_cell("x = dr.llvm.Float(1, 7)")
        path = pathlib.Path({str(directory / "model.py")!r})
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(source)
    environment = os.environ | {"IPYTHONDIR": str(directory / "ipython")}
    process = subprocess.run(
        [sys.executable, "-B", "-c", script], capture_output=True, text=True, env=environment
    )
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stdout + process.stderr


def test_functions_in_timed_cells(tmp_path):
    run_in_ipython(
        tmp_path,
        r"""
        run_cell("%%time\n" + CELL.format(2) + "first = scale; assert list(scale(x)) == [2, 7]")
        run_cell("%%time\n" + CELL.format(3) + "second = scale")
        run_cell("%%timeit -n1 -r1\n" + CELL.format(4) + "assert list(scale(x)) == [4, 7]")
        run_cell("%%time\n" + CELL.format(5) + "assert (list(first(x)), list(second(x))) == ([2, 7], [3, 7])")
        """,
    )


def test_autoreload_updates_functions_and_methods(tmp_path):
    run_in_ipython(
        tmp_path,
        r"""
        path.write_text(MODULE.format(factor=2, padding=""))
        run_cell("%load_ext autoreload\n%autoreload 2\nimport model\ninstance = model.Model()")
        for factor, padding in [(2, ""), (3, ""), (4, "\n\n"), (5, "CONSTANT = 1")]:
            path.write_text(MODULE.format(factor=factor, padding=padding))
            os.utime(path, (path.stat().st_mtime + 10 * factor,) * 2)
            for function in ("model.scale", "instance.scale", "model.scale_nested"):
                run_cell(f"assert list({function}(x)) == [{factor}, 7]")
        """,
    )

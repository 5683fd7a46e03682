"""Writes that reach an array through a view in NumPy must not be dropped silently."""

import textwrap
from types import SimpleNamespace

import pytest

import jitarrays as dr

STATEMENTS = """t[0][1] = 5; t[0][1] += 5; t[1:][0] = 5; t[0][:] = 5; t.T[0, 1] = 5; t.reshape(-1)[3] = 5
t.ravel()[1:3] = 5; t[:, 0][t[:, 0] == 0] = 5; t.real[0] = 5; t[0].array[0] = 5
t.array[1:][0] = 5; dr.llvm.Array2f(t).yx[0] = 5"""


@pytest.mark.parametrize("statement", STATEMENTS.replace("\n", "; ").split("; "))
@pytest.mark.parametrize("template", ["{}", "def write(t):\n    {}\nwrite(t)"], ids=["module", "function"])
def test_write_to_a_temporary_raises(statement, template):
    with pytest.raises(TypeError, match="would be lost"):
        exec(template.format(statement), {"dr": dr, "t": dr.zeros(dr.llvm.TensorXf, (2, 2))})


def test_write_through_any_reference_is_accepted():
    def make_tensor():
        return dr.zeros(dr.llvm.TensorXf, (2, 2))

    local, captured, items = make_tensor()[0], make_tensor(), [make_tensor()]
    owner, namespace = SimpleNamespace(tensor=make_tensor()), {"t": make_tensor()}
    write_global = compile("t[0] = step", "", "exec")

    def write_captured(step):
        captured[0] = step

    for step in range(100):  # enough for the interpreter to specialize each statement
        local[0] = items[0][0] = owner.tensor[0] = step
        local.__setitem__(0, step)
        write_captured(step)
        exec(write_global, namespace | {"step": step})
    assert [int(t.max()) for t in (local, captured, items[0], owner.tensor, namespace["t"])] == [99] * 5


@pytest.mark.parametrize("body", ["row[0] = 1", "row += 1"])
def test_write_to_an_iterated_row_raises(body):
    with pytest.raises(TypeError, match="changed row 0 in place"):
        exec(f"for row in t: {body}", {"t": dr.zeros(dr.llvm.TensorXf, (2, 2))})


def run_statements(source, is_in_function):
    namespace = {"t": dr.zeros(dr.llvm.TensorXf, (2, 2)), "results": []}
    exec(f"def run(t):\n{textwrap.indent(source, '    ')}\nrun(t)" if is_in_function else source, namespace)
    return namespace["results"]


@pytest.mark.parametrize("is_in_function", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "row = t[0]\nrow[1] = 5",
        "row = t.T\nrow[0] = 1\nrow[1:] += 5",
        "for i in range(2):\n    row = t[i]\n    row[1] = 5",
    ],
)
def test_write_to_a_slice_that_is_never_read_raises(source, is_in_function):
    with pytest.raises(TypeError, match="never read again"):
        run_statements(f"{source}\nresults.append(t)", is_in_function)


@pytest.mark.parametrize("is_in_function", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "row = t[0]\nrow[1] = 5\nresults.append(row)",
        "row = t[0]; row[1] = 5; results.append(row)",
        "row = t[0]\nresults.append(row)\nrow[1] = 5",
        "row = t[0]\nread = lambda: row\nrow[1] = 5\nresults.append(read())",
        "row = t[0]\nfor i in range(2):\n    results[:] = [row + 0]\n    row[1] = 5",
    ],
)
def test_write_to_a_slice_that_is_read_changes_only_the_slice(source, is_in_function):
    row, tensor = run_statements(f"{source}\nresults.append(t)", is_in_function)
    assert row.tolist() == [0, 5] and tensor.tolist() == [[0, 0], [0, 0]]

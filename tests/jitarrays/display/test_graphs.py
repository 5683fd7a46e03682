import json
import shutil
import subprocess

import pytest

import jitarrays as dr
from jitarrays import llvm

pytestmark = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


class Drawing:
    """What Graphviz draws for some text."""

    def __init__(self, text):
        done = subprocess.run(["dot", "-Tjson"], input=text.encode(), capture_output=True, check=True)
        assert not done.stderr
        graph = json.loads(done.stdout)
        objects = graph.get("objects", [])
        lines = [[step["text"] for step in x.get("_ldraw_", []) if "text" in step] for x in objects]
        self.lines = [line for each in lines for line in each]
        self.frames = [
            (lines[i][0], [lines[k][0] for k in x["nodes"]]) for i, x in enumerate(objects) if "nodes" in x
        ]
        self.arrows = {(lines[x["tail"]][0], lines[x["head"]][0]) for x in graph.get("edges", [])}
        self.note = graph.get("label", "")


def test_frames_are_the_kernels_that_run(on, launches):
    x = on.Float(1, 2, 3)
    squares = dr.square(x)
    y = squares / dr.sum(squares)
    dr.set_label(x=x, y=y)
    drawing = Drawing(dr.graphviz(y, as_string=True))
    assert not launches
    assert {title: sorted(boxes) for title, boxes in drawing.frames} == {
        "kernel 1: 3 lanes": ["mul", "sum"],
        "kernel 2: 3 lanes": ["mul", "y"],
    }
    assert drawing.arrows == {("x", "mul"), ("mul", "sum"), ("mul", "y"), ("sum", "y")}
    dr.eval(y)
    assert launches.kernels == 2


def test_loops_lie_within_their_kernel():
    inside = []

    def step(x):
        inside.append(dr.graphviz(x + 1, as_string=True))
        return (dr.cos(x) + x,)

    (y,) = dr.while_loop((llvm.Float(0, 1),), lambda x: x < 1.5, step)
    drawing = Drawing(dr.graphviz(dr.cumsum(dr.exp(y)), as_string=True))
    frames = dict(drawing.frames)
    assert {"cos", "state", "active"} <= set(frames["loop"]) < set(frames["kernel 1: 2 lanes"])
    assert "exp" not in frames["loop"]
    assert frames["library call"] == ["scan"]
    assert ("add", "state") in drawing.arrows
    assert ("loop state", "add(_, 1)") in Drawing(inside[0]).arrows


def test_the_derivative_graph_has_only_what_gradients_pass():
    x = llvm.ad.Float(1, 2)
    dr.set_label(x=x)
    dr.enable_grad(x)
    y = dr.sin(x)
    dr.eval(y)
    z = dr.sum(y * dr.exp(dr.detach(x)))
    assert Drawing(dr.graphviz_ad(z, as_string=True)).arrows == {("x", "sin"), ("sin", "mul"), ("mul", "sum")}
    assert ("x", "sin") not in Drawing(dr.graphviz(z, as_string=True)).arrows
    dr.backward(z)
    assert "has a gradient" in Drawing(dr.graphviz_ad(z, as_string=True)).lines


@pytest.mark.parametrize(
    "label",
    ['say "hi"', "back\\slash\\N\\", "<b>&amp;</b>", "two\nlines\0", "π → 数", '"]; a -> b; x ["', "\ud800"],
)
@pytest.mark.parametrize("draw", [dr.graphviz, dr.graphviz_ad])
def test_labels_stay_text(draw, label):
    x = llvm.ad.Float(1, 2)
    dr.enable_grad(x)
    dr.set_label(x, label)
    drawing = Drawing(draw(-x, as_string=True))
    assert drawing.arrows == {
        (label.replace("\n", "\\n").replace("\0", "\\x00").replace("\ud800", "\\ud800"), "neg")
    }


def test_a_selection_is_not_evaluated(launches):
    x = llvm.Float(1, 2, 3)
    assert "lt(1, _)" in Drawing(dr.graphviz(x[x > 1], as_string=True)).lines
    assert len(dr.kernel_source(x[x > 1])) == 1
    assert not launches


def test_without_arguments_all_live_arrays_are_drawn():
    x = llvm.Float(1, 2) + 1
    dr.set_label(x, "still alive")
    assert "still alive" in dr.graphviz(True)
    assert "<svg" in dr.graphviz(x)._repr_mimebundle_()["image/svg+xml"]
    assert Drawing(dr.graphviz_ad(x, as_string=True)).note == "Nothing to draw."


def test_an_array_that_escaped_from_a_mapped_function_is_drawn():
    escaped = []
    dr.transforms.vmap(lambda row: escaped.append(dr.sin(row)) or row)(llvm.TensorXf([[1, 2], [3, 4]]))
    assert "sin" in dr.graphviz(escaped, as_string=True)


@pytest.mark.parametrize("length", [1000, 50_000])
def test_huge_graphs_are_cut(length):
    x = llvm.Float(1, 2)
    for _ in range(length):
        x = dr.sin(x)
    text = dr.graphviz(x, as_string=True)
    assert len(text) < 40_000
    assert "Only the 250 nodes" in Drawing(text).note

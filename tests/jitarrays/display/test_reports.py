"""Kernel sources, profiles and explanations of promotion."""

import itertools
import re
import threading
from html import unescape

import numpy as np
import pytest

import jitarrays as dr
from codegen.runtime import history
from jitarrays import cuda, llvm, scalar

pytestmark = pytest.mark.usefixtures("no_graph_collection")


def text_of(html):
    return unescape(re.sub(r"<[^>]*>", "", html))


@pytest.mark.parametrize("language", ["llvm", "asm", "ptx"])
def test_sources_are_strings_that_notebooks_highlight(language):
    x = dr.sqrt(llvm.Float(1, 2))
    dr.set_label(x, 'a "b"\n; π')
    sources = dr.kernel_source(x, language=language)
    (source,) = sources
    assert isinstance(sources, list) and isinstance(source, str)
    assert source.isascii()
    assert text_of(source._repr_html_()).strip() == source.strip()
    assert 'style="color:' in sources._repr_html_()
    assert all("sqrt" in line or line == "..." for line in source.around("sqrt", 0, 0).splitlines())
    assert x.state is dr.VarState.Unevaluated


def test_long_sources_are_cut_only_on_the_page():
    x = llvm.Float(1, 2)
    for _ in range(250):
        x = dr.sqrt(x) + 1
    (source,) = dr.kernel_source(x)
    assert len(text_of(source._repr_html_()).splitlines()) == 601 < len(source.splitlines())


def test_a_profile_has_costs_cache_hits_and_lines(on):
    x = on.Float(np.ones(256))
    dr.flush_kernel_cache()
    with dr.profile() as p:
        for _ in range(3):
            dr.eval(x < 2)  # <b>
        np.testing.assert_equal(np.asarray(dr.cumsum(x))[-1], 256)
    dr.eval(x + 1)

    first, second, _, scan = p
    assert (first.lanes, first.bytes_read, first.bytes_written) == (256, 1024, 256)
    assert (first.file, first.code) == (__file__, "dr.eval(x < 2)  # <b>")
    assert first.cache in ("compiled", "disk") and first.compile_seconds > 0
    assert second.cache_hit and second.compile_seconds == 0 and second.seconds > 0
    assert (scan.kernel, scan.line) == ("scan", first.line + 1)
    for text in (str(p), text_of(p._repr_html_())):
        assert re.search(
            rf"3 KiB.*768 B.*2 hits.*test_reports.py:{first.line}  dr.eval\(x < 2\)  # <b>", text
        )
        assert "4 launches" in text


def test_a_profile_keeps_to_its_thread_and_ends_on_errors():
    listeners = list(history.listeners)
    with pytest.raises(KeyError), dr.profile() as p:
        thread = threading.Thread(target=dr.eval, args=[llvm.Float(1, 2) + 1])
        thread.start()
        thread.join()
        raise KeyError
    assert str(p) == "No launches."
    assert history.listeners == listeners


def test_a_long_profile_shows_the_slowest_rows():
    with dr.profile() as p:
        for size in range(2, 102):
            dr.eval(dr.arange(llvm.UInt, size) + 1)
    assert len(p) == 100
    assert len(str(p).splitlines()) == 32


def test_an_explanation_goes_through_the_dimensions():
    explanation = dr.explain_promotion(scalar.Array3i(1, 2, 3), llvm.ad.Float)
    assert explanation.result is llvm.ad.Array3f
    assert [step[:4] for step in explanation.steps] == [
        ("Backend", "scalar", "llvm", "llvm"),
        ("AD", "no", "yes", "yes"),
        ("Kind", "vector", "flat", "vector"),
        ("Shape", "(3)", "(lanes)", "(3, lanes)"),
        ("Scalar type", "int32", "float32", "float32"),
    ]
    for text in (str(explanation), text_of(explanation._repr_html_())):
        assert "float32 is above int32" in text
        assert text.endswith("scalar.Array3i with llvm.ad.Float gives llvm.ad.Array3f.")


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (llvm.Float16, 1.0, "A number is weak"),
        (llvm.Int, 1.0, "higher category"),
        (llvm.UInt8, 300, "does not fit uint8"),
        (llvm.Int8, llvm.UInt8, "int16 is the first type above both"),
        (llvm.Float, np.ones(3), "float64 is above float32"),
        (llvm.Matrix3f, llvm.Float, "multiple of the identity"),
        (scalar.ArrayXf, llvm.Array3f, "dynamic axis wins"),
    ],
)
def test_reasons(a, b, words):
    assert words in str(dr.explain_promotion(a, b))


@pytest.mark.parametrize(
    ("a", "b", "failing"),
    [
        (llvm.Float, cuda.Float, ["Backend"]),
        (llvm.Array2f, cuda.Array3f, ["Backend", "Shape"]),
        (llvm.Matrix3f, llvm.Array3f, ["Kind"]),
        (llvm.Float8E5M2, llvm.Float, ["Scalar type"]),
        (scalar.Array3i, 2**100, ["Scalar type"]),
        (llvm.Float, "text", []),
    ],
)
def test_an_explanation_says_which_dimension_fails(a, b, failing):
    explanation = dr.explain_promotion(a, b)
    assert explanation.result is None and explanation.error.args[0] in str(explanation)
    assert [step.dimension for step in explanation.steps if step.result == "error"] == failing


def test_explanations_agree_with_operations():
    names = ["Bool", "Int", "Float64", "Array2f", "Array3i", "ArrayXf", "Complex2f", "Matrix2f", "TensorXc64"]
    operands = [getattr(llvm, name)(1) for name in names] + [scalar.Array3f(1), llvm.ad.Quaternion4f(1)]
    for a, b in itertools.product(operands, [*operands, 1, 2.5, 1j, np.ones(()), (llvm.Float(1),) * 2]):
        explanation = dr.explain_promotion(a, b)
        assert any(step.result == "error" for step in explanation.steps) == (explanation.result is None), (
            explanation
        )
        if explanation.result and explanation.result is not llvm.Bool:
            assert type(a + b) is explanation.result

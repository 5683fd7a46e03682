"""Names that exist so that Dr.Jit's programs run, and hint on those that do not."""

import time

import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Array2f, Event, Float, TensorXf


@pytest.mark.parametrize(
    ("name", "hint"), [("where", "select"), ("Float", "auto.ad import Float"), ("detail", "not supported")]
)
def test_a_missing_name_comes_with_hint(name, hint):
    with pytest.raises(AttributeError, match=hint):
        getattr(dr, name)


def test_real_arrays_have_real_and_imaginary_parts():
    assert (list(Float(1, 2).real), list(Float(1, 2).imag)) == ([1, 2], [0, 0])
    assert Array2f(1, 2).imag.numpy().tolist() == [[0], [0]]


def test_only_tracked_arrays_are_known_to_differentiation():
    x, y = Float(1, 2), Float(3, 4)
    dr.enable_grad(x)
    dr.set_label(chosen=x, passed_over=y)
    assert x.index_ad == TensorXf(x).index_ad == x.index != y.index_ad == Array2f(x).index_ad == 0
    assert "chosen" in dr.whos_ad(as_string=True)
    assert "passed_over" not in dr.whos_ad(as_string=True)


def test_events_measure_milliseconds():
    start, end = Event(), Event()
    start.record()
    with pytest.raises(RuntimeError, match="record"):
        start.elapsed_time(end)
    time.sleep(0.002)
    end.record()
    assert start.elapsed_time(end) >= 2


def test_func_decorates_with_and_without_options():
    assert dr.func(dr.square)(3) == dr.func(backend=dr.JitBackend.LLVM)(dr.square)(3) == 9


def test_the_history_tells_recordings_from_replays():
    frozen, x = dr.freeze(lambda x: x + 1), Float(1, 2, 3)
    dr.kernel_history_clear()
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        for function in (frozen, frozen, frozen, dr.square):
            dr.eval(function(x))
    modes = [entry["recording_mode"].name for entry in dr.kernel_history()]
    assert modes == ["Recorded", "Replayed", "Replayed", "Inactive"]

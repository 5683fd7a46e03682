import base64
import io
import re
from html import unescape

import numpy as np
import pytest
from PIL import Image

import jitarrays as dr
from jitarrays import llvm, scalar

HUGE = 2**31
LABEL = 'a "b" <i>&amp;</i> \\n\nπ $x$'


def text_of(html):
    return unescape(re.sub(r"<[^>]*>", "", html))


def values_of(array):
    return text_of(re.search(r"<pre.*</pre>", array._repr_html_(), re.DOTALL)[0])


def picture_of(tensor):
    return np.asarray(
        Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,(.*?)"', tensor._repr_html_())[1])))
    )


def test_the_facts_follow_the_array(on):
    name = f"{on.Float.descriptor.backend}.ad.Float"
    x = on.ad.Float(1, 2, 3)
    assert repr(x) == f"{name}([1, 2, 3], shape=(3,), state=stored, grad=off)"
    dr.enable_grad(x)
    y = x * x
    dr.set_label(y=y)
    assert repr(y) == f"{name}([1, 4, 9], shape=(3,), state=lazy, grad=tracked, label='y')"
    assert text_of(y._repr_html_()) == f"y: {name} shape (3,) lazy tracks gradients[1, 4, 9]"
    assert y.state is dr.VarState.Unevaluated
    dr.backward(y)
    assert "grad=set" in repr(x)
    assert "state=literal" in repr(on.Int(3))
    assert repr(scalar.Array3f(1, 2, 3)) == "scalar.Array3f([1, 2, 3], shape=(3,))"


def countdown(on, n):
    return dr.while_loop((n, on.UInt(0)), lambda n, _: n > 0, lambda n, steps: (n >> 1, steps + 1))[1]


def scattering_loop(on, i):
    counts = dr.zeros(on.UInt, 100)

    def step(n):
        dr.scatter_add(counts, 1, n)
        return (n >> 1,)

    dr.while_loop((i,), lambda n: n > 0, step)
    return counts + i


def loop_gradient(on, i):
    x = on.ad.Float(i) / 100
    dr.enable_grad(x)
    dr.backward(dr.while_loop((on.ad.UInt(i % 4), +x), lambda n, _: n > 0, lambda n, y: (n - 1, y * x))[1])
    return x.grad


@pytest.mark.parametrize(
    "make",
    [
        lambda on, i: on.Float16(i) / 3,
        lambda on, i: i % 3 == 0,
        lambda on, i: on.UInt64(i) + 2**63,
        lambda on, i: dr.sum(i) - i,
        lambda on, i: dr.sum(i) + 1,
        lambda on, i: dr.cumsum(i)[::-2] * 2,
        lambda on, i: dr.gather(on.UInt, i * i, 99 - i, i > 1),
        lambda on, i: i[i % 3 == 1] + 1,
        lambda on, i: i[i > 1000],
        lambda on, i: on.Array3f(i, 1, dr.sum(i)),
        lambda on, i: on.ArrayXu([i + k for k in range(30)]),
        lambda on, i: on.Array0f(),
        lambda on, i: on.Complex2f(i, -1),
        lambda on, i: on.Quaternion4f(i, 0, 1, 2),
        lambda on, i: on.Matrix2f(i, 1, 2, 3),
        lambda on, i: on.TensorXf(i, (4, 25)).T * 2,
        lambda on, i: on.TensorXf(i, (50, 2)) * 1j,
        lambda on, i: on.TensorXf(i)[3],
        lambda on, i: dr.zeros(on.TensorXf, (0, 3)),
        lambda on, i: scalar.TensorXi(np.arange(100).reshape(25, 4)),
        lambda on, i: scalar.TensorXc64([1j, 2]),
        lambda on, i: scalar.Complex2f(1, -2),
        lambda on, i: scalar.Matrix2f(1, 2, 3, 4),
        countdown,
        scattering_loop,
        loop_gradient,
    ],
)
def test_a_glance_shows_the_values_that_evaluation_gives(on, make):
    array = make(on, dr.arange(on.UInt, 100))
    before = values_of(array)
    assert before == str(array) == values_of(array)


@pytest.mark.parametrize(
    ("make", "last"),
    [
        (lambda i: i * 2 + 1, 2 * HUGE - 1),
        (lambda i: llvm.Array3u(1, 2, i), HUGE - 1),
        (lambda i: countdown(llvm, i), 31),
        (lambda i: (i + 1)[::-1], 1),
        (lambda i: llvm.TensorXu(i + 1, (2**16, 2**15)).T[::2], HUGE - 1),
    ],
)
def test_huge_lazy_arrays_are_computed_only_where_they_are_shown(make, last, launches):
    array = make(dr.arange(llvm.UInt, HUGE))
    assert re.search(rf"\b{last}\]+, shape=.*, state=lazy", repr(array))
    assert len(repr(array)) < 1000
    assert len(array._repr_html_()) < 70_000
    assert all(launch.lanes <= 256 * 256 for launch in launches)


def test_a_pass_over_a_huge_array_is_not_started(launches):
    i = dr.arange(llvm.UInt, HUGE)
    for array in (i + dr.sum(i), dr.cumsum(i), i[i > 3]):
        assert "not computed" in repr(array)
    assert not launches


def test_stored_arrays_need_no_kernel(launches):
    assert "[0, 1, 2, .. 94 skipped .., 97, 98, 99]" in repr(llvm.Int(np.arange(100)))
    assert not launches


def test_many_axes_stay_short():
    for shape in [(2,) * 24, (9,) * 7]:
        assert len(repr(dr.ones(llvm.TensorXf, shape))) < 6000


def test_symbolic_values(on):
    texts = []

    def step(x):
        texts.extend([repr(x), text_of(on.Array2f(x, 1)._repr_html_()), repr(x[x > 1])])
        return (x + 1,)

    assert dr.while_loop((on.Float(0, 1),), lambda x: x < 2, step)[0].tolist() == [2, 2]
    assert texts and all("symbolic" in text for text in texts)


@pytest.mark.filterwarnings("ignore:.*reads the elements")
def test_a_frozen_function_does_not_replay_an_old_glance():
    describe = dr.freeze(lambda x: repr(x + 1))
    assert all(f"[{k + 1}, 3]" in describe(llvm.Float(k, 2)) for k in range(3))


def test_failures_are_shown_and_still_raised(on):
    bad = dr.gather(on.Float, on.Float(1, 2), on.UInt(0, 7))
    assert re.search("index 7 is out of range.*state=failed", repr(bad))
    assert "index 7 is out of range" in text_of(bad._repr_html_())
    with pytest.raises(IndexError):
        bad.numpy()
    assert "ragged" in repr(on.Array2f([1, 2], [1, 2, 3]))


@pytest.mark.parametrize(
    "make", [lambda: llvm.Float(1, 2), lambda: llvm.Array2f(1, 2), lambda: llvm.TensorXf([1])]
)
def test_labels_stay_text(make):
    array = make()
    dr.set_label(array, LABEL)
    shown = LABEL.replace("\n", "\\n")
    assert f"label='{shown}'" in repr(array)
    assert text_of(array._repr_html_()).startswith(shown + ": ")


def test_pictures_have_the_tensors_pixels(on):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)
    assert np.array_equal(picture_of(on.TensorXu8(pixels)), pixels)
    assert np.array_equal(picture_of(on.TensorXf(pixels[..., :3]) / 255), pixels[..., :3])

    grey = np.arange(-100.0, 156).reshape(16, 16)
    expected = np.repeat(grey[..., None] + 100, 3, axis=2)
    grey[1, 2], expected[1, 2] = np.nan, (255, 0, 255)
    assert np.array_equal(picture_of(on.TensorXf(grey)), expected)
    assert "black -100, white 155; magenta" in on.TensorXf(grey)._repr_html_()
    assert "<img" not in on.TensorXf(np.eye(3))._repr_html_()


def test_pictures_of_noise_and_of_strips_stay_small():
    assert len(llvm.TensorXf(np.random.default_rng(0).random((500, 500, 3)))._repr_html_()) < 70_000
    assert picture_of(dr.zeros(llvm.TensorXf, (10**6, 8))).shape == (255, 8, 3)

"""Pickles and copies. `version1.pickle` holds `sample()`, and must never be written again."""

import copy
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.arrays.descriptor import list_standard_names

ad = dr.llvm.ad
STORED = Path(__file__).with_name("version1.pickle")
COPIERS = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


class Metres(ad.Float):
    pass


class Descent(dr.opt.SGD):
    pass


def stepped(optimiser):
    dr.backward(optimiser["x"] ** 2 + optimiser["half"])
    optimiser.step()
    return optimiser["x"].tolist(), optimiser["half"].tolist(), type(optimiser["half"])


def optimiser(cls, **options):
    result = cls(0.125, {"x": ad.Float(1, 2), "half": ad.Float16(3)}, **options)
    stepped(result)
    return result


def arrays():
    return [
        ad.Float(1.5, -0.0, np.nan) * 2,
        dr.full(dr.llvm.UInt64, 2**63, 5),
        dr.zeros(ad.Bool, 0),
        ad.BFloat16(1, 2),
        ad.Array3f([1, 2], 3, 4),
        ad.Matrix2f64(1, 2, 3, 4),
        ad.Complex2f(1, 2),
        ad.Quaternion4f(1, 2, 3, 4),
        ad.TensorXi([[1, 2], [3, 4]]).T,
        ad.TensorXc64([1j]),
        ad.TensorXf(2),
        dr.scalar.ArrayXi(1, 2),
        dr.scalar.TensorXf([[1]]),
        dr.scalar.Matrix2f(1),
        dr.scalar.TensorXc128([1j, 2]),
    ]


# Each with what its next use gives.
STATEFUL = [
    (lambda: ad.PCG32(2), lambda g: g.next_uint32().tolist()),
    (lambda: dr.scalar.PCG32(), lambda g: g.next_uint32()),
    (lambda: ad.Philox4x32(7, ad.UInt(1, 2)), lambda g: g.next_uint32x4().tolist()),
    (lambda: dr.rng(5), lambda g: g.random(ad.Float, 2).tolist()),
    (lambda: optimiser(dr.opt.SGD, momentum=0.5), stepped),
    (lambda: optimiser(dr.opt.RMSProp), stepped),
    (lambda: optimiser(dr.opt.Adam, amsgrad=True), stepped),
    (lambda: optimiser(dr.opt.AdamW), stepped),
    (lambda: dr.opt.GradScaler(8), lambda s: s.scale(ad.Float(1)).tolist()),
]


def sample():
    return arrays(), [make() for make, _ in STATEFUL]


def assert_same(got, expected, rtol=0):
    assert type(got) is type(expected)
    np.testing.assert_allclose(
        got.numpy().astype(complex), expected.numpy().astype(complex), rtol, strict=True
    )


@pytest.mark.parametrize("copier", COPIERS)
def test_arrays(copier):
    for array in arrays():
        assert_same(copier(array), array)
    original = ad.Array3f(1, 2, 3)
    copier(original).x += 1
    assert original.x[0] == 1


@pytest.mark.parametrize("variant", [dr.scalar, ad])
def test_every_class(variant):
    for cls in (getattr(variant, name) for name in list_standard_names()):
        if issubclass(cls, dr.ArrayBase):
            array = dr.ones(cls)
            assert_same(COPIERS[-1](array), array)


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize(("make", "use"), STATEFUL)
def test_a_copy_goes_on_as_the_original_does_and_apart_from_it(copier, make, use):
    original = make()
    use(original)
    twin = copier(original)
    assert type(twin) is type(original)
    assert [use(twin), use(twin)] == [use(original), use(original)]


def test_subclasses_and_literals():
    length = Metres(1, 2)
    length.unit = "m"
    loaded, descent = COPIERS[-1]((length, optimiser(Descent)))
    assert (type(loaded), loaded.tolist(), loaded.unit, type(descent)) == (Metres, [1, 2], "m", Descent)
    assert len(pickle.dumps(dr.zeros(ad.Float, 10**9))) < 200


def test_the_stored_sample_still_opens():
    stored_arrays, stored_objects = pickle.loads(STORED.read_bytes())
    for pair in zip(stored_arrays, arrays(), strict=True):
        assert_same(*pair)
    for stored, (make, use) in zip(stored_objects, STATEFUL, strict=True):
        got, expected = use(stored), use(make())
        assert got[0] == pytest.approx(expected[0]) if use is stepped else got == expected


@pytest.mark.parametrize("index", [6, 7], ids=["Adam", "AdamW"])
def test_a_stored_adam_is_migrated_whole(index):
    stored, fresh = pickle.loads(STORED.read_bytes())[1][index], STATEFUL[index][0]()
    assert vars(stored) | {"state": None} == vars(fresh) | {"state": None}
    assert [(type(element.steps), element.steps) for element in stored.state.values()] == [(int, 1)] * 2
    for key, element in fresh.state.items():
        np.testing.assert_allclose(stored.state[key].moments, element.moments, rtol=1e-6)
    for _ in range(20):
        assert stepped(stored)[0] == pytest.approx(stepped(fresh)[0], abs=1e-5)


@pytest.mark.parametrize(
    ("make", "name", "reason"),
    [
        (lambda: ad.Array3f(1), "llvm.Array2f", "3 components, not 2"),
        (lambda: ad.Float(1, 2, 3, 4), "llvm.Float64", "2 elements"),
        (lambda: ad.Float(1, 2), "llvm.Missing", "Missing"),
        (lambda: ad.Float(1, 2), "opt.Adam", "opt.Adam"),
        (lambda: optimiser(dr.opt.SGD), "opt.Adam", "beta_1"),
        (lambda: dr.opt.GradScaler(), "opt.SGD", "lacks 'state'"),
    ],
)
def test_a_state_that_does_not_fit_its_class_is_refused(make, name, reason):
    version, _, state = make().__reduce__()[1]
    with pytest.raises(pickle.UnpicklingError, match=f"does not fit.*{reason}"):
        dr.unpickle(version, name, state)


def test_a_pickle_names_one_public_function():
    names = {arg for op, arg, _ in pickletools.genops(pickle.dumps(sample(), 3)) if op.name == "GLOBAL"}
    assert names == {"jitarrays unpickle"}


def test_a_newer_version_is_refused():
    data = pickle.dumps(ad.Float(2, 3), 0)
    with pytest.raises(pickle.UnpicklingError, match=r"version 2 .* Upgrade"):
        pickle.loads(data.replace(b"I1\n", b"I2\n", 1))


def test_cuda_arrays_open_with_or_without_a_gpu(gpu):
    cuda = dr.cuda.ad
    data = pickle.dumps((cuda.Array2f([1, 2], 3), cuda.PCG32(1), dr.opt.SGD(1, {"x": cuda.Float16(4)})))
    assert type(pickle.loads(data)[0]) is cuda.Array2f
    program = """
import pickle, sys
array, generator, optimiser = pickle.load(sys.stdin.buffer)
print(array.tolist(), *{type(x).__module__ for x in (array, generator, optimiser["x"])})
"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", program], input=data, env=environment)
    assert output.decode().strip() == "[[1.0, 2.0], [3.0, 3.0]] jitarrays.llvm.ad"

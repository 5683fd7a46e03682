"""Functions that walk tuples, lists, dicts and structs."""

import gc
import weakref
from collections import namedtuple
from dataclasses import dataclass

import pytest

import jitarrays as dr
from jitarrays import llvm
from jitarrays.arrays.containers import flatten
from jitarrays.tracing.objects import MAX_CLASSES


@dataclass
class Ray:
    origin: llvm.Array2f
    t: llvm.Float
    depth: int
    name: str


class Hit:
    DRJIT_STRUCT = {"ray": Ray, "valid": llvm.Bool}  # noqa: RUF012


def test_taking_apart_and_rebuilding():
    tree = {"hit": dr.ones(Hit, 2), "rest": [namedtuple("Pair", "a b")(llvm.Int(1), None)]}
    leaves, structure = flatten(tree)
    assert structure.paths("s")[:3] == ["s['hit'].ray.origin[0]", "s['hit'].ray.origin[1]", "s['hit'].ray.t"]
    assert flatten(structure.rebuild(leaves))[1] == structure


def test_structs_are_filled_selected_gathered_and_scattered():
    zero, one = dr.zeros(Hit, 3), dr.ones(Hit, 3)
    assert (dr.width(zero), zero.ray.depth, zero.ray.name) == (3, 0, "")
    mixed = dr.select(llvm.Bool(True, False, True), one, zero)
    assert mixed.ray.origin.tolist() == [[1, 0, 1]] * 2
    picked = dr.gather(Hit, mixed, llvm.UInt32(1, 2))
    assert type(picked.ray) is Ray and picked.valid.tolist() == [False, True]
    dr.scatter(zero, picked, llvm.UInt32(2, 0))
    assert zero.ray.t.tolist() == [1, 0, 0]


def test_mismatched_containers():
    x = llvm.Float(1)
    for a, b in [((x,), (x, x)), ({"a": x}, {"b": x}), ({"a": x}, [x])]:
        with pytest.raises(TypeError, match=r"select\(\): Incompatible"):
            dr.select(x > 0, a, b)


def test_a_container_that_holds_itself():
    loop = [llvm.Float(1)]
    loop.append(loop)
    for function in (dr.eval, dr.copy):
        with pytest.raises(RuntimeError, match="contains itself"):
            function(loop)


def test_classes_made_on_the_fly_are_not_kept_for_good():
    def used():
        cls = type("Passing", (), {"DRJIT_STRUCT": {}})
        dr.zeros_like(cls())
        return weakref.ref(cls)

    first = used()
    for _ in range(MAX_CLASSES + 1):
        used()
    gc.collect()
    assert first() is None

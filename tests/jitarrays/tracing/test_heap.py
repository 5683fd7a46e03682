"""The heap walker detects and undoes changes to any reachable state."""

import argparse
import array
import builtins
import collections
import dataclasses
import functools
import io
import itertools
import logging
import operator
import queue
import random
import sys
import types
import weakref

import numpy as np
import pytest

from jitarrays.arrays.accessors import Handle
from jitarrays.llvm import Array3f, Float, TensorXf
from jitarrays.tracing.heap.walker import Heap


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 0


class Plain:
    shared = 0

    def __init__(self):
        self.value, self.table = 0, np.zeros(3)


def set_item(container):
    container[0] = 7


def set_value(owner):
    owner.value = 7


def count_forever():
    yield from itertools.count()


RESTORABLE = {
    "list": (lambda: [1], lambda x: x.append(2)),
    "deque": (lambda: collections.deque([1], maxlen=1), lambda x: x.append(2)),
    "set": (lambda: {1}, lambda x: x.add(2)),
    "dict order": (lambda: collections.OrderedDict(a=1, b=2), lambda x: x.move_to_end("a")),
    "UserDict": (collections.UserDict, set_item),
    "ChainMap": (collections.ChainMap, set_item),
    "Counter": (collections.Counter, set_item),
    "UserList": (lambda: collections.UserList([1]), set_item),
    "proxy": (lambda: types.MappingProxyType({"a": [1]}), lambda x: set_item(x["a"])),
    "frozendict": (lambda: getattr(builtins, "frozendict", dict)(a=[1]), lambda x: set_item(x["a"])),
    "attribute": (Plain, set_value),
    "slot": (Slotted, set_value),
    "namespace": (argparse.Namespace, set_value),
    "module": (lambda: types.ModuleType("settings"), set_value),
    "class": (Plain, lambda x: setattr(type(x), "shared", 1)),
    "ndarray attribute": (Plain, lambda x: x.table.fill(1)),
    "ndarray by reflection": (Plain, lambda x: list(vars(x).values())[1].fill(1)),
    "strided ndarray": (lambda: np.zeros((2, 3)).T, set_item),
    "masked array": (lambda: np.ma.array([1, 2], mask=[0, 0]), lambda x: x.mask.fill(True)),
    "array.array": (lambda: array.array("i", [1]), set_item),
    "partial": (lambda: functools.partial(operator.setitem, [1], 0), lambda x: x(7)),
    "bound method": (lambda: [].append, lambda x: x(7)),
    "default": (lambda: lambda log=[]: log.append(1), lambda x: x()),
    "weak reference": (lambda: (owner := Plain(), weakref.ref(owner)), lambda x: set_value(x[1]())),
    "random": (random.Random, lambda x: x.random()),
    "random module": (lambda: None, lambda x: random.random()),
    "module as an argument": (lambda: random, lambda x: x.uniform(0, 1)),
    "queue": (queue.Queue, lambda x: x.put(1)),
    "flat array": (lambda: Float(1, 2), set_item),
    "nested array": (lambda: Array3f(1, 2, 3), set_item),
    "tensor": (lambda: TensorXf([[1, 2]]), set_item),
    "NumPy generator": (np.random.default_rng, lambda x: x.random()),
    "NumPy's global generator": (lambda: None, lambda x: np.random.rand()),
}
IRREVERSIBLE = {
    "list iterator": (lambda: iter([1, 1]), next),
    "range iterator": (lambda: iter(range(9)), next),
    "cycle": (lambda: itertools.cycle([1, 1]), next),
    "nested iterators": (lambda: map(abs, itertools.count()), next),
    "generator": (lambda: (next(generator := count_forever()), generator), lambda x: next(x[1])),
    "stream": (lambda: io.StringIO("ab"), lambda x: x.read(1)),
    "large ndarray": (lambda: np.zeros(3_000_000), set_item),
}


@pytest.mark.parametrize("name", RESTORABLE | IRREVERSIBLE)
def test_change_is_detected(name):
    make_state, mutate = (RESTORABLE | IRREVERSIBLE)[name]
    state = make_state()
    heap = Heap([(lambda: mutate(state), "body")])
    assert not heap.find_changes()
    mutate(state)
    assert heap.find_changes()
    heap.restore()
    assert bool(heap.find_changes()) == (name in IRREVERSIBLE)


@pytest.mark.parametrize("maxsize", [None, 4])
def test_cached_results_are_state_but_new_entries_are_not(maxsize):
    get_table = functools.lru_cache(maxsize)(lambda key: {"key": key})
    get_table(1), get_table(2.0), get_table(1)
    heap = Heap([(get_table, "get_table")])
    get_table(3)
    assert not heap.find_changes()
    get_table(2.0)["key"] = 5
    assert [accessor.format_path(key) for accessor, key in heap.find_changes()] == ["get_table()['key']"]


def test_measured_ndarray_is_not_copied():
    mesh = np.zeros((5, 3))
    heap = Heap([(lambda: len(mesh) * mesh.shape[1], "body")])
    assert not [accessor for accessor in heap.accessors if accessor.owner is mesh]


def test_excluded_objects_and_logging_are_no_state():
    log, logger, x = [], logging.getLogger("heap"), Float(1)

    def run_body():
        log.append(x)
        logger.error("text")
        print("text", file=sys.stderr)

    heap = Heap([(run_body, "body")], excluded=[log])
    run_body()
    assert not heap.find_changes()
    assert [accessor.path for accessor in heap.accessors if isinstance(accessor, Handle)] == ["x"]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_lazy_import_is_resolved(monkeypatch):
    module, namespace = types.ModuleType("lazy_settings"), {}
    module.log = []
    monkeypatch.setitem(sys.modules, "lazy_settings", module)
    exec("lazy from lazy_settings import log\ndef append_item(): log.append(1)", namespace)
    heap = Heap([(namespace["append_item"], "body")])
    namespace["append_item"]()
    assert [accessor.path for accessor, _ in heap.find_changes()] == ["log"]

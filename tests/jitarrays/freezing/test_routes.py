"""A replay equals a fresh trace by whatever route state is read, and ordinary scripts do replay."""

import argparse
import builtins
import collections
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import itertools
import json
import logging
import math
import operator
import os
import pathlib
import queue
import random
import statistics
import string
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.freezing import script
from jitarrays.llvm import Float, UInt32

GAIN = 1.0
LOGGER = logging.getLogger(__name__)
MESH = np.zeros((2_000_000, 3), np.float32)
frozendict = getattr(builtins, "frozendict", types.MappingProxyType)


class Config:
    def __init__(self, gain=1.0):
        self.gain = gain

    def __repr__(self):
        return str(self.gain)


class Amplifier:
    def __init__(self):
        self.gain = GAIN

    @classmethod
    def create(cls):
        return cls()

    def keys(self):
        return ["gain"]

    def __getitem__(self, key):
        return GAIN


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


class Length(Config):
    def __float__(self):
        return self.gain

    def __index__(self):
        return int(self.gain)


class Mode(enum.Enum):
    FAST = 1


def match_gain(config):
    match config:
        case Config(gain=gain):
            return gain


def copy_locally(config):
    from copy import copy

    return copy(config).gain


def read_environment():
    import os

    return float(os.environ["GAIN"])


ATTRIBUTE_READERS = {
    "format": lambda config: float("{0.gain}".format(config)),  # noqa: UP030, UP032
    "bound format": lambda config, read="{0.gain}".format: float(read(config)),
    "Formatter": lambda config: float(string.Formatter().vformat("{0.gain}", [config], {})),
    "percent": lambda config: float("%s" % config),  # noqa: UP031
    "f-string": lambda config: float(f"{[config]}"[1:-1]),
    "constant getattr": lambda config: getattr(config, "gain", 0),
    "conditional getattr": lambda config, name="niag": getattr(config, name[::-1] if name else "other"),
    "attrgetter": operator.attrgetter("gain"),
    "mapped getattr": lambda config: next(map(getattr, [config], ["niag"[::-1]])),
    "__getattribute__": lambda config: object.__getattribute__(config, "niag"[::-1]),
    "deepcopy": lambda config: copy.deepcopy(config).gain,
    "local import": copy_locally,
    "match": match_gain,
    "json": lambda config: json.loads(json.dumps(config, default=vars)).popitem()[1],
}


def make_attribute_case(read, make_owner=Config):
    def make_case(patch):
        owner = make_owner()
        return lambda: read(owner), functools.partial(setattr, owner, "gain")

    return make_case


def make_item_case(make_container, read):
    def make_case(patch):
        table = {"gain": 1.0}
        container = make_container(table)
        return lambda: read(container), functools.partial(table.__setitem__, "gain")

    return make_case


def make_global_case(read):
    return lambda patch: (read, functools.partial(patch.setitem, globals(), "GAIN"))


def make_mutation_case(make_state, read, write):
    def make_case(patch):
        state = make_state()
        return lambda: read(state), functools.partial(write, state)

    return make_case


def set_first(container, gain):
    container[0] = gain


def read_first(container):
    return float(container[0])


def make_refilled_cache_case(patch):
    get_gain = functools.lru_cache(1)(lambda: GAIN)

    def set_gain(gain):
        patch.setitem(globals(), "GAIN", gain)
        get_gain.cache_clear()
        get_gain()
        patch.setitem(globals(), "GAIN", 0.0)

    return lambda: get_gain(), set_gain


def make_singledispatch_case(patch):
    get_gain = functools.singledispatch(lambda value: 0.0)
    return lambda: get_gain(1), lambda gain: get_gain.register(int, lambda value: gain)


@contextlib.contextmanager
def provide_gain():
    yield GAIN


def read_from_context():
    with provide_gain() as gain:
        return gain


AMPLIFIER = Amplifier()
CASES = {name: make_attribute_case(read) for name, read in ATTRIBUTE_READERS.items()} | {
    "__float__": make_attribute_case(float, Length),
    "__index__": make_attribute_case(operator.index, Length),
    "Namespace": make_attribute_case(lambda owner: owner.gain, argparse.Namespace),
    "thread local": make_attribute_case(lambda owner: owner.gain, threading.local),
    "enum member": make_attribute_case(lambda owner: owner.gain, lambda: Mode.FAST),
    "float subclass": make_attribute_case(lambda owner: owner.gain, type("Unit", (float,), {})),
    "tuple subclass": make_attribute_case(lambda owner: owner.gain, type("Row", (tuple,), {})),
    "exception": make_attribute_case(lambda owner: owner.gain, ValueError),
    "weak reference": make_mutation_case(
        lambda: (config := Config(), weakref.ref(config))[::-1],
        lambda pair: pair[0]().gain,
        lambda pair, gain: setattr(pair[1], "gain", gain),
    ),
    "ChainMap": make_item_case(collections.ChainMap, lambda mapping: mapping["gain"]),
    "proxy": make_item_case(types.MappingProxyType, lambda mapping: mapping["gain"]),
    "view": make_item_case(dict.values, max),
    "frozendict": make_item_case(lambda table: frozendict({"a": table}), lambda x: x["a"]["gain"]),
    "cache": make_item_case(lambda table: functools.cache(lambda: table), lambda get: get()["gain"]),
    "slot wrapper": make_item_case(lambda table: table.__getitem__, lambda get: get("gain")),
    "AttributeDict": make_mutation_case(AttributeDict, lambda x: x.gain, lambda x, gain: x.update(gain=gain)),
    "deque": make_mutation_case(lambda: collections.deque([1.0]), read_first, set_first),
    "long list": make_mutation_case(lambda: [1.0] * 100, read_first, set_first),
    "large ndarray": make_mutation_case(lambda: np.zeros(2_200_000), read_first, set_first),
    "object ndarray": make_mutation_case(lambda: np.zeros(1, object), read_first, set_first),
    "masked array": make_mutation_case(lambda: np.ma.zeros(1), read_first, set_first),
    "ctypes": make_mutation_case(ctypes.c_double * 1, read_first, set_first),
    "ndarray shape": make_mutation_case(
        lambda: types.SimpleNamespace(),
        lambda x: len(x.mesh),
        lambda x, n: setattr(x, "mesh", np.zeros(int(n))),
    ),
    "ContextVar": make_mutation_case(
        lambda: contextvars.ContextVar("gain"), lambda x: x.get(), lambda x, gain: x.set(gain)
    ),
    "classmethod": make_global_case(lambda: AMPLIFIER.create().gain),
    "__class__": make_global_case(lambda: AMPLIFIER.__class__().gain),
    "keys protocol": make_global_case(lambda: dict(AMPLIFIER).popitem()[1]),
    "contextmanager": make_global_case(read_from_context),
    "globals": make_global_case(lambda: globals()["NIAG"[::-1]]),
    "__globals__": make_global_case(lambda: match_gain.__globals__["NIAG"[::-1]]),
    "sys.modules": make_global_case(lambda: sys.modules[__name__].GAIN),
    "environment": lambda patch: (read_environment, lambda gain: patch.setenv("GAIN", str(gain))),
    "getenv": lambda patch: (lambda: float(os.getenv("GAIN")), lambda gain: patch.setenv("GAIN", str(gain))),
    "argv": lambda patch: (lambda: sys.argv[0], lambda gain: patch.setattr(sys, "argv", [gain])),
    "builtins": lambda patch: (
        lambda: INJECTED,  # noqa: F821
        lambda gain: patch.setattr(builtins, "INJECTED", gain, raising=False),
    ),
    "refilled cache": make_refilled_cache_case,
    "singledispatch": make_singledispatch_case,
}


@pytest.mark.usefixtures("allow_tracing")
@pytest.mark.parametrize("name", CASES)
def test_replay_reads_current_state(name, monkeypatch):
    read_gain, set_gain = CASES[name](monkeypatch)
    frozen = dr.freeze(lambda x: x * read_gain())
    for gain in (1.0, 2.0, 3.0, 4.0):
        set_gain(gain)
        assert [frozen(Float(1, 2)).tolist() for _ in range(3)] == [[gain, 2 * gain]] * 3


@pytest.mark.usefixtures("allow_tracing")
@pytest.mark.parametrize("module", [None, 5])
def test_reachable_class_without_module_name(module):
    cls = type("Settings", (), {"__module__": module})
    settings = cls()
    frozen = dr.freeze(lambda x: x * settings.gain if isinstance(settings, cls) else x)
    for settings.gain in (2.0, 3.0):
        assert frozen(Float(1, 2)).tolist() == [settings.gain, 2 * settings.gain]


def draw_number(xp=np):
    return xp.random.rand()


@pytest.mark.parametrize(
    "source",
    [
        draw_number,
        functools.partial(random.uniform, 0, 1),
        lambda: next(itertools.starmap(random.random, [()])),
        lambda: np.random.default_rng().random(),
        lambda: random.Random().random(),
        lambda: datetime.datetime.now().microsecond,
        lambda: collections.defaultdict(time.perf_counter_ns)[0] % 2**20,
        lambda cycle=itertools.cycle(range(9)): [item for item, _ in zip(cycle, "a", strict=False)][0],  # noqa: B008, RUF015
    ],
)
def test_impure_source_is_traced_on_each_call(source):
    frozen = dr.freeze(lambda x: x + source())
    with pytest.warns(RuntimeWarning, match="traced on each call"):
        assert len({frozen(Float(0, 1))[0] for _ in range(4)}) == 4


@dataclasses.dataclass(frozen=True)
class Options:
    gain: float = 2.0
    output_directory: pathlib.Path = pathlib.Path("out")
    logger: logging.Logger = LOGGER
    rng: object = dataclasses.field(default_factory=np.random.default_rng)


OPTIONS, ARGUMENTS = Options(), argparse.Namespace(gain=2.0, verbose=False, stream=sys.stderr)


def report_if_verbose(x):
    if ARGUMENTS.verbose:
        print(time.time(), random.random(), MESH.sum() if False else 0, file=ARGUMENTS.stream)
        LOGGER.warning("step")
    return x * ARGUMENTS.gain


def define_rewritten_function(x):
    @dr.syntax
    def double(x):
        if x > -1:
            x = x * OPTIONS.gain
        return x

    return double(x)


def define_dataclass(x):
    @dataclasses.dataclass
    class Sample:
        value: Float

    return Sample(x * 2).value


SCRIPTS = {
    "constant attribute name": lambda x: x * getattr(OPTIONS, "gain", 1) * hasattr(OPTIONS, "gain"),
    "plain format string": lambda x: x * float("{:.1f}".format(OPTIONS.gain)),  # noqa: UP032
    "unbound name that is not read": lambda x: UNBOUND if ARGUMENTS.verbose else x * 2,  # noqa: F821
    "inner @syntax": define_rewritten_function,
    "inner dataclass": define_dataclass,
    "dataclass": lambda x: x * OPTIONS.gain,
    "branch that does not run": report_if_verbose,
    "disabled log level": lambda x: LOGGER.debug("gain %s", 2) or x * 2,
    "measured ndarray": lambda x: x * (len(MESH) // 1_000_000 + MESH.shape[1] - 3),
    "module as a default": lambda x, xp=np: xp.abs(x) * 2 + dr.rng(0).random(Float, 2) * 0,
    "UserDict": lambda x, table=collections.UserDict(gain=2): x * table["gain"],
    "frozendict": lambda x, table=frozendict({"gain": 2}): x * table["gain"],  # noqa: B008
    "library class in isinstance": lambda x: x if isinstance(x, queue.Queue) else x * 2,
    "path": lambda x: x * len((OPTIONS.output_directory / "ab").name),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_ordinary_script_replays(name):
    frozen = dr.freeze(SCRIPTS[name])
    assert [frozen(Float(1, k))[1] for k in range(4)] == [0, 2, 4, 6] and frozen.n_recordings == 1


def test_changing_numbers_and_sizes_replay_beside_unused_state():
    def scale(x, rate, mesh):
        if ARGUMENTS.verbose:
            print(time.time(), file=sys.stderr)
            LOGGER.info("rate %s", rate)
        return x * rate * OPTIONS.gain * len(mesh)

    frozen = dr.freeze(scale)
    for k in range(2, 6):
        assert frozen(dr.ones(Float, k), 0.5 * k, np.full(3, k)).tolist() == [3 * k] * k
    assert frozen.n_recordings == 1


def test_conversion_method_may_return_a_size():
    class Count(Config):
        def __index__(self):
            return dr.width(self.gain)

    frozen = dr.freeze(lambda count: len(range(count)))
    assert [frozen(Count(dr.ones(Float, size))) for size in (2, 3, 2)] == [2, 3, 2]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports and sentinels")
def test_newer_builtins_replay():
    namespace = {"__name__": "__main__", "functools": functools, "operator": operator}
    source = """
lazy import math
MISSING = sentinel("MISSING")
subtract_one = functools.partial(operator.sub, functools.Placeholder, 1)
def shift(x: Undefined, scale=MISSING): return subtract_one(x) * (math.floor(2.5) if scale is MISSING else 0)
"""
    exec(source, namespace)
    frozen = dr.freeze(namespace["shift"])
    assert [frozen(Float(1, k))[1] for k in range(3)] == [-2, 0, 2] and frozen.n_recordings == 1


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs writable frame locals")
def test_message_is_logged_once_its_level_is_enabled(caplog):
    frozen = dr.freeze(lambda x, rate: LOGGER.info("rate %s", rate) or x * rate)
    assert [frozen(Float(1, 2), rate)[0] for rate in (1.0, 2.0)] == [1, 2] and frozen.n_recordings == 1
    with caplog.at_level(logging.INFO), pytest.warns(RuntimeWarning, match="logging"):
        frozen(Float(1, 2), 3.0), frozen(Float(1, 2), 4.0)
    assert [(type(record.args[0]), record.args[0]) for record in caplog.records] == [(float, 3), (float, 4)]


NUMBER_USES = {
    "sum": lambda s: sum([s] * 10),
    "sum of a generator": lambda s: sum((s for _ in range(9)), s),
    "sumprod": lambda s: math.sumprod([s] * 10, [1.0] * 10),
    "mean": lambda s: statistics.mean([s, 1]),
    "json": lambda s: json.dumps({"rate": [s]}),
    "Fraction": lambda s: str(fractions.Fraction(s)),
    "Decimal": lambda s: str(decimal.Decimal(s)),
    "timedelta": lambda s: datetime.timedelta(seconds=s),
    "sleep": lambda s: time.sleep(s / 1000),
    "seed": lambda s: np.random.default_rng(dr.width(Float(1, 2)) + math.floor(s * 10)).random(),
    "maxlen": lambda s: collections.deque([1, 2], maxlen=math.floor(s * 10)),
    "type test": lambda s, reals=(float,): type(s) in reals,
    "slice": lambda s: slice(s, None),
    "frozenset": lambda s: frozenset([s]),
    "set": lambda s: {s},
    "deque": lambda s: collections.deque([s], maxlen=2),
}


def describe_types(value):
    if isinstance(value, slice):
        return type(value.start)
    return (
        [type(item) for item in value]
        if isinstance(value, set | frozenset | collections.deque)
        else type(value)
    )


@pytest.mark.usefixtures("allow_tracing")
@pytest.mark.parametrize("name", NUMBER_USES)
def test_python_computes_the_same_with_changing_numbers(name):
    function = NUMBER_USES[name]
    frozen = dr.freeze(function)
    for number in (0.1, 0.7, 0.1, 0.3):
        actual, expected = frozen(number), function(number)
        assert actual == expected and describe_types(actual) == describe_types(expected)
    assert builtins.sum.__module__ == "builtins"
    assert not name.startswith("sum") or frozen.n_recordings == 1


def test_no_symbolic_number_outlives_a_call():
    closures, mailbox, recent = [], queue.Queue(), collections.deque(maxlen=2)
    remember = functools.cache(lambda number: [number])

    def leak(x, rate):
        total = dr.sum(x)[0]
        closures.append(lambda: (rate, total))
        mailbox.put((rate, dr.width(x)))
        recent.append(total)
        remember(rate)
        raise ValueError(rate)

    with pytest.raises(ValueError, match=r"0\.5") as caught:
        dr.freeze(leak)(Float(1, 2), 0.5)
    values = [*closures[0](), *mailbox.get(), *recent, *remember(0.5), *caught.value.args]
    assert json.dumps(values) == "[0.5, 3.0, 0.5, 2, 3.0, 0.5, 0.5]"


def test_long_replay_runs_in_chunks(monkeypatch):
    monkeypatch.setattr(script, "MAX_FUNCTION_LINES", 3)
    table = dr.zeros(Float, 10_000)

    @dr.freeze
    def accumulate(x, index):
        total = dr.sum(x)[0]
        dr.scatter_add(table, total if total > 0 else 1.0, index)
        return {"total": total}

    for k in (1, 2, -9, 3, -8):
        assert accumulate(Float(k, 1) + 0, UInt32(0)) == {"total": k + 1}
    assert table[0] == 11 and accumulate.n_recordings == 2


def test_recording_from_outside_a_transform_drops_no_gradient():
    frozen = dr.freeze(lambda x: x * x * dr.sum(x)[0])
    for _ in range(2):
        tracked = dr.llvm.ad.Float(1, 2)
        dr.enable_grad(tracked)
        frozen(tracked)
    compute_gradient = dr.transforms.grad(lambda x: dr.sum(frozen(x)))
    assert [compute_gradient(dr.llvm.ad.Float(1, 2)).tolist() for _ in range(3)] == [[11, 17]] * 3


def test_change_of_class_is_traced_on_each_call():
    frozen = dr.freeze(lambda config: setattr(config, "__class__", Length))
    with pytest.warns(RuntimeWarning, match="changes the class"):
        for config in (Config(), Config()):
            frozen(config)
            assert type(config) is Length


def test_bounded_history_replays():
    recent = collections.deque(maxlen=2)
    frozen = dr.freeze(lambda x: recent.append(dr.sum(x)[0]))
    for k in range(12):
        frozen(Float(k, 1))
        assert list(recent) == [k, k + 1][k == 0 :]
    assert frozen.n_recordings <= 4


def test_target_that_gets_another_value_is_not_donated():
    @dr.freeze
    def swap(table, index):
        updated = Float(table)
        dr.scatter(updated, 5, index)
        table.assign(dr.zeros(Float, 10_000))
        return updated

    for _ in range(3):
        table = Float(np.ones(10_000))
        assert swap(table, UInt32(0, 1)).tolist()[:3] == [5, 5, 1] and table[0] == 0


def test_interrupted_recording_restores_state():
    options, original_sum = {"rate": 0.5}, sum

    def interrupt(x, options):
        sum([options["rate"]])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dr.freeze(interrupt)(Float(1, 2), options)
    assert type(options["rate"]) is float and builtins.sum is original_sum
    frozen = dr.freeze(lambda x: x + 1)
    assert [frozen(Float(k, 0))[0] for k in range(2)] == [1, 2] and frozen.n_recordings == 1

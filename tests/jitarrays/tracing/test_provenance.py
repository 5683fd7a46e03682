"""The source lines and the times of a profile."""

import linecache
import time

import pytest

import jitarrays as dr

pytestmark = pytest.mark.usefixtures("no_graph_collection")


def get_traced_code(profile):
    return [[linecache.getline(*location).strip() for location in x.source_lines] for x in profile]


def normalize(x):
    squares = x * x
    total = dr.sum(squares)
    return x / total


EXPECTED_CODE = [["squares = x * x", "total = dr.sum(squares)"], ["return x / total"]]


def test_each_kernel_has_the_lines_of_its_operations(on):
    x = on.Float(1, 2, 3)
    with dr.profile() as profile:
        dr.eval(normalize(x))
    assert get_traced_code(profile) == EXPECTED_CODE
    first = normalize.__code__.co_firstlineno
    assert f"test_provenance.py:{first + 1}-{first + 2}" in repr(profile)


def test_shared_kernel_has_the_lines_of_each_launch(on):
    x = on.Float(1, 2, 3)
    with dr.profile() as profile:
        dr.eval(x * 2)
        dr.eval(x * 3)
    assert get_traced_code(profile) == [["dr.eval(x * 2)"], ["dr.eval(x * 3)"]]


def test_replay_has_the_lines_of_an_earlier_recording(on):
    frozen, x = dr.freeze(normalize), on.Float(1, 2, 3)
    for _ in range(3):
        frozen(x)
    with dr.profile() as profile:
        frozen(x)
    assert frozen.n_recordings == 1 and get_traced_code(profile) == EXPECTED_CODE


def test_times_add_up_to_that_of_the_block():
    start = time.perf_counter()
    with dr.profile() as profile:
        time.sleep(0.01)
        dr.eval(normalize(dr.llvm.Float(1, 2, 3)))
    elapsed = time.perf_counter() - start
    assert profile.tracing_seconds >= 0.01 and profile.run_seconds > 0
    assert profile.tracing_seconds + profile.compile_seconds + profile.run_seconds <= elapsed

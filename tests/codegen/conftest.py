"""Fixtures for the tests of the compiler and the runtime."""

import pytest

from benchmarks.accuracy import compiling_for, list_available_processors
from codegen.llvm import pool
from codegen.runtime.evaluate import clear_plans


@pytest.fixture(params=list_available_processors())
def processor(request):
    """Run once for each kind of processor whose code this machine can run."""
    with compiling_for(request.param):
        yield request.param


@pytest.fixture
def cold(launches):
    """`launches`, for a test that starts with no kernel in memory."""
    clear_plans()
    return launches


@pytest.fixture
def set_threads():
    """Sets the thread count until the test ends."""
    before = pool.thread_count()
    yield pool.set_thread_count
    pool.set_thread_count(before)

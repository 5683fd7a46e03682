"""Fixtures for the tests of `freeze`."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    """A function that is traced on each call gives right answers too, so only its warning tells."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "freeze")
        yield


@pytest.fixture
def allow_tracing(no_unexpected_warnings):
    """Accept a function that is traced on each call."""
    warnings.filterwarnings("ignore", "freeze.*traced on each call")

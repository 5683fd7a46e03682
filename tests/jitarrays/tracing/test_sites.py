"""Telling the user's modules from installed ones."""

import sys
from types import ModuleType

import pytest

from jitarrays.tracing.sites import is_users


@pytest.mark.parametrize(
    ("directory", "expected"), [("site-packages", False), ("dist-packages", False), ("project", True)]
)
def test_packages_outside_the_environment_count_as_installed(directory, expected, tmp_path, monkeypatch):
    module = ModuleType(f"module_in_{directory}")
    module.__file__ = str(tmp_path / directory / "module.py")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    assert is_users(module.__name__) is expected

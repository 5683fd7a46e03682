"""The contents of the modules `scalar`, `llvm`, `llvm.ad` and so on, made when first asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from codegen.ir.dtypes import FLOAT32
from jitarrays.arrays.backends import get_auto_variant
from jitarrays.arrays.base import class_of
from jitarrays.arrays.descriptor import VECTOR, Descriptor, list_standard_names, parse

_extras: dict[str, Callable[[Descriptor], Any]] = {}


def add_to_variants(name: str, make: Callable[[Descriptor], Any]) -> None:
    """Give each variant a member `name`. `make` gets the descriptor of that variant's `Float`, once."""
    _extras[name] = cache(make)


def make_module_hooks(module: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a variant module."""
    _, backend, *rest = module.split(".")

    def names() -> list[str]:
        return [*list_standard_names(), *_extras]

    def member(name: str) -> Any:
        if name == "__all__":
            return names()
        if name not in _extras and parse(name, backend, False) is None:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        actual = get_auto_variant() if backend == "auto" else backend
        ad = bool(rest) and actual != "scalar"
        descriptor = parse(name, actual, ad)
        if descriptor:
            value = class_of(descriptor)
        else:
            value = _extras[name](Descriptor(actual, ad, VECTOR, (), FLOAT32))
        if backend != "auto":  # which `set_backend` may yet change
            setattr(sys.modules[module], name, value)
        return value

    return member, lambda: sorted({*names(), *({"ad"} & vars(sys.modules[module]).keys())})

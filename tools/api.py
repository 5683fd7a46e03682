"""What is public: the exports of the package and its modules, and the members of classes."""

from __future__ import annotations

import ast
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jitarrays
from jitarrays.arrays.base import ArrayBase, Flat, Nested
from jitarrays.arrays.descriptor import COMPLEX, MATRIX, QUATERNION, TENSOR
from jitarrays.arrays.elementwise import Elementwise

ROOT = Path(__file__).parents[1]
VARIANTS = ("scalar", "llvm", "cuda", "auto")
ARRAY_BASES = {
    "Array": ArrayBase,
    "Flat": Flat,
    "Nested": Nested,
    **{kind.prefix: kind.base for kind in (COMPLEX, QUATERNION, MATRIX, TENSOR)},
}
# The members by which the library's modules work on arrays, and which users need not see.
_INTERNAL = {
    "of",
    "rebind",
    "assign",
    "filled",
    "map",
    "unit",
    "holding",
    "handles",
    "parts",
    "get_real_node",
}
_INTERNAL |= {"viewed", "reshaped", "in_variant", "fields"}


class Export(NamedTuple):
    """A name of the package, and where it comes from."""

    name: str
    module: str
    original: str
    value: Any


def list_exports() -> list[Export]:
    """What `jitarrays/__init__.py` imports, at once or on first use."""
    tree = ast.parse((ROOT / "jitarrays/__init__.py").read_text("utf-8"))
    origins = {
        alias.asname or alias.name: (str(node.module), alias.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name, target in vars(jitarrays)["_DEFERRED"].items():
        module, _, member = target.partition(":")
        origins[name] = (module, member) if member else ("jitarrays", name)
    found = [Export(name, *origins[name], getattr(jitarrays, name)) for name in jitarrays.__all__]
    return sorted(found, key=lambda export: (export.module, export.name))


def list_submodules() -> list[ModuleType]:
    """The public modules, other than the variants, that list their names in `__all__`."""
    modules = [x.value for x in list_exports() if isinstance(x.value, ModuleType) and x.name not in VARIANTS]
    return [module for module in modules if hasattr(module, "__all__")]


def list_variant_extras() -> dict[str, Any]:
    """The classes other than arrays that each variant has, or has its own subclass of."""
    found = {name: getattr(jitarrays.llvm, name) for name in dir(jitarrays.llvm)}
    return {
        name: cls if cls is getattr(jitarrays.scalar, name) else cls.__base__
        for name, cls in found.items()
        if isinstance(cls, type) and not issubclass(cls, ArrayBase)
    }


def is_swizzle(name: str) -> bool:
    """Whether a member of a vector picks components, as `xy` does."""
    return set(name) <= set("xyzw")


def list_members(cls: type) -> dict[str, Any]:
    """The public methods and properties that a class defines itself."""
    return {
        name: value
        for name, value in sorted(vars(cls).items())
        if not name.startswith("_") and name not in _INTERNAL
        if inspect.isfunction(value) or isinstance(value, property | classmethod | staticmethod)
    }


def get_signature(function: Any) -> inspect.Signature:
    """The parameters of a public function or class."""
    if not isinstance(function, Elementwise):
        return inspect.signature(function)
    if inspect.isfunction(function.formula) and not function.formula.__code__.co_flags & inspect.CO_VARARGS:
        names = list(inspect.signature(function.formula).parameters)[: function.arity]
    else:
        names = ["x"] if function.arity == 1 else list("abcd"[: function.arity])
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])


class Verbatim(str):
    """Text that a signature prints without quotes."""

    __repr__ = str.__str__

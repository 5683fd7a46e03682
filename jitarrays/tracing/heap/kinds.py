"""Classifying Python objects by where their state is. A class that no rule covers is opaque."""

from __future__ import annotations

import array
import builtins
import datetime
import operator
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from enum import Enum, auto
from fractions import Fraction
from functools import cache, cached_property, partial, partialmethod, singledispatchmethod
from pathlib import PurePath
from typing import Any

import numpy as np

from codegen.ir.dtypes import DType
from jitarrays.tracing.objects import cache_by_class
from jitarrays.tracing.recording import WRAPPERS
from jitarrays.tracing.sites import get_module_name, is_ours, is_users


class Kind(Enum):
    """Where the state of an object is."""

    VALUE = auto()  # immutable, and compared by equality
    SINGLETON = auto()  # immutable, and compared by identity
    COMPOSITE = auto()  # an immutable collection of other objects, such as a tuple
    WRAPPER = auto()  # refers to other objects through fixed attributes, such as a bound method
    INSTANCE = auto()  # all its state is in its items, slots and attributes
    BUFFER = auto()  # raw memory, such as an ndarray
    FUNCTION = auto()
    CACHE = auto()  # a function under `functools.lru_cache`
    CLASS = auto()
    MODULE = auto()
    CELL = auto()
    OPAQUE = auto()


PRIMITIVE_TYPES = frozenset({bool, int, float, complex, str, bytes, types.NoneType})
CONTAINER_TYPES = frozenset({object, list, dict, set, deque, OrderedDict, defaultdict, types.SimpleNamespace})
FROZEN_DICT: Any = getattr(builtins, "frozendict", types.MappingProxyType)

# The layers above add their own immutable classes.
SINGLETON_TYPES: list[type] = [
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, bool, Enum, DType, types.CodeType),
    *(types.GenericAlias, types.UnionType, types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(getattr(builtins, "sentinel", bool), re.Pattern, np.finfo, type(sys.float_info)),
]
_SINGLETON_MODULES = ("typing", "dataclasses", "annotationlib", "__future__")
_SINGLETON_NAMES = ("_tuplegetter", "_PlaceholderType", "RClass", "CClass", "MGridClass", "IndexExpression")
_VALUE_TYPES = (
    *(int, float, complex, str, bytes, range, Fraction, PurePath, datetime.date, datetime.timedelta),
    *(np.number, np.bool_, np.dtype),
)
_WRAPPED_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    types.MethodWrapperType: ("__name__", "__self__"),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    singledispatchmethod: ("dispatcher",),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    np.iinfo: ("dtype",),
    np.vectorize: ("pyfunc", "otypes"),
}
# Immutable objects whose targets only the garbage collector, or a call, reveals.
_REFERENCE_TYPES: tuple[type, ...] = (
    *(types.MappingProxyType, weakref.ref, operator.itemgetter, operator.attrgetter, operator.methodcaller),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_KINDS_BY_BASE: list[tuple[Any, Kind]] = [
    (type, Kind.CLASS),
    (types.ModuleType, Kind.MODULE),
    (types.FunctionType, Kind.FUNCTION),
    (types.CellType, Kind.CELL),
    (type(cache(len)), Kind.CACHE),
    (_VALUE_TYPES, Kind.VALUE),
    ((tuple, frozenset, FROZEN_DICT, *_REFERENCE_TYPES), Kind.COMPOSITE),
    ((np.ndarray, np.void, bytearray, array.array, memoryview), Kind.BUFFER),
]
# The classes that these modules define in Python keep all their state in their instances.
_TRANSPARENT_MODULES = (
    "collections",
    "collections.abc",
    "abc",
    "typing",
    "numbers",
    "argparse",
    "contextlib",
)


@cache_by_class
def classify_type(cls: type) -> Kind:
    """Return the kind of the instances of `cls`."""
    if cls is object or issubclass(cls, tuple(SINGLETON_TYPES)) or cls.__name__ in _SINGLETON_NAMES:
        return Kind.SINGLETON
    if get_wrapped_attributes(cls):
        return Kind.WRAPPER
    for base, kind in _KINDS_BY_BASE:
        if issubclass(cls, base):
            return kind
    if get_module_name(cls) in _SINGLETON_MODULES:
        return Kind.SINGLETON
    return Kind.INSTANCE if all(map(_is_transparent, cls.__mro__)) else Kind.OPAQUE


def _is_transparent(base: type) -> bool:
    if base in CONTAINER_TYPES or get_module_name(base) in _TRANSPARENT_MODULES:
        return True
    is_known = is_user_class(base) or is_ours(get_module_name(base)) or "__dataclass_fields__" in vars(base)
    return is_known and not is_native(base)


def is_native(cls: type) -> bool:
    """Return whether `cls` is implemented in C."""
    is_immutable = cls.__flags__ & (1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
    return bool(is_immutable) or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def is_user_class(cls: type) -> bool:
    """Return whether the user's code defines `cls`. `make_dataclass` attributes its classes to `types`."""
    return (is_users(get_module_name(cls)) or get_module_name(cls) == "types") and not is_native(cls)


def get_wrapped_attributes(cls: type) -> tuple[str, ...] | None:
    """Return the attributes through which a wrapper class refers to other objects, or None."""
    return _WRAPPED_ATTRIBUTES.get(cls) or WRAPPERS.get(cls)


def get_origin(function: Any) -> tuple[str, str]:
    """Return the module and the name of a callable, regardless of what `functools.wraps` has copied."""
    module, name = _read_origin(function)  # an extension may store any object as `__module__`
    return module if isinstance(module, str) else getattr(module, "__name__", ""), name


def _read_origin(function: Any) -> tuple[Any, str]:
    if isinstance(function, types.MethodType):
        return get_origin(function.__func__)
    if isinstance(function, types.FunctionType):
        return function.__globals__.get("__name__") or "", function.__code__.co_name
    if isinstance(function, type):
        return get_module_name(function), function.__name__
    if not is_native(type(function)):  # `getattr` could run the user's code
        has_name = is_ours(get_module_name(type(function)))
        return get_module_name(type(function)), getattr(function, "__name__", "") if has_name else ""
    owner = getattr(function, "__objclass__", None)
    owner = getattr(function, "__self__", None) if owner is None else owner
    if owner is None or isinstance(owner, types.ModuleType):
        module = getattr(function, "__module__", None) or get_module_name(type(function))
    else:
        module = get_module_name(owner if isinstance(owner, type) else type(owner))
    return module, getattr(function, "__name__", "")


def is_library_function(value: Any) -> bool:
    """Return whether `value` is a function of a library that refers to none of the user's objects."""
    cls = type(value)
    if cls is types.FunctionType:
        return not value.__closure__ and not is_users(value.__globals__.get("__name__"))
    if cls is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | type | None)
    if cls is np.ufunc:
        return value.types != ["O" * value.nin + "->" + "O" * value.nout]  # as `np.frompyfunc` makes them
    if classify_type(cls) is Kind.CACHE:
        return is_library_function(value.__wrapped__)
    return cls is type(np.sum)

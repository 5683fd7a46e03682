"""The classes, functions and modules that generated scripts use. None of them depends on the library."""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import itertools
import math
import operator
import threading
import types
import weakref
from typing import Any, ClassVar, NamedTuple

import numpy as np

MODULES = collections, contextlib, contextvars, itertools, math, operator, threading, types, weakref, np


@dataclasses.dataclass
class Record:
    first: Any
    second: Any

    def assign(self, name, value):
        setattr(self, name, value)


class Pair(NamedTuple):
    first: Any
    second: Any


class Struct:
    DRJIT_STRUCT: ClassVar = {"first": object, "second": object}

    def __init__(self, first=None, second=None):
        self.first, self.second = first, second


class Slotted:
    __slots__ = ("first", "second")

    def __init__(self, first, second):
        self.first, self.second = first, second


class Encapsulated:
    """Keeps one field behind a property and the other behind `__getattr__` and `__setattr__`."""

    def __init__(self, first, second):
        vars(self).update(_first=first, _fields={"second": second})

    @property
    def first(self):
        return self._first

    def __getattr__(self, name):
        if name != "second":
            raise AttributeError(name)
        return self._fields[name]

    def __setattr__(self, name, value):
        if name == "first":
            vars(self)["_first"] = value
        else:
            self._fields[name] = value


class Setting:
    """A number that can be read through several protocols."""

    def __init__(self, value):
        self.value = value

    def get_value(self):
        return self.value

    doubled = property(lambda self: 2 * self.value)

    @functools.cached_property
    def cached(self):
        return self.value

    def __float__(self):
        return float(self.value)

    def __call__(self):
        return self.value

    def __getitem__(self, factor):
        return factor * self.value

    def __iter__(self):
        yield self.value

    def __bool__(self):
        return self.value > 1

    def __repr__(self):
        return repr(self.value)


class Level(enum.Enum):
    LOW, HIGH = 0.5, 2.0


def add_in_place(target, value):
    target += value


def identity(value):
    return value

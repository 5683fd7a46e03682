"""The API of generated scripts for a single lane, in plain Python. It shares no code with the library.

An array is a mutable box around one number, so Python itself supplies the meaning of control flow,
containers and aliasing. A float may be a `Jet`, which carries derivatives.
"""

import math
import operator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

MAX_MAGNITUDE = 1e4  # larger floats amplify rounding errors and lead to infinities


class OutOfDomain(Exception):
    """A float exceeded MAX_MAGNITUDE, so the script is not a valid test."""


@dataclass(slots=True)
class Jet:
    """A value with its first and second derivative along one direction."""

    value: float
    first: float = 0.0
    second: float = 0.0

    def __add__(self, other):
        other = to_jet(other)
        return Jet(self.value + other.value, self.first + other.first, self.second + other.second)

    def __mul__(self, other):
        other = to_jet(other)
        first = self.first * other.value + self.value * other.first
        second = self.second * other.value + 2 * self.first * other.first + self.value * other.second
        return Jet(self.value * other.value, first, second)

    def __float__(self):
        return float(self.value)

    __radd__, __rmul__ = __add__, __mul__


def to_jet(x):
    return x if isinstance(x, Jet) else Jet(x)


def apply_chain_rule(get_derivatives, x):
    """Apply the function whose value, first and second derivative `get_derivatives` returns."""
    value, first, second = get_derivatives(float(x))
    return Jet(value, first * x.first, first * x.second + second * x.first**2) if type(x) is Jet else value


def subtract(a, b):
    return a + -1 * b


def divide(a, b):
    if Jet not in (type(a), type(b)):
        return a / b
    return a * apply_chain_rule(lambda x: (1 / x, -1 / x**2, 2 / x**3), b)


class Array:
    """Operators common to all arrays. A subclass defines `combine` and `assign`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars on the left defer to the reflected operators

    def __neg__(self):
        return self * -1

    def __getitem__(self, key):
        return type(self)(self)

    def __setitem__(self, mask, value):
        self.assign(select(mask, value, self))


class Scalar(Array):
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = self.convert(value.value if isinstance(value, Scalar) else value)

    def combine(self, function, other, result_class=None):
        if isinstance(other, Vector):
            return NotImplemented
        operand = other.value if type(other) is type(self) else type(self)(other).value
        return (result_class or type(self))(function(self.value, operand))

    def assign(self, other):
        self.value = other.value

    def item(self):
        return self.value

    def __bool__(self):
        return bool(self.value)


class Bool(Scalar):
    __slots__ = ()
    convert = bool

    def __invert__(self):
        return Bool(not self.value)


class Int(Scalar):
    __slots__ = ()

    @staticmethod
    def convert(value):
        return (int(value) + 2**31) % 2**32 - 2**31

    def __index__(self):
        return self.value


class Float64(Scalar):
    __slots__ = ()

    @staticmethod
    def convert(value):
        if not -MAX_MAGNITUDE < (number := float(value)) < MAX_MAGNITUDE:
            raise OutOfDomain
        return value if type(value) is Jet else number


class Float32(Scalar):
    """Rounding the float64 result of + - * / or sqrt once more gives the correctly rounded float32."""

    __slots__ = ()

    @staticmethod
    def convert(value):
        return float(np.float32(Float64.convert(value)))


class Vector(Array):
    """Two components of class `component_class`. Construction and assignment of a component copy it."""

    __slots__ = ("components",)

    def __init__(self, *values):
        if len(values) == 1:
            values = self.broadcast(values[0])
        self.components = [self.component_class(value) for value in values]

    def broadcast(self, value):
        return value.components if isinstance(value, Vector) else (value, value)

    def combine(self, function, other, result_class=None):
        pairs = zip(self.components, self.broadcast(other), strict=True)
        if result_class:
            return BoolVector(*(a.combine(function, b, result_class) for a, b in pairs))
        return type(self)(*(a.combine(function, b) for a, b in pairs))

    def assign(self, other):
        for component, value in zip(self.components, type(self)(other).components, strict=True):
            component.assign(value)

    def __getitem__(self, key):
        if isinstance(key, tuple):
            return self[key[0]][key[1]]
        return self.components[key] if isinstance(key, int) else type(self)(self)

    def __setitem__(self, key, value):
        if isinstance(key, tuple):
            self[key[0]][key[1]] = value
        elif isinstance(key, int):
            if value is not self.components[key]:  # `v.x += 1` assigns the component to itself
                self.components[key] = self.component_class(value)
        else:
            self.assign(select(key, value, self))

    def __iter__(self):
        return iter(self.components)

    x = real = property(lambda self: self[0], lambda self, value: self.__setitem__(0, value))
    y = imag = property(lambda self: self[1], lambda self, value: self.__setitem__(1, value))

    @property
    def yx(self):
        return type(self)(self.y, self.x)

    @yx.setter
    def yx(self, value):
        self.components = value.yx.components


class BoolVector(Vector):
    __slots__ = ()
    component_class = Bool


class Complex(Vector):
    __slots__ = ()

    def broadcast(self, value):
        return value.components if isinstance(value, Vector) else (value, 0)

    def __mul__(self, other):
        (a, b), (c, d) = self, type(self)(other)
        return type(self)(a * c - b * d, a * d + b * c)

    def __truediv__(self, other):
        c, d = type(self)(other)
        return self * type(self)(c, -d) * (1 / (c * c + d * d))

    __rmul__ = __mul__


def define_arithmetic(name, function):
    def update(self, other):
        self.assign(getattr(self, f"__{name}__")(other))
        return self

    setattr(Array, f"__{name}__", lambda self, other: self.combine(function, other))
    setattr(Array, f"__r{name}__", lambda self, other: self.combine(lambda a, b: function(b, a), other))
    setattr(Array, f"__i{name}__", update)


def define_comparison(name):
    def compare(a, b):
        return getattr(operator, name)(float(a), float(b))

    setattr(Array, f"__{name}__", lambda self, other: self.combine(compare, other, Bool))


define_arithmetic("sub", subtract)
define_arithmetic("truediv", divide)
for name in ("add", "mul", "floordiv", "mod", "and", "or", "xor"):
    define_arithmetic(name, getattr(operator, f"__{name}__"))
for name in ("lt", "le", "gt", "ge", "eq", "ne"):
    define_comparison(name)


def select(mask, a, b):
    cls = type(b if isinstance(b, Array) else a)
    if isinstance(mask, BoolVector):
        return cls(*map(select, mask, cls(a), cls(b)))
    return cls(a if mask else b)


def make_unary(get_derivatives):
    return lambda x: x.combine(lambda value, _: apply_chain_rule(get_derivatives, value), 0)


def make_extremum(choose):
    def choose_or_average(a, b):  # a tie splits the derivative evenly
        return 0.5 * (a + b) if float(a) == float(b) else choose(a, b, key=float)

    return lambda a, b: a.combine(choose_or_average, b)


class Local:
    def __init__(self, cls, size, value):
        self.cls, self.elements = cls, [cls(value) for _ in range(size)]

    def __getitem__(self, index):
        return self.cls(self.elements[index])

    def __setitem__(self, index, value):
        self.elements[index] = self.cls(value)


class PCG32:
    """O'Neill's PCG-XSH-RR generator, on the default stream."""

    MULTIPLIER, INCREMENT = 6364136223846793005, (2 * 0xDA3E39CB94B95BDB + 1) % 2**64

    def __init__(self, size, seed):
        self.state = ((self.INCREMENT + seed.value) * self.MULTIPLIER + self.INCREMENT) % 2**64

    def next_float32(self):
        state, self.state = self.state, (self.state * self.MULTIPLIER + self.INCREMENT) % 2**64
        word, rotation = ((state >> 18 ^ state) >> 27) % 2**32, state >> 59
        return ((word >> rotation | word << 32 - rotation) % 2**32 >> 9) / 2**23


def gather(cls, source, index):
    """A list is a table that all lanes share. Any other source is read at the lane's own index."""
    return cls(source[index] if isinstance(source, list) else source)


def scatter(target, value, index, active=True):
    target[Bool(active)] = value


def run_while_loop(state, condition, body):
    while condition(*state):
        state = body(*state)
    return state


def sum_components(vector):
    return vector[0] + vector[1]


def exponentiate_complex(z):
    return type(z)(dr.cos(z.imag), dr.sin(z.imag)) * dr.exp(z.real)


def decorate(function=None, **options):
    return function or decorate


dr = SimpleNamespace(
    syntax=decorate,
    freeze=decorate,
    hint=lambda value, **options: value,
    eval=lambda *arrays: None,
    detach=lambda x: type(x)(float(x.value)),
    zeros=lambda cls, size: cls(0),
    width=lambda x: 1,
    select=select,
    minimum=make_extremum(min),
    maximum=make_extremum(max),
    clip=lambda x, low, high: dr.minimum(dr.maximum(x, low), high),
    abs=make_unary(lambda x: (abs(x), (x > 0) - (x < 0), 0)),
    floor=make_unary(lambda x: (math.floor(x), 0, 0)),
    sqrt=make_unary(lambda x: (math.sqrt(x), 0.5 * x**-0.5, -0.25 * x**-1.5)),
    sin=make_unary(lambda x: (math.sin(x), math.cos(x), -math.sin(x))),
    cos=make_unary(lambda x: (math.cos(x), -math.sin(x), -math.cos(x))),
    exp=lambda x: exponentiate_complex(x) if isinstance(x, Complex) else exponentiate_real(x),
    sum=sum_components,
    dot=lambda a, b: sum_components(a * b),
    norm=lambda v: dr.sqrt(dr.dot(v, v)),
    normalize=lambda v: v / dr.norm(v),
    lerp=lambda a, b, t: a + (b - a) * t,
    conj=lambda z: type(z)(z.real, -z.imag),
    any=lambda mask: mask[0] | mask[1],
    all=lambda mask: mask[0] & mask[1],
    alloc_local=Local,
    gather=gather,
    scatter=scatter,
    while_loop=run_while_loop,
    if_stmt=lambda arguments, mask, true_arm, false_arm: (true_arm if mask else false_arm)(*arguments),
    switch=lambda index, arms, *arguments: arms[index](*arguments),
)
exponentiate_real = make_unary(lambda x: (math.exp(x),) * 3)


def build_namespace(float_class):
    """Return the names that a script imports from the library, with `float_class` as `Float`."""

    def define_class(name, base, component_class):
        return type(name, (base,), {"__slots__": (), "component_class": component_class})

    vector_class = define_class("Array2f", Vector, float_class)
    return {
        **{"dr": dr, "Float": float_class, "Int": Int, "UInt64": Int, "Bool": Bool, "PCG32": PCG32},
        "differentiate_sine": lambda x, amplitude, method: amplitude * dr.cos(x),
        "Array2f": vector_class,
        "Array22f": define_class("Array22f", Vector, vector_class),
        "Complex2f": define_class("Complex2f", Complex, float_class),
    }


NAMESPACES = {32: build_namespace(Float32), 64: build_namespace(Float64)}  # by the bits of `Float`

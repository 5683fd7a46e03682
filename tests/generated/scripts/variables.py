"""The variables of a generated script: their types, and the locations that can be reached from them.

A type is a `Container` or a letter:

    R Float      V Array2f     N Python int      L local array                C condition of `if` or `while`
    I Int        M Array22f    T Python float    O buffer, one slot per lane  S Python number that all lanes
    B Bool       Z Complex2f                     G PCG32                        share (a setting)
                                                 H list that only grows
"""

from typing import NamedTuple

CONSTRUCTORS = {"R": "Float", "I": "Int", "B": "Bool", "V": "Array2f", "M": "Array22f", "Z": "Complex2f"}
NUMBER_TYPES = ("N", "T")

# The component type of each nested array, and the ways to spell its two components.
COMPONENTS = {
    "V": ("R", [(".x", ".y"), ("[0]", "[1]"), ("[-2]", "[-1]")]),
    "M": ("V", [(".x", ".y"), ("[0]", "[1]")]),
    "Z": ("R", [(".real", ".imag")]),
}


class ContainerKind(NamedTuple):
    """Templates of a container with two fields. In `setters`, {0} is the container and @_ the value."""

    constructor: str
    accessor: str
    setters: tuple[str, ...] = ()
    is_pytree: bool = False  # it can be state of `dr.while_loop`
    is_mutable: bool = True


ATTRIBUTE = ".{name}", ("setattr({0}, '{name}', @_)",)
KEY = "['{name}']", ("{0}.update({name}=@_)",)
CONTAINER_KINDS = [
    ContainerKind("Record({}, {})", ".{name}", ("{0}.assign('{name}', @_)",), is_pytree=True),
    ContainerKind("Struct({}, {})", *ATTRIBUTE, is_pytree=True),
    ContainerKind("dict(first={}, second={})", *KEY, is_pytree=True),
    ContainerKind("[{}, {}]", "[{index}]", ("{0}[{index}:{index} + 1] = [@_]",), is_pytree=True),
    ContainerKind("({}, {})", "[{index}]", is_pytree=True, is_mutable=False),
    ContainerKind("Pair({}, {})", ".{name}", is_pytree=True, is_mutable=False),
    ContainerKind("Slotted({}, {})", *ATTRIBUTE),
    ContainerKind("Encapsulated({}, {})", *ATTRIBUTE),
    ContainerKind("types.SimpleNamespace(first={}, second={})", ".{name}", ("vars({0})['{name}'] = @_",)),
    ContainerKind("collections.OrderedDict(first={}, second={})", *KEY),
    ContainerKind("collections.UserDict(first={}, second={})", *KEY),
    ContainerKind("collections.ChainMap(dict(first={}, second={}))", *KEY),
    ContainerKind("collections.deque([{}, {}])", "[{index}]"),
]

# Routes by which a function reads a setting, as "declaration | read | write". $ is the name of the
# variable and @P a Python number.
SETTING_ROUTES = [
    tuple(part.strip() for part in line.split("|"))
    for line in """\
@P | $ | $ = @P
@P | $ | $ += 1
np.float32(@P) | $ | $ = np.float32(@P)
Setting(@P) | $.value | $.value = @P
Setting(@P) | $.value | $ = Setting(@P)
Setting(@P) | $.get_value() | $.value = @P
Setting(@P) | $.get_value() | $.get_value = lambda: @P
Setting(@P) | $.doubled | $.value = @P
Setting(@P) | $.cached | $ = Setting(@P)
Setting(@P) | float($) | $.value = @P
Setting(@P) | $() | $.value = @P
Setting(@P) | $[2] | $.value = @P
Setting(@P) | sum($) | $.value = @P
Setting(@P) | int(bool($)) | $.value = @P
Setting(@P) | float(repr($)) | $.value = @P
Setting(@P) | float('{0.value}'.format($)) | $.value = @P
Setting(@P) | float(f'{$.value:.2f}') | $.value = @P
Setting(@P) | getattr($, 'val' + 'UE'.lower()) | $.value = @P
Setting(@P) | getattr($, 'extra', 2.0) | $.extra = @P
Setting(@P) | sum(vars($).values()) | $.value = @P
Setting(@P) | operator.attrgetter('value')($) | $.value = @P
Setting(@P).get_value | $() | $.__self__.value = @P
(lambda target: (weakref.ref(target), target))(Setting(@P)) | $[0]().value | $[1].value = @P
type('Config', (), dict(value=@P)) | $.value | $.value = @P
type('Config', (), dict(value=@P))() | $.value | type($).value = @P
type('Config', (), dict(value=@P))() | $.value | $.value = @P
type('Config', (), dict(value=@P))() | $.value | $.__class__ = type('Config', (), dict(value=@P))
type('Derived', (type('Base', (), dict(value=@P)),), {}) | $().value | $.__base__.value = @P
types.ModuleType('config') | getattr($, 'value', 2.0) | $.value = @P
threading.local() | getattr($, 'value', 2.0) | $.value = @P
contextvars.ContextVar('value', default=@P) | $.get() | $.set(@P)
dict(value=@P) | $['value'] | $['value'] = @P
dict(value=@P) | $.get('extra', 2.0) | $['extra'] = @P
dict(a=@P, b=@P) | next(iter($.values())) | $['a'] = $.pop('a')
types.MappingProxyType(dict(value=Setting(@P))) | $['value'].value | $['value'].value = @P
collections.defaultdict(float) | $['value'] | $['value'] = @P
[@P] | sum($) | $.append(@P)
[@P, @P] | $[-1] | $.reverse()
[@P] | len($) | $.append(@P)
{@P} | max($) | $.add(@P)
collections.deque([@P], 2) | $[-1] | $.append(@P)
bytearray(1) | $[0] | $[0] += 1
'a' | len($) | $ += 'a'
Level.LOW | $.value | $ = Level.HIGH
np.full(3, @P, float) | $[1] | $[1] = @P
np.full(3, @P, float)[::2] | float($.sum()) | $.base[2] = @P
np.zeros(4) | $.shape[0] | $ = $[1:]
(lambda: @P) | $() | $ = lambda: @P
(lambda: @P) | $() | $.__code__ = (lambda: @P).__code__
(lambda value=@P: value) | $() | $.__defaults__ = (@P,)
(lambda *, value=@P: value) | $() | $.__kwdefaults__['value'] = @P
(lambda value: lambda: value)(@P) | $() | $.__closure__[0].cell_contents = @P
(lambda: 0) | getattr($, 'value', 2.0) | $.value = @P
functools.partial(lambda value: value, value=@P) | $() | $.keywords['value'] = @P
functools.cache(lambda: [@P]) | $()[0] | $()[0] = @P""".splitlines()
]


class Container(NamedTuple):
    kind: ContainerKind
    field_types: tuple


class Location(NamedTuple):
    """An expression that names a variable, a field or a component."""

    text: str
    type: str | Container
    path: tuple  # the variable's name, then the index of each field or component
    setters: tuple[str, ...]  # templates that assign @_ to it; none in an immutable container
    is_component: bool = False  # assignment copies the value, instead of creating an alias


class Variable(NamedTuple):
    name: str
    type: str | Container
    storage: str  # "local", "argument", "nonlocal" or "global", from the view of the function under test
    declaration: str
    is_observed: bool = True  # false for some locals, which are dead at the end of the function


def is_pytree(value_type, leaf_types=(*CONSTRUCTORS, *NUMBER_TYPES)):
    if isinstance(value_type, Container):
        return value_type.kind.is_pytree and all(is_pytree(x, leaf_types) for x in value_type.field_types)
    return value_type in leaf_types


def draw_type(random, leaf_types, container_probability):
    if random.random() >= container_probability:
        return random.choice(leaf_types)
    field_types = tuple(draw_type(random, leaf_types, container_probability / 3) for _ in range(2))
    return Container(random.choice(CONTAINER_KINDS), field_types)


def iterate_locations(random, location):
    """Yield `location` and every location inside it, each in one random spelling."""
    yield location
    if isinstance(location.type, Container):
        kind, field_types = location.type
        for index, name in enumerate(("first", "second")):
            text = location.text + kind.accessor.format(name=name, index=index)
            alternatives = (setter.format(location.text, name=name, index=index) for setter in kind.setters)
            setters = (f"{text} = @_", f"{text} = @_", *alternatives) if kind.is_mutable else ()
            field = Location(text, field_types[index], (*location.path, index), setters)
            yield from iterate_locations(random, field)
    elif location.type in COMPONENTS:
        component_type, spellings = COMPONENTS[location.type]
        for index, spelling in enumerate(random.choice(spellings)):
            text = location.text + spelling
            component = Location(text, component_type, (*location.path, index), (f"{text} = @_",), True)
            yield from iterate_locations(random, component)

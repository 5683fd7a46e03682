"""Taking nests of containers and arrays apart, and putting them together again.

The leaves are flat arrays and whatever else is no container: numbers, strings, None, other objects.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_type_hints

from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import promote
from jitarrays.tracing.objects import MAX_CLASSES

MAX_DEPTH = 200

# An annotation that names something undefined at run time must not hide the other annotations of its class.
_TYPE_HINT_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _TYPE_HINT_OPTIONS["format"] = Format.FORWARDREF


class Layout(NamedTuple):
    """How one class of container holds its children. The key is whatever else rebuilding it needs."""

    split: Callable[[Any], tuple[Sequence[Any], Hashable]]  # container -> children, key
    join: Callable[[Any, Any, list[Any]], Any]  # class, key, children -> container
    step: Callable[[Any, int], str]  # key, index -> the text that leads to that child


def _format_subscript(key: Any, index: int) -> str:
    return f"[{index}]"


def _format_attribute(names: Sequence[str], index: int) -> str:
    return f".{names[index]}"


def _join_nested(cls: Any, key: None, components: list[Any]) -> Any:
    """The elements may have changed class, as when they are cast or detached."""
    if {cls.value_type}.issuperset(map(type, components)):
        return cls.of(components)
    if not any(isinstance(component, ArrayBase) for component in components):
        scalar = cls.descriptor._replace(backend="scalar", ad=False)
        return class_of(scalar)(components)
    component, own = promote(components), cls.descriptor
    variant = own._replace(backend=component.backend, ad=component.ad, shape=own.shape[:1] + component.shape)
    return class_of(variant.with_dtype(component.dtype))(components)


def _join_dict(cls: Any, keys: Sequence[Any], values: list[Any]) -> Any:
    result = cls()
    result.update(zip(keys, values, strict=True))
    return result


def _join_mapping(cls: Any, keys: Sequence[Any], values: list[Any]) -> Any:
    items = dict(zip(keys, values, strict=True))
    message = (
        f"Cannot rebuild a {get_type_name(cls)}, because its constructor does not take a dict of its items. "
        "Pass dict(mapping), or list its attributes in DRJIT_STRUCT."
    )
    try:
        mapping = cls(items)
        has_items = len(mapping) == len(items) and all(mapping[key] is items[key] for key in items)
    except (TypeError, AttributeError, LookupError) as error:
        raise OperandError(message) from error
    if not has_items:
        raise OperandError(message)
    return mapping


def _join_struct(cls: Any, names: Sequence[str], values: list[Any]) -> Any:
    # A dataclass is all in its fields; another class may set up more in its constructor.
    plain = dataclasses.is_dataclass(cls) or _needs_arguments(cls)
    result = object.__new__(cls) if plain else cls()
    for name, value in zip(names, values, strict=True):
        object.__setattr__(result, name, value)
    return result


def _needs_arguments(cls: Any) -> bool:
    code = getattr(cls.__init__, "__code__", None)
    return code is not None and code.co_argcount - len(cls.__init__.__defaults__ or ()) > 1


def get_field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a dataclass or a class with `DRJIT_STRUCT`; None for other classes."""
    if isinstance(fields := getattr(cls, "DRJIT_STRUCT", None), Mapping):
        return tuple(fields)
    return tuple(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else None


def get_field_types(cls: type) -> dict[str, Any] | None:
    """The declared class of each field of a struct or a named tuple; None for other classes."""
    if isinstance(fields := getattr(cls, "DRJIT_STRUCT", None), Mapping):
        return dict(fields)
    names = get_field_names(cls) or getattr(cls, "_fields", None)
    if names is None:
        return None
    hints = get_type_hints(cls, **_TYPE_HINT_OPTIONS)
    return {name: hints.get(name) for name in names}


def make_struct(cls: type, fields: dict[str, Any]) -> Any:
    """An instance of a struct or a named tuple, from the values of all its fields."""
    return get_container_layout(cls).join(cls, tuple(fields), list(fields.values()))


_registered: dict[type, Layout] = {
    tuple: Layout(lambda x: (x, None), lambda cls, _, items: cls(items), _format_subscript),
    list: Layout(lambda x: (x, None), lambda cls, _, items: cls(items), _format_subscript),
    dict: Layout(lambda x: (list(x.values()), tuple(x)), _join_dict, lambda keys, i: f"[{keys[i]!r}]"),
    Nested: Layout(lambda x: (x.components, None), _join_nested, _format_subscript),
}
_MAPPING = _registered[dict]._replace(join=_join_mapping)
_NAMED_TUPLE = Layout(lambda x: (x, x._fields), lambda cls, _, items: cls._make(items), _format_attribute)


class _Layouts(dict[type, Layout | None]):
    def __missing__(self, cls: type) -> Layout | None:
        layout = next((_registered[base] for base in cls.__mro__ if base in _registered), None)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            layout = _NAMED_TUPLE
        elif layout is None and (names := get_field_names(cls)) is not None:
            layout = Layout(
                lambda x: ([getattr(x, name) for name in names], names), _join_struct, _format_attribute
            )
        elif layout is None and issubclass(cls, Mapping):
            layout = _MAPPING
        if len(self) >= MAX_CLASSES:
            self.clear()
        self[cls] = layout
        return layout


_layouts = _Layouts()
# The layout of a class of container, or None for a class of leaf.
layout_of: Callable[[type], Layout | None] = _layouts.__getitem__


def get_container_layout(cls: type) -> Layout:
    """The layout of a class that is known to be one of containers."""
    layout = _layouts[cls]
    assert layout
    return layout


def register(cls: type, layout: Layout) -> None:
    """Make `cls` and its subclasses containers."""
    _registered[cls] = layout
    _layouts.clear()


class Structure(tuple[tuple[Any, Any, int] | None, ...]):
    """A tree without its leaves, in preorder: (class, key, child count) for a container, None for a leaf."""

    __slots__ = ()

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        """A tree of this structure that takes over `leaves`."""
        remaining = list(leaves)
        built: list[Any] = []
        for token in reversed(self):
            if token is None:
                built.append(remaining.pop())
            else:
                cls, key, count = token
                children = built[: -count - 1 : -1]
                del built[len(built) - count :]
                built.append(get_container_layout(cls).join(cls, key, children))
        return built[0]

    def paths(self, root: str = "") -> list[str]:
        """The expression that leads to each leaf, such as `ray.t`."""
        paths, waiting = [], [root]
        for token in self:
            path = waiting.pop()
            if token is None:
                paths.append(path)
            else:
                cls, key, count = token
                step = get_container_layout(cls).step
                waiting += [path + step(key, index) for index in reversed(range(count))]
        return paths


def make_depth_error(tree: Any) -> OperandError:
    """The error for a container at or above a nest that has no end."""
    return OperandError(
        f"This {get_type_name(type(tree))} contains itself, or is over {MAX_DEPTH} levels deep."
    )


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` (the handles themselves, not copies) and its structure."""
    leaves: list[Any] = []
    tokens: list[Any] = []
    stack = [iter((tree,))]
    while stack:
        for item in stack[-1]:
            layout = _layouts[type(item)]
            if layout is None:
                leaves.append(item)
                tokens.append(None)
            else:
                children, key = layout.split(item)
                tokens.append((type(item), key, len(children)))
                stack.append(iter(children))
                if len(stack) > MAX_DEPTH:
                    raise make_depth_error(tree)
                break
        else:
            stack.pop()
    return leaves, Structure(tokens)


def list_flat_arrays(tree: Any, depth: int = 0) -> list[Flat]:
    """The flat arrays among the leaves of `tree`."""
    layout = _layouts[type(tree)]
    if layout is None:
        return [tree] if isinstance(tree, Flat) else []
    if depth >= MAX_DEPTH:
        raise make_depth_error(tree)
    arrays: list[Flat] = []
    for item in layout.split(tree)[0]:
        if isinstance(item, Flat):
            arrays.append(item)
        elif isinstance(item, Nested) and issubclass(item.value_type, Flat):
            arrays += item.components
        else:
            arrays += list_flat_arrays(item, depth + 1)
    return arrays


def map_arrays(function: Callable[[Flat], Any], tree: Any, depth: int = 0) -> Any:
    """A new tree with `function(x)` for each flat array, and the other leaves as they are."""
    layout = _layouts[type(tree)]
    if layout is None:
        return function(tree) if isinstance(tree, Flat) else tree
    if depth >= MAX_DEPTH:
        raise make_depth_error(tree)
    children, key = layout.split(tree)
    mapped = [function(x) if isinstance(x, Flat) else map_arrays(function, x, depth + 1) for x in children]
    return layout.join(type(tree), key, mapped)


def is_container(value: Any) -> bool:
    """Whether `value` is a container that is no array."""
    return not isinstance(value, ArrayBase) and _layouts[type(value)] is not None


def get_children(value: Any) -> Sequence[Any]:
    """What a container that is no array holds; nothing for other values."""
    return get_container_layout(type(value)).split(value)[0] if is_container(value) else ()


def map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """A container with `function(child)` for each child. What is no container stays as it is."""
    if not is_container(value):
        return value
    layout = get_container_layout(type(value))
    children, key = layout.split(value)
    return layout.join(type(value), key, list(map(function, children)))


def is_keyed(value: Any) -> bool:
    """Whether `value` is a mapping whose children are its values."""
    return isinstance(value, dict) or _layouts[type(value)] is _MAPPING


def zip_children(*trees: Any) -> tuple[list[tuple[Any, ...]], Callable[[list[Any]], Any]]:
    """The matching children of containers of one kind, and a function that builds another from results."""
    cls = type(trees[0])
    layout = get_container_layout(cls)
    children, key = layout.split(trees[0])
    columns = [children]
    for other in trees[1:]:
        if is_keyed(trees[0]) and is_keyed(other) and other.keys() == trees[0].keys():
            columns.append([other[name] for name in trees[0]])
            continue
        if type(other) is not cls and not {cls, type(other)} <= {tuple, list}:
            raise OperandError(
                f"Incompatible arguments. Found a {cls.__name__} and a {type(other).__name__}."
            )
        column, other_key = layout.split(other)
        if other_key != key or len(column) != len(children):
            raise OperandError(f"Incompatible arguments. The {cls.__name__}s differ in length or in keys.")
        columns.append(column)
    return list(zip(*columns, strict=True)), lambda results: layout.join(cls, key, results)

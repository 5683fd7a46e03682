"""The locations on Python's heap that the bodies of one statement can change, lane by lane or not at all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import CellType
from typing import Any, NamedTuple

from jitarrays.arrays.accessors import Components, Handle
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import is_container, list_flat_arrays
from jitarrays.arrays.errors import get_type_name
from jitarrays.control import snapshots
from jitarrays.control.bodies import assign_node
from jitarrays.control.instances import get_instance_layout
from jitarrays.rewriter.aliases import AliasMonitor
from jitarrays.rewriter.jumps import RESULT
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.heap.accessors import Accessor, Attributes, Cell, Elements, Items
from jitarrays.tracing.heap.walker import Heap
from jitarrays.tracing.objects import UNDEFINED, get_cells, read_cell
from jitarrays.tracing.regions import Slot

Body = Callable[..., Any]


@dataclass
class StatementOptions:
    """What the rewriter knows about one branch or loop, and the user's hints."""

    temporaries: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()  # variables that it binds, and whose items or attributes are set later
    dead: tuple[str, ...] = ()  # local variables that it is the last to read
    live: tuple[str, ...] | None = ()  # variables that it or later code may read; None for all
    live_after: tuple[str, ...] | None = ()  # likewise, without those that only further iterations read
    raises: bool = False  # a body has a `raise` that no further test protects
    in_try: bool = False
    exit_flags: tuple[str, ...] = ()  # those that a `return` or `break` clears when it leaves a body
    is_double: bool | None = None  # `are_doubles` of the function's arguments
    aliases: AliasMonitor = field(default_factory=AliasMonitor)
    include: Sequence[Any] | None = None
    exclude: Sequence[Callable[[], Any]] = ()
    mode: str | None = None
    label: str | None = None
    strict: bool = True
    compress: bool | None = None
    max_iterations: int | None = None


def make_untrackable_error(name: str, problem: str) -> RuntimeError:
    """The error for a change to the object called `name` that single lanes cannot make."""
    return RuntimeError(
        f"@syntax: '{name}' {problem} under an array condition, which cannot be done for some lanes only. "
        f"If the change is meant to happen while tracing, write hint(condition, exclude=[{name}])."
    )


class Location(NamedTuple):
    """A variable, attribute, item or component, or a flat array itself."""

    accessor: Accessor
    key: Any

    def get_name(self) -> str:
        """The user's expression for it."""
        return "the return value" if self.accessor.path == RESULT else self.accessor.format_path(self.key)

    def is_live(self, live_names: Collection[str] | None) -> bool:
        """Whether later code may read it."""
        return live_names is None or type(self.accessor) is not Cell or self.accessor.path in live_names

    def write(self, value: Any) -> None:
        """Take `value` back from the state."""
        accessor, owner = self.accessor, self.accessor.owner
        if type(accessor) is Handle:
            assign_node(owner, value.node)
        elif type(accessor) is not Components:
            accessor.write(self.key, value)
        elif isinstance(value, ArrayBase) and not owner.descriptor.is_jit:
            raise make_untrackable_error(accessor.path, f"is a {get_type_name(type(owner))}, and is changed")
        else:
            owner[self.key] = value


def read_raw(locations: Sequence[Location]) -> dict[Location, Any]:
    """What `locations` hold now, which for a flat array is its node. Each container is read once."""
    contents = {accessor: accessor.read() for accessor in {location.accessor for location in locations}}
    return {location: contents[location.accessor].get(location.key, UNDEFINED) for location in locations}


def write_raw(values: dict[Location, Any]) -> None:
    """The inverse of `read_raw`."""
    for (accessor, key), value in values.items():
        accessor.write(key, value)


def read_values(locations: Sequence[Location]) -> list[Any]:
    """What `locations` hold now, as state for a loop or branch."""
    items = read_raw(locations).items()
    return [accessor.owner if type(accessor) is Handle else value for (accessor, _), value in items]


def require_same_keys(locations: Sequence[Location], first: Sequence[Any], second: Sequence[Any]) -> None:
    """All lanes share one Python object, so they must agree on which attributes and items it has."""
    for location, a, b in zip(locations, first, second, strict=True):
        if (a is UNDEFINED) != (b is UNDEFINED) and not location.accessor.is_variable:
            raise make_untrackable_error(location.accessor.path, f"gains or loses {location.get_name()}")


def _get_cells(body: Body) -> dict[str, CellType]:
    return get_cells(body.func if isinstance(body, partial) else body)


def _list_excluded(mention: Callable[[], Any]) -> list[Any]:
    """What `lambda: x` excludes: the variable, if `x` is one, and its value, if it has one."""
    found: list[Any] = [] if mention.__code__.co_names else list(get_cells(mention).values())
    with suppress(NameError):
        value = mention()
        found += [value, *(value if isinstance(value, (list, tuple)) else ()), *list_flat_arrays(value)]
    return found


def _find_writable_changes(accessor: Accessor) -> list[Any]:
    """The changed keys of `accessor`. Raises for a change that no array can stand for."""
    keys, owner = accessor.find_changes(), accessor.owner
    if isinstance(accessor, Attributes):
        for key in [key for key in keys if isinstance(getattr(type(owner), key, None), cached_property)]:
            if (
                key not in accessor.before
            ):  # it may be right in the active lanes only, so it is computed again
                accessor.write(key, UNDEFINED)
                keys.remove(key)
    if not keys:
        return keys
    if not accessor.is_writable:
        raise make_untrackable_error(accessor.path, f"is a {get_type_name(type(owner))}, and is changed")
    if isinstance(accessor, (Elements, Components)) and len(accessor.read()) != len(accessor.before):
        raise make_untrackable_error(accessor.path, "changes its length")
    if isinstance(accessor, Items) and accessor.is_reordered():
        raise make_untrackable_error(accessor.path, "changes the order of its keys")
    if isinstance(owner, Tensor):
        now, before = ({key.__name__: x[key] for key in x} for x in (accessor.read(), accessor.before))
        shapes = [(slots["_shape"], slots["selected_from"]) for slots in (now, before)]
        if now["_array"] is not before["_array"] or shapes[0] != shapes[1]:
            raise make_untrackable_error(
                accessor.path, f"is a {get_type_name(type(owner))}, and changes its shape"
            )
        return []
    return keys


class ReachableState:
    """A snapshot of all that `bodies` can reach. As a `with` block, it lets an exception undo all changes."""

    def __init__(self, bodies: Sequence[Body], options: StatementOptions) -> None:
        if options.raises:
            raise RuntimeError(
                "@syntax: 'raise' cannot depend on an array condition, as the body is traced whether or not "
                "a lane enters it. Use 'assert', or test bool(any(mask))."
            )
        self._in_try = options.in_try
        excluded = [value for mention in options.exclude for value in _list_excluded(mention)]
        self.excluded_ids = set(map(id, excluded))
        self.heap = Heap([*((body, "") for body in bodies), (options.include, "include")], excluded)
        cells = {name: cell for body in bodies for name, cell in _get_cells(body).items()}
        self._cells, self._options = cells, options
        temporaries = {id(cells[name]) for name in options.temporaries if name in cells}
        self.handles: list[Accessor] = []
        self.others: list[Accessor] = []
        self._temporaries: list[Accessor] = []
        for accessor in self.heap.accessors:
            if type(accessor) is Handle:
                self.handles.append(accessor)
            elif type(accessor) is Cell and id(accessor.owner) in temporaries:
                self._temporaries.append(accessor)
            elif not isinstance(accessor.owner, Slot):
                self.others.append(accessor)

    def __enter__(self) -> ReachableState:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            return
        self.heap.restore()
        if isinstance(error, NameError) and error.name in self._cells:
            error.add_note(
                f"@syntax traces a body once for all lanes and iterations, so give '{error.name}' a value "
                "before the branch or loop."
            )
        if self._in_try and isinstance(error, Exception) and not isinstance(error, RuntimeError):
            raise RuntimeError(
                f"@syntax: a {type(error).__name__} was raised under an array condition. It would take "
                "all lanes to the 'except' clause, so catch it within the branch or loop."
            ) from error

    def find_changes(self) -> list[Location]:
        """The locations that have changed, except for flat arrays."""
        return [
            Location(accessor, key) for accessor in self.others for key in _find_writable_changes(accessor)
        ]

    def find_changed_arrays(self) -> list[Location]:
        """The flat arrays that hold another node."""
        return [
            Location(handle, None) for handle in self.handles if handle.owner.node is not handle.before[None]
        ]

    def refuse_lost_writes(self, values: dict[Location, Any]) -> None:
        """In some lanes, `values` go to their locations as copies. A later write must not be lost."""
        if not self._options.modified:
            return
        dropped = [location.accessor.before.get(location.key) for location in values]
        dropped += [read_cell(self._cells[name]) for name in self._options.dead if name in self._cells]
        for location, value in values.items():
            name = location.accessor.path
            is_shared = id(value) in self.heap.objects and not any(value is other for other in dropped)
            if (
                type(location.accessor) is Cell
                and name in self._options.modified
                and is_shared
                and (is_container(value) or get_instance_layout(type(value)))
            ):
                raise RuntimeError(
                    f"@syntax: '{name}' refers to an existing {get_type_name(type(value))} in some lanes "
                    "only, and is changed afterwards. Change the object within the branch, or assign a copy "
                    "of it."
                )

    def find_cleared_flag(self) -> str | None:
        """The first exit flag that all lanes of the body which just ran have cleared."""
        return next(
            (name for name in self._options.exit_flags if read_cell(self._cells[name]) is False), None
        )

    def find_variables(self, value: Any) -> list[str]:
        """The names of the variables that refer to `value`."""
        return [name for name, cell in self._cells.items() if read_cell(cell) is value]

    def is_existing(self, value: Any) -> bool:
        """Whether `value` was reachable before the bodies ran."""
        return id(value) in self.heap.objects

    def is_shared(self, value: Any) -> bool:
        """Whether `value` was reachable before the bodies ran, or stands for such an array in some lanes."""
        return self.is_existing(value) or bool(self._options.aliases.arrays.list_sources(value))

    def copy_value(self, value: Any) -> Any:
        """A copy of `value` that `restore` does not affect. It shares the unchanged plain objects."""
        return snapshots.copy_tree(snapshots.take(value, should_expand=self._is_new_or_changed)).value

    def _is_new_or_changed(self, value: Any) -> bool:
        if not self.is_existing(value):
            return True
        reachable = Heap([(value, "")]).objects
        return any(id(x.owner) in reachable and x.find_changes() for x in self.heap.accessors)

    def get_tensors(self) -> Iterable[Tensor]:
        """The reachable tensors."""
        return (accessor.owner for accessor in self.others if isinstance(accessor.owner, Tensor))

    def restore(self, locations: Iterable[Location]) -> None:
        """Undo the changes to `locations` and to the temporaries."""
        for accessor, key in locations:
            accessor.write(key, accessor.before.get(key, UNDEFINED))
        for accessor in self._temporaries:
            accessor.write(None, accessor.before[None])

    def fill(self, locations: Sequence[Location], values: Sequence[Any]) -> None:
        """Write `values` to `locations`, and unbind the temporaries."""
        for location, value in zip(locations, values, strict=True):
            location.write(value)
        for accessor in self._temporaries:
            accessor.write(None, UNDEFINED)

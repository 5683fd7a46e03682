"""The aliases that a body leaves among its own locations, or in lanes that leave a loop."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jitarrays.control import snapshots
from jitarrays.rewriter.aliases import AliasMonitor, DeferredAlias, Rebinding, find_copied_objects, is_mutable
from jitarrays.rewriter.locations import Location, ReachableState, StatementOptions


class NewAlias(NamedTuple):
    """Two locations, by index, that hold one object which a body has made."""

    target_index: int
    source_index: int
    is_by_value: bool


def defer_aliases(
    flag: str, values: dict[Location, Any], state: ReachableState, aliases: AliasMonitor
) -> None:
    """An arm has assigned `values`, and then left the loop with `flag`."""
    for location, value in values.items():
        if is_mutable(value):
            accessor, name = copy.copy(location.accessor), location.get_name()
            accessor.before = {}  # which would keep the body's arrays alive
            parts = [record.value for record in snapshots.take(value).walk()]
            for original in (*parts, *aliases.arrays.list_sources(value)):
                variables = [x for x in state.find_variables(original) if x != name]
                if is_mutable(original) and (variables or state.is_existing(original)):
                    aliases.defer(flag, DeferredAlias(name, accessor, location.key, original, variables))


def find_new_aliases(
    locations: Sequence[Location], values: Sequence[Any], state: ReachableState, options: StatementOptions
) -> list[NewAlias]:
    """Where a body has left one new object in two of `locations`, in some or all of its lanes."""
    arrays, pairs = options.aliases.arrays, []
    first_indices: dict[int, int] = {}  # by the id of a new object that later code can reach
    for index, value in enumerate(values):
        if (
            is_mutable(value)
            and not state.is_existing(value)
            and locations[index].is_live(options.live_after)
        ):
            first_indices.setdefault(id(value), index)
    for index, value in enumerate(values if first_indices else ()):
        for source in value, *arrays.list_sources(value):
            if (source_index := first_indices.get(id(source), index)) != index:
                pairs.append(NewAlias(index, source_index, arrays.is_value(source)))
    return pairs


def make_rebindings(
    pairs: Iterable[NewAlias], locations: Sequence[Location], copies: Sequence[Any], aliases: AliasMonitor
) -> Iterator[Rebinding]:
    """`copies` are the merged values of `locations`."""
    for index, source_index, is_by_value in pairs:
        source = aliases.arrays.take_value(copies[source_index]) if is_by_value else copies[source_index]
        yield from find_copied_objects(locations[index].get_name(), source, copies[index], lambda _: True)

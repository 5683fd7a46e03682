"""The source code with which a replay reads, checks and writes what an accessor covers."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from types import CellType
from typing import Any

from codegen.runtime.source import join_items
from jitarrays.arrays.accessors import Components
from jitarrays.freezing.reachability import AppendedElements
from jitarrays.freezing.script import Script
from jitarrays.tracing.heap.accessors import (
    Accessor,
    Attributes,
    Cell,
    ClassAttributes,
    Elements,
    Fields,
    Globals,
    Items,
    Members,
    Referents,
    Slots,
)
from jitarrays.tracing.objects import UNDEFINED, get_slots, read_slots

# The expression for each key to write, or None to remove the key.
type Updates = Mapping[Any, str | None]


class Emitter:
    """Emits code for `accessor`, whose owner the replay has in the variable `owner_name`."""

    def __init__(self, script: Script, accessor: Any, owner_name: str) -> None:
        self.script, self.accessor, self.owner_name = script, accessor, owner_name

    def format_target(self, key: Any) -> str:
        """Return the assignable expression for `key`."""
        return f"{self.owner_name}[{self.script.constant(key)}]"

    def format_value(self, key: Any) -> str:
        """Return the expression for the value of `key` at the start of the call."""
        return self.format_target(key)

    def guard_keys(self) -> None:
        """Require the keys of the snapshot."""

    def emit_updates(self, updates: Updates) -> None:
        """Let the replay apply `updates`."""
        for key, value in updates.items():
            target = self.format_target(key)
            self.script.commit.append(f"del {target}" if value is None else f"{target} = {value}")

    def _require(self, condition: str) -> None:
        self.script.require(self.script.guard, condition)


class _ItemEmitter(Emitter):
    def guard_keys(self) -> None:
        keys = tuple(self.accessor.before)
        if not keys:
            return self._require(f"not {self.owner_name}")
        self._require(f"tuple({self.owner_name}) == {self.script.constant(keys)}")
        if any(type(key) is not str for key in keys):  # 1, 1.0 and True are equal
            self._require(f"[*map(type, {self.owner_name})] == {self.script.constant([*map(type, keys)])}")
        return None

    def emit_updates(self, updates: Updates) -> None:
        if isinstance(self.accessor, Items) and self.accessor.is_reordered():
            self.script.commit.append(f"{self.owner_name}.clear()")
            updates = {key: updates[key] for key in self.accessor.read()}
        super().emit_updates(updates)


class _AttributeEmitter(_ItemEmitter):
    def __init__(self, script: Script, accessor: Attributes, owner_name: str) -> None:
        super().__init__(script, accessor, f"{owner_name}.__dict__")


class _GlobalEmitter(Emitter):
    def guard_keys(self) -> None:
        if self.accessor.is_complete:
            self._require(f"len({self.owner_name}) == {len(self.accessor.owner)}")
        for key in self.accessor.followed:
            if self.accessor.before[key] is UNDEFINED:
                self._require(f"{self.script.constant(key)} not in {self.owner_name}")


class _ClassEmitter(Emitter):
    """The recorder guards the keys after the call, during which Python may add its caches to the class."""

    def format_value(self, key: str) -> str:
        return f"{self.script.constant(vars(self.accessor.owner))}[{self.script.constant(key)}]"

    def emit_updates(self, updates: Updates) -> None:
        for key, value in updates.items():
            arguments = self.owner_name, self.script.constant(key), *filter(None, [value])
            self.script.commit.append(self.script.call(type.__setattr__ if value else delattr, *arguments))


class _CellEmitter(Emitter):
    def format_target(self, key: None) -> str:
        return f"{self.owner_name}.cell_contents"

    def guard_keys(self) -> None:
        if self.accessor.before[None] is UNDEFINED:
            self._require(f"{self.owner_name} == {self.script.constant(CellType())}")


class _SlotEmitter(Emitter):
    def format_value(self, key: Any) -> str:
        return self.script.call(key.__get__, self.owner_name)

    def guard_keys(self) -> None:
        count = len(self.accessor.before)
        if count < len(get_slots(type(self.accessor.owner))):
            self._require(f"len({self.script.call(read_slots, self.owner_name)}) == {count}")

    def emit_updates(self, updates: Updates) -> None:
        for key, value in updates.items():
            method = key.__set__ if value else key.__delete__
            self.script.commit.append(self.script.call(method, self.owner_name, *filter(None, [value])))


class _FieldEmitter(Emitter):
    def format_target(self, key: str) -> str:
        return f"{self.owner_name}.{key}"


class _SequenceEmitter(Emitter):
    """Unpacks all elements at once, which also checks their number."""

    def format_target(self, key: int) -> str:
        return f"{self.owner_name}[{key}]"

    def format_value(self, key: int) -> str:
        return self._element_names[key]

    def guard_keys(self) -> None:
        accessor, source = self.accessor, self.owner_name
        if isinstance(accessor, Referents) and type(accessor.owner) is not tuple:
            source = self.script.call(accessor.list_referents, source)
        if isinstance(accessor.owner, deque):
            self._require(f"{source}.maxlen == {accessor.owner.maxlen}")
        self._element_names = [self.script.variable() for _ in accessor.before]
        self.script.guard.append(f"[{join_items(self._element_names)}] = {source}")

    def emit_updates(self, updates: Updates) -> None:
        old_length = len(self.accessor.before)
        super().emit_updates({i: value for i, value in updates.items() if i < old_length and value})
        if removed_count := sum(value is None for value in updates.values()):
            self.script.commit.append(f"for _ in range({removed_count}): {self.owner_name}.pop()")
        if appended := [value for i, value in updates.items() if i >= old_length and value]:
            self.script.commit.append(f"{self.owner_name}.extend([{join_items(appended)}])")


class _AppendEmitter(_SequenceEmitter):
    def guard_keys(self) -> None:
        return


class _ComponentEmitter(_SequenceEmitter):
    def __init__(self, script: Script, accessor: Components, owner_name: str) -> None:
        super().__init__(script, accessor, f"{owner_name}.components")

    def emit_updates(self, updates: Updates) -> None:
        if self.accessor.before:
            super().emit_updates(updates)
        else:
            self.script.commit.append(f"{self.owner_name} = [{join_items(map(str, updates.values()))}]")


_EMITTERS: dict[type, type[Emitter]] = {
    Items: _ItemEmitter,
    Attributes: _AttributeEmitter,
    Globals: _GlobalEmitter,
    ClassAttributes: _ClassEmitter,
    Cell: _CellEmitter,
    Slots: _SlotEmitter,
    Fields: _FieldEmitter,
    AppendedElements: _AppendEmitter,
    Components: _ComponentEmitter,
    **dict.fromkeys((Elements, Members, Referents), _SequenceEmitter),
}


def make_emitter(script: Script, accessor: Accessor, owner_name: str) -> Emitter:
    """Return the emitter for `accessor`."""
    return _EMITTERS[type(accessor)](script, accessor, owner_name)

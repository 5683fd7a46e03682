"""What earlier calls have learned about a loop, so that the next one can trace its body once.

A profile is a prediction. The loop verifies it after the trace, and starts again without it if it was wrong.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from codegen.ir.loops import Storage
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.promotion import category
from jitarrays.control.matching import Matcher, make_zeros
from jitarrays.control.numbers import LaneNumber
from jitarrays.control.snapshots import Snapshot
from jitarrays.tracing.objects import UNDEFINED

_MAX_PROFILES = 4096

# A tree like the state: None where its classes stay, else a list for a container or a value of the new class.
type Template = Snapshot | list[Template] | None


class ProfileCache[Value](dict[Hashable, Value]):
    """Predictions by call site. It holds a bounded number."""

    def store(self, key: Hashable, value: Value) -> None:
        """Set the prediction for `key`."""
        if len(self) >= _MAX_PROFILES:
            self.clear()
        self[key] = value


@dataclass(frozen=True)
class LoopProfile:
    """The indices count the flat arrays of the state, after `template` is applied."""

    template: Template
    is_double: bool  # Python floats become float64
    is_single: bool  # that was tried, and changed the type of the state
    tracked: frozenset[int]  # gain gradients
    constants: frozenset[int]  # the body must see their initial values
    state_targets: dict[int, tuple[Storage, bool]]  # are scattered to; whether they gain gradients
    accessed_targets: dict[int, tuple[Storage, bool]]  # see `Region.predicted`
    fingerprint: Hashable
    harmless_changes: list[str]  # the outside locations that the body changes, but does not depend on


class NotPredictable(Exception):
    """The state holds something that a profile must not keep."""


def make_template(original: Snapshot, start: Snapshot) -> Template:
    """How the classes of `start` differ from those of `original`, which it was matched from."""
    if original is start:
        return None
    if original.children is not None and start.children is not None and original.value is start.value:
        return list(map(make_template, original.children, start.children))
    if original.value is not UNDEFINED and not isinstance(start.value, (Flat, LaneNumber)):
        raise NotPredictable  # a vector would broadcast whatever is added to it, and so confirm itself
    for record in start.walk():
        is_object = record.children is None and not record.node and not category(type(record.value))
        if is_object or (record.key and isinstance(record.value, ArrayBase)):  # or a shape, which may change
            raise NotPredictable
    return make_zeros(start)


def apply_template(original: Snapshot, template: Template, matcher: Matcher) -> Snapshot:
    """`original`, converted to the classes of `template`."""
    if template is None:
        return original
    if isinstance(template, Snapshot):
        return matcher.match((original, template))[0]
    pairs = zip(original.children or (), template, strict=True)
    children = [apply_template(child, part, matcher) for child, part in pairs]
    return Snapshot(original.value, None, original.key, children)

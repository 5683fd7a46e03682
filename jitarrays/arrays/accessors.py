"""How the heap walker accesses arrays. Importing this module registers them."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays.base import Flat, Nested
from jitarrays.arrays.descriptor import Descriptor
from jitarrays.arrays.dispatch import PublicFunction
from jitarrays.arrays.selection import Selection
from jitarrays.tracing.heap.accessors import Accessor
from jitarrays.tracing.heap.kinds import SINGLETON_TYPES
from jitarrays.tracing.heap.walker import ACCESSOR_FACTORIES


class Handle(Accessor):
    """The node of a flat array, under the key None. In-place operations bind the array to another node."""

    is_leaf = True

    def read(self) -> dict[Any, Any]:
        return {None: self.owner.node}

    def write(self, key: None, value: Any) -> None:
        self.owner.node = value

    def find_changes(self) -> list[Any]:
        return [] if self.owner.node is self.before[None] else [None]


class Components(Accessor):
    """The components of a nested array, by index."""

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self.owner.components))

    def write(self, key: int, value: Any) -> None:
        self.owner.components[key] = value

    def format_path(self, key: int) -> str:
        return f"{self.path}[{key}]"

    def restore(self) -> None:
        self.owner.components[:] = self.before.values()


ACCESSOR_FACTORIES[Flat] = lambda array, path: [] if isinstance(array, Selection) else [Handle(array, path)]
ACCESSOR_FACTORIES[Nested] = lambda array, path: [Components(array, path)]
SINGLETON_TYPES += PublicFunction, Descriptor

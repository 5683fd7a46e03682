"""What the rest of the library knows about the frozen call that a thread may be recording."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol

from codegen.ir.node import Node
from codegen.runtime.backend import Backend
from codegen.runtime.plan import Plan
from codegen.runtime.signature import Signature


class SymbolicScalar:
    """Takes the place of a Python number or a size that may be another one when the call is replayed.

    It behaves as its number does. `int()`, `float()` and the like tie the recording to the present value.
    Only `type()` can tell it from the number: test `isinstance`, `__class__` or `category` instead.
    """

    __slots__ = ()

    number_type: ClassVar[type]

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """`function(the number)`, which each replay computes again."""
        raise NotImplementedError


def apply_symbolically(function: Callable[[Any], Any], number: Any) -> Any:
    """`function(number)`, without tying a recording to the value of the number."""
    return number.apply(function) if isinstance(number, SymbolicScalar) else function(number)


# Our own immutable callables, each with the attributes that a replay must find unchanged.
WRAPPERS: dict[type, tuple[str, ...]] = {}


class Recorder(Protocol):
    """Takes over the steps that a replay must repeat, and hears of those that it cannot."""

    def run(self, plan: Plan, backend: Backend, signature: Signature) -> None:
        """Run a plan."""

    def act(self, arrays: Any, run: Callable[[], None]) -> None:
        """Run a print or an assertion on evaluated arrays."""

    def read_element(self, node: Node, index: int, backend: Backend) -> Any:
        """One element of a stored node."""

    def record_traversal(self, nodes: Iterable[Node], downstream_of: Iterable[Node]) -> None:
        """Gradients move through `nodes`, which include all that depends on `downstream_of`."""

    def abort_recording(self, reason: str) -> None:
        """The call cannot be replayed. `reason` completes "because it ..."."""


class _Current(threading.local):
    recorder: Recorder | None = None
    is_replaying = False  # known only while something listens to launches


current = _Current()

# The recorder of any thread, under the key None. It puts symbolic numbers into objects that threads may
# share, so there is one at a time. Unlike a lock, the element tells its owner, even right after Ctrl-C.
active_recorder: dict[None, Recorder] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=active_recorder.clear)

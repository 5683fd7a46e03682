"""Observing, through `sys.monitoring`, which code a recorded call executes."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from jitarrays.freezing.purity import DUCK_TYPED_PACKAGES, get_package, is_pure
from jitarrays.freezing.reachability import ReadableState, is_generated
from jitarrays.freezing.script import Unrecordable
from jitarrays.tracing.heap.kinds import get_origin
from jitarrays.tracing.sites import is_ours, is_users

_EVENTS = sys.monitoring.events
_TOOL_IDS = (4, 3)  # the others are reserved for debuggers, coverage tools, profilers and optimizers
_LEVEL_TEST = logging.Logger.isEnabledFor.__code__
_LOG_EMISSION = logging.Logger._log.__code__


class ExecutionMonitor:
    """Collects what this thread executes within `observe`.

    `specialize_frame` is called with each frame of code that must not get symbolic numbers.
    """

    def __init__(self, state: ReadableState, specialize_frame: Callable[[FrameType], None]) -> None:
        self.executed: dict[int, set[int]] = {}  # instruction offsets, by the id of the user's code
        # The module and the name of all that the user's code called.
        self.called: set[tuple[str, str]] = set()
        self.level_tests: set[tuple[logging.Logger, int]] = set()
        self.impure_call: str | None = None
        self.unpredicted_code: str | None = None  # a function of the user's that `state` does not cover
        self._state, self._specialize_frame = state, specialize_frame
        self._thread = threading.get_ident()
        self._instrumented: dict[int, CodeType] = {}
        self._ignored: dict[int, CodeType] = {}

    @contextmanager
    def observe(self) -> Iterator[None]:
        """Monitor the block. Raises `Unrecordable` on entry if other tools use all free tool ids."""
        monitoring = sys.monitoring
        free_ids = [tool for tool in _TOOL_IDS if monitoring.get_tool(tool) in (None, __name__)]
        if not free_ids:
            raise Unrecordable("cannot be observed while other tools use sys.monitoring")
        tool = self._tool = free_ids[0]
        callbacks: dict[int, Any] = {
            _EVENTS.PY_START: self._on_start,
            _EVENTS.CALL: self._on_call,
            _EVENTS.INSTRUCTION: self._on_instruction,
        }
        try:
            if monitoring.get_tool(tool) is None:
                monitoring.use_tool_id(tool, __name__)
            for event, callback in callbacks.items():
                monitoring.register_callback(tool, event, callback)
            monitoring.set_events(tool, _EVENTS.PY_START)
            yield
        finally:
            monitoring.set_events(tool, 0)
            for code in self._instrumented.values():
                monitoring.set_local_events(tool, code, 0)
            for event in callbacks:
                monitoring.register_callback(tool, event, None)
            monitoring.free_tool_id(tool)

    def _on_start(self, code: CodeType, offset: int) -> Any:
        if threading.get_ident() != self._thread or id(code) in self._ignored:
            return None
        frame = sys._getframe(1)
        module = frame.f_globals.get("__name__") or ""
        if is_ours(module):
            return sys.monitoring.DISABLE
        if is_users(module):
            self._start_user_code(code, frame, module)
        elif code is _LEVEL_TEST:
            self._specialize_frame(frame)
            self.level_tests.add((frame.f_locals["self"], frame.f_locals["level"]))
        elif code is _LOG_EMISSION:
            self.impure_call = self.impure_call or "logging"
            self._specialize_frame(frame)
        elif get_package(module) in DUCK_TYPED_PACKAGES or module == "logging":
            self._ignored[id(code)] = code
        elif frame.f_back and id(frame.f_back.f_code) in self.executed:
            self._specialize_frame(frame)
        return None

    def _start_user_code(self, code: CodeType, frame: FrameType, module: str) -> None:
        if id(code) in self._state.cached_code:  # the result outlives the call
            self._specialize_frame(frame)
        if id(code) in self._instrumented:
            return
        if id(code) not in self._state.code_objects:
            is_covered = is_generated(code) and self._state.is_reflective
            is_unrelated = module not in sys.modules or code.co_name in ("__del__", "__annotate__")
            if is_covered or is_unrelated or _is_hook(frame):
                self._ignored[id(code)] = code
                return
            if not self._mark_originals(code):
                self.unpredicted_code = self.unpredicted_code or code.co_qualname
        self.executed.setdefault(id(code), set())
        self._instrumented[id(code)] = code
        sys.monitoring.set_local_events(self._tool, code, _EVENTS.CALL | _EVENTS.INSTRUCTION)

    def _mark_originals(self, rewritten: CodeType) -> bool:
        """Count as executed the code that `@syntax` has compiled again during the call; False if none."""
        originals = [code for code in self._state.code_objects.values() if _contains(code, rewritten)]
        for code in originals:
            self.executed.setdefault(id(code), set(range(len(code.co_code))))
        return bool(originals)

    def _on_instruction(self, code: CodeType, offset: int) -> Any:
        self.executed.setdefault(id(code), set()).add(offset)
        return sys.monitoring.DISABLE

    def _on_call(self, code: CodeType, offset: int, function: Any, first_argument: Any) -> None:
        if threading.get_ident() == self._thread and (origin := get_origin(function)) not in self.called:
            self.called.add(origin)
            if not is_pure(function):
                self.impure_call = self.impure_call or ".".join(origin).lstrip("_").removeprefix("builtins.")


def _contains(outer: CodeType, inner: CodeType) -> bool:
    """Return whether the source of `inner` starts within that of the function `outer`."""
    if outer.co_filename != inner.co_filename or is_generated(inner):
        return False
    return outer.co_firstlineno <= inner.co_firstlineno <= max(line or 0 for *_, line in outer.co_lines())


def _is_hook(frame: FrameType | None) -> bool:
    """Return whether a backend or an output stream runs `frame`, which is then no part of the function."""
    while frame and frame.f_globals.get("__name__") != "jitarrays.freezing.frozen":
        if (frame.f_globals.get("__name__") or "").startswith(("codegen.", "jitarrays.freezing.messages")):
            return True
        frame = frame.f_back
    return False

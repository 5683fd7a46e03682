"""`freeze`, and the choice between replaying, recording and just tracing a call."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, overload

from codegen.runtime.background import finish_launches
from codegen.runtime.history import listeners
from jitarrays.freezing.numbers import is_identical
from jitarrays.freezing.recorder import Recorder
from jitarrays.freezing.script import Miss
from jitarrays.runtime.flags import may_freeze
from jitarrays.tracing import tape
from jitarrays.tracing.provenance import KernelLocations, record_locations, thread_state
from jitarrays.tracing.recording import WRAPPERS, active_recorder, current
from jitarrays.tracing.regions import open_regions
from jitarrays.tracing.tracebacks import filter_traceback

Replay = Callable[..., Any]
Call = tuple[tuple[Any, ...], dict[str, Any], Any]  # the arguments, and what `state_fn` gave

DEFAULT_LIMIT = 64
_LATE_MISSES = 4  # how many recordings may launch kernels in vain before a call is traced
# After this many recordings in a row that were never replayed, most calls are just traced.
_MAX_UNUSED_RECORDINGS = 64
_MAX_BACKOFF_CALLS = 256
_VARIES = object()


class FrozenFunction[**Parameters, Result]:
    """A function with its recordings. While `enabled` is false, calls go straight to `f`."""

    def __init__(
        self,
        f: Callable[Parameters, Result],
        state_fn: Callable[..., Any] | None,
        limit: int,
        warn_after: int,
        enabled: bool,
    ) -> None:
        update_wrapper(self, f, updated=())
        self._f, self._state_fn, self._limit, self._warn_after = f, state_fn, limit, warn_after
        self.enabled = enabled
        self.clear()

    @property
    def f(self) -> Callable[Parameters, Result]:
        """The function as it was written."""
        return self._f

    @property
    def n_recordings(self) -> int:
        """How many calls were traced because no recording applied."""
        return self._traces

    @property
    def n_cached_recordings(self) -> int:
        """How many recordings are kept."""
        return len(self._replays)

    def clear(self) -> None:
        """Forget all recordings, and count from 0 again."""
        self._replays: tuple[Replay, ...] = ()  # the one used last comes first
        self._numbers: dict[str, Any] = {}  # the captured numbers by path; `_VARIES` once one has changed
        self._is_exhaustive = False  # guard also the attributes that no reachable code names
        self._cache_fill_count = 0  # consecutive calls that added a result to an `lru_cache`
        self._problems: set[str] = set()
        self._kernel_locations = KernelLocations(accumulates=True)
        self._traces = self._recorded = self._unused_count = self._failure_count = self._backoff_calls = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name if a module has it, as functions are; a copy has no recordings."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return FrozenFunction, (self._f, self._state_fn, self._limit, self._warn_after, self.enabled)

    def __repr__(self) -> str:
        return f"<frozen {self._f!r}>"

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            if not (self.enabled and may_freeze.get()) or current.recorder or open_regions():
                return self._f(*args, **kwargs)
            if listeners and not current.is_replaying:
                return self._call_with_listeners(args, kwargs)
            extra = self._state_fn and self._state_fn(*args, **kwargs)
            replays = self._replays
            result: Any = replays[0](args, kwargs, extra) if replays else Miss.EARLY
            if type(result) is Miss:
                return self._search(replays, result, (args, kwargs, extra))
        except Exception as error:
            filter_traceback(error)
            raise
        self._unused_count = 0
        return result

    def _call_with_listeners(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Result:
        """Make the call so that listeners can recognise a replay's launches, and find their source lines."""
        current.is_replaying, thread_state.replayed = True, self._kernel_locations
        try:
            return self(*args, **kwargs)
        finally:
            current.is_replaying, thread_state.replayed = False, None

    def _search(self, replays: Sequence[Replay], first: Miss, call: Call) -> Result:
        """Try the other recordings, and the first again if it has only evaluated the inputs."""
        late_misses = int(first is Miss.LATE)
        for replay in replays[first is not Miss.STORED :]:
            result = replay(*call)
            if result is Miss.STORED:
                result = replay(*call)
            if type(result) is not Miss:
                self._replays = (replay, *(other for other in replays if other is not replay))
                self._unused_count = 0
                return result
            late_misses += result is Miss.LATE
            if late_misses == _LATE_MISSES:
                break
        return self._trace(*call)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], extra: Any) -> Result:
        """Record the call, unless the last attempts were in vain."""
        current.is_replaying = False
        finish_launches()
        self._traces += 1
        self._backoff_calls -= 1
        recorder = Recorder(self._has_varied, self._is_exhaustive)
        try:
            if (
                self._backoff_calls >= 0
                or tape.is_selective()
                or active_recorder.setdefault(None, recorder) is not recorder
            ):
                return self._f(*args, **kwargs)
            with record_locations(self._kernel_locations):
                result = recorder.record(self._f, args, kwargs, extra)
        finally:
            if active_recorder.get(None) is recorder:
                del active_recorder[None]
        if recorder.is_mispredicted and not self._is_exhaustive:
            self._is_exhaustive = True
            return result
        self._cache_fill_count = self._cache_fill_count + 1 if recorder.has_filled_cache else 0
        if 0 < self._cache_fill_count <= self._warn_after:
            return result
        if not recorder.replay:
            self._backoff_calls = min(2**self._failure_count - 1, _MAX_BACKOFF_CALLS)
            self._failure_count += 1
            self._warn(f"is traced on each call, because it {recorder.problem}.")
            return result
        self._replays = (recorder.replay, *self._replays)[: self._limit]
        self._failure_count, self._unused_count = 0, self._unused_count + 1
        self._backoff_calls = min(8 * (self._unused_count - _MAX_UNUSED_RECORDINGS), _MAX_BACKOFF_CALLS)
        self._recorded += 1  # fewer than the traces, as other threads just trace meanwhile
        if self._recorded > self._warn_after:
            self._warn(
                f"has been recorded more than {self._warn_after} times. Something that it depends on keeps "
                "changing: a type, a string, a NumPy array, or a number or size that Python needs to know."
            )
        return result

    def _warn(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.add(problem)
            name = getattr(self._f, "__qualname__", "the function")
            warnings.warn(f"freeze(): {name} {problem}", RuntimeWarning, stacklevel=5)

    def _has_varied(self, path: str, value: Any) -> bool:
        if not is_identical(self._numbers.setdefault(path, value), value):
            self._numbers[path] = _VARIES
        return self._numbers[path] is _VARIES


WRAPPERS[FrozenFunction] = ("f",)  # within another frozen call, it just calls that


@overload
def freeze[**Parameters, Result](
    f: Callable[Parameters, Result],
    *,
    state_fn: Callable[..., Any] | None = None,
    limit: int | None = None,
    warn_after: int = 10,
    backend: Any = None,
    auto_opaque: bool = True,
    enabled: bool = True,
) -> FrozenFunction[Parameters, Result]: ...
@overload
def freeze[**Parameters, Result](
    f: None = None,
    *,
    state_fn: Callable[..., Any] | None = None,
    limit: int | None = None,
    warn_after: int = 10,
    backend: Any = None,
    auto_opaque: bool = True,
    enabled: bool = True,
) -> Callable[[Callable[Parameters, Result]], FrozenFunction[Parameters, Result]]: ...
def freeze(
    f: Any = None,
    *,
    state_fn: Callable[..., Any] | None = None,
    limit: int | None = None,
    warn_after: int = 10,
    backend: Any = None,
    auto_opaque: bool = True,
    enabled: bool = True,
) -> Any:
    """Record the kernels that `f` launches, and replay them without tracing whenever that gives the same.

    A recording serves other values, other sizes and other Python numbers, and repeats the call's effects.
    Anything else that `f` can reach is checked on each call, and a change has it traced again.
    `state_fn(*args, **kwargs)` gives more state to check. The `limit` most recently used recordings are
    kept, 64 by default, and more than `warn_after` give a warning. `backend` and `auto_opaque` are ignored.
    """
    if limit == 0:
        raise ValueError("freeze(): the limit must be at least 1. To keep no recording, pass enabled=False.")
    again = partial(freeze, state_fn=state_fn, limit=limit, warn_after=warn_after, enabled=enabled)
    if f is None:
        return again
    if isinstance(f, (staticmethod, classmethod)):
        return type(f)(again(f.__func__))
    if not callable(f):
        raise TypeError(f"freeze() needs a function, but got {f!r}. Pass the options by name.")
    limit = DEFAULT_LIMIT if limit is None or limit < 0 else limit
    return FrozenFunction(f, state_fn, limit, warn_after, enabled)

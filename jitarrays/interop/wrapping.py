"""`wrap`: functions of PyTorch or JAX among ours, and ours among theirs."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from jitarrays.arrays.errors import OperandError
from jitarrays.interop import jax_calls, torch_calls

Function = Callable[..., Any]

_OURS = ("jitarrays", "drjit")
_THEIRS = {"torch": torch_calls, "jax": jax_calls}


def wrap(source: str | ModuleType, target: str | ModuleType) -> Callable[[Function], Function]:
    """A decorator for a function that is written for `target`, to be called from a program in `source`.

    One side is "jitarrays" (or "drjit"), and the other "torch" or "jax". Arrays cross as copies, in any
    containers, and arrive on our side as tensors. First derivatives cross in both modes.
    """
    source, target = (getattr(side, "__name__", side) for side in (source, target))
    for side in (source, target):
        if side not in (*_OURS, *_THEIRS):
            raise OperandError(
                f"jitarrays.wrap(): unknown library {side!r}. Name 'jitarrays', 'torch' or 'jax'."
            )
    if source == target or (source in _OURS and target in _OURS):
        return lambda function: function
    if source not in _OURS and target not in _OURS:
        raise OperandError("jitarrays.wrap(): either the source or the target must be 'jitarrays'.")
    call = _THEIRS[str(target)].call_theirs if source in _OURS else _THEIRS[str(source)].call_ours

    def decorate(function: Function) -> Function:
        @wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return call(function, args, kwargs)

        return wrapped

    return decorate

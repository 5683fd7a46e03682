"""`jitarrays.grad`, which takes either arrays or a function."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays.containers import is_container
from jitarrays.autodiff import gradients
from jitarrays.transforms import derivatives


def grad(arg: Any, *args: Any, **kwargs: Any) -> Any:
    """The stored gradients of the arrays in `arg`, or zeros. For a function, `transforms.grad(arg, ...)`.

    With `preserve_type=False`, stored gradients are returned in the classes that track none.
    """
    is_function = callable(arg) and not is_container(arg)
    return (derivatives.grad if is_function else gradients.grad)(arg, *args, **kwargs)

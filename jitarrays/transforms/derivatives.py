"""Derivatives of functions. Arguments and results may be any containers of arrays and numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.transforms.linearization import Linearization, pair_seeds

Function = Callable[..., Any]
ArgumentIndices = int | Sequence[int]


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`function(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise OperandError("jvp(): the primals and the tangents must be tuples, one item for each argument.")
    call = Linearization(function, primals, has_aux)
    results = call.export(call.result), call.push_forward(pair_seeds(call.inputs, tuple(tangents)))
    return (*results, call.export(call.aux)) if has_aux else results


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`function(*primals)`, and a function from a cotangent of that to a tuple of those of `primals`."""
    call = Linearization(function, primals, has_aux)
    results = call.export(call.result), lambda cotangent: call.pull_back(pair_seeds(call.result, cotangent))
    return (*results, call.export(call.aux)) if has_aux else results


def linearize_arguments(
    function: Function, argnums: ArgumentIndices, has_aux: bool, args: Any, kwargs: Any
) -> Linearization:
    """The call `function(*args, **kwargs)`, as a function of the arguments at `argnums`."""
    indices = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= index < len(args) for index in indices):
        raise OperandError(f"argnums is {argnums}, but the call has {len(args)} positional argument(s).")
    if len({index % len(args) for index in indices}) < len(indices):
        raise OperandError(f"argnums is {argnums}, which names an argument twice.")

    def of_chosen(*chosen: Any) -> Any:
        given = list(args)
        for index, value in zip(indices, chosen, strict=True):
            given[index] = value
        return function(*given, **kwargs)

    return Linearization(of_chosen, [args[index] for index in indices], has_aux)


def value_and_grad(function: Function, argnums: ArgumentIndices = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(function(...), gradient)`."""

    @wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        call = linearize_arguments(function, argnums, has_aux, args, kwargs)
        if not isinstance(call.result, ArrayBase) or len(list_flat_arrays(call.result)) != 1:
            raise OperandError(
                f"A gradient needs a flat array or tensor result, not {get_type_name(type(call.result))}. "
                "Sum its elements, or use jacobian()."
            )
        gradients = call.pull_back(pair_seeds(call.result, 1))
        value = call.export((call.result, call.aux) if has_aux else call.result)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return both


def grad(function: Function, argnums: ArgumentIndices = 0, has_aux: bool = False) -> Function:
    """The gradient of `function` by the arguments at `argnums`. A wide result counts as its sum."""
    both = value_and_grad(function, argnums, has_aux)

    @wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient

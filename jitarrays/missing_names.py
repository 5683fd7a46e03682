"""What to tell someone who asks the package for a name that it does not have."""

from __future__ import annotations

from jitarrays.arrays.descriptor import list_standard_names

_INSTEAD = {
    "where": "select(mask, a, b)",
    "eq": "a == b",
    "neq": "a != b",
    "array": "an array class, as in Float([1, 2]) or TensorXf(ndarray)",
    "asarray": "an array class, as in Float([1, 2]) or TensorXf(ndarray)",
    "concatenate": "concat",
    "no_grad": "suspend_grad",
    "upsample": "resample",
    "dispatch": "switch",
}
_LEFT_OUT = {"detail"}


def suggest_alternative(name: str) -> str:
    """A sentence to follow the usual message, or nothing."""
    if name in _INSTEAD:
        return f". Use {_INSTEAD[name]}."
    if name in _LEFT_OUT:
        return ". This part of Dr.Jit is not supported."
    if name in (*list_standard_names(), "PCG32", "Philox4x32") or name.startswith("Texture"):
        return f". Classes belong to a backend: write 'from jitarrays.auto.ad import {name}'."
    return ""

"""Transformations of functions. They compose to any order, and neither read nor change stored gradients."""

from jitarrays.transforms.custom_rules import custom_jvp, custom_vjp
from jitarrays.transforms.derivatives import grad, jvp, value_and_grad, vjp
from jitarrays.transforms.jacobians import hessian, jacobian
from jitarrays.transforms.mapping import vmap
from jitarrays.transforms.scanning import checkpoint, scan

__all__ = [
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
]

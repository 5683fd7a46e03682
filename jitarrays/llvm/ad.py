"""Traced arrays on the CPU that can track gradients."""

from jitarrays.arrays.variants import make_module_hooks

__getattr__, __dir__ = make_module_hooks(__name__)

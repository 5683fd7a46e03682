"""Arrays of Python numbers, computed at once."""

from jitarrays.arrays.variants import make_module_hooks

__getattr__, __dir__ = make_module_hooks(__name__)

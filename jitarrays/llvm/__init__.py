"""Traced arrays on the CPU."""

from jitarrays.arrays.variants import make_module_hooks
from jitarrays.llvm import ad as ad

__getattr__, __dir__ = make_module_hooks(__name__)

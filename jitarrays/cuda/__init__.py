"""Traced arrays on an NVIDIA GPU."""

from jitarrays.arrays.variants import make_module_hooks
from jitarrays.cuda import ad as ad

__getattr__, __dir__ = make_module_hooks(__name__)

"""Traced arrays on the best backend that works here, or on the one that set_backend() chose."""

from jitarrays.arrays.variants import make_module_hooks
from jitarrays.auto import ad as ad

__getattr__, __dir__ = make_module_hooks(__name__)

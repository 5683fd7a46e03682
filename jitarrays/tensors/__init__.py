"""Tensors: arrays with any number of axes, which broadcast and are indexed as NumPy's are.

`tensor` holds the data layout. The modules imported here give the class its methods, and the
public functions their meaning for it.
"""

from jitarrays.tensors import colours, elementwise, joining, methods

__all__ = ["colours", "elementwise", "joining", "methods"]

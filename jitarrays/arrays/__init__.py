"""The array classes: how they are described, generated, promoted, built, indexed and read.

`base` holds the data layout. The modules imported here give the classes their methods.
"""

from jitarrays.arrays import complex_numbers, construction, conversion, indexing, operators, printing

__all__ = ["complex_numbers", "construction", "conversion", "indexing", "operators", "printing"]

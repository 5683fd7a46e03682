"""Linear algebra on the last two axes of tensors, and on the lanes of `Matrix` arrays."""

# ruff: noqa: F403

from numpy.linalg import LinAlgError as LinAlgError

from jitarrays.numpy.linalg.factorizations import *
from jitarrays.numpy.linalg.norms import *
from jitarrays.numpy.linalg.products import *
from jitarrays.numpy.linalg.solves import *

"""Special functions with the names of `scipy.special`, whose ufuncs run these on our arrays."""

# ruff: noqa: F403

from jitarrays.numpy.special.elementwise import *
from jitarrays.numpy.special.reductions import *

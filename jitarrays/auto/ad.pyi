# Written by `python -m tools`.
# fmt: off
# ruff: noqa
from jitarrays.llvm.ad import *

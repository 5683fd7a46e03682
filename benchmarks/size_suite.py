"""The twenty programs of `everyday` and `assorted`, each on 1e3, 1e5 and 1e7 lanes."""

import importlib

import assorted
import everyday

PEERS = ["drjit"]
PROGRAMS = {
    f"{program.__name__}_1e{exponent}": (program, 10**exponent)
    for exponent in (3, 5, 7)
    for program in everyday.KINDS + assorted.KINDS
}
THROUGHPUT = list(PROGRAMS)
LATENCY = []


def prepare(library, backend, name):
    dr = importlib.import_module(library)
    program, lane_count = PROGRAMS[name]
    return program(dr, getattr(dr, backend), lane_count)

"""Whole applications in Dr.Jit's API, which run unchanged on Dr.Jit and on jitarrays.

Each module of `applications` defines `build_job(dr, backend, scale)`. It creates seeded inputs and returns a
function that runs the whole job and returns a few numbers to compare. `scale` multiplies the problem size.
"""

import importlib
import os
import pkgutil

import applications

PEERS = ["drjit"]
THROUGHPUT = [module.name for module in pkgutil.iter_modules(applications.__path__)]
LATENCY = []


def prepare(library, backend, name):
    """Return the job of application `name` on `library`, at the size that WORKLOAD_SCALE sets."""
    dr = importlib.import_module(library)
    application = importlib.import_module(f"applications.{name}")
    return application.build_job(dr, getattr(dr, backend), int(os.environ.get("WORKLOAD_SCALE", 1)))

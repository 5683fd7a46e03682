"""The short programs of `workloads`, beside their ports to JAX and PyTorch."""

import importlib

import workloads

PEERS = ["drjit", "jax", "torch"]
THROUGHPUT = [program.__name__ for program in workloads.THROUGHPUT]
LATENCY = [program.__name__ for program in workloads.LATENCY]


def prepare(library, backend, name):
    if library in ("jax", "torch"):
        port = getattr(importlib.import_module(f"workloads_{library}"), name, None)
        return port and port()
    dr = importlib.import_module(library)
    return getattr(workloads, name)(dr, getattr(dr, backend))

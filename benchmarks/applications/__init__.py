"""Benchmark applications, one per module. `application_suite` describes their interface."""

import numpy as np


def to_float32(values):
    return np.ascontiguousarray(values, dtype=np.float32)


def read_results(dr, *arrays):
    """Evaluate `arrays` together and return all their elements as one float64 vector."""
    dr.eval(arrays)
    return np.concatenate([array.numpy().ravel() for array in arrays]).astype(np.float64)

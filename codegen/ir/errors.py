"""Errors in the data of a graph, which only evaluation finds."""

from __future__ import annotations

import numpy as np


class CheckFailure(Exception):
    """A check failed. The values that depend on it stay unevaluated, and raise again when they are read."""


class LinAlgError(CheckFailure, np.linalg.LinAlgError):
    """A matrix is singular or indefinite, or an iteration did not converge."""


class DomainError(CheckFailure, ValueError):
    """A parameter is outside the domain of a function."""

"""The Python state that a function can reach: one walker for `freeze` and for symbolic bodies."""

"""Decides which nodes are materialized, and which kernel computes each."""

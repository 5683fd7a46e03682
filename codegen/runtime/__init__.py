"""Evaluation: from a graph to cached plans, and from plans to launches."""

"""Expanding ops into the few that backends spell. `expand` is the entry point."""

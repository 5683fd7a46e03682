"""Writes the files that follow from the source: `python -m tools` renews the stubs and the reference."""

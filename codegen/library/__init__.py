"""Library calls: whole-array operations that do not fuse, each with its derivative rules."""

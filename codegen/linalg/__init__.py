"""Linear algebra on nodes: library calls for large matrices, unrolled code for small ones, shared rules."""

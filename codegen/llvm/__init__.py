"""The CPU backend: explicit vector code, compiled by LLVM and run on a pool of native threads."""

"""`freeze`: recording a call as a short Python function that checks its inputs and launches its kernels."""

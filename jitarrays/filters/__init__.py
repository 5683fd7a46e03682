"""Separable filters: `resample` and `convolve` apply one sparse matrix along each axis."""

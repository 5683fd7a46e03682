"""The CUDA backend: kernels become PTX through `ptx_templates`, and run through `cuda.bindings.driver`."""

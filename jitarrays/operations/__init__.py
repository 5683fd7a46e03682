"""The functions on arrays, one topic a module. `jitarrays` exports them."""

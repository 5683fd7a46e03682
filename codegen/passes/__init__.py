"""Graph rewrites that preserve every value."""

"""Graph transformations: forward-mode and reverse-mode differentiation."""

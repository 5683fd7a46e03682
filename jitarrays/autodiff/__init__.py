"""The gradients of arrays, and the traversals that move them. `codegen.autodiff` has the rules."""

"""`@syntax`, which lets Python's own `if`, `while` and `for` depend on arrays.

At decoration, `source` finds the function's tree, `jumps` turns its jumps into flags, `liveness` finds its
temporaries, `bindings` checks the variables that may be unbound, and `statements` and `expressions` give each
test a second path for masks. That path calls `runtime`. There, `state` watches the `locations` that a body
can reach, and makes those that change the state of a loop or a branch.
"""

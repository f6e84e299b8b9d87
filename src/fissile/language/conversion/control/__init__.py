"""What converted code calls for a branch, a loop or a handler.

`branching` and `looping` run a compile-time condition as Python does, as far as `unrolling` allows.
They trace a run-time one, and carry its `exit_flags` and whatever a `snapshot` shows that it
assigned. `handling` traces the handlers of `errors`, and `failures` brings failed checks to them.
"""

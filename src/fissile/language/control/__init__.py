"""Python's branches on run-time values, and the state that they share with its loops.

`branching` runs a compile-time condition as Python does. It traces a run-time one, and carries its
`exit_flags`, its `errors`, and whatever a `snapshot` shows that it assigned. A loop visits one of
the `sequences`, and runs as Python's as far as `unrolling` allows.
"""

"""Plain Python on run-time values: the user's functions are rewritten before they are traced.

`sources` finds a function's syntax tree. `rewriting` turns each construct into a call of
`operators`, with `liveness` to say which variables matter after it. When the call is made,
`branching` and `looping` run a compile-time condition as Python does. They trace a run-time one,
and carry whatever a `snapshot` shows that it assigned. `callees` follows calls into helpers, and
gives the `overloads` of functions that take no run-time values. Every read passes through
`reads`, which has `guard_recording` and `unconverted` guard what is outside, by its `kinds`.
`buffers` turns a NumPy array into an `Acc` when the running program must write it.
`lists`, `comprehensions` and `generators` give Python's sequences a run-time length.
"""

"""Plain Python on run-time values: the user's functions are rewritten before they are traced.

`rewriting` turns each construct into a call of `operators`, and `control` serves the calls that
stand for control flow. `callees` follows calls into helpers, and gives the `overloads` of functions
that take no run-time values. Every read of an outside value passes through `reads`.
`buffers` turns a NumPy array into an `Acc` when the running program must write it.
`lists`, `comprehensions` and `generators` give Python's sequences a run-time length.
"""

"""What converted code calls: plain Python, on run-time values.

`functions` has the user's functions rewritten into calls of `operators`. `looping`, `handling` and
`matching` serve those that stand for statements. `callees` follows calls into helpers, and gives
the `overloads` of functions that take no run-time values. Every read of an outside value passes
through `reads`. `lists`, `comprehensions` and `generators` give sequences a run-time length.
"""

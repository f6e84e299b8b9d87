"""Generators, whose branches and loops may be run-time ones like any other code's.

`rewriting.generators` turns a generator function into two plain ones: one runs the consumer at each
`yield`, and one is a state machine that gives the next item. The `objects` choose between them,
and `cursors` let the state machine suspend a `for`. The `iterators` of Python and `itertools` are
generators too, in a `prelude` that is converted as the user's code is.
"""

"""Lists whose length, or the position at which they are used, is known only at run time.

A list stays Python's own (`plain`) for as long as it can. When it cannot, the expression that made
it is promoted, and the function is traced again. `joins.families` keeps what has been learnt about
each such expression: the type of the `items`, and which lists meet at joins or inside other lists.

A promoted list is one of the `objects`. Its items lie in a growable vector of its own (`vectors`),
or, if it needs an identity at run time, in its family's heap (`heaps`). `ordering` sorts it,
`algorithms` and `overloads` give Python's functions on it, and `exports` turns it into an array or
back into Python's list.
"""

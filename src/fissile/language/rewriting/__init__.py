"""From a loaded function to the syntax tree of its converted form.

`sources` finds the function's tree. `statements` and `expressions` turn each construct into a call
of an operator, with `liveness` to say which variables matter after it. `patterns` spells out
`match`, `generators` turns a generator function into plain ones, and `lists` rewrites the
expressions that make lists. `syntax` answers questions about trees.
"""

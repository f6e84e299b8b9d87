"""Host calls: what fissile cannot compile or fold runs in Python, when the program reaches it.

`calls` traces one as a `Foreign` operation, and `steps` is what that runs. The trace knows a
result only by its `forms`, so a result of a new form ends the program. The `session` of that call
then takes back what the program has changed, and a new trace runs with the recorded results.
`failures` brings a failed check to its handler in the same way.
"""
